"""A replayed replication, for a terminal."""

import numpy as np
import pandas as pd

from bvmjax.report.formats import aligned, figures, plain_console, sample_size

_DIAGNOSTICS = {
    **dict.fromkeys(("cdf_error", "quadrature_error"), ".2g"),
    **dict.fromkeys(("ess_tail", "ess_bulk", "divergences"), ".0f"),
    **dict.fromkeys(("r_hat", "acceptance"), ".3f"),
}


def _comparison(rows: pd.DataFrame, stored: pd.DataFrame) -> str:
    if stored.empty:
        return "The folder does not hold this replication yet."
    new, old = (each.set_index("functional").sort_index() for each in (rows, stored))
    columns = ["mean", "sd", *new.filter(regex="^(lower|upper)_").columns]
    same = (new[columns] == old[columns]) | (new[columns].isna() & old[columns].isna())
    if same.all(axis=None):
        return "It equals the stored result."
    gaps = (new[columns] - old[columns]).abs().div(old["sd"], axis=0).mask(same, 0.0)
    return f"It differs from the stored result by up to {np.max(gaps.values):.2g} posterior sd."


def print_replay(diagnostics: pd.DataFrame, rows: pd.DataFrame, stored: pd.DataFrame) -> None:
    """Print each attempt, and how the last ones, the `rows`, compare with the stored ones."""
    first, console = diagnostics.iloc[0], plain_console()
    console.print(
        f"{first['method']}, n = {sample_size(first['n'])}, replication {first['replication']}",
        style="bold",
    )
    estimates = ["true_value", "mean", "sd", *diagnostics.filter(regex="^(lower|upper)_").columns]
    forms = dict.fromkeys(estimates, ".6g") | _DIAGNOSTICS
    columns = {name: list(diagnostics[name]) for name in ("functional", "sampler")}
    columns |= {
        name: figures(diagnostics[name], form)
        for name, form in forms.items()
        if name in estimates or diagnostics[name].notna().any()
    }
    columns["verdict"] = ["unreliable" if each else "reliable" for each in diagnostics["failed"]]
    console.print(aligned(columns))
    console.print()
    console.print(_comparison(rows, stored))
