"""Writing a results folder, so that an interruption at any moment loses no finished chunk."""

import contextlib
import json
import logging
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from bvmjax.study import extension, layout, locks, rows, shares
from bvmjax.study.extension import Manifest
from bvmjax.study.shares import Shard
from bvmjax.study.shelf import Shelf, Survey
from bvmjax.study.spec import Study
from bvmjax.study.stopping import Goal

_log = logging.getLogger("bvmjax")


def _write(path: Path, content: bytes, shard: Shard) -> None:
    """The file appears under its name only once it is whole and on the disk."""
    # Parquet readers skip names that start with a dot.
    partial = path.with_name(f".{locks.tag(shard)}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(
            error.errno,
            f"{path} cannot be written: {error.strerror}. Finished chunks are kept;"
            " once that is mended, the same command resumes",
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def _write_manifest(folder: Path, manifest: Manifest, shard: Shard) -> None:
    _write(folder / layout.MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n", shard)


def _remove_tables(folder: Path) -> None:
    """The summary's presence says that the study is complete."""
    for name in (layout.SUMMARY, layout.SIZES):
        (folder / name).unlink(missing_ok=True)


class Store:
    """A results folder, of which this process alone writes one shard. `open_store` gives one."""

    def __init__(self, folder: Path, study: Study, shard: Shard, manifest: Manifest) -> None:
        self.folder, self._study, self._shard = folder, study, shard
        self._theory: dict[str, dict[str, Any]] = manifest.get("theory", {})
        self._shelf = Shelf(folder, study)
        self._goal = Goal(self._shelf, study)
        self._share = shard.share([*manifest["extended_from"], *self._goal.checkpoints])

    def _survey(self, method: str, n: int, everything: bool = False) -> Survey:
        """Chunks that do not count are moved away, so that their replications can be stored."""
        # A target is judged on the rows of all shards.
        everything |= self._study.target_se is not None
        survey = self._shelf.survey(method, n, None if everything else self._share)
        for chunk, fault in survey.faults.items():
            (aside := self.folder / layout.SET_ASIDE).mkdir(exist_ok=True)
            with locks.turn(self.folder), contextlib.suppress(FileNotFoundError):
                _remove_tables(self.folder)
                self._shelf.path(chunk).replace(aside / chunk.name)
                _log.warning("%s %s, and is moved to %s", self._shelf.path(chunk), fault, aside)
        return survey

    def missing(self) -> dict[tuple[str, int], list[range]]:
        """For each cell that has any, this shard's replications that remain to be done."""
        self._shelf.refresh()
        found = {}
        for method, n in self._study.cells:
            survey = self._survey(method, n)
            beyond = range(self._goal(method, survey), self._study.replications)
            found[method, n] = survey.gaps(shares.without(self._share, [beyond]))
        return {cell: gaps for cell, gaps in found.items() if gaps}

    def before_next_checkpoint(self, gaps: list[range]) -> list[range]:
        """Those of a cell's gaps that are needed however they turn out."""
        end = next(each for each in self._goal.checkpoints if each > gaps[0].start)
        return [gap for gap in gaps if gap.start < end]

    def is_complete(self) -> bool:
        """Whether all shards are done. Others' chunks are read only if their names say so."""
        self._shelf.refresh()
        return all(
            not (survey := self._survey(method, n, everything)).gaps(
                [range(self._goal(method, survey))]
            )
            for everything in (False, True)
            for method, n in self._study.cells
        )

    def write_chunk(self, method: str, n: int, indices: range, table: pa.Table) -> None:
        """Store the rows of these replications."""
        content = rows.as_parquet(self._study, table)
        chunk = layout.Chunk(layout.cell_prefix(method, n), indices).holding(content)
        _write(self._shelf.path(chunk), content, self._shard)
        self._shelf.trust(chunk)

    def has_forecast(self, method: str, n: int) -> bool:
        """Whether the manifest holds what the theory says of a cell."""
        return str(n) in self._theory.get(method, {})

    def add_forecast(self, method: str, n: int, records: list[dict[str, Any]]) -> None:
        """Keep a cell's record for each functional, until the next `record` stores it."""
        by_name = dict(zip(self._study.functionals, records, strict=True))
        self._theory.setdefault(method, {})[str(n)] = by_name

    def record(self, **timings: float) -> None:
        """Add these seconds, and the forecasts, to what other shards have put in the manifest."""
        with locks.turn(self.folder):
            manifest, _ = layout.read_manifest(self.folder)
            for name, seconds in timings.items():
                manifest["timings"][name] = round(manifest["timings"].get(name, 0.0) + seconds, 3)
            for method, by_n in self._theory.items():
                theory = manifest.setdefault("theory", {})
                theory[method] = by_n | theory.get(method, {})
            _write_manifest(self.folder, manifest, self._shard)

    def withdraw_tables(self) -> None:
        """Before a folder that was complete, or seemed so, gets more rows."""
        with locks.turn(self.folder):
            _remove_tables(self.folder)

    def publish_tables(self, tables: dict[str, str]) -> None:
        """Store those of the complete study, unless a shard has added rows and will do so."""
        summarised = self._shelf.chunks
        with locks.turn(self.folder):
            self._shelf.refresh()
            for name, csv in tables.items() if self._shelf.chunks == summarised else ():
                _write(self.folder / name, csv.encode(), self._shard)


def _continued(
    manifest: Manifest, study: Study, environment: dict[str, Any], resolved: dict[str, Any]
) -> Manifest:
    earlier = manifest.get("extended_from", [])
    if (count := manifest["study"]["replications"]) < study.replications:
        earlier = [*earlier, count]
    known = [{key: manifest[key] for key in environment}, *manifest["resumed_with"]]
    return manifest | {
        "format_version": layout.FORMAT_VERSION,
        "study": study.as_json,
        **resolved,
        "extended_from": earlier,
        "resumed_with": manifest["resumed_with"] + [environment] * (environment not in known),
    }


@contextlib.contextmanager
def open_store(
    folder: Path, study: Study, shard: Shard, environment: dict[str, Any], resolved: dict[str, Any]
) -> Iterator[Store]:
    """Begin, resume or extend `study` in `folder`. `resolved` is what its plan has settled."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as claimed:
        with locks.turn(folder):
            stored = extension.check_folder(folder, study) or {
                "format_version": layout.FORMAT_VERSION,
                "study": study.as_json,
                **resolved,
                **environment,
                "resumed_with": [],
                "timings": {},
            }
            extension.check_resolved(folder, stored, resolved)
            changes = layout.stored_study(stored).as_json != study.as_json
            claimed.enter_context(locks.claim(folder, shard, alone=changes))
            if changes:
                _remove_tables(folder)
            manifest = _continued(stored, study, environment, resolved)
            _write_manifest(folder, manifest, shard)
            (folder / layout.ROWS).mkdir(exist_ok=True)
        # What a killed run left, and no living one can be writing.
        pattern = f".{locks.tag(shard) if shard.total > 1 else '*-of-*'}.*.partial"
        for path in (*(folder / layout.ROWS).glob(pattern), *folder.glob(pattern)):
            path.unlink(missing_ok=True)
        yield Store(folder, study, shard, manifest)
