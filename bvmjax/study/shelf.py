"""Finding, checking and reading the chunks of a folder. Nothing here changes it."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bvmjax.study import layout, shares
from bvmjax.study.errors import StudyError
from bvmjax.study.layout import Chunk
from bvmjax.study.spec import Study


class Survey(NamedTuple):
    """The chunks of a cell."""

    sound: list[Chunk]
    """In order, and with no replication twice."""
    faults: dict[Chunk, str]
    """The others, each with the reason why it does not count."""

    def gaps(self, wanted: Sequence[range]) -> list[range]:
        """Those of these replications that are not stored."""
        return shares.without(wanted, [chunk.indices for chunk in self.sound])


class Shelf:
    """The chunks as they were at the last `refresh`. Each is checked at most once."""

    def __init__(self, folder: Path, study: Study) -> None:
        self._rows, self._study = folder / layout.ROWS, study
        self._schema = layout.row_schema(study.levels)
        self._passed: set[tuple[Chunk, int, int]] = set()
        self.refresh()

    def refresh(self) -> None:
        """List the folder again."""
        paths = self._rows.iterdir() if self._rows.is_dir() else ()
        self.chunks = {chunk for path in paths if (chunk := Chunk.named(path.name))}
        self._listed: dict[str, list[Chunk]] = collections.defaultdict(list)
        for chunk in self.chunks:
            self._listed[chunk.prefix].append(chunk)

    def path(self, chunk: Chunk) -> Path:
        """Its file."""
        return self._rows / chunk.name

    def _state(self, chunk: Chunk) -> tuple[Chunk, int, int]:
        status = self.path(chunk).stat()
        return chunk, status.st_size, status.st_mtime_ns

    def trust(self, chunk: Chunk) -> None:
        """Spare the check of a chunk that this process has just written."""
        self._passed.add(self._state(chunk))

    def _is_whole(self, chunk: Chunk) -> bool:
        if self._state(chunk) in self._passed:
            return True
        # A file that cannot be opened is an error, and no sign of damage.
        content = self.path(chunk).read_bytes()
        try:
            whole = chunk == chunk.holding(content) if chunk.checksum else self._parses(chunk)
        except StudyError:
            return False
        if whole:
            self.trust(chunk)
        return whole

    def _parses(self, chunk: Chunk) -> bool:
        return len(self.read(chunk)) == len(chunk.indices) * len(self._study.functionals)

    def survey(self, method: str, n: int, checked: Sequence[range] | None = None) -> Survey:
        """Chunks that hold none of the `checked` replications are taken at their names."""
        found = Survey([], {})
        listed = self._listed[layout.cell_prefix(method, n)]
        for chunk in sorted(listed, key=lambda c: (c.indices.start, -c.indices.stop, c.checksum)):
            is_checked = checked is None or shares.meets(chunk.indices, checked)
            # Another shard may have set it aside since the listing.
            with contextlib.suppress(FileNotFoundError):
                if found.sound and chunk.indices.start < found.sound[-1].indices.stop:
                    fault = "repeats replications of another file"
                elif is_checked and not self._is_whole(chunk):
                    fault = "is damaged"
                else:
                    found.sound.append(chunk)
                    continue
                if is_checked:
                    found.faults[chunk] = fault
        return found

    def read(self, chunk: Chunk, columns: list[str] | None = None) -> pa.Table:
        """Its rows. Columns that its format lacks are empty."""
        try:
            with pq.ParquetFile(self.path(chunk), page_checksum_verification=True) as file:
                table = file.read(columns, use_threads=False)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise StudyError(f"{self.path(chunk)}: cannot be read ({error})") from None
        columns = columns or self._schema.names
        for name in set(columns) - set(table.column_names):
            table = table.append_column(name, pa.nulls(len(table), self._schema.field(name).type))
        return table.select(columns)

    def tables(self, survey: Survey, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """The rows of each sound chunk."""
        return (self.read(chunk, columns) for chunk in survey.sound)
