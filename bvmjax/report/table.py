"""The summary as a table for a terminal."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table

from bvmjax.report.formats import (
    aligned,
    figures,
    percent,
    plain_console,
    sample_size,
    size,
    with_error,
)

_BESIDE = {
    "estimator_distance": "distance",
    "sd_ratio": "sd ratio",
    "estimator_bias": "its bias",
    "estimator_coverage": "its coverage",
    "log_bayes_factor": "log Bayes factor",
    "misspecified": "misspecified",
}


def _estimates(rows: pd.DataFrame, column: str) -> list[str]:
    return list(map(with_error, rows[column], rows[f"{column}_se"]))


def _beside(rows: pd.DataFrame) -> list[Table]:
    """The frequentist estimator and the Bayes factor, where there are any."""
    columns = {
        heading: [text.replace("nan", "-") for text in _estimates(rows, name)]
        for name, heading in _BESIDE.items()
        if _has(rows, name)
    }
    cells = {"method": list(rows["method"]), "n": list(map(sample_size, rows["n"]))}
    return [aligned(cells | columns)] if columns else []


def _has(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and rows[column].notna().any()


def _table(rows: pd.DataFrame) -> Table:
    columns = {
        "method": list(rows["method"]),
        "n": list(map(sample_size, rows["n"])),
        "size": list(map(size, rows["size"])),
        "sampler": list(rows["sampler"]),
        "coverage": _estimates(rows, "coverage"),
        "bias": _estimates(rows, "bias"),
        "post. sd": [f"{value:.3g}" for value in rows["posterior_sd"]],
        "emp. sd": [f"{value:.3g}" for value in rows["empirical_sd"]],
    }
    if rows["size"].isna().any():
        del columns["size"]
    if rows["length"].map(math.isfinite).any():
        columns["length"] = [f"{value:.3g}" for value in rows["length"]]
    for varying in ("interval", "replications"):
        if rows[varying].nunique() > 1:
            columns[varying] = list(map(str, rows[varying]))
    for count in ("retried", "failed"):
        if rows[count].any():
            columns[count] = list(map(str, rows[count]))
    return aligned(columns)


def _causes(rows: pd.DataFrame) -> Table:
    columns = {
        "method": list(rows["method"]),
        "n": list(map(sample_size, rows["n"])),
        "predicted": figures(rows["predicted_coverage"], ".3f"),
        "shortfall": figures(rows["level"] - rows["coverage"], ".3f"),
        "= bias": figures(rows["shortfall_bias"], ".3f"),
        "+ spread": figures(rows["shortfall_spread"], ".3f"),
        "+ non-normality": figures(rows["shortfall_non_normality"], ".3f"),
        "+ sampler": figures(rows["shortfall_sampler"], ".3f"),
        "BvM distance": figures(rows["bvm_distance"], ".3f"),
    }
    if (rows["bvm_floor"] > 0).any():
        columns["its floor"] = figures(rows["bvm_floor"], ".3f")
    if _has(rows, "efficient_coverage"):
        columns["efficient interval"] = figures(rows["efficient_coverage"], ".3f")
    return aligned(columns)


def _heading(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    kind = f" {first['interval']}" if rows["interval"].nunique() == 1 else ""
    heading = f"{first['functional']} (true value {first['true_value']:.7g}):"
    heading += f" {percent(first['level'])}{kind} intervals"
    if rows["replications"].nunique() == 1:
        heading += f", {first['replications']} replications"
    return heading


def _print_unfinished(console: Console, summary: pd.DataFrame) -> None:
    cells = summary.drop_duplicates(["method", "n"])
    missing, stored = cells["missing"].sum(), cells["replications"].sum()
    console.print(
        f"UNFINISHED: {missing} of {stored + missing} replications are missing.", style="bold"
    )
    cells = cells[cells["missing"] > 0]
    columns = {"method": list(cells["method"]), "n": list(map(sample_size, cells["n"]))}
    counts = {"stored": cells["replications"], "missing": cells["missing"]}
    console.print(aligned(columns | {name: list(map(str, x)) for name, x in counts.items()}))
    console.print()


def print_summary(summary: pd.DataFrame, target_se: float | None = None) -> None:
    """Print the tables for each functional and level. No number or name is ever cut short."""
    console = plain_console()
    if unfinished := "missing" in summary and summary["missing"].any():
        _print_unfinished(console, summary)
        summary = summary[summary["replications"] > 0]
    for _, rows in summary.groupby(["functional", "level"], sort=False):
        console.print(_heading(rows) + " (unfinished)" * bool(unfinished), style="bold")
        for table in _table(rows), _causes(rows), *_beside(rows):
            console.print(table)
            console.print()
    if not summary.empty:
        console.print("Brackets hold the Monte Carlo standard error of the last digits.")
    if target_se and not unfinished and (summary["coverage_se"] > target_se).any():
        console.print(f"The replications ran out before every standard error was {target_se:g}.")
    if _has(summary, "estimator_coverage"):
        console.print("Distance and sd ratio compare the posterior with the frequentist estimator.")
    if _has(summary, "misspecified"):
        console.print("Misspecified: the share of Bayes factors for delta = 0 that are under 1/10.")
    if summary["retried"].any():
        console.print("Retried: took a further route, on the same data, after an unreliable one.")
    if summary["failed"].any():
        console.print(
            "Failed: not finite, or unreliable on its last route. It counts as it stands."
        )
    if summary["failed"][summary["sampler"] == "analytic"].any():
        console.print('With sampler = "auto", draws replace an analytic result that is unreliable.')


def print_calibration(calibration: pd.DataFrame) -> None:
    """Print the tests of simulation-based calibration."""
    formats: dict[str, Callable[[Any], str]] = {
        **dict.fromkeys(("method", "functional"), str),
        "n": sample_size,
        **dict.fromkeys(("sampler", "replications", "failed"), str),
        **dict.fromkeys(("shift", "spread"), "{:+.1f}".format),
        "contraction": "{:.3f}".format,
        "p_value": "{:.2g}".format,
    }
    columns = {name: list(map(write, calibration[name])) for name, write in formats.items()}
    columns["verdict"] = ["passed" if passed else "FAILED" for passed in calibration["passed"]]
    console = plain_console()
    console.print(aligned(columns))
    console.print()
    console.print(
        "Shift and spread are z-scores: positive if posteriors are too low, or too narrow."
    )
    console.print("Contraction is the share of the prior variance that the data remove.")
