"""The cells of the wanted columns, from a file, a data frame or arrays."""

import contextlib
import csv
import dataclasses
import io
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bvmjax.study.errors import StudyError, located, unknown

MOST_ROWS, MOST_BYTES = 2 * 10**6, 2**31
_HEAD_ROWS, _MOST_COLUMNS = 100, 10**5
# Where a header has one cell, the first serves, and a comma stays in its number.
_SEPARATORS = ("\t", ";", "|", ",")
_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".parquet", ".pq")
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average|mean)\W*", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class DataFile:
    """A CSV, TSV, Parquet or Excel file. The options settle what the file itself leaves open."""

    path: str | os.PathLike[str]
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    missing: Sequence[str] = ()
    skip_blank_rows: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise StudyError(f"--decimal must be '.' or ',', but is {self.decimal!r}")
        if self.separator not in (None, "tab") and len(self.separator or "") != 1:
            raise StudyError(f"--separator must be one character or 'tab', not {self.separator!r}")
        if self.header_row is not None and self.header_row < 1:
            raise StudyError("--header-row counts from 1")


class Request(NamedTuple):
    """What is asked of a table, given the names in a row that may be its header."""

    mentioned: Callable[[Sequence[str]], int]
    """How many of them the user named."""
    places: Callable[[Sequence[str]], list[int]]
    """Those of the wanted columns, or an error that names a column that is absent."""


class Cells(NamedTuple):
    """Its index holds the rows' numbers as the user counts them."""

    frame: pd.DataFrame
    file: DataFile
    separator: str | None = None
    gaps: Sequence[int] = ()
    """The blank rows inside a file with one column, where they may be missing values."""


def tidy(name: object) -> str:
    """A name with one spelling of its accents, and single spaces in place of any control codes."""
    whole = int(name) if isinstance(name, float) and name.is_integer() else name
    return re.sub(
        r"[\s\x00-\x1f\x7f-\x9f\ufeff]+", " ", unicodedata.normalize("NFC", str(whole))
    ).strip()


def place_of(name: str, names: Sequence[str]) -> int:
    """That of a column. Letter case matters only where it tells two columns apart."""
    name = tidy(name)
    places = [i for i, each in enumerate(names) if each == name] or [
        i for i, each in enumerate(names) if each.casefold() == name.casefold()
    ]
    if not places:
        listed = [each[:60] for each in names if each][:60]
        raise unknown("column", name, listed)
    if len(places) > 1:
        raise StudyError(f"{len(places)} columns have the name {name!r}; rename all but one")
    return places[0]


def one_column(name: str | None) -> Request:
    """With no name, the table must have only one."""

    def places(names: Sequence[str]) -> list[int]:
        if name is None and len(names) != 1:
            raise StudyError(f"has {len(names)} columns; name one")
        return [0 if name is None else place_of(name, names)]

    folded = tidy(name).casefold()
    return Request(lambda names: folded in map(str.casefold, names), places)


def _header(rows: Iterable[Sequence[Any]], file: DataFile, request: Request) -> tuple[Any, int]:
    """How well the first of the best rows serves as a header, and its number."""
    head = itertools.islice(rows, file.header_row or _HEAD_ROWS)
    best: tuple[Any, int] = ((-1,), 0)
    for number, row in enumerate(head, start=1):
        names = list(map(tidy, row[:_MOST_COLUMNS]))
        merit = request.mentioned(names), sum(name[:1].isalpha() for name in names)
        if any(names) and file.header_row in (None, number) and merit > best[0]:
            best = merit, number
    return best


def _is_total(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell))


def _body(
    rows: Iterator[Sequence[Any]], header_row: int, file: DataFile, request: Request, text: bool
) -> Cells:
    if not header_row:
        raise StudyError(f"has nothing in row {file.header_row}" if file.header_row else "is empty")
    names = list(map(tidy, next(itertools.islice(rows, header_row - 1, None))))
    places, width = request.places(names), len(names)
    kept: list[Any] = []
    numbers, blank, firsts = [], [], []
    for number, row in enumerate(rows, start=header_row + 1):
        for first in row:
            if not isinstance(first, str) or first.strip():
                break
        else:
            blank.append(number)
            continue
        if text and len(row) > width and "".join(row[width:]).strip():
            raise StudyError(
                f"row {number} has {len(row)} cells, and the header in row {header_row} has"
                f" {width}; quote any cell that holds the separator, or set --separator or"
                " --header-row"
            )
        kept += [row[place] if place < len(row) else "" for place in places]
        firsts.append(first)
        numbers.append(number)
        _check_rows(len(numbers))
    if firsts and _is_total(firsts.pop()) and not any(map(_is_total, firsts)):
        raise StudyError(f"row {numbers[-1]} is labelled as a total or mean of the rest; delete it")
    cells = np.array(kept, object).reshape(len(numbers), len(places))
    frame = pd.DataFrame(cells, np.array(numbers, int), [names[x] for x in places], dtype=object)
    alone = sum(map(bool, names)) == 1 and numbers and not file.skip_blank_rows
    return Cells(frame, file, gaps=[x for x in blank if alone and numbers[0] < x < numbers[-1]])


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise StudyError(f"has more than {MOST_ROWS:,} rows, the most that a fit takes")


def _text(path: Path, file: DataFile, request: Request) -> Cells:
    data = path.read_bytes()
    try:
        stream = io.StringIO(data.decode(file.encoding or json.detect_encoding(data)), newline=None)
    except (UnicodeError, LookupError) as error:
        raise StudyError(
            f"cannot be read as text ({error}); save it as UTF-8, or name its encoding, as in"
            " --encoding cp1252"
        ) from None

    def rows(separator: str, strict: bool = False) -> Any:
        stream.seek(0)
        return csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)

    given = {None: _SEPARATORS, "tab": ("\t",)}.get(file.separator) or (str(file.separator),)
    try:
        found = {each: _header(rows(each), file, request) for each in given}
        separator = max(found, key=lambda each: found[each][0])
        cells = _body(rows(separator, True), found[separator][1], file, request, text=True)
    except csv.Error as error:
        raise StudyError(f"is no valid table ({error}); look for a stray quotation mark") from None
    return cells._replace(separator=separator)


@contextlib.contextmanager
def _readable_as(what: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise StudyError(f"cannot be read as {what}: {error}") from None


def _workbook(path: Path, file: DataFile, request: Request) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    with _readable_as("a workbook", CalamineError), CalamineWorkbook.from_path(path) as book:
        if file.sheet is not None and file.sheet not in book.sheet_names:
            raise unknown("sheet", file.sheet, book.sheet_names)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in book.sheet_names
            if file.sheet in (None, name)
        }
    found = {name: _header(rows, file, request) for name, rows in sheets.items()}
    best = max(found, key=lambda name: found[name][0])
    rivals = [name for name, (merit, _) in found.items() if merit[0] == found[best][0][0] > 0]
    if len(rivals) > 1:
        raise StudyError(f"the sheets {rivals} all have these columns; choose one with --sheet")
    return _body(iter(sheets[best]), found[best][1], file, request, text=False)


def _frame(frame: pd.DataFrame, file: DataFile, request: Request) -> Cells:
    _check_rows(len(frame))
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    names = list(map(tidy, frame.columns))
    places = request.places(names)
    chosen = frame.iloc[:, places].set_axis([names[place] for place in places], axis=1)
    return Cells(chosen.set_axis(range(1, len(frame) + 1)), file)


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    if hasattr(data, "to_pandas"):
        return pd.DataFrame(data.to_pandas())
    if isinstance(data, Mapping):
        return pd.DataFrame({name: _vector(values) for name, values in data.items()})
    return pd.DataFrame({"y": _vector(data)})


def _vector(values: Any) -> Any:
    if np.ndim(values) != 1:
        raise StudyError(f"a column must have one axis, but has the shape {np.shape(values)}")
    if isinstance(values, pd.Series | pd.Categorical | np.ma.MaskedArray | list | tuple):
        return pd.Series(values).array
    return np.asarray(values)


def as_file(data: Any) -> DataFile | None:
    """The file that `data` names, if it does."""
    if isinstance(data, str | os.PathLike):
        return DataFile(data)
    return data if isinstance(data, DataFile) else None


def paths(data: Any) -> list[Path]:
    """That of the file, if there is one."""
    return [Path(file.path).expanduser().absolute()] if (file := as_file(data)) else []


def about(data: Any) -> contextlib.AbstractContextManager[None]:
    """Let refusals inside the block name the file."""
    return located(file.path if (file := as_file(data)) else "the data")


def read(data: Any, request: Request) -> Cells:
    """From a path, a `DataFile`, a data frame, a mapping of arrays or one array."""
    if (file := as_file(data)) is None:
        return _frame(_as_frame(data), DataFile(""), request)
    path = Path(file.path).expanduser()
    try:
        if path.stat().st_size > MOST_BYTES:
            raise StudyError("is larger than 2 GiB, the most that a fit reads")
        if path.suffix.lower() in _PARQUET:
            with _readable_as("Parquet", ValueError):
                frame = pd.read_parquet(path)
            return _frame(frame, file, request)
        return (_workbook if path.suffix.lower() in _WORKBOOKS else _text)(path, file, request)
    except OSError as error:
        raise StudyError(f"cannot be read: {error.strerror or error}") from None
