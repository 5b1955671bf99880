"""A study's predicted coverage and conditions, as tables for a terminal."""

import pandas as pd
from rich.table import Table

from bvmjax.report.formats import aligned, figures, plain_console, sample_size, size


def _predictions(rows: pd.DataFrame) -> Table:
    return aligned(
        {
            "method": list(rows["method"]),
            "n": list(map(sample_size, rows["n"])),
            "size": list(map(size, rows["size"])),
            "interval": list(rows["interval"]),
            "coverage": figures(rows["predicted_coverage"], ".3f"),
            "bias": figures(rows["predicted_bias"]),
            "post. sd": figures(rows["predicted_posterior_sd"]),
            "emp. sd": figures(rows["predicted_empirical_sd"]),
            "efficient sd": figures((rows["efficient_variance"] / rows["n"]) ** 0.5),
        }
    )


def _conditions(rows: pd.DataFrame) -> Table:
    keys = ["equation", "quantity", "functional", "needs"]
    lines = rows[keys].drop_duplicates()
    columns = {key: list(lines[key]) for key in keys[:3] if lines[key].any()}
    for n, at_n in rows.groupby("n"):
        columns[f"n = {sample_size(n)}"] = figures(lines.merge(at_n, "left", keys)["value"], ".4g")
    return aligned(columns | {"needs": list(lines["needs"])})


def print_explanation(explanation: tuple[pd.DataFrame, pd.DataFrame]) -> None:
    """Print the predictions for each functional and level, and the conditions for each method."""
    predictions, conditions = explanation
    console = plain_console()
    for (functional, level), rows in predictions.groupby(["functional", "level"], sort=False):
        console.print(f"{functional}: predicted for {100 * level:g}% intervals", style="bold")
        console.print(_predictions(rows))
        for row in rows[rows["note"] != ""].itertuples():
            console.print(f"{row.method} at n = {sample_size(row.n)}: {row.note}.")
        console.print()
    for method, rows in conditions.groupby("method", sort=False):
        console.print(f"{method}: Castillo and Rousseau's conditions", style="bold")
        console.print(_conditions(rows))
        console.print()
    if not conditions.empty:
        console.print("A condition is a limit as n grows, and is sufficient but not necessary.")
