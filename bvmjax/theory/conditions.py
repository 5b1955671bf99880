"""The paper's conditions on sieves and histograms, as numbers at a given n."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax.core import AbstractDensity, AbstractSequence, Real, Scalar, StepDensity
from bvmjax.models import Density
from bvmjax.numerics.checks import require, require_float64
from bvmjax.priors import GaussianSieve, UniformSieve
from bvmjax.priors.sieves import AbstractSieve
from bvmjax.theory.expansion import expand

_ASCENT_STEPS = 200


def sieve_conditions(
    prior: AbstractSieve, signal: AbstractSequence, n: Real, c: Real = 1.0
) -> dict[str, Scalar]:
    """Those of (3.2) to (3.4) and (3.6) that apply to the prior. (3.4) is for every c > 0."""
    scales = prior.scales
    size_ratio = jnp.max(jnp.abs(signal.head(prior.size)) / scales)
    shared = {"signal_to_scale": size_ratio, "scale_to_noise": scales.min() * n**0.5}
    if isinstance(prior, GaussianSieve):
        return shared | {"gaussian_sum": jnp.sum(1 / (n * scales**2)) / n**0.5}
    if isinstance(prior, UniformSieve):
        return shared | {
            "bound_ratio": prior.bound / jnp.maximum(4, 16 * size_ratio),
            "uniform_sum": jnp.sum(scales * jnp.exp(-c * n * scales**2)),
        }
    return shared | {"lipschitz_sum": jnp.sum(1 / scales) / n}


def _largest_in_ball(function: Callable[[Array], Scalar], weights: Array, radius: Real) -> Scalar:
    """The largest |function| that an ascent finds within a Hellinger distance of the weights.

    Roots of weights lie on a sphere, and the ball is a cap of it. The ascent follows the cap's
    rim, where a function that is convex or concave has its extremes.
    """
    pole, used = jnp.sqrt(weights), weights > 0
    angle = 2 * jnp.arcsin(jnp.minimum(radius / 2, 0.5**0.5))

    def on_rim(direction: Array) -> Scalar:
        direction = jnp.where(used, direction - pole * jnp.sum(pole * direction), 0.0)
        unit = direction * jax.lax.rsqrt(jnp.sum(direction**2) + 1e-300)
        roots = jnp.cos(angle) * pole + jnp.sin(angle) * unit
        return jnp.abs(function(roots**2 / jnp.sum(roots**2)))

    def ascend(state: tuple[Array, Array, Array], _: None) -> tuple[tuple, None]:
        direction, best, step = state
        slope = jnp.nan_to_num(jax.grad(on_rim)(direction))
        trial = direction + step * slope / (jnp.linalg.norm(slope) + 1e-300)
        trial /= jnp.linalg.norm(trial)
        better = (value := on_rim(trial)) > best
        step = jnp.where(better, jnp.minimum(1.5 * step, 1.0), step / 2)
        return (jnp.where(better, trial, direction), jnp.where(better, value, best), step), None

    def climb(start: Array) -> Scalar:
        state = start, jnp.nan_to_num(on_rim(start)), jnp.ones(())
        return jax.lax.scan(ascend, state, length=_ASCENT_STEPS)[0][1]

    lightest = jax.nn.one_hot(jnp.argmin(jnp.where(used, weights, 2.0)), weights.size)
    heaviest = jax.nn.one_hot(jnp.argmax(weights), weights.size)
    ripple = jnp.asarray(np.random.default_rng(0).normal(size=weights.size) / weights.size**0.5)
    starts = jnp.stack([lightest, -lightest, heaviest, -heaviest, ripple])
    return jnp.maximum(jax.lax.map(climb, starts).max(), jnp.abs(function(weights)))


def histogram_conditions(
    density: AbstractDensity,
    functional: Callable[[Any], Scalar],
    n: Real,
    size: Real,
    concentration: Real = 1.0,
    radius: Real = 1.0,
    cells: int = 2**16,
    width: int | None = None,
    true_value: Real | None = None,
) -> dict[str, Scalar]:
    """(4.7) and (4.9) to (4.12) for `size` bins. `radius` is the M of (4.8).

    The influence function is resolved on up to `cells` cells, as many in each bin. A traced size
    needs a `width` that it does not exceed. Give `true_value` if the functional takes only
    histograms.
    """
    require_float64("evaluating these conditions")
    padded = width is not None
    width = int(size) if width is None else width
    require(size <= min(width, cells), "size must not exceed width or cells")
    size = jnp.asarray(size, float)
    cells = cells if padded else cells // width * width
    per_bin, places = jnp.floor(cells / size), jnp.arange(cells + 1.0)
    fine_size, owner = per_bin * size, jnp.floor(places[:-1] / per_bin).astype(int)
    masses = density.masses(jnp.minimum(places / fine_size, 1.0))

    def coarse(weights: Array) -> StepDensity:
        return StepDensity(weights, size if padded else None)

    def bin_sums(values: Array) -> Array:
        return jax.ops.segment_sum(jnp.where(places[:-1] < fine_size, values, 0.0), owner, width)

    geometry = Density().geometry(StepDensity(masses, fine_size if padded else None), n)
    expansion = expand(geometry, functional)
    averages, weights = bin_sums(expansion.influence) / per_bin, bin_sums(masses)
    projected = averages[owner]
    error = expansion.influence - projected

    def remainder(weights: Array) -> Scalar:
        """r~. The influence function has the mean 0 under f0."""
        return functional(coarse(weights)) - expansion.value - jnp.sum(averages * weights)

    bias = functional(coarse(weights)) - (functional(density) if true_value is None else true_value)
    variance = geometry.inner(projected, projected)
    return {
        "projection_bias": n**0.5 * bias,
        "projected_variance": variance,
        "prior_mass": size * concentration / n**0.5,
        "variance_gap": jnp.abs(variance - expansion.efficient_variance),
        "process_gap": geometry.norm(error),
        "remainder": n**0.5
        * _largest_in_ball(remainder, weights, radius * jnp.sqrt(size * jnp.log(n) / n)),
        "no_bias": n**0.5 * jnp.abs(bias - remainder(weights)),
    }
