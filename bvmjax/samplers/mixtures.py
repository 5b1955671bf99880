"""The posterior under a random size, which mixes one conjugate posterior for each size."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractFunctional,
    AbstractPosterior,
    AbstractStatistic,
    CornishFisher,
    Mixture,
    Scalar,
)
from bvmjax.numerics.variates import open_uniform
from bvmjax.priors import RandomSize
from bvmjax.samplers.interface import Cost, Inference, expansion, noise_key

# Sizes that are left out may lie far from the rest, and would move the standard deviation.
NEGLIGIBLE_MASS = 1e-5
MOST_COMPONENTS = 64
_LANES = 8


class Window(NamedTuple):
    """Arrays are padded to `width`, and cumulants are found for `components` sizes."""

    width: int
    components: int

    @classmethod
    def whole(cls, prior: RandomSize) -> "Window":
        """The window that presumes nothing."""
        return cls(prior.sizes[-1], min(len(prior.sizes), MOST_COMPONENTS))

    @classmethod
    def around(cls, prior: RandomSize, pilot: AbstractStatistic) -> "Window":
        """The window that holds the posteriors of a pilot, whose statistics are stacked."""
        probabilities = np.asarray(_size_posteriors(prior, pilot))
        held = probabilities > NEGLIGIBLE_MASS / 4
        width = max(np.array(prior.sizes)[held.any(axis=0)], default=1)
        components = max(1, held.sum(axis=1).max())
        whole = cls.whole(prior)
        return cls(
            min(math.ceil(width / _LANES) * _LANES, whole.width),
            min(int(components), whole.components),
        )


@eqx.filter_jit
def _size_posteriors(prior: RandomSize, statistics: AbstractStatistic) -> Array:
    return jax.lax.map(prior.size_posterior, statistics)


def within_range(prior: RandomSize, probabilities: Float[Array, " sizes"]) -> Bool[Array, ""]:
    """Whether the posterior of the size dies away before the prior's range ends."""
    return prior.mass_at_cut(probabilities) < NEGLIGIBLE_MASS


def with_sizes(
    inference: Inference, prior: RandomSize, probabilities: Float[Array, " sizes"]
) -> Inference:
    """Add the posterior of the size, and its check."""
    return Inference(
        inference.marginal,
        inference.reliable & within_range(prior, probabilities),
        inference.diagnostics | {"size_probabilities": probabilities},
    )


def add_evidence(cost: Cost, prior: RandomSize) -> Cost:
    """Add the cost of the evidence for all sizes."""
    terms = sum(prior.sizes)
    return cost.plus(bytes=80 * terms, nanoseconds=12 * terms)


def expand(
    prior: RandomSize,
    statistic: AbstractStatistic,
    probabilities: Float[Array, " sizes"],
    functionals: Sequence[AbstractFunctional],
    window: Window,
) -> list[tuple[Mixture, Scalar]]:
    """Each functional's mixture over the likeliest sizes, and the error in its CDF."""
    fitting = jnp.where(np.array(prior.sizes) <= window.width, probabilities, 0.0)
    weights, indices = jax.lax.top_k(fitting, window.components)

    def given(index: Array) -> list[CornishFisher]:
        posterior, template = prior.given(statistic, index, window.width)
        return [expansion(posterior, each.restrict(template)) for each in functionals]

    def mix(laws: CornishFisher) -> tuple[Mixture, Scalar]:
        # A size with no usable expansion is left out, and the likeliest takes its slot.
        usable = (laws.error < 1) & (laws.sd > 0) & (jnp.array(prior.sizes)[indices] > 1)
        kept = jnp.where(usable, weights, 0.0)
        slots = jnp.where(kept > 0, jnp.arange(kept.size), jnp.argmax(kept))
        laws = jax.tree.map(lambda field: field[slots], laws)
        left_out = jnp.maximum(1 - kept.sum(), 0.0)
        error = jnp.where(left_out < NEGLIGIBLE_MASS, left_out + kept @ laws.error, jnp.inf)
        return Mixture(kept, laws), error

    return list(map(mix, jax.vmap(given)(indices)))


def block_size(draws: int, width: int) -> int:
    """Draws that share a size. A size wastes part of a block, and a block copies all draws."""
    return 32 * math.ceil(math.sqrt(draws / 2000)) if width <= 2**18 else 1


def draw(
    key: PRNGKeyArray,
    prior: RandomSize,
    statistic: AbstractStatistic,
    probabilities: Float[Array, " sizes"],
    functionals: Sequence[AbstractFunctional],
    draws: int,
    width: int,
) -> tuple[Float[Array, "functionals draws"], Bool[Array, ""]]:
    """Independent draws, grouped by size, and whether every size that was drawn fits the width.

    The sizes do not depend on the width, so a second try with a larger one biases nothing.
    """
    size_key, parameter_key = jax.random.split(key)
    cumulative = jnp.cumsum(probabilities)
    drawn = jnp.searchsorted(cumulative, open_uniform(size_key, (draws,)) * cumulative[-1])
    counts = jnp.bincount(drawn, length=probabilities.size)
    ends, block = jnp.cumsum(counts), block_size(draws, width)

    def add_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, values = state
        index = jnp.sum(ends <= done)
        posterior, template = prior.given(statistic, index, width)
        parameters = posterior.sample(block_key := jax.random.fold_in(parameter_key, done), block)
        restricted = [each.restrict(template) for each in functionals]
        latest = jnp.stack(
            [each.with_noise(noise_key(block_key), parameters) for each in restricted]
        )
        # The next size overwrites what this one does not need.
        values = jax.lax.dynamic_update_slice_in_dim(values, latest, done, axis=1)
        return jnp.minimum(done + block, ends[index]), values

    start = (jnp.zeros((), ends.dtype), jnp.full((len(functionals), draws + block), jnp.nan))
    _, values = jax.lax.while_loop(lambda state: state[0] < ends[-1], add_block, start)
    fits = jnp.all((counts == 0) | (np.array(prior.sizes) <= width))
    return values[:, :draws], fits & jnp.isfinite(cumulative[-1])


def given_drawn_size(
    uniform: Scalar,
    prior: RandomSize,
    statistic: AbstractStatistic,
    probabilities: Float[Array, " sizes"],
) -> AbstractPosterior:
    """The posterior given the size that a uniform variate draws."""
    index = jnp.sum(jnp.cumsum(probabilities) < uniform * probabilities.sum())
    return prior.given(statistic, index, prior.sizes[-1])[0]


def draw_parameters(
    key: PRNGKeyArray,
    prior: RandomSize,
    statistic: AbstractStatistic,
    probabilities: Float[Array, " sizes"],
    draws: int,
) -> Any:
    """Independent draws of the parameter on a last axis, padded to the prior's largest size."""

    def one(draw_key: PRNGKeyArray) -> Any:
        size_key, parameter_key = jax.random.split(draw_key)
        posterior = given_drawn_size(open_uniform(size_key, ()), prior, statistic, probabilities)
        return jax.tree.map(lambda x: x[..., 0], posterior.sample(parameter_key, 1))

    return jax.vmap(one, out_axes=-1)(jax.random.split(key, draws))
