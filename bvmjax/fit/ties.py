"""Equal values in a sample from a density, which rounding made."""

import numpy as np
from scipy import ndimage

from bvmjax.study.errors import StudyError

LEAST_DISTINCT = 10
_ATOM_SHARE, _ATOM_RATIO = 0.02, 10


def check_continuous(values: np.ndarray) -> None:
    """Refuse a column with so few values that no density describes it."""
    if (count := np.unique(values).size) == 1:
        raise StudyError(f"is {values[0]:g} in every row; it must vary")
    if count < LEAST_DISTINCT:
        raise StudyError(
            f"has only {count} different values, and a continuous model takes {LEAST_DISTINCT}"
        )


def check(values: np.ndarray) -> None:
    """Refuse ties that rounding does not explain."""
    check_continuous(values)
    distinct, counts = np.unique(values, return_counts=True)
    beside = ndimage.maximum_filter(counts, footprint=[1, 0, 1], mode="constant")
    atoms = (counts > _ATOM_RATIO * beside) & (counts > _ATOM_SHARE * values.size)
    for place in np.flatnonzero(atoms)[:1]:
        raise StudyError(
            f"is {distinct[place]:g} in {counts[place]:,} of {values.size:,} rows, which no density"
            " gives; if that is a code or a limit, leave those rows out"
        )


def spread(shares: np.ndarray) -> np.ndarray:
    """Sorted, with equal ones spread over the interval that rounds to them, within [0, 1].

    Within it their density has the slope that the neighbours' counts suggest. Were it flat, the
    variance would gain a sixth of the squared step.
    """
    distinct, counts = np.unique(shares, return_counts=True)
    gaps = ndimage.median_filter(np.diff(distinct), 5, mode="mirror")
    steps = np.where(counts > 1, np.append(gaps, gaps[-1]), 0.0)
    low, high = ((distinct + side * steps / 2).clip(0, 1) for side in (-1, 1))
    slopes = np.pad((counts[2:] - counts[:-2]) / counts[1:-1] / 2, 1).clip(-2, 2)
    low, high, slopes, first, count = (
        np.repeat(each, counts) for each in (low, high, slopes, counts.cumsum() - counts, counts)
    )
    levels, at_low = (np.arange(shares.size) - first + 0.5) / count, 1 - slopes / 2
    within = 2 * levels / (at_low + np.sqrt(at_low**2 + 2 * slopes * levels))
    return np.sort(low + (high - low) * within)
