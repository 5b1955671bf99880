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
from bvmjax.study import measures, shortfall
from bvmjax.study.layout import THEORY_COLUMNS, end_columns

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
]
SIZE_COLUMNS = ["method", "n", "size", "probability", "probability_se"]
# The columns of the rows that a summary reads, besides the ends of the intervals.
INPUTS = [
    *("first_sampler", "attempts", "failed", "true_value"),
    *("mean", "sd", "probability_below", "ess_tail", "size"),
    *("estimate", "estimate_se", "log_bayes_factor"),
]
# Those that it reads of the examined replications.
THEORY_INPUTS = [*THEORY_COLUMNS, "ess_tail", "ess_bulk"]
# Jeffreys calls the evidence of a Bayes factor beyond this strong.
_STRONG_EVIDENCE = 10


def _columns(rows: pa.Table, *names: str) -> list[np.ndarray]:
    return [rows[name].to_numpy() for name in names]


@np.errstate(invalid="ignore", over="ignore")
def posterior_measures(rows: pa.Table) -> dict[str, Any]:
    """The columns that do not depend on the interval."""
    sampler = rows["first_sampler"][0].as_py()
    true_value, size = _columns(rows, "true_value", "size")
    failed, attempts, mean, sd, ess = _columns(rows, "failed", "attempts", "mean", "sd", "ess_tail")
    errors = mean - true_value
    return {
        "sampler": sampler,
        "replications": len(rows),
        "failed": int(failed.sum()),
        "retried": int((attempts > 1).sum()),
        # Truths that are drawn from the prior differ. Equal ones keep their bits.
        "true_value": true_value[0] + np.mean(true_value - true_value[0]),
        **measures.mean("size", size),
        **measures.mean("bias", errors),
        **measures.mean("posterior_sd", sd),
        **measures.standard_deviation("empirical_sd", errors),
        **measures.median("ess_tail", ess[~np.isnan(ess) & (sampler != "analytic")]),
    }


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def theory_measures(rows: pa.Table | None, forecast: dict[str, Any]) -> dict[str, Any]:
    """The distances from the limit and from the truth, over the examined replications."""
    variance = {"efficient_variance": np.float64(forecast.get("efficient_variance"))}
    if rows is None:
        return variance
    examined = ~np.isnan(_columns(rows, "efficient_estimate", "squared_error")).all(axis=0)
    if not examined.any():
        return variance
    _, kolmogorov, lipschitz, squares, tail, bulk = (
        column[examined] for column in _columns(rows, *THEORY_INPUTS)
    )
    # A route that does not draw has no noise.
    draws = np.nan_to_num(np.where(np.isnan(bulk), tail, bulk), nan=np.inf).clip(min=1)
    square = measures.mean("square", squares)
    contraction = math.sqrt(square["square"])
    return variance | {
        **measures.mean("bvm_distance", kolmogorov),
        **measures.mean("lipschitz_distance", lipschitz),
        "bvm_floor": normal_theory.kolmogorov_floor(draws).mean(),
        "lipschitz_floor": np.float64(forecast.get("lipschitz_floor")) * np.mean(draws**-0.5),
        "contraction": contraction,
        "contraction_se": square["square_se"] / (2 * np.float64(contraction)),
    }


def specification_measures(rows: pa.Table) -> dict[str, float]:
    """The Bayes factors of an augmented method."""
    (logs,) = _columns(rows, "log_bayes_factor")
    strong = logs < -math.log(_STRONG_EVIDENCE)
    return measures.mean("log_bayes_factor", logs) | measures.proportion("misspecified", strong)


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def estimator_measures(rows: pa.Table, level: float, interval: str) -> dict[str, float]:
    """The frequentist estimator with its normal interval, and the posterior beside it."""
    if rows["estimate"].null_count == len(rows):
        return {}
    estimate, error, mean, sd, true_value = _columns(
        rows, "estimate", "estimate_se", "mean", "sd", "true_value"
    )
    if np.isnan(estimate).all():
        return {}
    below = special.ndtr((true_value - estimate) / error)
    return {
        **measures.mean("estimator_distance", np.abs(mean - estimate)),
        **measures.mean("sd_ratio", sd / error),
        **measures.mean("estimator_bias", estimate - true_value),
        **measures.proportion("estimator_coverage", _holds(below, level, interval)),
    }


def _holds(below: np.ndarray, level: float, interval: str) -> np.ndarray:
    """Whether a law's interval holds a point that has this probability below it."""
    least, above = normal_theory.tail_masses(level, interval)
    return (least <= below) & (below <= 1 - above)


def _coverage(rows: pa.Table, covered: np.ndarray, level: float, interval: str) -> dict[str, float]:
    failed, mean, true_value, sd, ess = _columns(
        rows, "failed", "mean", "true_value", "sd", "ess_tail"
    )
    causes = shortfall.split(covered, failed, mean - true_value, sd, ess, level, interval)
    return measures.proportion("coverage", covered) | causes


@np.errstate(invalid="ignore", over="ignore")
def stored_interval_measures(rows: pa.Table, level: float, interval: str) -> dict[str, float]:
    """Coverage and length from the stored ends. An interval that is not finite does not cover."""
    true_value, lower, upper = _columns(rows, "true_value", *end_columns((level,)))
    finite = (np.isfinite(lower) | (interval == "upper")) & (
        np.isfinite(upper) | (interval == "lower")
    )
    covered = finite & (lower <= true_value) & (true_value <= upper)
    return _coverage(rows, covered, level, interval) | measures.mean("length", upper - lower)


def implied_interval_measures(rows: pa.Table, level: float, interval: str) -> dict[str, float]:
    """Coverage at any level, from the posterior probability below the true value."""
    mean, below = _columns(rows, "mean", "probability_below")
    covered = np.isfinite(mean) & _holds(below, level, interval)
    return _coverage(rows, covered, level, interval) | {"length": math.nan, "length_se": math.nan}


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
        for column in table.columns.intersection(["method", "functional", "quantity", "at"])
    }
    return table.assign(**names).to_csv(index=False, lineterminator="\n")
