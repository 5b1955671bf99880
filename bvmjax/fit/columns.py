"""What cells mean: numbers, levels of a factor, or missing values."""

import numbers
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from bvmjax.fit.files import Cells, tidy
from bvmjax.study.errors import StudyError

MISSING = ("", ".", "na", "n/a", "#n/a", "<na>", "nan", "null")
# Squares and sums of such numbers stay within float64.
LARGEST = 1e100
_OTHER_MARK = {".": ",", ",": "."}
# As in 12%, $5, 3 kg or 2024-05-01.
_DRESSED_NUMBER = r"[^\p{L}\d]*\d.*"


def _read(text: pd.Series, mark: str) -> np.ndarray:
    """The numbers under this decimal mark, and NaN for other text."""
    groups = f"[{_OTHER_MARK[mark]} '\u2019\u00a0\u202f]"
    whole = f"(?:[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}})+|[0-9]+)"
    pattern = f"[-+]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    plain = text.str.replace(groups, "", regex=True).str.replace(mark, ".")
    found = plain.where(text.str.fullmatch(pattern)).astype("float64[pyarrow]")
    return found.to_numpy(float, copy=True, na_value=np.nan)


class _Column:
    """Its `readings` are its numbers under each decimal mark that reads the most cells."""

    def __init__(self, name: str, cells: pd.Series, table: Cells) -> None:
        self.name, self.cells, marks = name, cells, table.file.decimal or ".,"
        given = table.file.missing
        tokens = [x.lower() for x in (*MISSING, *([given] if isinstance(given, str) else given))]
        # A code such as -999 may be stored as a number, or be written -999.0.
        codes = _read(pd.Series(tokens, dtype="string[pyarrow]"), marks[0])
        if pd.api.types.is_any_real_numeric_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
            self.absent = np.isnan(values) | np.isin(values, codes)
            self.readings = dict.fromkeys(marks, np.where(self.absent, np.nan, values))
            return
        raw = cells.astype(object).where(cells.notna(), "").to_numpy()
        kinds = {kind: _is_number(kind) for kind in set(map(type, raw))}
        typed = np.array([kinds[type(cell)] for cell in raw], bool)
        text = pd.Series(list(map(str, raw)), cells.index, "string[pyarrow]").str.strip()
        self.text, self.absent = text, text.str.lower().isin(tokens).to_numpy(bool)
        readings = {mark: _read(text.str.replace("\u2212", "-"), mark) for mark in marks}
        for values in readings.values():
            values[typed] = raw[typed].astype(float)
            self.absent = self.absent | np.isin(values, codes)
        readings = {mark: np.where(self.absent, np.nan, x) for mark, x in readings.items()}
        unread = {mark: np.isnan(values).sum() for mark, values in readings.items()}
        self.readings = {m: x for m, x in readings.items() if unread[m] == min(unread.values())}

    @property
    def words(self) -> np.ndarray:
        """Where it holds neither a number nor a missing value."""
        return np.isnan(next(iter(self.readings.values()))) & ~self.absent

    def quoted(self, where: np.ndarray) -> str:
        """The first such cell."""
        place = np.argmax(where)
        cell = str(self.cells.iloc[place])[:60]
        return f"the column {self.name!r} holds {cell!r} in row {self.cells.index[place]}"

    def numbers(self, marks: set[str], separator: str | None) -> np.ndarray:
        """`marks` are those that other columns leave no doubt of."""
        first, *others = self.readings.values()
        if not others or not (differs := (first != others[0]) & ~self.absent).any():
            return first
        usual = "," if separator == ";" else "."
        if len(marks) == 1:
            return self.readings[next(iter(marks))]
        if not self.text.str.contains(_OTHER_MARK[usual], regex=False).any():
            return self.readings[usual]
        raise StudyError(
            f"{self.quoted(differs)}, which is {first[differs][0]:g} or {others[0][differs][0]:g}"
            " as its mark separates decimals or thousands; give --decimal . or --decimal ,"
        )

    def levels(self, declared: bool) -> pd.Series:
        """Unless the user `declared` a factor, only plain words make one."""
        codes, found = pd.factorize(self.cells.astype(object).where(~self.absent, None))
        labels = pd.Series(list(map(tidy, found)), dtype="string[pyarrow]")
        mend = f"if it is a factor, write C({self.name})"
        if not declared and labels.str.fullmatch(_DRESSED_NUMBER).mean() > 0.5:
            raise StudyError(
                f"{self.quoted(self.words)}, which is no plain number; remove units, currency"
                f" signs or dates, or, {mend}"
            )
        distinct = labels.drop_duplicates()
        plain = distinct.str.normalize("NFKC").str.lower().str.rstrip(".")
        alike = distinct[plain[plain.duplicated(keep=False)].sort_values(kind="stable").index]
        if not declared and len(alike):
            raise StudyError(
                f"the column {self.name!r} holds both {alike.iloc[0]!r} and {alike.iloc[1]!r};"
                f" spell them alike or, if they are different levels, write C({self.name})"
            )
        return pd.Series(
            np.append(labels.to_numpy(object), [None])[codes], self.cells.index, object
        )


def _is_number(kind: type) -> bool:
    return issubclass(kind, numbers.Number) and not issubclass(kind, bool | complex)


class Values(NamedTuple):
    """Columns of floats or of levels, and how many values each lacks."""

    frame: pd.DataFrame
    missing: dict[str, int]

    @property
    def complete(self) -> pd.DataFrame:
        """The rows that lack nothing."""
        return self.frame.dropna()

    @property
    def account(self) -> str:
        """Of the rows, in words."""
        used, total = len(self.complete), len(self.frame)
        if used == total:
            return f"{used:,} rows"
        counts = ", ".join(f"{count:,} in {name}" for name, count in self.missing.items() if count)
        return (
            f"{used:,} of {total:,} rows; {total - used:,} left out for missing values ({counts})"
        )


def interpret(table: Cells, numeric: Collection[str], factors: Collection[str] = ()) -> Values:
    """The `numeric` columns must be numbers, and the `factors` may be anything."""
    columns = [_Column(name, cells, table) for name, cells in table.frame.items()]
    marks = {m for x in columns if len(x.readings) == 1 and not x.words.any() for m in x.readings}
    found = {}
    for column in columns:
        name, words = column.name, column.words
        categorical = isinstance(column.cells.dtype, pd.CategoricalDtype) and name not in numeric
        if categorical:
            found[name] = column.cells.cat.rename_categories(tidy).where(~column.absent)
        elif not words.any():
            found[name] = values = column.numbers(marks, table.separator)
            if (huge := np.abs(values) > LARGEST).any():
                raise StudyError(f"{column.quoted(huge)}; a number must be under 1e100 in size")
        elif name in factors or (name not in numeric and (words | column.absent).all()):
            found[name] = column.levels(declared=name in factors)
        else:
            as_factor = "" if name in numeric else f", or write C({name}) for a factor"
            raise StudyError(
                f"{column.quoted(words)}, which is no number (cells like it: {words.sum():,}); mend"
                f" it, or name it as a missing value with --missing{as_factor}"
            )
    frame = pd.DataFrame(found, table.frame.index)
    return Values(frame, {each.name: int(each.absent.sum()) for each in columns})


def one_of_numbers(table: Cells) -> Values:
    """For a table whose only column must be numeric."""
    return interpret(table, numeric=list(table.frame))
