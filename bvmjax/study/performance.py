"""The performance measures of Morris, White and Crowther (2019), and paired differences.

Standard errors come from the delta method, and presume no normality.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bvmjax.study import layout, summary
from bvmjax.study.measures import Tally
from bvmjax.study.spec import Study

CELL = ["method", "functional", "n"]
MEASURES = [
    *("bias", "empirical_sd", "mse", "model_sd", "model_sd_error"),
    *("coverage", "bias_eliminated_coverage", "rejection", "length"),
]
DIFFERENCES = ["coverage", "length", "bias", "mse", "precision_gain"]
HEALTH = ["least_ess_tail", "largest_r_hat", "divergences", "largest_cdf_error"]
INPUTS = [
    *("replication", "true_value", "mean", "sd", "probability_below"),
    *("ess_tail", "r_hat", "divergences", "cdf_error"),
]
CURVE_LEVELS = np.arange(1, 100) / 100


class Performance(NamedTuple):
    """Four data frames. A column that ends in `_se` is a Monte Carlo standard error."""

    measures: pd.DataFrame
    differences: pd.DataFrame
    """Of each `method` from each earlier one, its `baseline`, on the data sets that both have."""
    curves: pd.DataFrame
    """The coverage at every level from 0.01 to 0.99."""
    health: pd.DataFrame
    """The worst diagnostics of each cell."""


def _with_errors(names: Iterable[str]) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_se")]


def _least_covering_level(below: np.ndarray, interval: str) -> np.ndarray:
    one_sided = {"lower": 1 - below, "upper": below}
    return np.nan_to_num(one_sided.get(interval, np.abs(2 * below - 1)), nan=1.0)


class _Cell:
    """One method, functional and n. `known` is its summary, with a row for each level."""

    def __init__(self, known: pd.DataFrame) -> None:
        self.known, self.first = known, known.iloc[0]
        self._tally, self._by_level = Tally(), {level: Tally() for level in known["level"]}
        self._curve = np.zeros(CURVE_LEVELS.size, int)
        self._worst = np.full(len(HEALTH), np.nan)

    def add(self, rows: pa.Table) -> pd.DataFrame:
        """Take a block, and give what is compared between methods, by replication."""
        values = {name: rows[name].to_numpy() for name in rows.column_names}
        errors, interval = values["mean"] - values["true_value"], self.first["interval"]
        self._tally.add(mse=errors**2, variance=values["sd"] ** 2)
        needed = _least_covering_level(values["probability_below"], interval)
        self._curve += np.searchsorted(np.sort(needed), CURVE_LEVELS, "right")
        self._add_diagnostics(values)

        compared: dict[Any, np.ndarray] = {"error": errors}
        centre = values["true_value"] + self.first["bias"]
        for level, own in self._by_level.items():
            lower, upper = (values[name] for name in layout.end_columns((level,)))
            own.add_hits(
                bias_eliminated_coverage=(lower <= centre) & (centre <= upper),
                rejection=(lower > 0) | (upper < 0),
            )
            compared[f"coverage {level}"] = summary.covers(rows, level, interval).astype(float)
            compared[f"length {level}"] = upper - lower
        return pd.DataFrame(compared, values["replication"])

    def _add_diagnostics(self, values: dict[str, np.ndarray]) -> None:
        ess, r_hat, divergences, error = self._worst
        if not np.isnan(values["divergences"]).all():
            divergences = np.nansum(np.append(values["divergences"], divergences))
        self._worst[:] = (
            np.fmin.reduce(values["ess_tail"], initial=ess),
            np.fmax.reduce(values["r_hat"], initial=r_hat),
            divergences,
            np.fmax.reduce(values["cdf_error"], initial=error),
        )

    def measures(self) -> Iterator[dict[str, Any]]:
        variance = self._tally.mean("variance")
        model_sd = np.sqrt(np.float64(variance["variance"]))
        model_se = variance["variance_se"] / (2 * model_sd)
        spread, spread_se = map(np.float64, self.first[["empirical_sd", "empirical_sd_se"]])
        ratio = 100 * model_sd / spread
        shared = self._tally.mean("mse") | {
            "model_sd": model_sd,
            "model_sd_se": model_se,
            "model_sd_error": ratio - 100,
            "model_sd_error_se": ratio * np.hypot(model_se / model_sd, spread_se / spread),
        }
        for row in self.known.to_dict("records"):
            own = self._by_level[row["level"]]
            hits = own.proportion("bias_eliminated_coverage") | own.proportion("rejection")
            yield row | shared | hits

    def curve(self) -> pd.DataFrame:
        shares = self._curve / (count := self.first["replications"])
        columns = {"level": CURVE_LEVELS, "coverage": shares}
        errors = {"coverage_se": np.sqrt(shares * (1 - shares) / count)}
        return pd.DataFrame(self.first[CELL].to_dict() | columns | errors)

    def health(self) -> dict[str, Any]:
        return self.first.to_dict() | dict(zip(HEALTH, self._worst, strict=True))


class _Pair:
    def __init__(self, cell: _Cell, baseline: _Cell) -> None:
        self._cells, self._tally = (cell, baseline), Tally()

    def add(self, own: pd.DataFrame, baseline: pd.DataFrame) -> None:
        own, baseline = own.align(baseline, join="inner")
        gaps = {name: values.to_numpy() for name, values in (own - baseline).items()}
        first, second = own["error"].to_numpy(), baseline["error"].to_numpy()
        squares = [
            ((errors - cell.first["bias"]) / np.float64(cell.first["empirical_sd"])) ** 2
            for errors, cell in zip((first, second), self._cells, strict=True)
        ]
        series = {"own": first, "baseline": second, "log_gain": squares[1] - squares[0]}
        self._tally.add(bias=gaps.pop("error"), mse=first**2 - second**2, **gaps | series)

    def records(self) -> Iterator[dict[str, Any]]:
        tally, (cell, baseline) = self._tally, self._cells
        gain = 100 * (np.float64(tally.spread("baseline")) / tally.spread("own")) ** 2
        shared = cell.first[CELL].to_dict() | tally.mean("bias") | tally.mean("mse")
        shared |= {"baseline": baseline.first["method"], "replications": tally.count("bias")}
        shared["precision_gain"] = gain - 100
        shared["precision_gain_se"] = gain * tally.mean("log_gain")["log_gain_se"]
        for level in cell.known["level"]:
            record = shared | {"level": level}
            for name in "coverage", "length":
                record[name], record[f"{name}_se"] = tally.mean(f"{name} {level}").values()
            yield record


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def measure(
    study: Study, known: pd.DataFrame, blocks: Iterable[tuple[str, int, dict[str, pa.Table]]]
) -> Performance:
    """From the summary, and blocks of a functional, an n and each method's rows in a stretch."""
    stored = known[known["replications"] > 0].groupby(CELL, sort=False)
    cells = {key: _Cell(rows) for key, rows in stored}
    pairs: dict[tuple[str, int], dict[tuple[str, str], _Pair]] = collections.defaultdict(dict)
    for functional, n, (baseline, method) in itertools.product(
        study.functionals, study.n, itertools.combinations(study.methods, 2)
    ):
        if {(method, functional, n), (baseline, functional, n)} <= cells.keys():
            both = cells[method, functional, n], cells[baseline, functional, n]
            pairs[functional, n][method, baseline] = _Pair(*both)

    for functional, n, by_method in blocks:
        compared = {name: cells[name, functional, n].add(rows) for name, rows in by_method.items()}
        for (method, baseline), pair in pairs[functional, n].items():
            if {method, baseline} <= compared.keys():
                pair.add(compared[method], compared[baseline])

    counts = ["level", "replications"]
    paired = (
        each for group in pairs.values() for pair in group.values() for each in pair.records()
    )
    return Performance(
        pd.DataFrame(
            [record for cell in cells.values() for record in cell.measures()],
            columns=[*CELL, *counts, *_with_errors(MEASURES)],
        ),
        pd.DataFrame(
            paired, columns=["method", "baseline", *CELL[1:], *counts, *_with_errors(DIFFERENCES)]
        ),
        pd.concat([cell.curve() for cell in cells.values()], ignore_index=True),
        pd.DataFrame(
            [cell.health() for cell in cells.values()],
            columns=[*CELL, "sampler", "replications", "retried", "failed", "ess_tail", *HEALTH],
        ),
    )
