"""Setting a Monte Carlo table beside one of Müller and Norets'."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import bvmjax
from bvmjax.report.formats import aligned, plain_console, with_error
from bvmjax.study import process
from experiments import paper

METHODS = ("baseline", "augmented")
THEIR_DATASETS = 100
# The largest of 36 normal gaps passes this once in 60 tables.
_MOST_Z = 3.5
MEASURES = {
    "distance": "estimator_distance",
    "sd ratio": "sd_ratio",
    "bias": "bias",
    "coverage": "coverage",
}

# A measure and a coefficient, with the published pair of methods in each column of the table.
Published = dict[tuple[str, str], list[tuple[float, float]]]


def compared(summaries: dict[str, pd.DataFrame], published: Published) -> pd.DataFrame:
    """`z` is the gap from the published figure, in the standard errors of both and its rounding."""
    records = []
    for column, (setting, summary) in enumerate(summaries.items()):
        for measure, name in MEASURES.items():
            for row in summary.sort_values("functional", kind="stable").to_dict("records"):
                pair = published.get((measure, row["functional"]))
                theirs = pair[column][METHODS.index(row["method"])] if pair else np.nan
                error = row[f"{name}_se"]
                both = error**2 * (1 + row["replications"] / THEIR_DATASETS)
                rounding = (0.01 if measure == "sd ratio" else 0.001) ** 2 / 12
                records.append(
                    {"setting": setting, "measure": measure}
                    | {key: row[key] for key in ("functional", "method", "replications", "failed")}
                    | {"ours": row[name], "ours_se": error, "published": theirs}
                    | {"z": (row[name] - theirs) / np.sqrt(both + rounding)}
                )
    return pd.DataFrame(records)


def _print(table: pd.DataFrame) -> None:
    console = plain_console()
    for setting, rows in table.groupby("setting", sort=False):
        first, second = (rows[rows["method"] == method] for method in METHODS)
        columns = {"quantity": list(first["measure"] + ", " + first["functional"])}
        for method, part in zip(METHODS, (first, second), strict=True):
            columns[method] = list(map(with_error, part["ours"], part["ours_se"]))
            columns[f"{method}, published"] = [
                "-" if np.isnan(z) else f"{value:g} (z {z:+z.1f})"
                for value, z in zip(part["published"], part["z"], strict=True)
            ]
        failed = ", ".join(
            f"{each['failed'].max()} {each['method'].iloc[0]}" for each in (first, second)
        )
        console.print(f"{setting} (failed: {failed})", style="bold")
        console.print(aligned(columns))
        console.print()
    console.print("Brackets hold our standard error. z is the gap in the standard errors of both")
    console.print(f"tables, the published one being from {THEIR_DATASETS} data sets.")


def _claims(table: pd.DataFrame, failing: str | None) -> Iterator[paper.Claim]:
    gaps = table["z"].dropna().abs()
    result = f"The largest of {gaps.size} gaps is {gaps.max():.1f} standard errors"
    yield paper.claim(True, "The published table is reproduced", result, gaps.max() < _MOST_Z)
    slopes = table[(table["measure"] == "coverage") & (table["functional"] == "beta_2")]
    for row in slopes.itertuples():
        hold = (row.setting, row.method) != (failing, "baseline")
        if row.setting == slopes["setting"].iloc[-1]:
            text = f"At {row.setting}, the {row.method} slope {'covers' if hold else 'misses'}"
            result = f"Coverage {with_error(row.ours, row.ours_se)}"
            yield paper.claim(hold, text, result, paper.covers(row.ours, row.replications) == hold)


def main(
    description: str | None, table: Callable[[Path, int], pd.DataFrame], failing: str | None = None
) -> None:
    """Run a table's studies into a folder, then store and print the comparison.

    In the setting `failing`, the baseline is misspecified.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--datasets", type=int, default=1000)
    arguments = parser.parse_args()
    process.configure()
    try:
        comparison = table(arguments.out, arguments.datasets)
    except bvmjax.StudyError as error:
        parser.exit(2, f"error: {error}\n")
    comparison.to_csv(arguments.out / "table.csv", index=False)
    paper.store(arguments.out, _claims(comparison, failing))
    _print(comparison)
