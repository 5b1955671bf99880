"""The tables of a report."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from bvmjax.report.findings import Findings, where
from bvmjax.report.formats import figures, percent, sample_size, with_error
from bvmjax.report.markup import Table

_TEXT = frozenset({"method", "baseline", "functional", "sampler", "verdict"})
_FORMS = {
    **dict.fromkeys(("replications", "retried", "failed", "divergences"), ".0f"),
    **dict.fromkeys(("ess_tail", "least_ess_tail"), ".0f"),
    **dict.fromkeys(("predicted_coverage", "largest_r_hat"), ".3f"),
}
# For each table, its caption and the heading of each column.
_LAYOUTS = {
    "coverage": (
        "Coverage of {level} intervals for {functional}",
        {
            "coverage": "coverage",
            "predicted_coverage": "predicted",
            "length": "length",
            "efficient_coverage": "efficient coverage",
            "efficient_length": "efficient length",
            "estimator_coverage": "estimator's coverage",
            "bvm_distance": "BvM distance",
            "replications": "replications",
            "failed": "failed",
        },
    ),
    "performance": (
        "Performance measures for {functional}, with {level} intervals",
        {
            "bias": "bias",
            "empirical_sd": "empirical SE",
            "mse": "MSE",
            "model_sd": "model SE",
            "model_sd_error": "its error, %",
            "coverage": "coverage",
            "bias_eliminated_coverage": "bias-eliminated",
            "rejection": "excludes 0",
        },
    ),
    "differences": (
        "Paired differences for {functional}, with {level} intervals: method less baseline",
        {
            "coverage": "coverage",
            "length": "length",
            "bias": "bias",
            "mse": "MSE",
            "precision_gain": "precision gain, %",
        },
    ),
    "health": (
        "Sampler health for {functional}",
        {
            "sampler": "sampler",
            "retried": "retried",
            "failed": "failed",
            "ess_tail": "median tail ESS",
            "least_ess_tail": "least tail ESS",
            "largest_r_hat": "largest R-hat",
            "divergences": "divergences",
            "largest_cdf_error": "largest CDF error",
        },
    ),
}


class Sheet(NamedTuple):
    """A table, and the same numbers with all their digits."""

    kind: str
    table: Table
    numbers: pd.DataFrame


def _written(rows: pd.DataFrame, column: str) -> list[str]:
    if column in _TEXT:
        return list(rows[column])
    if column == "n":
        return list(map(sample_size, rows[column]))
    if f"{column}_se" not in rows or column in _FORMS:
        return figures(rows[column], _FORMS.get(column, ".3g"))
    written = map(with_error, rows[column], rows[f"{column}_se"])
    return [text.replace("nan", "-") for text in written]


def sheets(found: Findings, functional: str, level: float) -> Iterator[Sheet]:
    """Columns that are empty throughout are left out."""
    performance = found.performance
    sources = (found.summary, performance.measures, performance.differences, performance.health)
    for (kind, (caption, headings)), source in zip(_LAYOUTS.items(), sources, strict=True):
        rows = where(source, functional=functional, **{"level": level} if "level" in source else {})
        if rows.empty:
            continue
        keys = [name for name in ("method", "baseline", "n") if name in rows]
        shown = {name: name for name in keys}
        shown |= {name: text for name, text in headings.items() if rows[name].notna().any()}
        columns = {text: _written(rows, name) for name, text in shown.items()}
        named = dict.fromkeys([*keys, "replications", *shown])
        exact = [each for name in named for each in (name, f"{name}_se") if each in rows]
        title = found.titled(caption.format(functional=functional, level=percent(level)))
        yield Sheet(kind, Table(title, columns, _TEXT), rows[exact])
