"""Running one stored replication again, to look inside it."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import PRNGKeyArray

from bvmjax.samplers import AbstractChain, AbstractSampler, Analytic, Exact, Sample
from bvmjax.samplers.chains import CHAINS
from bvmjax.study import datasets, extension, layout, rows, stopping
from bvmjax.study.batches import Kernel
from bvmjax.study.device import Device
from bvmjax.study.errors import StudyError
from bvmjax.study.fields import Table, Whole
from bvmjax.study.options import device_kind
from bvmjax.study.plan import Task, plan
from bvmjax.study.replicate import Cell, Simulated, own_keys
from bvmjax.study.routing import Router
from bvmjax.study.shelf import Shelf
from bvmjax.study.spec import Study, StudySource, located_in, overridden, validated
from bvmjax.study.summary import as_csv

FILES = ("data.csv", "draws.csv", "diagnostics.csv", "parameters.nc")


class _Request(Table):
    replication: Whole | None
    n: Whole | None


@eqx.filter_jit
def _simulate(key: PRNGKeyArray, cell: Cell) -> Simulated:
    return cell.simulate(key)


@eqx.filter_jit
def _sample(key: PRNGKeyArray, sampler: AbstractSampler, cell: Cell, statistic: Any) -> Sample:
    return sampler.sample(key, cell.model, cell.prior, cell.tempered(statistic))


def check_free(folder: Path) -> None:
    """Refuse a folder in which a replay would replace something."""
    if folder.exists() and not folder.is_dir():
        raise StudyError(f"{folder}: is a file; name a folder for the replay")
    for path in filter(Path.exists, (folder / name for name in FILES)):
        raise StudyError(f"{path}: exists already; name another folder for the replay")


class Replay:
    """One replication of one method and n. `replay` makes it."""

    data: pd.DataFrame
    """The data set."""
    draws: pd.DataFrame
    """`functional`, `chain`, `draw` and `value`, from the route that each functional ended on."""
    diagnostics: pd.DataFrame
    """A row like a stored one for each attempt at each functional."""
    stored: pd.DataFrame
    """The rows that the folder holds of it, if any."""

    def __init__(
        self, study: Study, task: Task, replication: int, device: Device, stored: pd.DataFrame
    ) -> None:
        self.method, self.n, self.replication, self.stored = (
            task.method,
            task.n,
            replication,
            stored,
        )
        self._cell, self._device = task.cell, device
        indices = range(replication, replication + 1)
        router = Router(task, study.seed, stopping.at_once(study, 1), device, keep_draws=True)
        _, data_key, self._key = own_keys(router.key, replication)
        self._simulated = _simulate(data_key, task.cell)
        self.data = datasets.as_table(task.cell, self._simulated)

        tables: list[pa.Table] = []
        draws: dict[str, pd.DataFrame] = {}
        for sampler, (taken,), results in router.attempts(indices):
            row = {name: values.copy() for name, values in results.items() if name != "draws"}
            table = rows.tabulate(study, task.method, task.n, task.cell.prior.sizes, indices, row)
            tables.append(table.filter(taken))
            self._sampler = Exact(study.draws) if isinstance(sampler, Analytic) else sampler
            if isinstance(sampler, Analytic):
                cell = dataclasses.replace(task.cell, keeps_draws=True, examiner=None)
                results = Kernel(cell, self._sampler, device, 1)(router.key, np.array(indices))
            chains = CHAINS if isinstance(sampler, AbstractChain) else 1
            for name, values, was_taken in zip(
                study.functionals, results["draws"][0], taken, strict=True
            ):
                chain, draw = np.divmod(np.arange(values.size), -(-values.size // chains))
                columns = {"functional": name, "chain": chain, "draw": draw, "value": values}
                draws |= {name: pd.DataFrame(columns)} if was_taken else {}
        self.diagnostics = pa.concat_tables(tables).to_pandas()
        self.draws = pd.concat(map(draws.get, study.functionals), ignore_index=True)

    @property
    def rows(self) -> pd.DataFrame:
        """The last attempt at each functional, which is what a run stores."""
        last = self.diagnostics.drop_duplicates("functional", keep="last").set_index("functional")
        ordered = last.loc[self.draws["functional"].unique()].reset_index()
        return ordered[self.diagnostics.columns]

    def sample(self) -> Sample:
        """Draws of the whole parameter, by the last route."""
        with self._device.in_use():
            arguments = (self._key, self._sampler, self._cell, self._simulated.statistic)
            return jax.device_get(_sample(*arguments))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the data, the draws and the diagnostics as CSV."""
        check_free(folder := Path(folder))
        folder.mkdir(parents=True, exist_ok=True)
        # NumPy would print a long list with its middle left out.
        in_full = {
            name: self.diagnostics[name].map(lambda values: str(values.tolist()), "ignore")
            for name in (
                "sizes",
                "size_probabilities",
                *layout.DELTA_COLUMNS,
                *layout.TABLE_COLUMNS,
            )
        }
        tables = (self.data, self.draws, self.diagnostics.assign(**in_full))
        for name, table in zip(FILES, tables, strict=False):
            (folder / name).write_bytes(as_csv(table).encode())


def _one_of(what: str, given: Any, choices: Collection[Any]) -> Any:
    if given is None and len(choices) == 1:
        return next(iter(choices))
    if given not in choices:
        cause = "the study has several" if given is None else f"the study has no {given!r}"
        raise StudyError(f"{what}: {cause}; name one of {', '.join(map(repr, choices))}")
    return given


def _stored_rows(folder: Path, study: Study, method: str, n: int, index: int | None) -> pa.Table:
    """Those of the replication or, without one, of the first that failed."""
    shelf = Shelf(folder, study)
    checked = None if index is None else [range(index, index + 1)]
    for chunk in shelf.survey(method, n, checked).sound:
        if index is None:
            table = shelf.read(chunk, ["replication", "failed"])
            index = pc.min(table["replication"].filter(table["failed"])).as_py()
        if index is not None and index in chunk.indices:
            return shelf.read(chunk).filter(pc.field("replication") == index)
    if index is None:
        raise StudyError("replication: none has failed here; name one by its number, from 0")
    return layout.row_schema(study.levels).empty_table()


def _runnable(folder: Path, stored: Study, source: StudySource | None) -> Study:
    """A folder may come from anyone, so it never says what code to run."""
    if source is None:
        if stored.has_user_objects:
            raise StudyError(
                f"{folder}: its study has objects of yours; name its file with --study"
            )
        return stored
    extension.check_continues(
        folder, stored, given := overridden(source, calibrate=stored.calibrate)
    )
    methods = {name: given.methods[name] for name in stored.methods}
    kept = {"replications": stored.replications, "target_se": stored.target_se}
    return given.model_copy(update=kept | {"methods": methods})


def replay(
    folder: str | os.PathLike[str],
    replication: int | None = None,
    *,
    method: str | None = None,
    n: float | None = None,
    study: StudySource | None = None,
    device: str = "auto",
) -> Replay:
    """Run a replication of the study in `folder` again, by default the first that failed.

    `method` and `n` are needed where there are several, and `study` where it has your objects.
    The folder does not change.
    """
    manifest, stored = layout.read_manifest(folder := Path(folder))
    request = validated(_Request, {"replication": replication, "n": n})
    method, n = _one_of("method", method, stored.methods), _one_of("n", request.n, stored.n)
    if (index := request.replication) is not None and not 0 <= index < stored.replications:
        raise StudyError(
            f"replication: must be from 0 to {stored.replications - 1}, but is {index}"
        )
    found = _stored_rows(folder, stored, method, n, index)
    index = found["replication"][0].as_py() if index is None else index

    at_n = _runnable(folder, stored, study).model_copy(update={"n": (n,)})
    chosen = Device.chosen(device_kind(device))
    with chosen.in_use():
        with located_in(study or folder):
            planned = plan(at_n, chosen, extension.generations(manifest, at_n))
        extension.check_resolved(folder, manifest, planned.resolved)
        task = next(task for task in planned.tasks if task.method == method)
        return Replay(at_n, task, index, chosen, found.to_pandas())
