"""Fitting a regression."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bvmjax.fit import chains, files, findings, predictions, scenarios, summaries
from bvmjax.fit.coverage import Scenario
from bvmjax.fit.design import Design
from bvmjax.fit.families import FAMILIES
from bvmjax.fit.result import Fit, Variable, draws_tree
from bvmjax.fit.settings import Settings
from bvmjax.fit.solving import Layout, Solution
from bvmjax.study.errors import StudyError, located, unknown

_CURVE_POINTS, _EXACT = 100, 1e-12
# From so many rows times coefficients, a fit takes half of the usual draws.
_LARGE = 10**6


def _as_table(data: Any) -> Any:
    """A pair (x, y) of arrays has the columns y, x1, x2 and so on."""
    if not (isinstance(data, tuple) and len(data) == 2):
        return data
    return {"y": data[1]} | _named(data[0])


def _named(x: Any) -> dict[str, Any]:
    if isinstance(x, pd.DataFrame):
        return dict(x.items())
    return {f"x{j}": each for j, each in enumerate(np.atleast_2d(np.transpose(x)), start=1)}


def _linearised(design: Design, logarithmic: bool) -> np.ndarray:
    """The response on the scale of x'beta, or an error if no law of errors can describe it."""
    y = design.y
    if logarithmic and (wrong := y <= 0).any():
        raise StudyError(
            f"a Weibull regression needs a positive response, and {design.response} is"
            f" {y[wrong][0]:g} in row {design.rows.index[wrong][0]} (rows like it: {wrong.sum():,})"
        )
    y = np.log(y) if logarithmic else y
    basis = np.linalg.qr(design.x).Q
    if np.abs(y - basis @ (y @ basis)).max() < _EXACT * np.abs(y).max():
        raise StudyError(f"the regressors fit {design.response} exactly, so there are no errors")
    return y


class RegressionFit(Fit):
    """`regression` makes one. Its `tables` hold the `nuisance` parameters and the `curve`."""

    def __init__(
        self,
        data: Any,
        formula: str,
        interest: Any,
        scale: str | None,
        family: str,
        new: Any,
        **options: Any,
    ) -> None:
        settings = Settings.of(**options)
        with located("--family"):
            if family.lower() not in FAMILIES:
                raise unknown("family", family, FAMILIES)
        kind = FAMILIES[family.lower()]
        with files.about(data):
            self._design = design = Design(_as_table(data), formula, scale)
            self._protected, y = design.interest(interest), _linearised(design, kind.logarithmic)
        wanted = None if new is None else self._new_rows(new)
        if options["draws"] is None and design.x.size >= _LARGE:
            settings = Settings.of(**options | {"draws": max(2000, settings.draws_needed)})
        request = {"formula": formula, "interest": interest, "scale": scale, "family": family}
        super().__init__(data, settings, kind="regression", **request)

        layout, rng = Layout(kind(), design.x, design.scale, self._protected), settings.rng()
        with chains.full(layout.posterior(y), layout.dimension, settings) as effort:
            self._solution = solution = Solution(rng, layout, y, effort)
        self.title = f"{kind.law} regression of {formula}: {design.values.account}"
        self.estimates = summaries.table(solution.summaries(settings.level), design.names)
        self.estimates["protected"] = (self.estimates["method"] == "augmented") & np.tile(
            self._protected, 3
        )
        self.diagnostics = {name: x.chains.diagnostics for name, x in solution.sampled.items()}
        self.log_bayes_factor = solution.log_bayes_factor(rng) if self.converged else np.nan
        self.diagnostics["augmented"]["log_bayes_factor"] = self.log_bayes_factor
        if self.converged:
            self.findings += findings.describe(
                solution, design.names, kind.law, self.log_bayes_factor
            )
        self.tables |= {"nuisance": self._nuisance(), "curve": self._curve()}
        if wanted is not None:
            self._inputs += files.paths(new)
            self.tables["predictions"] = self._predicted(*wanted)
            if len((values := wanted[0]).complete) < len(values.frame):
                self.findings.append(f"Predictions are for {values.account}.")
        self._finish()

    def _variables(self, method: str) -> dict[str, Variable]:
        solution, design = self._solution, self._design
        parts, family = solution.sampled[method].parts, solution.layout.family
        log_scale = parts.scale @ solution.layout.to_scale.T
        log_scale[:, 0] += np.log(solution.unit)
        found = {
            "beta": Variable(solution.draws[method], "coefficient", design.names),
            "log_scale": Variable(log_scale, "scale_term", design.scale_names),
        }
        found |= dict(
            zip(family.shape_names, map(Variable, family.shape_values(parts.shapes).T), strict=True)
        )
        if method == "augmented":
            found["beta_unguarded"] = Variable(
                solution.draws["unguarded"], "coefficient", design.names
            )
            found["delta"] = Variable(parts.delta, "direction", np.arange(parts.delta.shape[1]))
        return found

    def _nuisance(self) -> pd.DataFrame:
        shapes, found = self._solution.layout.family.shape_names, {}
        for method in self.diagnostics:
            variables = self._variables(method)
            draws = np.column_stack([variables[name].values for name in ("log_scale", *shapes)])
            found[method] = summaries.of_draws(draws, self.settings.level)
        names = [f"log_scale[{name}]" for name in self._design.scale_names]
        return summaries.table(found, [*names, *shapes])

    def _tree(self, method: str) -> Any:
        return draws_tree(self._variables(method), self.diagnostics[method]["converged"])

    @property
    def draws(self) -> Any:
        """The augmented model's, for ArviZ."""
        return self._tree("augmented")

    @property
    def baseline_draws(self) -> Any:
        """For ArviZ."""
        return self._tree("baseline")

    def _trees(self) -> dict[str, Any]:
        return super()._trees() | {"baseline_draws.nc": self.baseline_draws}

    def _new_rows(self, new: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        is_array = hasattr(new, "shape") and not hasattr(new, "columns")
        with files.about(new):
            values = self._design.new_rows(_named(new) if is_array else new)
            return values, *self._design.at(values.complete)

    def _predicted(self, values: Any, x: np.ndarray, scale: np.ndarray) -> pd.DataFrame:
        found = predictions.table(self._solution, x, scale, self.settings.level)
        known, rows = values.complete.index, values.frame.index
        whole = {name: each.set_axis(known).reindex(rows) for name, each in found.items()}
        return pd.concat(whole, names=["method", "row"]).reset_index()

    def predict(self, new: Any) -> pd.DataFrame:
        """Each method's mean at the `new` rows, and the range of a response there.

        A row that lacks a value keeps its place, and has no prediction.
        """
        return self._predicted(*self._new_rows(new))

    @functools.cached_property
    def _focus(self) -> str | None:
        """The column along which the curve runs: the first with the most claim to be continuous."""
        design = self._design
        return min(
            design.regressors,
            key=lambda name: (design.is_factor(name), design.rows[name].nunique() <= 2),
            default=None,
        )

    def _along(self, values: Any) -> np.ndarray:
        """x at these values of the focus, with the other columns at a middle or commonest value."""
        design, rows = self._design, {}
        for name, column in design.rows.items():
            typical = (
                column.mode().iloc[0] if design.is_factor(name) else column.quantile(0.5, "lower")
            )
            rows[name] = values if name == self._focus else [typical] * len(values)
        return design.x_at(pd.DataFrame(rows))

    def _curve(self) -> pd.DataFrame:
        design, at = self._design, np.array(["all rows"], object)
        if self._focus is not None:
            column = design.rows[self._focus]
            at = np.array(sorted(column.unique()), object)
            if not design.is_factor(self._focus):
                at = np.linspace(column.min(), column.max(), _CURVE_POINTS)
        with np.errstate(all="ignore"):
            found = predictions.means(self._solution, self._along(list(at)), self.settings.level)
        return summaries.table(found, at, "at")

    def _draw_data(self, axes: Any) -> None:
        from bvmjax.fit import figures

        design, solution, curve = self._design, self._solution, self.tables["curve"]
        along = (
            design.rows[self._focus] if self._focus else pd.Series("all rows", design.rows.index)
        )
        change = (self._along(list(along)) - design.x) @ solution.draws["augmented"].mean(axis=0)
        logarithmic, adjusted = solution.layout.family.logarithmic, solution.y + change
        if curve["at"].dtype.kind != "f":
            along = along.astype(object).map(
                {level: i for i, level in enumerate(curve["at"].unique())}
            )
        figures.points(axes, along.to_numpy(float), np.exp(adjusted) if logarithmic else adjusted)
        others = ", with the other regressors held fixed" * (len(design.regressors) > 1)
        axes.set(
            xlabel=self._focus,
            ylabel=design.response + others,
            yscale="log" if logarithmic else "linear",
        )

    def _marginals(self) -> dict[str, dict[str, np.ndarray]]:
        names, draws = self._design.names, self._solution.draws
        order = np.argsort(~self._protected, kind="stable")
        return {
            names[j]: {method: draws[method][:, j] for method in self.diagnostics} for j in order
        }

    def _scenarios(self) -> dict[str, Scenario]:
        x = self._design.x
        varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
        first = min(
            varying,
            key=lambda j: (np.unique(x[:, j]).size <= 2, not self._protected[j]),
            default=None,
        )
        regressor = None if first is None else x[:, first]
        return scenarios.around(self._solution, self._design.names, regressor, self.settings)


def regression(
    data: Any,
    formula: str = "y ~ .",
    *,
    interest: Sequence[str] | str | None = None,
    scale: str | None = None,
    family: str = "student_t",
    predict: Any = None,
    level: float = 0.95,
    draws: int | None = None,
    seed: int = 1,
) -> RegressionFit:
    """Baseline, augmented and frequentist estimates of the coefficients of a mean.

    `data` is a path, a `DataFile`, a data frame, a mapping of arrays, or a pair (x, y) of arrays.
    `scale` has the terms of the errors' log scale, by default the mean's. `predict` holds new rows.
    """
    options = {"level": level, "draws": draws, "seed": seed}
    return RegressionFit(data, formula, interest, scale, family, predict, **options)
