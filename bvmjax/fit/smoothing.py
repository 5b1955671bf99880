"""The prior of a smooth curve: a trend, plus a cosine series as smooth as a cubic spline."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

# The series' amplitude has a half-Cauchy prior, which this grid holds.
AMPLITUDES = np.geomspace(1e-2, 1e4, 31)
LOG_AMPLITUDE_PRIOR = np.log(AMPLITUDES / (1 + (AMPLITUDES / 3) ** 2))
_BULK = 2.0


def terms_for(n: int) -> int:
    """More than so many observations can tell of a smooth curve."""
    return 48 if n <= 5000 else 96 if n <= 10**5 else 192


class Warp(NamedTuple):
    """A coordinate that is linear in the bulk of the data, and logarithmic far from it."""

    centre: float
    width: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Warp":
        """For values that are not all equal."""
        low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
        return cls(centre, _BULK * (high - low or values.std()))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh((x - self.centre) / self.width)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        """The x at which it is t."""
        return self.centre + self.width * np.sinh(t)


def series(t: np.ndarray, ends: np.ndarray, terms: int) -> np.ndarray:
    """Columns whose sum, with standard normal weights, is locally an integrated Brownian motion."""
    low, high = ends
    frequencies = np.arange(1, terms + 1) * (np.pi / (high - low))
    # cos(k x) is a Chebyshev polynomial in cos(x), whose recurrence is far cheaper than a cosine.
    waves = chebyshev.chebvander(np.cos((t - low) * frequencies[0]), terms)[:, 1:]
    waves *= np.sqrt(2 / (high - low)) / frequencies**2
    return waves
