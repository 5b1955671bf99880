"""Fitting an autoregression."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax.fit import chains, columns, files, maps, sandwich, summaries, ties
from bvmjax.fit.coverage import Scenario, Trial
from bvmjax.fit.kernels import Kernel
from bvmjax.fit.result import CurveFit
from bvmjax.fit.settings import Settings
from bvmjax.study.errors import StudyError, located

METHOD, LEAST_ROWS = "spline", 30
# A random walk exceeds this n (1 - |r|) once in 20 times, for the correlation r at lag 1.
LEAST_RETURNS, _FEW_RETURNS = 14, 50
_CURVE_POINTS, _TABLE_POINTS, _BURN_IN = 200, 2000, 2000


def _unbroken(cells: files.Cells) -> tuple[str, np.ndarray]:
    """The column, without missing values at its ends."""
    ((name, column),) = columns.one_of_numbers(cells).frame.items()
    column = column.loc[column.first_valid_index() : column.last_valid_index()]
    if column.count() < LEAST_ROWS:
        raise StudyError(f"has too few rows ({column.count()}); a series takes {LEAST_ROWS}")
    if len(absent := column.index[column.isna()]):
        raise StudyError(
            f"the column {name!r} has no value in row {absent[0]} (rows like it: {len(absent):,});"
            " a time series must have no gap, so fill it or fit an unbroken stretch"
        )
    if cells.gaps:
        raise StudyError(
            f"row {cells.gaps[0]} is blank, which in a file with one column may be a missing value;"
            " a time series must have no gap, so fill it or, if it is none, add --skip-blank-rows"
        )
    return name, column.to_numpy()


def _returns(y: np.ndarray) -> float:
    """About how often a series of unit size forgets its past."""
    correlation = np.corrcoef(y[:-1], y[1:])[0, 1]
    if (returns := y.size * (1 - abs(correlation))) < LEAST_RETURNS:
        raise StudyError(
            f"has the correlation {correlation:.3f} with its last value, so {y.size:,} rows cannot"
            " tell it from a random walk or a trend, which have no stationary law; fit its changes"
            " or a longer series"
        )
    return returns


def _findings(y: np.ndarray, fitted: np.ndarray, returns: float) -> Iterator[str]:
    residuals = y[1:] - fitted
    own = np.column_stack([np.ones(fitted.size), y[:-1]])
    if sandwich.matters(y[:-2], own[1:], residuals[1:]):
        yield (
            "The value before last helps to predict the next, as under a season or a longer memory."
            " The model assumes that it does not, so these intervals may be too short."
        )
    if sandwich.matters(np.arange(fitted.size) / fitted.size, own, residuals):
        yield "The residuals drift with time, so the series is not stationary. Remove its trend."
    sizes = np.abs(residuals)
    candidates = (y[1:-1], np.abs(y[1:-1]), sizes[:-1])
    if any(sandwich.matters(each, own[1:, :1], sizes[1:]) for each in candidates):
        yield (
            "The size of the noise depends on the past. The model assumes that it does not, so"
            " these intervals may be too short. Taking logs often helps."
        )
    if returns < _FEW_RETURNS:
        yield (
            f"The series forgets its past only about {returns:.0f} times, which is few for these"
            " intervals. --check measures how well they cover."
        )


@Kernel
def _path(points: Array, values: Array, noise: Array) -> Array:
    def step(y: Array, own: Array) -> tuple[Array, Array]:
        return jnp.interp(y, points, values) + own, y

    return jax.lax.scan(step, jnp.zeros(()), noise)[1]


class AutoregressionFit(CurveFit):
    """`autoregression` makes one."""

    def __init__(self, data: Any, column: str | None, settings: Settings) -> None:
        super().__init__(data, settings, kind="autoregression", column=column)
        with files.about(data):
            cells = files.read(data, files.one_column(column))
            self._column, self._y = _unbroken(cells)
            with located(f"the column {self._column!r}"):
                ties.check_continuous(self._y)
                self._centre, self._unit = centre, unit = self._y.mean(), self._y.std()
                returns = _returns(y := (self._y - centre) / unit)
                drawn = maps.sample(settings.rng(), y, chains.count(settings, brief=False))
                found = self._quantities(drawn)
        self._mean, spare = drawn.average(), len(cells.frame) - y.size
        self.title = f"Autoregression of {self._column}: {y.size:,} rows"
        if spare:
            self.title += f"; {spare:,} left out for missing values at its ends"
        self.findings += _findings(y, self._mean(y[:-1])[0], returns)
        at = maps.between(drawn.basis.seen, _CURVE_POINTS)
        self._conclude(
            METHOD,
            dict(zip(maps.QUANTITIES, found.T, strict=True)),
            centre + unit * at,
            centre + unit * drawn(at),
            {"converged": True, "remark": "its draws are exact"},
        )

    def _quantities(self, drawn: maps.Maps) -> np.ndarray:
        unit = self._unit
        return maps.quantities(drawn) * [unit**2, 1, unit, unit] + [0, 0, self._centre, 0]

    def _draw_data(self, axes: Any) -> None:
        from bvmjax.fit import figures

        figures.points(axes, self._y[:-1], self._y[1:])
        axes.set(xlabel=self._column, ylabel=f"next {self._column}")

    def _scenarios(self) -> dict[str, Scenario]:
        truth, count = self._mean, chains.count(self.settings, brief=True)
        points = maps.between(truth.basis.ends, _TABLE_POINTS)
        values = truth(points)[0]

        def trial(rng: np.random.Generator) -> Trial:
            noise = truth.sds * rng.standard_normal(_BURN_IN + self._y.size)
            drawn = maps.sample(rng, _path(points, values, noise)[_BURN_IN:], count)
            return Trial({METHOD: summaries.of_draws(self._quantities(drawn), self.settings.level)})

        return {"fitted": Scenario(maps.QUANTITIES, self._quantities(truth)[0], trial)}


def autoregression(
    data: Any,
    column: str | None = None,
    *,
    level: float = 0.95,
    draws: int | None = None,
    seed: int = 1,
) -> AutoregressionFit:
    """The map f of Y' = f(Y) + sigma e, and its weighted norm about the stationary mean.

    `data` is as for `regression`, or one array. Its rows are in the order of time.
    """
    return AutoregressionFit(data, column, Settings.of(level=level, draws=draws, seed=seed))
