"""The two terms of a Gaussian process's concentration function, from its covariance on a grid."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvmjax.core import Real, Scalar
from bvmjax.numerics.batching import one_at_a_time
from bvmjax.numerics.checks import require, require_float64
from bvmjax.numerics.distributions import TruncatedNormal
from bvmjax.numerics.roots import inverse_cholesky

Vector = Float[Array, " points"]
Matrix = Float[Array, "points points"]

_SWEEPS, _DAMPING = 60, 0.3
_REWEIGHTINGS = 150
# Beyond this signal-to-noise ratio, rounding in the covariance would pass for signal.
_LARGEST_INFORMATION = 1e13


class SmallBall(NamedTuple):
    """-log P(sup |W| <= radius), and how many directions of W the ball confines."""

    exponent: Scalar
    confined: Scalar


class Approximation(NamedTuple):
    """h = sum_j `weights`_j K(., x_j), its RKHS norm, and its largest error at the points."""

    weights: Vector
    norm: Scalar
    error: Scalar


def _observed(covariance: Matrix, precisions: Vector) -> Matrix:
    """I + P^(1/2) K P^(1/2), for observations of W with these precisions."""
    roots = jnp.sqrt(precisions)
    return jnp.eye(roots.size) + covariance * jnp.outer(roots, roots)


def _capped(covariance: Matrix, precisions: Vector) -> Vector:
    most = _LARGEST_INFORMATION / jnp.trace(covariance)
    return precisions.clip(1e-9 / jnp.diag(covariance).max(), most)


def small_ball_exponent(covariance: Matrix, radius: Real) -> SmallBall:
    """By expectation propagation, which puts a normal observation of 0 in each bound's place."""
    require_float64("a small ball probability")
    require(radius > 0, "radius must be positive")

    def cavities(precisions: Vector) -> tuple[Vector, Vector, Matrix]:
        """Each point's variance given the other observations, and the share that its own takes."""
        inverse = inverse_cholesky(_observed(covariance, precisions))
        kept = jnp.sum(inverse**2, axis=0)
        gain = inverse @ (jnp.sqrt(precisions)[:, None] * covariance)
        # Each form loses its digits where the other keeps them.
        direct = jnp.diag(covariance) - jnp.sum(gain**2, axis=0)
        variances = jnp.where(kept < 0.99, (1 - kept) / precisions, direct)
        return variances.clip(min=1e-30) / kept, 1 - kept, inverse

    def sweep(_: Array, precisions: Vector) -> Vector:
        variances, _, _ = cavities(precisions)
        bounds = jnp.full_like(variances, radius)
        within = TruncatedNormal(0 * bounds, jnp.sqrt(variances), -bounds, bounds)
        wanted = 1 / within.cumulants(jnp.ones_like(bounds), 0.0)[1] - 1 / variances
        return _capped(covariance, precisions + _DAMPING * (wanted.clip(min=0) - precisions))

    start = _capped(covariance, jnp.full(len(covariance), 1 / radius**2))
    precisions = jax.lax.fori_loop(0, _SWEEPS, sweep, start)
    variances, shares, inverse = cavities(precisions)
    log_masses = jnp.log(jax.lax.erf(radius / jnp.sqrt(2 * variances)))
    log_sites = log_masses + jnp.log1p(precisions * variances) / 2
    return SmallBall(-jnp.sum(log_sites + jnp.log(jnp.diag(inverse))), shares.sum())


@one_at_a_time
def _solve(system: tuple[Matrix, Vector]) -> Vector:
    matrix, values = system
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), values)


def rkhs_approximation(covariance: Matrix, target: Vector, tolerance: Real) -> Approximation:
    """The h of least RKHS norm within `tolerance` of the target at every point.

    Lawson's iteration raises the weight of a ridge regression wherever the error is too large.
    Where no h is that close, the error says so.
    """
    require_float64("an approximation in the RKHS")
    require(tolerance > 0, "tolerance must be positive")

    def fit(precisions: Vector) -> Vector:
        roots = jnp.sqrt(precisions)
        return roots * _solve((_observed(covariance, precisions), roots * target))

    def reweigh(_: Array, precisions: Vector) -> Vector:
        # The weights are the precisions times the errors.
        return _capped(covariance, jnp.abs(fit(precisions)) / tolerance)

    start = _capped(covariance, jnp.full(target.size, 1 / tolerance**2))
    weights = fit(jax.lax.fori_loop(0, _REWEIGHTINGS, reweigh, start))
    values = covariance @ weights
    return Approximation(weights, jnp.sqrt(jnp.abs(weights @ values)), abs(values - target).max())
