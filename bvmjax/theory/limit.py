"""How far a posterior of sqrt(n) (psi - psi_hat) is from its limit N(0, V), as in (2.1)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractMarginal, Draws, Real, Scalar
from bvmjax.core.marginals import Table
from bvmjax.normal_theory import kolmogorov_floor
from bvmjax.numerics.checks import LARGEST_FLOAT32_N, is_known, require
from bvmjax.numerics.special import largest, normal_tail

_POINTS, _LEVELS, _BISECTIONS = 64, 16, 8
_REACH, _EVEN_STRETCH = 4.0, 3.0
FLOOR_REPEATS = 512
Grid = Float[Array, " points"]


class LimitDistances(NamedTuple):
    """The largest gap between the CDFs, and the bounded Lipschitz distance beta.

    beta is the largest gap between the means of a function whose bound and Lipschitz constant
    add up to 1.
    """

    kolmogorov: Scalar
    lipschitz: Scalar


def _grid(low: Scalar, high: Scalar, limit_sd: Scalar) -> Grid:
    """Points that span the posterior and the limit, and are closest under the narrower one."""
    sd = (high - low) / (2 * _REACH)
    centre = jnp.where(sd < limit_sd, (low + high) / 2, 0.0)
    ends = jnp.stack([jnp.minimum(low, -_REACH * limit_sd), jnp.maximum(high, _REACH * limit_sd)])
    unit = _EVEN_STRETCH * jnp.maximum(jnp.minimum(sd, limit_sd), 1e-4 * (ends[1] - ends[0]))
    first, last = jnp.arcsinh((ends - centre) / unit)
    shares = np.linspace(0, 1, _POINTS, dtype=np.float32)
    return centre + unit * jnp.sinh(first + (last - first) * shares)


def _bounded_lipschitz(points: Grid, gaps: Grid) -> Scalar:
    """beta, from the difference D of two CDFs.

    By duality and the coarea formula, the functions with the slope 1 and the range r reach
    C(r): the integral over levels t of the least cost of a set, which pays r / 2 for each end and
    its length wherever it differs from {x: D(x) is beyond t}. Then beta is the most of
    2 C(r) / (2 + r), which rises to one peak.
    """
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


def _limit_cdf(x: Array, variance: Real) -> Array:
    """A limit with no variance is an atom, for which a very narrow law stands."""
    return normal_tail(-x * jax.lax.rsqrt(jnp.asarray(variance, x.dtype) + 1e-36))


def _scaled(values: Array, centring: Real, n: Real) -> Array:
    """sqrt(n) (psi - psi_hat). From here on float32 serves, and is far faster."""
    return (n**0.5 * (values - centring)).astype(jnp.float32)


def scaled_table(marginal: AbstractMarginal, centring: Real, n: Real) -> Table:
    """The table of the law of sqrt(n) (psi - psi_hat)."""
    points, scores = marginal.table()
    return jnp.stack([_scaled(points, centring, n), scores.astype(jnp.float32)])


def table_distances(table: Table, variance: Real) -> LimitDistances:
    """For a law whose normal score is linear between the points of a scaled table."""
    known, scores = table
    points = _grid(known[0], known[-1], jnp.sqrt(jnp.asarray(variance, jnp.float32)))
    between = jnp.interp(points, known, scores, left=-jnp.inf, right=jnp.inf)
    gaps = normal_tail(-between) - _limit_cdf(points, variance)
    missing = jnp.where(jnp.isfinite(gaps.sum() + known.sum()), 0, jnp.float32(jnp.nan))
    return LimitDistances(jnp.abs(gaps).max() + missing, _bounded_lipschitz(points, gaps) + missing)


def kolmogorov_of_draws(draws: Draws, centring: Real, variance: Real, n: Real) -> Scalar:
    """The Kolmogorov distance from all the draws, of which a table holds few."""
    size = draws.ordered.size
    middles = (jnp.arange(size, dtype=jnp.float32) + 0.5) / size
    limit = _limit_cdf(_scaled(draws.ordered, centring, n), variance)
    return largest(jnp.abs(limit - middles)) + 0.5 / size


def limit_distances(
    marginal: AbstractMarginal, centring: Real, variance: Real, n: Real
) -> LimitDistances:
    """For the posterior of psi, the estimate psi_hat and the variance V. Not differentiable."""
    require(
        marginal.mean.dtype == jnp.float64 or is_known(n <= LARGEST_FLOAT32_N),
        "unless n is known to be at most 1e6, these distances need a posterior in float64",
    )
    kolmogorov, lipschitz = table_distances(scaled_table(marginal, centring, n), variance)
    if isinstance(marginal, Draws):
        kolmogorov = kolmogorov_of_draws(marginal, centring, variance, n)
    return LimitDistances(kolmogorov.astype(float), lipschitz.astype(float))


def noise_floor(key: PRNGKeyArray, variance: Real, draws: int) -> LimitDistances:
    """The mean distances that this many independent draws of N(0, V) itself would show."""

    def once(each: PRNGKeyArray) -> Scalar:
        perfect = Draws(variance**0.5 * jax.random.normal(each, (draws,)))
        return limit_distances(perfect, 0.0, variance, 1.0).lipschitz

    repeats = jax.lax.map(once, jax.random.split(key, FLOOR_REPEATS), batch_size=16)
    return LimitDistances(jnp.asarray(kolmogorov_floor(draws), float), repeats.mean())
