"""The posterior of a density whose logarithm is a Gaussian process."""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg, special

from bvmjax.core import Scalar
from bvmjax.fit import smoothing
from bvmjax.fit.modes import Normal
from bvmjax.fit.sandwich import gram
from bvmjax.samplers.targets import AbstractTarget

# In the warp. Far from the bulk, it is a factor of e in the distance.
MARGIN = 1.0
_CELLS_PER_TERM, _TREND_SD, _NO_MASS = 5, 10.0, 1e4
_MOST_STEPS, _TOLERANCE, _FALLEN = 200, 1e-8, 10.0


@final
class Process(AbstractTarget):
    """The cells' log-probabilities are `log_widths` + `factor` z, up to a constant."""

    factor: Float[np.ndarray, "cells dimension"]
    log_widths: Float[np.ndarray, " cells"]
    counts: Float[np.ndarray, " cells"]

    def remainder(self, z: Array) -> Scalar:
        logs = self.log_widths + jnp.dot(self.factor, z)
        return self.counts @ logs - self.counts.sum() * jax.nn.logsumexp(logs)

    def probabilities(self, positions: np.ndarray) -> np.ndarray:
        """Of the cells, on the last axis."""
        return special.softmax(self.log_widths + positions @ self.factor.T, axis=-1)


class Laplace(NamedTuple):
    """A posterior, the normal law at its mode, and the evidence that this gives."""

    process: Process
    law: Normal
    log_evidence: float


def laplace(process: Process, start: np.ndarray) -> Laplace:
    """By Newton's method. NumPy does in a millisecond what JAX would take seconds to compile."""
    factor, counts = process.factor, process.counts
    n, z = counts.sum(), start

    def height(z: np.ndarray) -> float:
        return counts @ special.log_softmax(process.log_widths + factor @ z) - z @ z / 2

    for _ in range(_MOST_STEPS):
        shares = process.probabilities(z)
        lower = np.linalg.cholesky(np.eye(z.size) + gram(factor - shares @ factor, n * shares))
        gradient = (counts - n * shares) @ factor - z
        step, here = linalg.cho_solve((lower, True), gradient), height(z)
        if not gradient @ step > _TOLERANCE:
            break
        while height(z + step) < here - 1e-12 * abs(here):
            step /= 2
        z = z + step
    root = linalg.solve_triangular(lower, np.eye(z.size), lower=True).T
    return Laplace(process, Normal(z, root), here - np.log(np.diag(lower)).sum())


def _reach(shares: np.ndarray, margin: float) -> tuple[smoothing.Warp, np.ndarray]:
    """The warp, and in it the part of the support that lies within a margin of the sorted data."""
    warp = smoothing.Warp.of(shares)
    widened = warp(shares[[0, -1]]) + np.array([-margin, margin])
    return warp, widened.clip(*warp(np.array([0.0, 1.0])))


def fine_edges(shares: np.ndarray, margin: float = np.inf) -> np.ndarray:
    """Cells that are equal in the warp, and so finest where the data are.

    The first and the last also take whatever lies beyond the margin.
    """
    warp, (low, high) = _reach(shares, margin)
    cells = _CELLS_PER_TERM * smoothing.terms_for(shares.size)
    return np.concatenate([[0.0], warp.inverse(np.linspace(low, high, cells + 1)[1:-1]), [1.0]])


def spline(shares: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> Laplace:
    """log f is a parabola plus a smooth series, whose amplitude is its own posterior median.

    f is 0 beyond the `MARGIN`. Otherwise a generous support would decide the upper end of a
    variance, and leave the chains a steep wall to diverge on.
    """
    (warp, ends), log_widths = _reach(shares, MARGIN), np.log(np.diff(edges))
    log_widths[[0, -1]] -= _NO_MASS * (ends != _reach(shares, np.inf)[1])
    t = warp((edges[1:] + edges[:-1]) / 2).clip(*ends)
    trend = _TREND_SD * np.column_stack([t, t**2])
    series = smoothing.series(t, ends, smoothing.terms_for(shares.size))
    z, fits, logs = np.zeros(trend.shape[1] + series.shape[1]), [], []
    for amplitude, log_prior in zip(
        smoothing.AMPLITUDES, smoothing.LOG_AMPLITUDE_PRIOR, strict=True
    ):
        process = Process(np.hstack([trend, amplitude * series]), log_widths, counts)
        fits.append(found := laplace(process, z))
        logs.append(log_prior + found.log_evidence)
        if logs[-1] < max(logs) - _FALLEN:
            break
        z = found.law.centre.copy()
        z[trend.shape[1] :] *= smoothing.AMPLITUDES[0] / smoothing.AMPLITUDES[1]
    return fits[np.searchsorted(np.cumsum(special.softmax(logs)), 0.5)]
