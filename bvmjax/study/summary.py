"""The summary of one method, functional and n."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from bvmjax import normal_theory
from bvmjax.study import shortfall
from bvmjax.study.layout import THEORY_COLUMNS, end_columns
from bvmjax.study.measures import Tally

COLUMNS = [
    *("method", "functional", "n", "level", "sampler", "replications", "failed"),
    *("coverage", "coverage_se", "length", "length_se", "true_value", "bias", "bias_se"),
    *("posterior_sd", "posterior_sd_se", "empirical_sd", "empirical_sd_se"),
    *("ess_tail", "ess_tail_se", "interval", "retried", "size", "size_se"),
    *("efficient_variance", "bvm_distance", "bvm_distance_se", "bvm_floor"),
    *("lipschitz_distance", "lipschitz_distance_se", "lipschitz_floor"),
    *("contraction", "contraction_se", "predicted_coverage", "predicted_bias"),
    *shortfall.CAUSES,
    *(
        name + suffix
        for name in (
            *("estimator_distance", "sd_ratio", "estimator_bias", "estimator_coverage"),
            *("log_bayes_factor", "misspecified"),
        )
        for suffix in ("", "_se")
    ),
    *("missing", "efficient_coverage", "efficient_coverage_se", "efficient_length"),
]
SIZE_COLUMNS = ["method", "n", "size", "probability", "probability_se"]
# The columns of the rows that a summary reads, besides the ends of the intervals.
INPUTS = [
    *("first_sampler", "attempts", "failed", "true_value"),
    *("mean", "sd", "probability_below", "ess_tail", "size"),
    *("estimate", "estimate_se", "log_bayes_factor"),
]
# Those that it reads of the examined replications.
THEORY_INPUTS = [*THEORY_COLUMNS, "ess_tail", "ess_bulk", "true_value"]
# Jeffreys calls the evidence of a Bayes factor beyond this strong.
_STRONG_EVIDENCE = 10


def _columns(rows: pa.Table, *names: str) -> list[np.ndarray]:
    return [rows[name].to_numpy() for name in names]


def _holds(below: np.ndarray, level: float, interval: str) -> np.ndarray:
    """Whether a law's interval holds a point that has this probability below it."""
    least, above = normal_theory.tail_masses(level, interval)
    return (least <= below) & (below <= 1 - above)


def covers(rows: pa.Table, level: float, interval: str) -> np.ndarray:
    """Whether each stored interval holds the truth. One that is not finite does not."""
    true_value, lower, upper = _columns(rows, "true_value", *end_columns((level,)))
    finite = (np.isfinite(lower) | (interval == "upper")) & (
        np.isfinite(upper) | (interval == "lower")
    )
    return finite & (lower <= true_value) & (true_value <= upper)


class Summary:
    """It takes the rows in blocks. `stored` tells for each level whether they hold its ends."""

    def __init__(self, interval: str, stored: dict[float, bool], augmented: bool) -> None:
        self._interval, self._stored, self._augmented = interval, stored, augmented
        self._tally, self._by_level = Tally(), {level: Tally() for level in stored}
        self._sampler, self._estimated = "", False

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def add(self, rows: pa.Table) -> None:
        """A block with the `INPUTS` and the stored ends."""
        tally, self._sampler = self._tally, self._sampler or rows["first_sampler"][0].as_py()
        true_value, size, attempts = _columns(rows, "true_value", "size", "attempts")
        failed, mean, sd, ess = _columns(rows, "failed", "mean", "sd", "ess_tail")
        errors = mean - true_value
        tally.add(size=size, bias=errors, posterior_sd=sd)
        # Truths that are drawn from the prior differ. Equal ones keep their bits.
        if not tally.count("failed"):
            self._first_truth = true_value[0]
        tally.add(truth=true_value - self._first_truth)
        tally.add_hits(failed=failed, retried=attempts > 1)
        tally.keep(failed_ess=ess[failed & ~np.isnan(ess)])
        shortfall.gather(tally, failed, errors, sd, ess)
        if self._augmented:
            (logs,) = _columns(rows, "log_bayes_factor")
            tally.add(log_bayes_factor=logs)
            tally.add_hits(misspecified=logs < -math.log(_STRONG_EVIDENCE))
        for level, own in self._by_level.items():
            if self._stored[level]:
                covered = covers(rows, level, self._interval)
                lower, upper = _columns(rows, *end_columns((level,)))
                own.add(length=upper - lower)
            else:
                (below,) = _columns(rows, "probability_below")
                covered = np.isfinite(mean) & _holds(below, level, self._interval)
            own.add_hits(coverage=covered, sound=covered[~failed])
        if rows["estimate"].null_count < len(rows):
            self._add_estimator(rows, mean, sd, true_value)

    def _add_estimator(
        self, rows: pa.Table, mean: np.ndarray, sd: np.ndarray, true_value: np.ndarray
    ) -> None:
        """The frequentist estimator with its normal interval, and the posterior beside it."""
        estimate, error = _columns(rows, "estimate", "estimate_se")
        self._estimated |= not np.isnan(estimate).all()
        self._tally.add(
            estimator_distance=np.abs(mean - estimate),
            sd_ratio=sd / error,
            estimator_bias=estimate - true_value,
        )
        below = special.ndtr((true_value - estimate) / error)
        for level, own in self._by_level.items():
            own.add_hits(estimator_coverage=_holds(below, level, self._interval))

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def examine(self, rows: pa.Table, efficient_sd: float) -> None:
        """A block with the `THEORY_INPUTS`. The efficient interval has this standard error."""
        marks = np.stack(_columns(rows, "efficient_estimate", "squared_error"))
        examined = ~np.isnan(marks).all(axis=0)
        estimate, kolmogorov, lipschitz, squares, tail, bulk, true_value = (
            column[examined] for column in _columns(rows, *THEORY_INPUTS)
        )
        below = special.ndtr((true_value - estimate) / efficient_sd)
        for level, own in self._by_level.items() if efficient_sd > 0 else ():
            own.add_hits(efficient_coverage=_holds(below, level, self._interval))
            tails = np.array(normal_theory.tail_masses(level, self._interval))
            own.add(efficient_length=-efficient_sd * special.ndtri(tails).sum(keepdims=True))
        # A route that does not draw has no noise.
        draws = np.nan_to_num(np.where(np.isnan(bulk), tail, bulk), nan=np.inf).clip(min=1)
        self._tally.add(
            bvm_distance=kolmogorov,
            lipschitz_distance=lipschitz,
            square=squares,
            bvm_floor=normal_theory.kolmogorov_floor(draws),
            noise=draws**-0.5,
        )

    def _posterior(self) -> dict[str, Any]:
        tally, drawn = self._tally, ["sound_ess", "failed_ess"] * (self._sampler != "analytic")
        record = {
            "sampler": self._sampler,
            "failed": tally.hits("failed"),
            "retried": tally.hits("retried"),
            "true_value": self._first_truth + tally.average("truth"),
            **tally.mean("size"),
            **tally.mean("bias"),
            **tally.mean("posterior_sd"),
            **tally.standard_deviation("empirical_sd", "bias"),
            **tally.median("ess_tail", *drawn),
        }
        if self._augmented:
            record |= tally.mean("log_bayes_factor") | tally.proportion("misspecified")
        for name in ("estimator_distance", "sd_ratio", "estimator_bias") * self._estimated:
            record |= tally.mean(name)
        return record

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def _theory(self, forecast: dict[str, Any]) -> dict[str, Any]:
        """The distances from the limit and from the truth, over the examined replications."""
        tally, square = self._tally, self._tally.mean("square")
        contraction = math.sqrt(square["square"])
        return {
            "efficient_variance": np.float64(forecast.get("efficient_variance")),
            **tally.mean("bvm_distance"),
            **tally.mean("lipschitz_distance"),
            "bvm_floor": tally.average("bvm_floor"),
            "lipschitz_floor": np.float64(forecast.get("lipschitz_floor")) * tally.average("noise"),
            "contraction": contraction,
            "contraction_se": square["square_se"] / (2 * np.float64(contraction)),
        }

    def records(self, forecast: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """One for each level."""
        tally, interval = self._tally, self._interval
        count = tally.count("failed")
        shared = {"interval": interval, "replications": count} | self._theory(forecast)
        shared |= self._posterior() if count else {"failed": 0, "retried": 0}
        for level, own in self._by_level.items():
            record: dict[str, Any] = shared | {"level": level}
            record |= shortfall.predicted(forecast, level, interval)
            if count:
                record |= own.proportion("coverage") | own.mean("length")
                record |= shortfall.split(
                    tally, record["coverage"], own.hits("sound"), level, interval
                )
            if own.count("efficient_coverage"):
                record |= own.proportion("efficient_coverage")
                record["efficient_length"] = own.average("efficient_length")
            yield record | (own.proportion("estimator_coverage") if self._estimated else {})


def size_posterior(chunks: Iterable[pa.Table], functionals: int) -> Iterator[dict[str, Any]]:
    """The mean posterior probability of each size. A replication's rows all hold the same one."""
    sums, replications = pd.DataFrame(columns=["first", "second"], dtype=float), 0
    for chunk in chunks:
        once = chunk.take(np.arange(0, len(chunk), functionals))
        sizes, probabilities = (pc.list_flatten(column).to_numpy() for column in once.columns)
        moments = pd.DataFrame({"first": probabilities, "second": probabilities**2})
        sums = sums.add(moments.groupby(sizes).sum(), fill_value=0)
        replications += len(once)
    for size, first, second in (sums / replications).itertuples():
        variance = max(second - first**2, 0) / (replications - 1) if replications > 1 else math.nan
        yield {"size": size, "probability": first, "probability_se": math.sqrt(variance)}


def _as_text(cell: object) -> object:
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def as_csv(table: pd.DataFrame) -> str:
    """The table as CSV. A name that a spreadsheet would run as a formula gets an apostrophe."""
    names = {
        column: table[column].map(_as_text)
        for column in table.columns.intersection(
            ["method", "baseline", "functional", "quantity", "at"]
        )
    }
    return table.assign(**names).to_csv(index=False, lineterminator="\n")
