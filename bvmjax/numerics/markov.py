"""The stationary law of Y' = f(Y) + e, for a bounded f and a standard normal e.

Y' is normal around f(Y), so its law is a normal mixture over that of f(Y). As a function of its
centre, a normal density is close to a polynomial, so a few Chebyshev nodes can stand for all values
of f. Their weights are those of a small Markov chain, whatever the number of bins.
"""

import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.numerics.special import normal_tail
from bvmjax.numerics.variates import open_uniform

# A normal law has less than 1e-18 beyond this many standard deviations.
REACH = 9.0


def node_count(bound: float, digits: float) -> int:
    """Enough nodes for about this many digits. The count is even, so that 0 is no node."""
    return 2 * math.ceil((digits / 2 + bound * math.sqrt(2 * math.log(10) * digits)) / 2)


def chebyshev_nodes(bound: float, count: int) -> np.ndarray:
    """Those of the first kind on [-bound, bound]."""
    return bound * np.cos(np.pi * (np.arange(count) + 0.5) / count)


def node_shares(values: Float[Array, "size *draws"], bound: float, count: int) -> Array:
    """The weights, on a second axis, that interpolate to each value. NaN beyond the bound."""
    places = np.arange(count)
    signs, nodes = (
        jnp.expand_dims(jnp.asarray(each, values.dtype), (0, *range(2, values.ndim + 1)))
        for each in (
            (-1.0) ** places * np.sin(np.pi * (places + 0.5) / count),
            chebyshev_nodes(bound, count),
        )
    )
    gaps = values[:, None] - nodes
    terms = signs / jnp.where(gaps == 0, 1e-20, gaps)
    scale = jnp.where(jnp.abs(values) <= bound * (1 + 1e-6), 1 / terms.sum(axis=1), jnp.nan)
    return terms * scale[:, None]


def normal_masses(centres: Float[Array, " count"], edges: Float[Array, " edges"]) -> Array:
    """For each centre, the masses between the edges. Those in a tail keep their digits."""
    scores = edges[None] - centres[:, None]
    above = scores > 0
    # Without the barrier XLA computes each tail twice, in a loop that it does not vectorise.
    tails = jax.lax.optimization_barrier(normal_tail(jnp.where(above, scores, -scores)))
    return jnp.diff(jnp.where(above, -tails, tails)) + jnp.diff(above.astype(tails.dtype))


def stationary_weights(matrix: Float[Array, "count count"]) -> Float[Array, " count"]:
    """w = w A for rows that add up to 1, by the method of Grassmann, Taksar and Heyman (1985).

    Each state in turn is cut out of the chain. No pivot is needed, and nothing is subtracted.
    """
    count = len(matrix)
    places = jnp.arange(count)

    def cut(rest: Array, state: Array) -> tuple[Array, Array]:
        leaving, entering = (
            jnp.where(places < state, x, 0.0) for x in (rest[state], rest[:, state])
        )
        entering /= leaving.sum()
        return rest + jnp.outer(entering, leaving), entering

    def restore(weights: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        return jnp.where(places == step[0], jnp.sum(weights * step[1]), weights), None

    _, entering = jax.lax.scan(cut, matrix, places[1:], reverse=True)
    weights, _ = jax.lax.scan(restore, jnp.ones(count, matrix.dtype), (places[1:], entering))
    return weights / weights.sum()


def stationary_means(
    matrices: Float[Array, "count count draws"], rewards: Float[Array, " count"]
) -> Float[Array, " draws"]:
    """The stationary mean of the rewards alone, for many chains at a fraction of the cost.

    It is u'(I - A + 1u')^-1 r for the uniform u, whose pivots are far from 0 even in float32. A
    first row holds u, and a first column r.
    """
    count, _, draws = matrices.shape
    border = jnp.broadcast_to(jnp.pad(rewards, (1, 0))[:, None, None], (count + 1, 1, draws))
    start = jnp.full((1, count, draws), 1 / count, matrices.dtype)
    rest = jnp.concatenate([border, jnp.concatenate([start, matrices - 1 / count])], axis=1)

    def cut(done: Array, rest: Array) -> Array:
        state = len(rest) - 1 - done
        entering = rest[:, state] / (1 - rest[state, state])[None]
        return rest + entering[:, None] * rest[state][None]

    # Shrinking the matrices at every step would save less than the loop's speed does.
    while len(rest) > 1:
        steps = min(max(count // 4, 4), len(rest) - 1)
        rest = jax.lax.fori_loop(0, steps, cut, rest)[:-steps, :-steps]
    return rest[0, 0]


@final
class NormalMixture(eqx.Module):
    """Normal laws with the variance 1. Weights from interpolation may be negative."""

    centres: Float[Array, " count"]
    weights: Float[Array, " count"]

    def density(self, y: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """q(y)."""
        return jnp.vectorize(
            lambda x: jnp.sum(self.weights * jax.scipy.stats.norm.pdf(x - self.centres))
        )(y)

    def masses(self, edges: Float[Array, " edges"]) -> Float[Array, " cells"]:
        """The probabilities between increasing edges."""
        return jnp.sum(self.weights[:, None] * normal_masses(self.centres, edges), axis=0)

    def sample(self, key: PRNGKeyArray) -> Float[Array, ""]:
        """One draw, by bisection of the CDF."""
        level, width = open_uniform(key, ()), jnp.abs(self.centres).max() + REACH

        def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            y, step = state
            below = jnp.sum(self.weights * normal_tail(self.centres - y)) < level
            return y + jnp.where(below, step, -step), step / 2

        return jax.lax.fori_loop(0, 40, halve, (0 * level, width / 2))[0]


def envelope(bound: float) -> NormalMixture:
    """The paper's r, with which every transition density of a map within the bound compares."""
    return NormalMixture(jnp.array([-bound, bound], float), jnp.full(2, 0.5))
