"""Fitting a density."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bvmjax.fit import cells, columns, density_priors, entries, files, summaries, ties
from bvmjax.fit.coverage import Scenario, Trial
from bvmjax.fit.density_priors import Histograms
from bvmjax.fit.result import CurveFit
from bvmjax.fit.settings import Settings
from bvmjax.functionals import Power, SquareRoot
from bvmjax.study.device import numerical_settings
from bvmjax.study.errors import StudyError, located

USUAL_FUNCTIONALS = ("mean", "variance", "negative_entropy", "power(2)")
LEAST_ROWS, _WIDEST_SUPPORT, _EMPTY_SHARE = 20, 1e6, 0.05


def _checked(support: Sequence[float]) -> tuple[float, float]:
    with located("--support"):
        ends = np.asarray(support, float)
        if not (ends.shape == (2,) and -columns.LARGEST <= ends[0] < ends[1] <= columns.LARGEST):
            raise StudyError(f"must be two finite numbers, the lower first, but is {support}")
    return float(ends[0]), float(ends[1])


def _shares(values: columns.Values, low: float, high: float) -> np.ndarray:
    """How far along the support each value lies."""
    ((name, column),) = values.complete.items()
    if len(column) < LEAST_ROWS:
        raise StudyError(f"has too few rows ({values.account}); a density takes {LEAST_ROWS}")
    with located(f"the column {name!r}"):
        if len(outside := column[(column < low) | (column > high)]):
            raise StudyError(
                f"is {outside.iloc[0]:g} in row {outside.index[0]}, outside the support from"
                f" {low:g} to {high:g} (rows like it: {len(outside):,}); its values run from"
                f" {column.min():g} to {column.max():g}"
            )
        ties.check(column.to_numpy())
        if high - low > _WIDEST_SUPPORT * np.subtract(*column.quantile([0.9, 0.1])):
            raise StudyError("fills under a millionth of the support; narrow that, or take logs")
    return ties.spread((column.to_numpy() - low) / (high - low))


def _weighs_tails(functional: Any) -> bool:
    is_root = isinstance(functional, SquareRoot)
    return is_root or (isinstance(functional, Power) and functional.exponent < 1)


def _labelled(functionals: Any) -> Mapping[str, Any]:
    if isinstance(functionals, Mapping):
        return functionals
    listed = [functionals] if isinstance(functionals, str) or callable(functionals) else functionals
    return {files.tidy(getattr(each, "__name__", each)): each for each in listed}


class DensityFit(CurveFit):
    """`density` makes one."""

    def __init__(
        self,
        data: Any,
        column: str | None,
        support: Sequence[float],
        functionals: Any,
        prior: Any,
        settings: Settings,
    ) -> None:
        self._support = low, high = _checked(support)
        self._functionals = {}
        for name, entry in _labelled(functionals or USUAL_FUNCTIONALS).items():
            with located(f"--functional {name}"):
                self._functionals[name] = entries.functional(entry, self._support)
        with files.about(data):
            values = columns.one_of_numbers(files.read(data, files.one_column(column)))
            self._shares = _shares(values, low, high)
        request = {"column": column, "support": self._support, "prior": prior}
        super().__init__(data, settings, kind="density", **request)
        self._column = values.frame.columns[0]

        with located("--prior"), numerical_settings():
            entry = entries.prior(prior)
            self._method, self._prior = entry.kind, density_priors.build(entry, self._shares.size)
            drawn, diagnostics = self._prior.sample(
                settings.rng(), self._shares, self._evaluate, settings, brief=False
            )
        self.title = f"Density of {self._column} on [{low:g}, {high:g}]: {values.account}"
        probabilities, edges = shared = drawn.on_shared_cells()
        self._mean = shared.average()
        if (distinct := values.complete.nunique().iloc[0]) < 0.9 * self._shares.size:
            self.findings.append(
                f"The column has {distinct:,} different values. They are taken to be rounded to the"
                " nearest step, and the estimates are of the density before rounding."
            )
        empty = np.diff(self._shares, prepend=0, append=1).max() > _EMPTY_SHARE
        if empty and any(map(_weighs_tails, self._functionals.values())):
            self.findings.append(
                "Part of the support holds no data. A square root, or a power below 1, depends on"
                " the density there, which only the prior speaks of, so its interval may not cover."
            )
        self._conclude(
            self._method,
            dict(zip(self._functionals, self._evaluate(drawn).T, strict=True)),
            low + (high - low) * (edges[1:] + edges[:-1]) / 2,
            probabilities / np.diff(edges) / (high - low),
            diagnostics,
        )

    def _evaluate(self, drawn: Histograms) -> np.ndarray:
        return cells.evaluate(self._functionals.values(), *drawn, self._support)

    def _draw_data(self, axes: Any) -> None:
        (low, high), shares = self._support, self._shares
        bins = min(100, math.ceil(2 * shares.size ** (1 / 3)))
        axes.hist(low + (high - low) * shares, bins, density=True, color="0.85", label="data")
        margin = np.ptp(shares) / 4
        shown = np.clip([shares[0] - margin, shares[-1] + margin], 0, 1)
        axes.set(xlabel=self._column, ylabel="density", xlim=low + (high - low) * shown)

    def _trial(self, truth: Histograms, rng: np.random.Generator) -> Trial:
        cumulative = np.cumulative_sum(truth.probabilities[0], include_initial=True)
        shares = np.interp(np.sort(rng.random(self._shares.size)), cumulative, truth.edges)
        drawn, found = self._prior.sample(rng, shares, self._evaluate, self.settings, brief=True)
        summary = summaries.of_draws(self._evaluate(drawn), self.settings.level)
        return Trial({self._method: summary}, [] if found["converged"] else [self._method])

    def _scenarios(self) -> dict[str, Scenario]:
        truths = {"fitted": self._mean}
        if not isinstance(self._prior, density_priors.Spline):
            # A prior's own fit is a truth that flatters it.
            drawn, _ = density_priors.Spline().sample(
                self.settings.rng(), self._shares, self._evaluate, self.settings, brief=True
            )
            truths["spline"] = drawn.average()
        names = list(self._functionals)
        return {
            name: Scenario(names, self._evaluate(truth)[0], functools.partial(self._trial, truth))
            for name, truth in truths.items()
        }


def density(
    data: Any,
    column: str | None = None,
    *,
    support: Sequence[float],
    functionals: Any = None,
    prior: str | Mapping[str, Any] = "spline",
    level: float = 0.95,
    draws: int | None = None,
    seed: int = 1,
) -> DensityFit:
    """Functionals of the density of one column, in its own units.

    `data` is as for `regression`, or one array. `functionals` is a list of entries such as
    "cdf(at=2)", or a mapping from labels to them. A function of a density serves as an entry.
    """
    settings = Settings.of(level=level, draws=draws, seed=seed)
    return DensityFit(data, column, support, functionals, prior, settings)
