"""Distances between two parameters."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractDensity,
    AbstractMap,
    AbstractSequence,
    Coefficients,
    Real,
    Scalar,
    StepDensity,
    StepMap,
)
from bvmjax.models import AbstractIndependent
from bvmjax.numerics.batching import linear_one_at_a_time
from bvmjax.numerics.markov import REACH, envelope
from bvmjax.numerics.quadrature import graded_panels, legendre_rule

_PANEL_DEPTH, _NODES = 12, 6
_LEAST_TERMS, _POINTS_PER_TERM = 1024, 16


class Distances(NamedTuple):
    """`hellinger` is the L^2 distance of the roots, and `kullback_leibler` is from the first."""

    hellinger: Scalar
    l1: Scalar
    l2: Scalar
    sup: Scalar
    kullback_leibler: Scalar


def _by_rule(first: Array, second: Array, weights: Array) -> Distances:
    """From the values of two densities at the nodes of a quadrature rule."""
    first, second = (jnp.where(weights > 0, each, 1.0) for each in (first, second))
    gap, held = second - first, first > 0
    # With the term that integrates to 0, no part of the divergence is negative.
    ratio = jnp.where(held, second, 1.0) / jnp.where(held, first, 1.0)
    divergence = jnp.where(held, first * (ratio - 1 - jnp.log(ratio)), second)
    return Distances(
        jnp.sqrt(jnp.sum(weights * (jnp.sqrt(first) - jnp.sqrt(second)) ** 2)),
        jnp.sum(weights * jnp.abs(gap)),
        jnp.sqrt(jnp.sum(weights * gap**2)),
        jnp.abs(gap).max(),
        jnp.sum(weights * divergence),
    )


def _panel_rule(breaks: list[Array], order: int) -> tuple[Array, Array]:
    edges = jnp.sort(jnp.concatenate(breaks))
    nodes, weights = (jnp.asarray(each, edges.dtype)[:, None] for each in legendre_rule(order))
    widths = jnp.diff(edges)[None]
    return edges[None, :-1] + nodes * widths, weights * widths


def _of_densities(first: AbstractDensity, second: AbstractDensity) -> Distances:
    """Exact for two histograms."""

    def breaks(density: AbstractDensity) -> Array:
        if isinstance(density, StepDensity):
            places = jnp.arange(len(density.weights) + 1, dtype=density.weights.dtype)
            return jnp.minimum(places / density.size, 1.0)
        return jnp.asarray(np.append(graded_panels(_PANEL_DEPTH, 22, 22)[0], 1.0), float)

    both_steps = isinstance(first, StepDensity) and isinstance(second, StepDensity)
    x, weights = _panel_rule([breaks(first), breaks(second)], 1 if both_steps else _NODES)
    return _by_rule(first(x), second(x), weights)


def _cosine_series(coefficients: Float[Array, " points"]) -> Float[Array, " points"]:
    """The function at the midpoints of equal cells, in the basis 1, sqrt(2) cos(k pi x)."""
    return math.sqrt(coefficients.size) * jax.scipy.fft.idct(coefficients, norm="ortho")


def _of_sequences(first: AbstractSequence, second: AbstractSequence, n: Real) -> Distances:
    finite = [each for each in (first, second) if isinstance(each, Coefficients)]
    terms = max([_LEAST_TERMS, *(each.values.size for each in finite)])
    heads = first.head(terms), second.head(terms)
    gap = heads[0] - heads[1]

    def beyond(one: AbstractSequence, other: AbstractSequence) -> Real:
        if isinstance(one, Coefficients) or isinstance(other, Coefficients):
            return 0.0
        return one.inner(other) - jnp.sum(one.head(terms) * other.head(terms))

    tail = beyond(first, first) + beyond(second, second) - 2 * beyond(first, second)
    square = jnp.sum(gap**2) + jnp.maximum(tail, 0.0)
    points = _POINTS_PER_TERM * 2 ** math.ceil(math.log2(terms))
    values = jnp.abs(linear_one_at_a_time(_cosine_series)(jnp.pad(gap, (0, points - terms))))
    hellinger = jnp.sqrt(-2 * jnp.expm1(-n * square / 8))
    return Distances(hellinger, values.mean(), jnp.sqrt(square), values.max(), n * square / 2)


def _map_rule(first: AbstractMap, second: AbstractMap, bound: float) -> tuple[Array, Array]:
    """Nodes and weights on the line, in panels that end wherever a step function jumps."""
    panels = 8 * math.ceil(bound + REACH)
    jumps = [each.edges for each in (first, second) if isinstance(each, StepMap)]
    return _panel_rule([jnp.arange(-panels, panels + 1.0) / 8, *jumps], _NODES)


def _of_maps(first: AbstractMap, second: AbstractMap) -> Distances:
    y, weights = _map_rule(first, second, first.bound)
    gap, weights = jnp.abs(first(y) - second(y)), weights * first.stationary().density(y)
    square = jnp.sum(weights * gap**2)
    hellinger = jnp.sqrt(jnp.sum(weights * -2 * jnp.expm1(-(gap**2) / 8)))
    return Distances(hellinger, jnp.sum(weights * gap), jnp.sqrt(square), gap.max(), square / 2)


def envelope_distance(
    first: AbstractMap, second: AbstractMap, bound: float, power: Real = 2.0
) -> Scalar:
    """Section 5's norm |f - g|_(s,r) for s = `power`. r mixes the normal laws at +-`bound`."""
    y, weights = _map_rule(first, second, bound)
    weights *= envelope(bound).density(y)
    return jnp.sum(weights * jnp.abs(first(y) - second(y)) ** power) ** (1 / power)


def distances(first: Any, second: Any, n: Real = 1.0) -> Distances:
    """Between two densities, two maps, or two signals in white noise of the level 1 / sqrt(n).

    For signals, Hellinger and Kullback-Leibler are between the laws of the data, and the norms
    are those of the functions in the cosine basis. For maps, those two are between the laws of one
    transition, and they, L^1 and L^2 are averaged under the first's stationary law.
    """
    if isinstance(first, AbstractMap) and isinstance(second, AbstractMap):
        return _of_maps(first, second)
    if isinstance(first, AbstractDensity) and isinstance(second, AbstractDensity):
        return _of_densities(first, second)
    if isinstance(first, AbstractSequence) and isinstance(second, AbstractSequence):
        return _of_sequences(first, second, n)
    raise TypeError("give two densities, maps or sequences, or use simulated_distances")


def simulated_distances(
    key: PRNGKeyArray, model: AbstractIndependent, first: Any, second: Any, draws: int = 100_000
) -> Distances:
    """Between the densities of one observation, from `draws` of each. Errors fall as its root."""
    samples = [
        model.experiment(parameter, draws, ()).simulate(each).values
        for parameter, each in zip((first, second), jax.random.split(key), strict=True)
    ]
    pooled = jax.lax.stop_gradient(jax.tree.map(lambda *parts: jnp.concatenate(parts), *samples))
    p, q = (
        jnp.exp(jax.vmap(model.log_density, (None, 0))(parameter, pooled))
        for parameter in (first, second)
    )
    return _by_rule(p, q, jax.lax.stop_gradient(1 / (draws * (p + q))))
