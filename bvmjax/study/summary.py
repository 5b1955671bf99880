"""The summary of one method, functional and n."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bvmjax.study import measures
from bvmjax.study.layout import end_column

Rows = Mapping[str, np.ndarray]

COLUMNS = [
    *("method", "functional", "n", "level", "sampler", "replications", "failed"),
    *("coverage", "coverage_se", "length", "length_se", "true_value", "bias", "bias_se"),
    *("posterior_sd", "posterior_sd_se", "empirical_sd", "empirical_sd_se"),
    *("ess_tail", "ess_tail_se", "interval", "retried"),
]
# The columns of the rows that a summary reads, besides the ends of the intervals.
INPUTS = ["failed", "attempts", "true_value", "mean", "sd", "probability_below", "ess_tail"]


@np.errstate(invalid="ignore", over="ignore")
def posterior_measures(rows: Rows) -> dict[str, Any]:
    """The columns that do not depend on the interval."""
    errors = rows["mean"] - rows["true_value"]
    return {
        "replications": errors.size,
        "failed": int(rows["failed"].sum()),
        "retried": int((rows["attempts"] > 1).sum()),
        "true_value": rows["true_value"][0],
        **measures.mean("bias", errors),
        **measures.mean("posterior_sd", rows["sd"]),
        **measures.standard_deviation("empirical_sd", errors),
        **measures.median("ess_tail", rows["ess_tail"][~np.isnan(rows["ess_tail"])]),
    }


@np.errstate(invalid="ignore", over="ignore")
def stored_interval_measures(rows: Rows, level: float, interval: str) -> dict[str, float]:
    """Coverage and length from the stored ends. An interval that is not finite does not cover."""
    lower, upper = rows[end_column("lower", level)], rows[end_column("upper", level)]
    finite = (np.isfinite(lower) | (interval == "upper")) & (
        np.isfinite(upper) | (interval == "lower")
    )
    covered = finite & (lower <= rows["true_value"]) & (rows["true_value"] <= upper)
    return measures.proportion("coverage", covered) | measures.mean("length", upper - lower)


def implied_interval_measures(rows: Rows, level: float, interval: str) -> dict[str, float]:
    """Coverage at any level, from the posterior probability below the true value."""
    least, most = {
        "equal_tailed": ((1 - level) / 2, (1 + level) / 2),
        "lower": (1 - level, 1.0),
        "upper": (0.0, level),
    }[interval]
    below = rows["probability_below"]
    covered = np.isfinite(rows["mean"]) & (least <= below) & (below <= most)
    return measures.proportion("coverage", covered) | {"length": math.nan, "length_se": math.nan}


def as_csv(summary: pd.DataFrame) -> str:
    """The table as CSV. A name that a spreadsheet would run as a formula gets an apostrophe."""
    names = {
        column: summary[column].map(lambda name: "'" + name if name.lstrip()[0] in "=+-@" else name)
        for column in ("method", "functional")
    }
    return summary.assign(**names).to_csv(index=False, lineterminator="\n")
