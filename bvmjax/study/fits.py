"""How well each number of bins is expected to fit, and what its parameters cost in evidence."""

import abc
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bvmjax.models.partitions import common_edges
from bvmjax.priors import AbstractFamily, Histograms, StepFamily
from bvmjax.study.resolutions import FINEST, USUAL, Resolutions, cell_sums

_SMALL_COUNT, _POISSON_TERMS = 20.0, 64


class Fit(NamedTuple):
    """The log-evidence, less the truth's log-likelihood, is about -misfit - price."""

    misfit: float
    price: float
    price_sd: float
    values: np.ndarray
    """The best fit in each bin, on the scale where the LAN norm weighs it by `density`."""
    density: np.ndarray


class AbstractFits(abc.ABC):
    """For one family, truth and n."""

    reaches: tuple[int, ...]
    """The most bins that each resolution of the truth serves, from the cheapest on."""

    @abc.abstractmethod
    def __call__(self, sizes: Sequence[int], reach: int) -> list[Fit]:
        """From the truth at one of those resolutions."""


def _in_bins(values: np.ndarray, sizes: Sequence[int]) -> Iterator[np.ndarray]:
    if all(values.size % size == 0 for size in sizes):
        return (values.reshape(size, -1).sum(axis=1) for size in sizes)
    return iter(cell_sums(values, *(common_edges([size]) for size in sizes)))


def _expected_log_gamma(concentration: float, means: np.ndarray) -> float:
    """The sum of E log Gamma(concentration + N), over Poisson counts N with these means."""
    large, small = means[means >= _SMALL_COUNT], means[means < _SMALL_COUNT]
    total = np.sum(special.gammaln(concentration + large) + large / (concentration + large) / 2)
    masses = np.exp(-small)
    for count in range(_POISSON_TERMS if small.size else 0):
        total += masses.sum() * math.lgamma(concentration + count)
        masses *= small / (count + 1)
    return total


class HistogramFits(AbstractFits):
    """The misfit is n times the divergence from the truth to its histogram."""

    reaches = (2**14, USUAL, FINEST)

    def __init__(self, family: Histograms, truth: Resolutions, n: int) -> None:
        self._family, self._truth, self._n = family, truth, n

    def __call__(self, sizes: Sequence[int], reach: int) -> list[Fit]:
        return [self._fit(each.clip(min=0)) for each in _in_bins(self._truth.at(reach), sizes)]

    def _fit(self, masses: np.ndarray) -> Fit:
        n, size = self._n, masses.size
        fit = n * special.xlogy(masses, size * masses).sum()
        # Beyond this the prior is the uniform density to any n, and log Gamma loses its digits.
        a = min(self._family.concentration_at(size), 1e6 * n)
        log_evidence = (
            n * math.log(size)
            + (_expected_log_gamma(a, n * masses) - size * math.lgamma(a))
            - (math.lgamma(size * a + n) - math.lgamma(size * a))
        )
        price, rounding = fit - log_evidence, 1e-15 * math.lgamma(size * a + n + 2)
        sd = math.sqrt((size - 1) / 2 * (1 + math.log(min(a, 1)) ** 2)) + rounding
        misfit = max(n * self._truth.negative_entropy - fit, 0.0)
        return Fit(misfit, price, sd, 2 * np.sqrt(size * masses), np.ones(size))


class StepFits(AbstractFits):
    """The misfit is n / 2 times the squared distance, less what no number of bins could mend."""

    reaches = (USUAL,)

    def __init__(self, family: StepFamily, truth: Resolutions, n: int) -> None:
        self._bound, self._n = family.bound, n
        self._masses, self._heights = truth.steps(family.half_width)
        self._best = self._gain(self._masses, self._heights)

    def _gain(self, masses: np.ndarray, heights: np.ndarray) -> float:
        """The expected log-likelihood of the best heights within the bound, over that of 0."""
        fitted = heights.clip(-self._bound, self._bound)
        return self._n * masses @ (fitted * (heights - fitted / 2))

    def __call__(self, sizes: Sequence[int], reach: int) -> list[Fit]:
        sums = (_in_bins(each, sizes) for each in (self._masses, self._masses * self._heights))
        return list(map(self._fit, *sums))

    def _fit(self, masses: np.ndarray, sums: np.ndarray) -> Fit:
        masses = masses.clip(min=1e-14)
        heights, visits = sums / masses, self._n * masses
        visited, root = np.minimum(visits, 1), np.sqrt(np.maximum(visits, 1))
        beyond = root * (np.abs(heights) - self._bound)
        cut = -special.log_ndtr(-beyond) - beyond.clip(min=0) ** 2 / 2
        prices = np.log(self._bound * root * math.sqrt(2 / math.pi)) - 0.5 + cut
        return Fit(
            max(self._best - self._gain(masses, heights), 0.0),
            visited @ prices.clip(min=0),
            math.sqrt(visited.sum() / 2),
            heights.clip(-self._bound, self._bound),
            masses.size * masses,
        )


def fits_for(family: AbstractFamily, truth: Resolutions, n: int) -> AbstractFits | None:
    """Those of our families."""
    if isinstance(family, Histograms):
        return HistogramFits(family, truth, n)
    return StepFits(family, truth, n) if isinstance(family, StepFamily) else None
