"""Judging simulation-based calibration: are the probabilities below the truth uniform?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.polynomial import legendre
from scipy import special

from bvmjax.study.measures import Tally

COLUMNS = [
    *("method", "functional", "n", "sampler", "replications", "failed"),
    *("shift", "spread", "contraction", "p_value", "passed"),
]
INPUTS = ["first_sampler", "failed", "true_value", "mean", "probability_below", "ess_tail"]
# The chance that a correct study fails, shared among its rows.
FALSE_ALARM = 0.001
_DEGREE = 4
_TERMS = [f"degree_{degree}" for degree in range(1, _DEGREE + 1)]


def uniformity(probabilities: Any, effective_draws: float = math.inf) -> dict[str, float]:
    """Neyman's smooth test of uniformity, in four Legendre polynomials.

    `shift` and `spread` are the z-scores of the first two. The first is positive where posteriors
    lie too low, and the second where they are too narrow. A probability that is not finite fails.
    """
    values = np.asarray(probabilities, float).ravel()
    return _smooth_test(_polynomials(values).mean(axis=1), values.size, effective_draws)


def _polynomials(probabilities: np.ndarray) -> np.ndarray:
    return legendre.legvander(2 * probabilities - 1, _DEGREE).T[1:]


def _smooth_test(means: np.ndarray, count: int, effective_draws: float) -> dict[str, float]:
    degrees = np.arange(1, _DEGREE + 1)
    # Probabilities from draws are noisy, which raises the even terms by up to this much.
    noise = np.where(degrees % 2, 0.0, 1 / effective_draws)
    scores = (means - np.clip(means, 0, noise)) * np.sqrt((2 * degrees + 1) * count)
    p_value = np.nan_to_num(special.chdtrc(_DEGREE, scores @ scores))
    return {"shift": float(scores[0]), "spread": float(scores[1]), "p_value": float(p_value)}


class Calibration:
    """The test of one method, functional and n. It takes the rows in blocks."""

    def __init__(self) -> None:
        self._tally, self._sampler = Tally(), ""

    @np.errstate(invalid="ignore", over="ignore")
    def add(self, rows: pa.Table) -> None:
        """A block with the `INPUTS`."""
        failed, true_value, mean, below, ess = (rows[name].to_numpy() for name in INPUTS[1:])
        self._sampler = self._sampler or rows["first_sampler"][0].as_py()
        self._tally.add_hits(failed=failed)
        self._tally.add(
            truth=true_value,
            square=(mean - true_value) ** 2,
            noise=np.nan_to_num(1 / np.maximum(ess, 100)),
            **dict(zip(_TERMS, _polynomials(below), strict=True)),
        )

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def records(self) -> Iterator[dict[str, Any]]:
        """Its columns but for the verdict, if there were any rows."""
        tally = self._tally
        if count := tally.count("failed"):
            variance = np.square(tally.spread("truth")) * (count - 1) / count
            means = np.array(list(map(tally.average, _TERMS)))
            yield {
                "sampler": self._sampler,
                "replications": count,
                "failed": tally.hits("failed"),
                "contraction": 1 - tally.average("square") / variance,
                **_smooth_test(
                    means, count, 1 / noise if (noise := tally.average("noise")) else math.inf
                ),
            }
