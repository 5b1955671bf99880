"""How far a posterior of sqrt(n) (psi - psi_hat) is from its limit N(0, V), as in (2.1)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractMarginal, Draws, Real, Scalar
from bvmjax.normal_theory import kolmogorov_floor
from bvmjax.numerics.roots import multinomial_root
from bvmjax.numerics.special import normal_tail

_POINTS, _LEVELS, _BISECTIONS = 64, 12, 9
_REACH, _EVEN_STRETCH = 4.0, 3.0
_BRIDGES = 1024
Grid = Float[Array, " points"]


class LimitDistances(NamedTuple):
    """The largest gap between the CDFs, and the bounded Lipschitz distance beta.

    beta is the largest gap between the means of a function whose bound and Lipschitz constant
    add up to 1.
    """

    kolmogorov: Scalar
    lipschitz: Scalar


def _grid(mean: Real, sd: Real, limit_sd: Real) -> Grid:
    """Points that span both laws, and are closest together under the narrower one."""
    centre = jnp.where(sd < limit_sd, mean, 0.0)
    low = jnp.minimum(mean - _REACH * sd, -_REACH * limit_sd)
    high = jnp.maximum(mean + _REACH * sd, _REACH * limit_sd)
    unit = _EVEN_STRETCH * jnp.maximum(jnp.minimum(sd, limit_sd), 1e-4 * (high - low))
    ends = jnp.arcsinh((low - centre) / unit), jnp.arcsinh((high - centre) / unit)
    return centre + unit * jnp.sinh(jnp.linspace(*ends, _POINTS))


def _bounded_lipschitz(points: Grid, gaps: Grid) -> Scalar:
    """beta, from the difference D of two CDFs.

    By duality and the coarea formula, the functions with the slope 1 and the range r reach
    C(r): the integral over levels t of the least cost of a set, which pays r / 2 for each end and
    its length wherever it differs from {x: D(x) is beyond t}. Then beta is the most of
    2 C(r) / (2 + r), which rises to one peak.
    """
    points, gaps = points.astype(jnp.float32), gaps.astype(jnp.float32)
    steps = jnp.diff(points)
    lengths = (jnp.pad(steps, (1, 0)) + jnp.pad(steps, (0, 1))) / 2
    peaks = jnp.repeat(jnp.stack([gaps.max().clip(min=0), gaps.min().clip(max=0)]), _LEVELS)
    levels = peaks * np.tile((np.arange(_LEVELS, dtype=np.float32) + 0.5) / _LEVELS, 2)
    signs = np.repeat(np.array([1, -1], np.float32), _LEVELS)

    def reached(log_range: Scalar) -> Scalar:
        end = jnp.exp(log_range) / 2

        def advance(costs: tuple[Array, Array], point: tuple[Array, Array]) -> tuple:
            (outside, inside), (gap, length) = costs, point
            beyond = jnp.where(signs * (gap - levels) > 0, length, 0)
            return (
                jnp.minimum(outside, inside + end) + beyond,
                jnp.minimum(inside, outside + end) + (length - beyond),
            ), None

        start = jnp.zeros_like(levels), jnp.full_like(levels, end)
        (outside, inside), _ = jax.lax.scan(advance, start, (gaps, lengths))
        return jnp.sum(jnp.abs(peaks) * jnp.minimum(outside, inside + end)) / _LEVELS / (1 + end)

    def bisect(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log_range, step, best = state
        value, slope = jax.jvp(reached, (log_range,), (jnp.ones_like(log_range),))
        return log_range + jnp.where(slope > 0, step, -step), step / 2, jnp.maximum(best, value)

    span = jnp.float32(math.log(1e4))
    start = jnp.log(points[-1] - points[0]) - span / 2, span / 4, jnp.zeros_like(span)
    return jax.lax.fori_loop(0, _BISECTIONS, bisect, start)[2]


def limit_distances(
    marginal: AbstractMarginal, centring: Real, variance: Real, n: Real
) -> LimitDistances:
    """For the posterior of psi, the estimate psi_hat and the variance V. Not differentiable."""
    root_n = jnp.sqrt(jnp.asarray(n, marginal.mean.dtype))
    mean, sd = root_n * (marginal.mean - centring), root_n * marginal.sd
    # A limit with no variance is an atom, for which so narrow a law stands.
    limit_sd = jnp.maximum(jnp.sqrt(variance), 1e-12 * (sd + jnp.abs(mean)) + 1e-30)
    points = _grid(mean, sd, limit_sd)

    def limit(x: Array) -> Array:
        return normal_tail((-x / limit_sd).astype(jnp.float32)).astype(x.dtype)

    if isinstance(marginal, Draws):
        draws = root_n * (marginal.ordered - centring)
        gaps = jnp.searchsorted(draws, points).astype(draws.dtype) / draws.size - limit(points)
        middles = (jnp.arange(draws.size, dtype=draws.dtype) + 0.5) / draws.size
        largest = jnp.abs(limit(draws) - middles).max() + 0.5 / draws.size
    else:
        gaps = jax.vmap(marginal.cdf)(centring + points / root_n) - limit(points)
        largest = jnp.abs(gaps).max()
    beta = _bounded_lipschitz(points, gaps).astype(largest.dtype)
    return LimitDistances(largest, jnp.where(jnp.isnan(largest), jnp.nan, beta))


def noise_floor(key: PRNGKeyArray, variance: Real, draws: Real) -> LimitDistances:
    """The mean distances that this many independent draws of N(0, V) itself would show."""
    sd = jnp.sqrt(jnp.asarray(variance, float))
    scores = _grid(0.0, 1.0, 1.0)
    masses = jnp.diff(normal_tail(-scores), prepend=0.0, append=1.0)

    def of_bridge(noise: Array) -> Scalar:
        return _bounded_lipschitz(sd * scores, jnp.cumsum(multinomial_root(masses, noise))[:-1])

    bridges = jax.vmap(of_bridge)(jax.random.normal(key, (_BRIDGES, masses.size)))
    return LimitDistances(
        jnp.asarray(kolmogorov_floor(draws)), bridges.mean().astype(float) / draws**0.5
    )
