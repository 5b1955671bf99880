"""Writing a results folder, so that an interruption at any moment loses no finished chunk."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bvmjax.study import layout
from bvmjax.study.errors import StudyError
from bvmjax.study.spec import Study


@contextlib.contextmanager
def _atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears under its name only once it is whole and on the disk."""
    # Parquet readers skip names that start with a dot.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _first_difference(stored: Any, given: Any, place: str = "") -> str:
    if isinstance(stored, dict) and isinstance(given, dict):
        key = next(key for key in stored | given if stored.get(key) != given.get(key))
        return _first_difference(stored.get(key), given.get(key), f"{place}.{key}")
    if stored is None or given is None:
        return f"{place[1:]} is only in the {'new' if stored is None else 'stored'} one"
    return f"{place[1:]} is {json.dumps(stored)} there and {json.dumps(given)} now"


def check_folder(folder: Path, study: Study) -> dict[str, Any] | None:
    """The folder's manifest if it has begun this study, None if it is free, or else an error."""
    if folder.exists() and not folder.is_dir():
        raise StudyError(f"{folder}: is a file; name a folder for the results")
    if not (folder / layout.MANIFEST).exists():
        for name in (layout.ROWS, layout.SUMMARY, layout.SIZES):
            if (folder / name).exists():
                raise StudyError(
                    f"{folder}: holds {name} but no {layout.MANIFEST}; use another folder"
                )
        return None

    manifest, stored = layout.read_manifest(folder)
    before, now = (
        each.model_dump(mode="json", exclude={"replications"}) for each in (stored, study)
    )
    if before != now:
        raise StudyError(
            f"{folder}: holds a different study ({_first_difference(before, now)});"
            " use another folder"
        )
    if study.replications < stored.replications:
        raise StudyError(
            f"{folder}: holds this study with {stored.replications} replications;"
            " ask for at least as many, or use another folder"
        )
    return manifest


def _size_columns(
    sizes: np.ndarray, probabilities: np.ndarray | None, count: int
) -> dict[str, Any]:
    if probabilities is None:
        return {"size": np.full(count, float(sizes[0]))}
    probabilities = probabilities.reshape(count, -1)
    kept = probabilities >= layout.LEAST_SIZE_PROBABILITY
    offsets = np.append(0, kept.sum(axis=1).cumsum())
    return {
        "size": probabilities @ sizes,
        "sizes": pa.ListArray.from_arrays(offsets, sizes[kept.nonzero()[1]]),
        "size_probabilities": pa.ListArray.from_arrays(offsets, probabilities[kept]),
    }


def _check_resolved(folder: Path, manifest: dict[str, Any], resolved: dict[str, Any]) -> None:
    """Refuse to add rows that would come from other data or another prior than the stored ones."""
    for method, values in resolved["covariances"].items():
        if not np.allclose(manifest["covariances"][method], values, rtol=1e-9, atol=0):
            raise StudyError(
                f"{folder}: the covariance of method {method!r} has changed since this study"
                " began; use another folder"
            )
    for module, digest in manifest.get("modules", {}).items():
        if resolved["modules"].get(module, digest) != digest:
            raise StudyError(
                f"{folder}: your module {module!r} has changed since this study began;"
                " restore it, or use another folder"
            )
    for method, by_n in resolved["user_values"].items():
        for n, values in by_n.items():
            stored = manifest["user_values"][method][n]
            if len(stored) != len(values) or not np.allclose(stored, values, rtol=1e-6, atol=1e-9):
                raise StudyError(
                    f"{folder}: your model, truth, prior or functionals give other values for"
                    f" method {method!r} than when this study began; use another folder"
                )
    if manifest["sizes"] != resolved["sizes"]:
        raise StudyError(
            f"{folder}: was begun with other grids or numbers of bins than this version chooses;"
            " finish it with the version in its manifest, or use another folder"
        )


class Store:
    """A results folder that this process alone is writing. `open_store` gives one."""

    def __init__(self, folder: Path, study: Study, manifest: dict[str, Any]) -> None:
        self.folder, self._study, self._manifest = folder, study, manifest

    def missing(self, method: str, n: int) -> list[range]:
        """The replications of a cell that remain to be done."""
        chunks = layout.stored_chunks(self.folder, method, n)
        starts = [0, *(chunk.stop for chunk in chunks)]
        stops = [*(chunk.start for chunk in chunks), self._study.replications]
        return [gap for gap in map(range, starts, stops) if gap]

    def write_chunk(
        self,
        method: str,
        n: int,
        sizes: tuple[int, ...],
        indices: range,
        results: dict[str, np.ndarray],
    ) -> None:
        """Store results with the axes (replication, functional), for a prior of these sizes."""
        functionals = np.array(list(self._study.functionals), object)
        count = len(indices) * functionals.size
        columns = {
            "method": pa.repeat(method, count),
            "functional": pa.array(functionals).take(np.arange(count) % functionals.size),
            "n": pa.repeat(n, count),
            "replication": np.arange(indices.start, indices.stop).repeat(functionals.size),
            **_size_columns(np.array(sizes), results.pop("size_probabilities", None), count),
        }
        for name in results.keys() & layout.DELTA_COLUMNS:
            vectors = results.pop(name)
            offsets = vectors.shape[2] * np.arange(count + 1)
            columns[name] = pa.ListArray.from_arrays(offsets, vectors.ravel())
        for name, values in results.items():
            if values.ndim == 2:
                columns[name] = values.ravel()
                continue
            for position, level in enumerate(self._study.levels):
                columns[layout.end_column(name, level)] = values[..., position].ravel()
        schema = layout.row_schema(self._study.levels)
        absent = {
            each.name: pa.nulls(count, each.type) for each in schema if each.name not in columns
        }
        table = pa.table(columns | absent, schema)
        # Dictionaries would be built, then dropped, for columns whose values never repeat.
        varying = {"replication", "mean", "sd", "probability_below"}
        repeated = set(schema.names) - varying - set(layout.end_columns(self._study.levels))
        with _atomic(layout.chunk_path(self.folder, method, n, indices)) as file:
            pq.write_table(table, file, use_dictionary=sorted(repeated), write_page_checksum=True)

    def has_forecast(self, method: str, n: int) -> bool:
        """Whether the manifest holds what the theory says of a cell."""
        return str(n) in self._manifest.get("theory", {}).get(method, {})

    def add_forecast(self, method: str, n: int, records: list[dict[str, Any]]) -> None:
        """Keep a cell's record for each functional, until the next `record` stores it."""
        by_name = dict(zip(self._study.functionals, records, strict=True))
        self._manifest.setdefault("theory", {}).setdefault(method, {})[str(n)] = by_name

    def write_table(self, name: str, csv: str) -> None:
        """Store a table of the complete study. The summary's presence says that it is complete."""
        with _atomic(self.folder / name) as file:
            file.write(csv.encode())

    def record(self, **timings: float) -> None:
        """Add these seconds to the manifest's timings, and store it."""
        totals = self._manifest["timings"]
        for name, seconds in timings.items():
            totals[name] = round(totals.get(name, 0.0) + seconds, 3)
        with _atomic(self.folder / layout.MANIFEST) as file:
            file.write(json.dumps(self._manifest, indent=2).encode() + b"\n")


@contextlib.contextmanager
def open_store(
    folder: Path, study: Study, environment: dict[str, Any], resolved: dict[str, Any]
) -> Iterator[Store]:
    """Begin or resume `study` in `folder`. `resolved` is what its plan has settled."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise StudyError(f"{folder}: another run is writing here; wait for it to end") from None
    with held:
        described = study.model_dump(mode="json")
        manifest = check_folder(folder, study) or {
            "format_version": layout.FORMAT_VERSION,
            "study": described,
            **resolved,
            **environment,
            "resumed_with": [],
            "timings": {},
        }
        _check_resolved(folder, manifest, resolved)
        if manifest["study"]["replications"] < study.replications:
            for name in (layout.SUMMARY, layout.SIZES):
                (folder / name).unlink(missing_ok=True)
        manifest |= {"format_version": layout.FORMAT_VERSION, "study": described, **resolved}
        if environment not in [
            {key: manifest[key] for key in environment},
            *manifest["resumed_with"],
        ]:
            manifest["resumed_with"].append(environment)
        store = Store(folder, study, manifest)
        store.record()
        (folder / layout.ROWS).mkdir(exist_ok=True)
        yield store
