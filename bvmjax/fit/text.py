"""A fit's report."""

import math
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy import special

from bvmjax.report.formats import aligned, figures, plain_console

if TYPE_CHECKING:
    from bvmjax.fit.result import Fit

_WIDTH, _MOST_PREDICTIONS = 100, 10


def to_precision(value: float, sd: float) -> str:
    """The value, to the second digit of its standard deviation."""
    if not (math.isfinite(value) and math.isfinite(sd) and sd > 0):
        return figures([value], ".4g")[0]
    place, leading = (math.floor(math.log10(x)) for x in (sd, max(abs(value), sd)))
    if -5 < leading < 9:
        return f"{round(value, 1 - place):z.{max(0, 1 - place)}f}"
    return f"{value:z.{min(15, leading - place + 1)}e}"


def _pair(first: float, second: float, sd: float) -> str:
    return f"[{to_precision(first, sd)}, {to_precision(second, sd)}]"


def _rendered(columns: dict[str, list[str]]) -> str:
    console = plain_console(colour=False)
    with console.capture() as captured:
        console.print(aligned(columns))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _estimates(estimates: pd.DataFrame) -> str:
    methods = dict(list(estimates.groupby("method", sort=False)))
    first = next(iter(methods.values()))
    columns = {"quantity": list(first["quantity"])}
    if "augmented" in methods:
        columns["protected"] = ["yes" if x else "no" for x in methods["augmented"]["protected"]]
    for method, rows in methods.items():
        columns[method] = [
            f"{to_precision(x.mean, x.sd)} ({to_precision(x.sd, x.sd)})\n"
            + _pair(x.lower, x.upper, x.sd)
            for x in rows.itertuples()
        ]
    return _rendered(columns)


def convergence(diagnostics: Mapping[str, Mapping[str, Any]]) -> str:
    """Whether the draws can be trusted."""
    sentences = []
    for method, found in diagnostics.items():
        measured = found.get("remark") or (
            f"R-hat up to {found['r_hat']:.3f}, effective sample sizes from"
            f" {min(found['ess_bulk'], found['ess_tail']):.0f},"
            f" {found['divergences']:.0f} divergent transitions"
        )
        verdict = "converged" if found["converged"] else "DID NOT CONVERGE"
        sentences.append(f"The {method} fit {verdict}: {measured}.")
    if not all(found["converged"] for found in diagnostics.values()):
        sentences.append(
            "Do not use its estimates. Try more --draws or a simpler model, and look for many"
            " equal values or gross errors in the data."
        )
    return " ".join(sentences)


def _predictions(table: pd.DataFrame) -> list[str]:
    rows = table[table["method"] == "augmented"]
    shown = rows.head(_MOST_PREDICTIONS)
    columns = {
        "row": list(map(str, shown["row"])),
        "mean": list(map(to_precision, shown["mean"], shown["sd"])),
        "its interval": list(map(_pair, shown["lower"], shown["upper"], shown["sd"])),
        "a new response": list(
            map(_pair, shown["prediction_lower"], shown["prediction_upper"], shown["sd"])
        ),
    }
    return [
        f"Predictions of the augmented model ({len(shown)} of {len(rows):,} rows)",
        _rendered(columns),
    ]


def _check(table: pd.DataFrame, level: float) -> list[str]:
    count, methods = table["replications"].iloc[0], list(dict.fromkeys(table["method"]))
    own = table[table["method"] == ("augmented" if "augmented" in methods else methods[0])]
    columns = {name: list(own[name]) for name in ("scenario", "quantity")}
    for method, rows in table.groupby("method", sort=False):
        columns[method] = [
            f"{share:.3f}" + (f" ({failed} failed)" if failed else "")
            for share, failed in zip(rows["coverage"], rows["failed"], strict=True)
        ]
    error, worst = math.sqrt(level * (1 - level) / count), own.loc[own["coverage"].idxmin()]
    verdict = (
        "Chance explains that."
        if _by_chance(worst["coverage"], count, len(own), level)
        else "That is too low for chance: on data like yours this interval is overconfident."
    )
    return [
        f"Coverage on {count:,} simulated data sets like yours (standard error {error:.3f})",
        _rendered(columns),
        f"The {worst['method']} {100 * level:g}% intervals covered {own['coverage'].mean():.1%} of"
        f" the time. The least was {worst['coverage']:.1%}, for {worst['quantity']} in the scenario"
        f" '{worst['scenario']}'. {verdict}",
    ]


def _by_chance(coverage: float, count: int, tests: int, level: float) -> bool:
    """Whether the least of so many coverages is that low once in 20 times."""
    return special.bdtr(round(coverage * count), count, level) * tests > 0.05


def report(fit: "Fit") -> str:
    """Its estimates, what it found, and whatever predictions and checks it has."""
    level = fit.settings.level
    parts = [
        fit.title,
        f"Means, (standard deviations) and [{100 * level:g}% intervals]",
        _estimates(fit.estimates),
        *fit.findings,
        convergence(fit.diagnostics),
    ]
    if "predictions" in fit.tables:
        parts += _predictions(fit.tables["predictions"])
    if "check" in fit.tables:
        parts += _check(fit.tables["check"], level)
    wrapped = (x if "\n" in x else textwrap.fill(x, _WIDTH, break_on_hyphens=False) for x in parts)
    return "\n\n".join(wrapped) + "\n"
