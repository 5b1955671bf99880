"""Coverage by normal theory: that which is predicted, and the causes of a shortfall."""

import math
from typing import Any

import numpy as np
from scipy import special

from bvmjax import normal_theory
from bvmjax.study.measures import Tally

PREDICTED = [f"predicted_{name}" for name in ("coverage", "bias", "posterior_sd", "empirical_sd")]
CAUSES = ["shortfall_bias", "shortfall_spread", "shortfall_non_normality", "shortfall_sampler"]
# A prediction is withheld where the next order, or the choice of a size, moves it by more.
_MOST_NEXT_ORDER, _MOST_ACROSS_SIZES = 0.02, 0.05
_QUANTILES = (np.arange(512) + 0.5) / 512


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def predicted(record: dict[str, Any], level: float, interval: str) -> dict[str, Any]:
    """From a cell's forecast: rows of a size's weight and the fields of its `Prediction`."""
    weights, bias, posterior_sd, sampling_sd, error = np.reshape(
        record.get("predictions", []), (-1, 5)
    ).T
    biases = bias + np.outer([0, -1, 1], error)
    each = normal_theory.coverage(special, biases, posterior_sd, sampling_sd, level, interval)
    coverage, *others = each.clip(0, 1) @ weights
    withheld = ""
    if weights.size == 0:
        withheld = "the theory has no prediction for this prior, functional and n"
    elif not np.isfinite(coverage) or not sampling_sd.all():
        withheld = "the posterior of this functional does not vary with the data"
    elif np.abs(others - coverage).max() > _MOST_NEXT_ORDER or (
        4 * error @ weights > np.hypot(bias, sampling_sd) @ weights
    ):
        withheld = "the bins or cells hold too few observations for a second-order prediction"
    elif (each[0] - coverage) ** 2 @ weights > _MOST_ACROSS_SIZES**2:
        withheld = "the coverage depends too much on which number of bins the data choose"
    mean_bias = bias @ weights
    spread = np.sqrt((sampling_sd**2 + (bias - mean_bias) ** 2) @ weights)
    values = [math.nan] * 4 if withheld else [coverage, mean_bias, posterior_sd @ weights, spread]
    return dict(zip(PREDICTED, values, strict=True)) | {"withheld": withheld}


def _noisy_ends(bias: float, ratio: float, level: float, interval: str, draws: float) -> float:
    """The coverage that is lost to a finite number of draws, in units of the sampling sd.

    The posterior mass beyond an order statistic has a Beta law.
    """
    lost = 0.0
    for sign, tail in zip((1, -1), normal_theory.tail_masses(level, interval), strict=True):
        if tail > 0:
            noisy = special.betaincinv((draws + 1) * tail, (draws + 1) * (1 - tail), _QUANTILES)
            # The rule is scaled to the Beta law's exact mean.
            tails = np.append(tail, np.minimum(noisy * tail / noisy.mean(), 1))
            misses = normal_theory.miss(special, sign * bias, ratio, 1.0, tails)
            lost += misses[1:].mean() - misses[0]
    return lost


def gather(
    tally: Tally, failed: np.ndarray, errors: np.ndarray, sds: np.ndarray, ess: np.ndarray
) -> None:
    """Add what `split` needs of a block of posteriors. `ess` is NaN without draws."""
    sound, drawn = ~failed, ~np.isnan(ess)
    tally.add(sound_error=errors[sound], sound_sd=sds[sound])
    tally.add_hits(sound_drawn=drawn[sound])
    tally.keep(sound_ess=ess[sound & drawn])


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def split(
    tally: Tally, coverage: float, sound_hits: int, level: float, interval: str
) -> dict[str, float]:
    """Four parts that add up to the level less the coverage.

    Of the replications that did not fail, `sound_hits` cover.
    """
    if not (scale := tally.spread("sound_error")) > 0:
        return dict.fromkeys(CAUSES, math.nan)
    bias, ratio = tally.average("sound_error") / scale, tally.average("sound_sd") / scale
    sound = tally.count("sound_error")
    biased, misspread, both = normal_theory.coverage(
        special, np.array([bias, 0, bias]), np.array([1, ratio, ratio]), 1.0, level, interval
    )
    noise = 0.0
    if drawn := tally.hits("sound_drawn"):
        draws = tally.median("draws", "sound_ess")["draws"]
        noise = drawn / sound * _noisy_ends(bias, ratio, level, interval, draws)
    # Bias and spread interact, so each gets the mean of its effects with and without the other.
    parts = (
        (level - biased + misspread - both) / 2,
        (level - misspread + biased - both) / 2,
        both - noise - sound_hits / sound,
        noise + sound_hits / sound - coverage,
    )
    return dict(zip(CAUSES, parts, strict=True))
