"""What every fit gives."""

import abc
import functools
import importlib.metadata
import json
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bvmjax.fit import coverage, files, folder, summaries, text
from bvmjax.fit.chains import CHAINS
from bvmjax.fit.settings import Settings
from bvmjax.study.summary import as_csv

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class ConvergenceWarning(RuntimeWarning):
    """A fit's chains did not reach adequate diagnostics."""


class Variable(NamedTuple):
    """Draws on a first axis, one chain after another. A second axis has a name and labels."""

    values: np.ndarray
    axis: str | None = None
    labels: Any = None


def draws_tree(variables: Mapping[str, Variable], converged: bool) -> "xr.DataTree":
    """The form that ArviZ reads."""
    import xarray as xr

    def labelled(values: np.ndarray, axis: str | None, labels: Any) -> xr.DataArray:
        stacked = values.reshape(CHAINS, -1, *values.shape[1:])
        places = {"chain": np.arange(CHAINS), "draw": np.arange(stacked.shape[1])}
        return xr.DataArray(stacked, places | ({axis: labels} if axis else {}))

    arrays = {name: labelled(*variable) for name, variable in variables.items()}
    posterior = xr.Dataset(
        arrays, attrs={"inference_library": "bvmjax", "converged": int(converged)}
    )
    return xr.DataTree.from_dict({"posterior": posterior})


class Fit(abc.ABC):
    """`print` it for the report. `estimates` and `tables` are data frames."""

    title: str
    estimates: pd.DataFrame
    diagnostics: dict[str, dict[str, Any]]
    """For each Bayesian method. `converged` is one of them."""

    def __init__(self, data: Any, settings: Settings, **request: Any) -> None:
        self.settings, self._request = settings, request
        self.findings: list[str] = []
        self.tables: dict[str, pd.DataFrame] = {}
        self._inputs = files.paths(data)

    @property
    def converged(self) -> bool:
        """Whether every method's diagnostics are adequate."""
        return all(each["converged"] for each in self.diagnostics.values())

    def _finish(self, depth: int = 4) -> None:
        verdicts = {name: each["converged"] for name, each in self.diagnostics.items()}
        self.estimates["converged"] = [
            verdicts.get(name, True) for name in self.estimates["method"]
        ]
        if not self.converged:
            warnings.warn(text.convergence(self.diagnostics), ConvergenceWarning, stacklevel=depth)

    @property
    @abc.abstractmethod
    def draws(self) -> "xr.DataTree":
        """For ArviZ."""

    def _trees(self) -> dict[str, "xr.DataTree"]:
        return {"draws.nc": self.draws}

    @abc.abstractmethod
    def _marginals(self) -> Mapping[str, Mapping[str, np.ndarray]]:
        """For each quantity that the figure shows, each method's draws."""

    @abc.abstractmethod
    def _draw_data(self, axes: "Axes") -> None:
        """What lies behind the curve, and the axes' labels."""

    @abc.abstractmethod
    def _scenarios(self) -> Mapping[str, coverage.Scenario]: ...

    def figures(self) -> dict[str, "Figure"]:
        """The `posterior` of the quantities, and the fitted `curve`."""
        from bvmjax.fit import figures

        with figures.style():
            return {
                "posterior": figures.posteriors(self._marginals(), self.estimates),
                "curve": figures.curve(self._draw_data, self.tables["curve"], self.settings.level),
            }

    def check(self, replications: int | None = None, progress: bool = True) -> pd.DataFrame:
        """The coverage of such intervals on simulated data sets of this size. It joins `tables`."""
        settings = Settings.of(**dict(self.settings) | {"replications": replications})
        self.tables["check"] = coverage.study(self._scenarios(), settings, progress)
        return self.tables["check"]

    def __str__(self) -> str:
        return text.report(self)

    def __repr__(self) -> str:
        return str(self)

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write into a new or empty folder or, with `overwrite`, over an earlier fit's."""
        folder.check(Path(out), overwrite, self._inputs)
        record = {
            "format": folder.FORMAT,
            "version": importlib.metadata.version("bvmjax"),
            "request": self._request | self.settings.model_dump(exclude={"replications"}),
            "converged": self.converged,
            "diagnostics": _plain(self.diagnostics),
            "findings": self.findings,
        }
        texts = {f"{name}.csv": as_csv(table) for name, table in self.tables.items()} | {
            "estimates.csv": as_csv(self.estimates),
            "report.txt": str(self),
            "fit.json": json.dumps(record, indent=2, ensure_ascii=False, default=str) + "\n",
        }
        writers: dict[str, Callable] = {
            name: functools.partial(Path.write_text, data=content, encoding="utf-8")
            for name, content in texts.items()
        }
        for name, tree in self._trees().items():
            writers[name] = functools.partial(tree.to_netcdf, engine="h5netcdf")
        for name, figure in self.figures().items():
            writers[f"{name}.png"] = functools.partial(figure.savefig, dpi=130)
        folder.write(Path(out), writers)


class CurveFit(Fit):
    """One method's posterior of a curve, and of some quantities that the curve decides."""

    def _conclude(
        self,
        method: str,
        quantities: Mapping[str, np.ndarray],
        at: np.ndarray,
        curves: np.ndarray,
        diagnostics: dict[str, Any],
    ) -> None:
        names, values = list(quantities), np.column_stack(list(quantities.values()))
        for name in np.compress(~np.isfinite(values).all(axis=0), names)[:1]:
            diagnostics = diagnostics | {"converged": False, "remark": f"{name} is not finite"}
        self.diagnostics, level = {method: diagnostics}, self.settings.level
        self._variables = {
            "functional": Variable(values, "quantity", names),
            "curve": Variable(curves, "at", at),
        }
        self.estimates = summaries.table({method: summaries.of_draws(values, level)}, names)
        self.tables["curve"] = summaries.table(
            {method: summaries.of_draws(curves, level)}, at, "at"
        )
        self._finish(depth=5)

    @property
    def draws(self) -> "xr.DataTree":
        """For ArviZ."""
        return draws_tree(self._variables, self.converged)

    def _marginals(self) -> dict[str, dict[str, np.ndarray]]:
        values, _, names = self._variables["functional"]
        return {name: dict.fromkeys(self.diagnostics, values[:, j]) for j, name in enumerate(names)}


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return None if isinstance(value, float) and not np.isfinite(value) else value
