"""Covariance functions on [0, 1], and their square roots on a grid. All are NumPy constants."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.linalg import lapack

from bvmjax.numerics.checks import require

Covariance = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Variances below this share of the largest are rounding errors.
ROUNDING = 1e-14
_LANES = 32


def check_scale(scale: float) -> None:
    """Refuse a standard deviation that would be lost in rounding, or overflow exp(W)."""
    require((scale >= 1e-6) & (scale <= 100), "scale must be between 1e-6 and 100")


def _scaled(scale: float, covariance: Covariance) -> Covariance:
    check_scale(scale)
    return lambda x, y: scale**2 * covariance(x, y)


def _stationary(length_scale: float, scale: float, of_distance: Callable) -> Covariance:
    require(1e-4 <= length_scale <= 1e4, "length_scale must be between 0.0001 and 10000")

    def covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return of_distance(np.abs(x - y) / length_scale)

    return _scaled(scale, covariance)


def brownian(scale: float = 1.0) -> Covariance:
    """That of Z + B_x, for a standard normal Z and a Brownian motion B (Example 4.5)."""
    return _scaled(scale, lambda x, y: 1 + np.minimum(x, y))


def riemann_liouville(alpha: float, scale: float = 1.0) -> Covariance:
    """That of sum_(k <= floor(alpha) + 1) Z_k x^k + int_0^x (x - s)^(alpha - 1/2) dB_s."""
    require(0 < alpha <= 50, "alpha must be positive, and at most 50")
    power = alpha - 0.5

    def covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        low, high = np.minimum(x, y), np.maximum(x, y)
        series = special.hyp2f1(-power, 1, power + 2, low / high)
        integral = low ** (power + 1) * high**power / (power + 1) * series
        return integral + np.polyval(np.ones(math.floor(alpha) + 2), x * y)

    return _scaled(scale, covariance)


def matern(nu: float, length_scale: float, scale: float = 1.0) -> Covariance:
    """scale^2 2^(1 - nu) r^nu K_nu(r) / Gamma(nu), with r = sqrt(2 nu) |x - y| / length_scale."""
    require(0 < nu <= 20, "nu must be positive, and at most 20; beyond, use squared_exponential")

    def of_distance(distance: np.ndarray) -> np.ndarray:
        # A grid has few distances, and a Bessel function is slow.
        distinct, places = np.unique(distance, return_inverse=True)
        r = math.sqrt(2 * nu) * np.where(distinct > 0, distinct, 1.0)
        values = 2 ** (1 - nu) / math.gamma(nu) * r**nu * special.kv(nu, r)
        return np.where(distinct > 0, values, 1.0)[places]

    return _stationary(length_scale, scale, of_distance)


def squared_exponential(length_scale: float, scale: float = 1.0) -> Covariance:
    """scale^2 exp(-(x - y)^2 / (2 length_scale^2))."""
    return _stationary(length_scale, scale, lambda distance: np.exp(-(distance**2) / 2))


def evaluate(covariance: Covariance, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The values at the pairs (x, y), or an error that says what a user's function must do."""
    x, y = np.broadcast_arrays(x, y)
    try:
        values = np.broadcast_to(np.asarray(covariance(x, y), float), x.shape)
    except Exception as error:
        raise ValueError(
            "the covariance must take two arrays of points and act elementwise, but gave"
            f" {type(error).__name__}: {error}"
        ) from error
    require(np.isfinite(values), "the covariance is not finite everywhere on (0, 1)")
    return values


def midpoints(grid: int) -> np.ndarray:
    """The midpoints of `grid` equal cells of [0, 1]."""
    return (np.arange(grid) + 0.5) / grid


def square_root(covariance: Covariance, grid: int) -> np.ndarray:
    """`square_root_at` the midpoints of equal cells."""
    return square_root_at(covariance, midpoints(grid))


def square_root_at(covariance: Covariance, x: np.ndarray) -> np.ndarray:
    """L such that L z is the process at the points x less its average, for standard normal z.

    Cholesky's method with pivoting stops at the numerical rank, so a smooth process needs few
    columns and no jitter. Columns of zeros fill the last vector register.
    """
    matrix = evaluate(covariance, x[:, None], x[None]).copy()
    largest = np.abs(matrix).max()
    require(np.abs(matrix - matrix.T) <= 1e-10 * largest, "the covariance is not symmetric")
    matrix -= matrix.mean(axis=0, keepdims=True)
    matrix -= matrix.mean(axis=1, keepdims=True)

    triangle, pivots, rank, _ = lapack.dpstrf(matrix, tol=ROUNDING * largest, lower=True)
    root = np.zeros((x.size, max(1, math.ceil(rank / _LANES)) * _LANES))
    root[pivots - 1, :rank] = np.tril(triangle)[:, :rank]
    left_out = pivots[rank:] - 1
    residual = matrix[np.ix_(left_out, left_out)] - root[left_out] @ root[left_out].T
    require(np.abs(residual) <= 1e-9 * largest, "the covariance is not positive semidefinite")
    return root
