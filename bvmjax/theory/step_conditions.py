"""The condition (5.3) on a step prior, and the biases of its bins, as numbers at a given n."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from bvmjax.core import AbstractMap, GaussianCoordinates, Real, Scalar
from bvmjax.numerics import TruncatedNormal
from bvmjax.numerics.checks import require_float64
from bvmjax.numerics.markov import envelope
from bvmjax.priors.steps import AbstractSteps, height_law

_HEIGHTS, _BISECTIONS = 1025, 60


def _largest_sum(gains: Array, costs: Array, budget: Scalar) -> Scalar:
    """The most of a sum of gains, one from each row, within a budget, by Lagrange's bound."""

    def bisect(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log_price, step, least = state
        net = gains - jnp.exp(log_price) * costs
        spent = jnp.take_along_axis(costs, net.argmax(axis=1)[:, None], axis=1).sum()
        bound = net.max(axis=1).sum() + jnp.exp(log_price) * budget
        return (
            log_price + jnp.where(spent > budget, step, -step),
            step / 2,
            jnp.minimum(least, bound),
        )

    start = jnp.zeros(()), jnp.array(20.0), jnp.array(jnp.inf)
    return jax.lax.fori_loop(0, _BISECTIONS, bisect, start)[2]


def _ratio_in_ball(
    prior: AbstractSteps, projection: Array, steps: Array, weights: Array, radius: Scalar
) -> Scalar:
    """The supremum in (5.3). A ratio is 0 where the move leaves the prior's support."""
    centre = projection.clip(-prior.bound, prior.bound)
    reach = radius / jnp.sqrt(weights)
    low, high = ((centre + side * reach).clip(-prior.bound, prior.bound) for side in (-1, 1))
    leaves = jnp.any((low - steps < -prior.bound) | (high - steps > prior.bound))
    heights = jnp.column_stack([centre, jnp.linspace(low, high, _HEIGHTS, axis=1)])
    moved = heights - steps[:, None]
    logs = prior.log_height_density(moved) - prior.log_height_density(heights)
    valid = (jnp.abs(moved) <= prior.bound) & jnp.isfinite(logs)
    costs = weights[:, None] * (heights - centre[:, None]) ** 2
    rise, fall = (
        _largest_sum(jnp.where(valid, side * logs, -jnp.inf), costs, radius**2) for side in (1, -1)
    )
    return jnp.fmax(jnp.expm1(rise), jnp.where(leaves, 1.0, -jnp.expm1(-fall)))


def _posterior_ratio(prior: AbstractSteps, law: TruncatedNormal, steps: Array) -> Scalar:
    """The posterior mean of the same ratio, less 1."""

    def log_integral(shift: Array) -> Array:
        ends = jnp.maximum(law.lower, law.lower + shift), jnp.minimum(law.upper, law.upper + shift)
        part = TruncatedNormal(law.mean, law.sd, *ends)
        heights, weights = part.rule()
        logs = prior.log_height_density(heights - shift[None])
        return part.log_mass() + jax.nn.logsumexp(logs, axis=0, b=weights)

    return jnp.abs(jnp.expm1(jnp.sum(log_integral(steps) - log_integral(0 * steps))))


def step_conditions(
    prior: AbstractSteps,
    truth: AbstractMap,
    functional: Callable[[Any], Scalar],
    n: Real,
    t: Real = 1.0,
    radius: Real = 1.0,
    smoothness: Real = 1.0,
) -> dict[str, Scalar]:
    """`radius` is the M_0 of (5.3), and `smoothness` its beta."""
    require_float64("evaluating these conditions")
    projection, law = truth.project(prior.size), truth.stationary()
    heights, steps = projection.heights, t * projection.heights / n**0.5
    weights = envelope(prior.bound).masses(projection.edges) + 1e-300
    rate = (jnp.log(n) / n) ** (smoothness / (2 * smoothness + 1))
    visits = n * jnp.abs(law.masses(projection.edges))
    posterior = height_law(GaussianCoordinates(visits, visits * heights), prior.bound)
    values, _ = truth.transitions(law.centres)
    outside = jnp.abs(1 - visits.sum() / n)
    return {
        "bound_margin": prior.bound - jnp.abs(values).max(),
        "outside_bins": n**0.5 * outside,
        "ratio_in_ball": _ratio_in_ball(prior, heights, steps, weights, radius * rate),
        "posterior_ratio": _posterior_ratio(prior, posterior, steps),
        "projection_bias": n**0.5 * (functional(projection) - functional(truth)),
    }
