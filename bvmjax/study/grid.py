"""The default grid of a Gaussian process: the coarsest whose error is negligible.

Locally, the posterior of log f is a linear filter. At a frequency where the prior has the
variance s and the data the information i, it passes the share w = i s / (1 + i s) of the signal.
A grid flattens what passes, and folds the frequencies that it cannot hold onto those that it can.
"""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import fft, special

from bvmjax.core import AbstractFunctional, StepDensity
from bvmjax.priors.covariances import Covariance, evaluate
from bvmjax.study.errors import StudyError
from bvmjax.study.resolutions import Resolutions

# Errors in a posterior mean, in standard deviations. The aim is below the Monte Carlo error of
# 1,000 draws. The limit, for the largest grid, costs a 95% interval 0.001 of its coverage.
AIM, LIMIT = 0.025, 0.1
_LEAST_GRID = 64
_INFORMATION_LEVELS = 12


def _local_covariance(covariance: Covariance, cells: int) -> np.ndarray:
    """Minus the semivariogram at the lags 0, 1 / cells, ..., 1, tapered smoothly to 0."""
    lags = np.arange(cells) / cells
    x = np.outer([0.1, 0.5, 0.9], 1 - lags)
    y = x + lags
    between, at_x, at_y = (evaluate(covariance, *pair) for pair in ((x, y), (x, x), (y, y)))
    tapered = (between - (at_x + at_y) / 2).mean(axis=0) * special.erfc(10 * lags - 5) / 2
    return np.append(tapered, 0.0)


def _spectrum(local_covariance: np.ndarray, grid: int) -> np.ndarray:
    """The prior variances of the cosines on a grid. The taper's ripples are filled from above."""
    variances = np.abs(fft.dct(local_covariance[:: local_covariance.size // grid], 1)[:-1]) / grid
    return np.maximum.accumulate(variances[::-1])[::-1]


def _passed(spectrum: np.ndarray, information: np.ndarray | float) -> np.ndarray:
    return 1 - 1 / (1 + information * spectrum)


def _noise(spectrum: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The variance of log f, over posterior and data sets, at each level of information."""
    shares = (_passed(spectrum[1:], level) for level in levels)
    return np.array([np.sum(w + w**2) for w in shares]) / levels


def _unresolved_noise(local_covariance: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What even the finest cells miss of that, if the spectrum goes on as a power law.

    It is about the whole noise, times the share that passes at their highest frequency.
    """
    cells = local_covariance.size - 1
    before, last = (_spectrum(local_covariance, grid)[-1] + 1e-300 for grid in (cells // 2, cells))
    power = np.clip(np.log2(before / last), 1.02, 20)
    unfolded = last / (2 * (1 - 2**-power) * special.zeta(power))
    frequencies = cells * (levels * unfolded) ** (1 / power)
    return _passed(last, levels) * frequencies * (2 - 1 / power) / np.sinc(1 / power) / levels


@eqx.filter_jit
def _values(functionals: list[AbstractFunctional], weights: Any) -> Array:
    return jnp.stack([functional(StepDensity(weights)) for functional in functionals])


_gradients = eqx.filter_jit(jax.jacrev(_values, argnums=1))


def _errors(
    covariance: Covariance, masses: np.ndarray, functionals: list[AbstractFunctional], n: int
) -> Iterator[tuple[int, float]]:
    """Grids, and their largest errors against the cells of `masses`, which are 4 times finer."""
    cells = masses.size
    local_covariance = _local_covariance(covariance, cells)
    spectrum = _spectrum(local_covariance, cells)
    signal = fft.dct(np.log(cells * masses + 1 / n))
    seen = special.softmax(fft.idct(signal * _passed(spectrum, n * cells * masses.max())))
    information = np.maximum(n * cells * seen, 1e-3)
    levels = np.geomspace(information.min() / 2, information.max() * 2, _INFORMATION_LEVELS)
    noise, centre = _noise(spectrum, levels), np.asarray(_values(functionals, seen))

    unresolved = _unresolved_noise(local_covariance, levels)

    def change(weights: np.ndarray) -> np.ndarray:
        return np.asarray(_values(functionals, weights)) - centre

    def noise_bias(variances: np.ndarray) -> np.ndarray:
        """What noise adds to a functional through its curvature."""
        sd = np.sqrt(np.interp(np.log(information), np.log(levels), variances))
        ripple = seen * np.minimum(sd, 0.5) * np.resize([1.0, -1.0], cells)
        return np.abs(change(seen + ripple) + change(seen - ripple)) / 2

    influence = np.asarray(_gradients(functionals, seen))
    scaled = np.sqrt(seen) * (influence - (influence @ seen)[:, None])
    sds = np.sqrt(np.cumsum(fft.dct(scaled, norm="ortho") ** 2 * _passed(spectrum, n), axis=1) / n)
    # Beside a bias of many standard deviations, a small share of it is negligible too.
    unit = np.max([sds[:, -1], noise_bias(noise) / 2, np.abs(change(masses)) / 10], axis=0)

    grid = _LEAST_GRID
    while grid <= cells // 4:
        flattened = seen.reshape(grid, -1).mean(axis=1).repeat(cells // grid)
        folded = _noise(_spectrum(local_covariance, grid), levels)
        # A standard deviation that is 1% short costs as much coverage as a bias of 0.14 of it.
        lost_spread = 5 * (sds[:, -1] - sds[:, grid - 1])
        error = (
            np.abs(change(flattened))
            + noise_bias(np.abs(noise - folded) + unresolved)
            + lost_spread
        )
        yield grid, np.max(np.maximum(error - 1e-14, 0) / (unit + 1e-300))
        grid *= 2


def default_grid(
    covariance: Covariance,
    largest: int,
    truth: Resolutions,
    functionals: list[AbstractFunctional],
    n: int,
) -> int:
    """The least power of two, up to `largest`, whose error is negligible for every functional."""
    for masses in truth.resolutions():
        for grid, error in _errors(covariance, masses, functionals, n):
            if error <= (LIMIT if grid == largest else AIM):
                return grid
            if grid == largest:
                raise StudyError(
                    f"grid: at n = {n} even {largest} cells, the most for this prior, leave an"
                    f" error {error / LIMIT:.2g} times what is negligible; lower n, take a smoother"
                    " prior, or set grid to study the prior on that grid"
                )
    raise AssertionError("the finest resolution is 4 times the largest grid")
