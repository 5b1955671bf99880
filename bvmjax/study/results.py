"""Reading a results folder. It needs no JAX and runs none of the user's code."""

import copy
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bvmjax.study import calibration, layout, performance, shares, summary
from bvmjax.study.errors import StudyError
from bvmjax.study.fields import Levels, Table
from bvmjax.study.performance import Performance
from bvmjax.study.shelf import Shelf, Survey
from bvmjax.study.spec import Interval, validated
from bvmjax.study.stopping import Goal
from bvmjax.study.summary import Summary

# A method and n.
Cell = tuple[str, int]
GAP_COLUMNS = ["method", "n", "start", "stop"]
# Sums run over blocks of so many replications, so the chunks change no bit of a summary.
_BLOCK = 2**16


class _Request(Table):
    levels: Levels
    interval: Interval | None


def _in_blocks(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting, count = [], 0
    for table in tables:
        waiting.append(table)
        count += len(table)
        while count >= size:
            joined = pa.concat_tables(waiting)
            yield joined.slice(0, size)
            waiting, count = [joined.slice(size)], count - size
    if count:
        yield pa.concat_tables(waiting)


class Results:
    """The stored results of a study, finished or not. Each call sees the chunks of its moment."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest, self.study = layout.read_manifest(self.folder)
        self._shelf = Shelf(self.folder, self.study)
        self._goal = Goal(self._shelf, self.study)
        self._frozen: dict[Cell, Survey] | None = None

    def frozen(self) -> "Results":
        """The same results, blind to the chunks that a run adds from now on."""
        same = copy.copy(self)
        same._frozen = self._surveys()
        return same

    def _surveys(self) -> dict[Cell, Survey]:
        if self._frozen is not None:
            return self._frozen
        self._shelf.refresh()
        return {cell: self._shelf.survey(*cell) for cell in self.study.cells}

    def _gaps(self, method: str, survey: Survey) -> list[range]:
        return survey.gaps([range(self._goal(method, survey))])

    def _missing(self, method: str, survey: Survey) -> int:
        return sum(map(len, self._gaps(method, survey)))

    @property
    def missing(self) -> int:
        """The number of replications still to run, summed over methods and n."""
        return sum(self._missing(method, each) for (method, _), each in self._surveys().items())

    def gaps(self) -> pd.DataFrame:
        """Those replications, as stretches from `start` up to but not including `stop`."""
        records = [
            (method, n, gap.start, gap.stop)
            for (method, n), survey in self._surveys().items()
            for gap in self._gaps(method, survey)
        ]
        return pd.DataFrame(records, columns=GAP_COLUMNS)

    def _announced_surveys(self) -> dict[Cell, Survey]:
        """With a warning for whatever keeps them from being the whole study."""
        surveys, missing, stored = self._surveys(), 0, 0
        for (method, _), survey in surveys.items():
            missing += self._missing(method, survey)
            stored += sum(len(chunk.indices) for chunk in survey.sound)
            for chunk, fault in survey.faults.items():
                warnings.warn(f"{self._shelf.path(chunk)}: {fault}, and is left out", stacklevel=3)
        if missing:
            warnings.warn(
                f"{self.folder} is unfinished: {missing} of {stored + missing} replications are"
                " missing; run the study again to complete it",
                stacklevel=3,
            )
        return surveys

    def rows(self, first: int | None = None) -> pd.DataFrame:
        """One row for each method, n, replication and functional, or for a cell's `first` ones."""
        tables = [layout.row_schema(self.study.levels).empty_table()]
        for survey in self._announced_surveys().values():
            left = (first or self.study.replications) * len(self.study.functionals)
            for table in self._shelf.tables(survey):
                tables.append(table.slice(0, left))
                if (left := left - len(table)) <= 0:
                    break
        return pa.concat_tables(tables).to_pandas()

    def summary(
        self, levels: Sequence[float] | None = None, interval: str | None = None
    ) -> pd.DataFrame:
        """One row for each method, functional, n and level.

        Other `levels`, or another `interval` but "hpd", need no rerun; their length is unknown.
        """
        study = self.study
        levels = study.levels if levels is None else levels
        request = validated(_Request, {"levels": levels, "interval": interval})

        def describe(method: str, n: int, survey: Survey) -> dict[str, Iterable[dict[str, Any]]]:
            summaries = {name: self._blank_summary(method, request) for name in study.functionals}
            inputs = summary.INPUTS + layout.end_columns(study.levels)
            for name, rows in self._blocks(survey, inputs):
                summaries[name].add(rows)
            examined = [c for c in survey.sound if c.indices.start < study.theory_replications]
            forecasts = self.manifest.get("theory", {}).get(method, {}).get(str(n), {})
            for name, rows in self._blocks(Survey(examined, {}), summary.THEORY_INPUTS):
                variance = forecasts.get(name, {}).get("efficient_variance") or 0.0
                summaries[name].examine(rows, (variance / n) ** 0.5)
            missing = {"missing": self._missing(method, survey)}
            return {
                name: [record | missing for record in each.records(forecasts.get(name, {}))]
                for name, each in summaries.items()
            }

        records = self._records(self._announced_surveys(), describe)
        return pd.DataFrame(records, columns=summary.COLUMNS)

    def _blank_summary(self, name: str, request: _Request) -> Summary:
        method = self.study.methods[name]
        interval = request.interval or method.interval
        stored = {
            level: interval == method.interval and level in self.study.levels
            for level in request.levels
        }
        for level in itertools.filterfalse(stored.get, stored):
            if interval == "hpd":
                raise StudyError(
                    f"method {name!r} has no stored HPD interval at the level {level};"
                    " ask for an equal_tailed, lower or upper interval, or run a new study"
                )
            self.study.check_draws(name, level, interval)
        return Summary(interval, stored, method.augment)

    def performance(self) -> Performance:
        """The measures of Morris, White and Crowther, paired differences, and diagnostics."""
        now = self.frozen()
        if not (known := now.summary())["replications"].any():
            raise StudyError(f"{self.folder}: holds no replications yet; run the study")
        return performance.measure(self.study, known, now._side_by_side())

    def _side_by_side(self) -> Iterator[tuple[str, int, dict[str, pa.Table]]]:
        """For each functional and n, all methods' rows in one stretch of replications."""
        study, surveys = self.study, self._surveys()
        columns = ["functional", *performance.INPUTS, *layout.end_columns(study.levels)]
        for n in study.n:
            sound = {method: surveys[method, n].sound for method in study.methods}
            end = max((chunks[-1].indices.stop for chunks in sound.values() if chunks), default=0)
            for start in range(0, end, 4 * _BLOCK):
                stretch, place = range(start, start + 4 * _BLOCK), pc.field("replication")
                tables = {
                    method: pa.concat_tables(held).filter((place >= start) & (place < stretch.stop))
                    for method, chunks in sound.items()
                    if (
                        held := [
                            self._shelf.read(c, columns)
                            for c in chunks
                            if shares.meets(c.indices, [stretch])
                        ]
                    )
                }
                for name in study.functionals:
                    own = pc.field("functional") == name
                    yield (
                        name,
                        n,
                        {key: rows.filter(own).select(columns[1:]) for key, rows in tables.items()},
                    )

    def calibration(self) -> pd.DataFrame:
        """For each method, functional and n, the test of simulation-based calibration."""
        if not self.study.calibrate:
            raise StudyError(
                f"{self.folder}: its truth was not drawn from the prior; run `bvmjax calibrate`"
            )

        def describe(method: str, n: int, survey: Survey) -> dict[str, Iterable[dict[str, Any]]]:
            tests = {name: calibration.Calibration() for name in self.study.functionals}
            for name, rows in self._blocks(survey, calibration.INPUTS):
                tests[name].add(rows)
            return {name: test.records() for name, test in tests.items()}

        records = self._records(self._announced_surveys(), describe)
        table = pd.DataFrame(records, columns=calibration.COLUMNS)
        return table.assign(passed=table["p_value"] * len(table) >= calibration.FALSE_ALARM)

    def size_posterior(self) -> pd.DataFrame:
        """For each method with a random size, and each n, the mean posterior of the size."""
        records = [
            {"method": method, "n": n} | record
            for (method, n), survey in self._announced_surveys().items()
            if self.study.methods[method].prior.structure in ("random", "general")
            for record in summary.size_posterior(
                self._shelf.tables(survey, ["sizes", "size_probabilities"]),
                len(self.study.functionals),
            )
        ]
        return pd.DataFrame(records, columns=summary.SIZE_COLUMNS)

    def _records(self, surveys: dict[Cell, Survey], describe: Callable) -> list[dict[str, Any]]:
        """What `describe` makes of each cell, by method, functional and n."""
        study, described = self.study, {cell: describe(*cell, s) for cell, s in surveys.items()}
        return [
            {"method": method, "functional": functional, "n": n} | record
            for method, functional, n in itertools.product(
                study.methods, study.functionals, study.n
            )
            for record in described[method, n][functional]
        ]

    def _blocks(self, survey: Survey, columns: list[str]) -> Iterator[tuple[str, pa.Table]]:
        """These columns of one cell, for one functional after another, from one reading."""
        names = list(self.study.functionals)
        tables = self._shelf.tables(survey, ["functional", *columns])
        for block in _in_blocks(tables, _BLOCK * len(names)):
            grouped, count = block.select(columns), len(block) // len(names)
            if len(names) > 1:
                places = pc.index_in(block["functional"], pa.array(names))
                grouped = grouped.take(pc.sort_indices(places))
            for position, name in enumerate(names):
                yield name, grouped.slice(position * count, count)
