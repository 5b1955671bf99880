"""Reading a results folder. It needs no JAX and runs none of the user's code."""

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bvmjax.study import calibration, layout, shortfall, summary
from bvmjax.study.errors import StudyError
from bvmjax.study.fields import Levels, Table
from bvmjax.study.spec import Interval, validated

# A method, a functional and n.
Key = tuple[str, str, int]


class _Request(Table):
    levels: Levels
    interval: Interval | None


class Results:
    """The stored results of a study, finished or not."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest, self.study = layout.read_manifest(self.folder)

    def _cells(self) -> Iterator[tuple[str, int]]:
        return itertools.product(self.study.methods, self.study.n)

    @property
    def missing(self) -> int:
        """The number of replications still to run, summed over methods and n."""
        return sum(
            self.study.replications - sum(map(len, layout.stored_chunks(self.folder, *cell)))
            for cell in self._cells()
        )

    def _warn_if_unfinished(self) -> None:
        if missing := self.missing:
            total = self.study.replications * len(self.study.methods) * len(self.study.n)
            warnings.warn(
                f"{self.folder} is unfinished: {missing} of {total} replications are missing;"
                " run the study again to complete it",
                stacklevel=3,
            )

    def _chunks(
        self, method: str, n: int, columns: list[str] | None = None, before: float = math.inf
    ) -> Iterator[pa.Table]:
        schema = layout.row_schema(self.study.levels)
        for indices in layout.stored_chunks(self.folder, method, n):
            if indices.start >= before:
                break
            path = layout.chunk_path(self.folder, method, n, indices)
            try:
                with pq.ParquetFile(path, page_checksum_verification=True) as file:
                    table = file.read(columns, use_threads=False)
                if len(table) != len(indices) * len(self.study.functionals):
                    raise ValueError("wrong number of rows")
            except (OSError, ValueError) as error:
                raise StudyError(
                    f"{path}: cannot be read ({error}); if it is damaged, delete it and run the"
                    " study again"
                ) from None
            for name in set(columns or schema.names) - set(table.column_names):
                table = table.append_column(name, pa.nulls(len(table), schema.field(name).type))
            yield table.select(columns or schema.names)

    def rows(self) -> pd.DataFrame:
        """One row for each method, n, replication and functional."""
        self._warn_if_unfinished()
        empty = layout.row_schema(self.study.levels).empty_table()
        chunks = (chunk for cell in self._cells() for chunk in self._chunks(*cell))
        return pa.concat_tables([empty, *chunks]).to_pandas()

    def summary(
        self, levels: Sequence[float] | None = None, interval: str | None = None
    ) -> pd.DataFrame:
        """One row for each method, functional, n and level.

        Other `levels`, or another `interval` but "hpd", need no rerun; their length is unknown.
        """
        self._warn_if_unfinished()
        levels = self.study.levels if levels is None else levels
        request = validated(_Request, {"levels": levels, "interval": interval})
        inputs = summary.INPUTS + layout.end_columns(self.study.levels)
        examined = {
            (method, functional, n): rows
            for method, n in self._cells()
            for functional, rows in self._rows_by_functional(
                method, n, summary.THEORY_INPUTS, before=self.study.theory_replications
            )
        }
        records = self._records(
            inputs, lambda key, rows: self._summarise(key, rows, examined.get(key), request)
        )
        return pd.DataFrame(records, columns=summary.COLUMNS)

    def calibration(self) -> pd.DataFrame:
        """For each method, functional and n, the test of simulation-based calibration."""
        if not self.study.calibrate:
            raise StudyError(
                f"{self.folder}: its truth was not drawn from the prior; run `bvmjax calibrate`"
            )
        self._warn_if_unfinished()
        records = self._records(calibration.INPUTS, lambda _, rows: [calibration.measures(rows)])
        table = pd.DataFrame(records, columns=calibration.COLUMNS)
        return table.assign(passed=table["p_value"] * len(table) >= calibration.FALSE_ALARM)

    def size_posterior(self) -> pd.DataFrame:
        """For each method with a random size, and each n, the mean posterior of the size."""
        self._warn_if_unfinished()
        records = [
            {"method": method, "n": n} | record
            for method, n in self._cells()
            if self.study.methods[method].prior.structure in ("random", "general")
            for record in summary.size_posterior(
                self._chunks(method, n, ["sizes", "size_probabilities"]),
                len(self.study.functionals),
            )
        ]
        return pd.DataFrame(records, columns=summary.SIZE_COLUMNS)

    def _records(
        self, columns: list[str], describe: Callable[[Key, pa.Table], Iterable[dict[str, Any]]]
    ) -> list[dict[str, Any]]:
        """What `describe` makes of the rows of each method, functional and n, in that order."""
        records = {
            (method, functional, n): list(describe((method, functional, n), rows))
            for method, n in self._cells()
            for functional, rows in self._rows_by_functional(method, n, columns)
        }
        return [
            dict(zip(("method", "functional", "n"), key, strict=True)) | record
            for key in itertools.product(self.study.methods, self.study.functionals, self.study.n)
            for record in records.get(key, [])
        ]

    def _rows_by_functional(
        self, method: str, n: int, columns: list[str], before: float = math.inf
    ) -> Iterator[tuple[str, pa.Table]]:
        """These columns of one cell, from one reading of its files."""
        names = pa.array(list(self.study.functionals))
        parts: list[list[pa.Table]] = [[] for _ in names]
        for chunk in self._chunks(method, n, ["functional", *columns], before):
            order = pc.sort_indices(pc.index_in(chunk["functional"], names))
            grouped, count = chunk.select(columns).take(order), len(chunk) // len(names)
            for position, part in enumerate(parts):
                part.append(grouped.slice(position * count, count))
        for name, part in zip(self.study.functionals, parts, strict=True):
            if part:
                yield name, pa.concat_tables(part)

    def _summarise(
        self, key: Key, rows: pa.Table, examined: pa.Table | None, request: _Request
    ) -> Iterator[dict[str, Any]]:
        method, functional, n = key
        forecast = (
            self.manifest.get("theory", {}).get(method, {}).get(str(n), {}).get(functional, {})
        )
        stored_interval = self.study.methods[method].interval
        interval = request.interval or stored_interval
        shared = summary.posterior_measures(rows) | {"interval": interval}
        shared |= summary.theory_measures(examined, forecast)
        if self.study.methods[method].augment:
            shared |= summary.specification_measures(rows)
        for level in request.levels:
            if interval == stored_interval and level in self.study.levels:
                measure = summary.stored_interval_measures
            elif interval == "hpd":
                raise StudyError(
                    f"method {method!r} has no stored HPD interval at the level {level};"
                    " ask for an equal_tailed, lower or upper interval, or run a new study"
                )
            else:
                self.study.check_draws(method, level, interval)
                measure = summary.implied_interval_measures
            predicted = shortfall.predicted(forecast, level, interval)
            beside = summary.estimator_measures(rows, level, interval)
            yield shared | {"level": level} | measure(rows, level, interval) | predicted | beside
