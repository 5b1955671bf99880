"""What the figures and tables of a study are made from. Each part is read once."""

import functools
import os
import warnings
from collections.abc import Collection
from typing import Any

import pandas as pd

from bvmjax.study.errors import StudyError
from bvmjax.study.performance import Performance
from bvmjax.study.results import Results

SHOWN_REPLICATIONS = 1000


class NothingToShowError(StudyError):
    """The study has nothing for this figure. The message says why."""


class Findings:
    """Of a folder, as it was when this was made."""

    def __init__(self, source: Results | str | os.PathLike[str]) -> None:
        self.results = (source if isinstance(source, Results) else Results(source)).frozen()
        self.study, whole = self.results.study, self.results.summary()
        cells = whole.drop_duplicates(["method", "n"])
        self.missing, self.stored = cells["missing"].sum(), cells["replications"].sum()
        self.summary = whole[whole["replications"] > 0]
        if self.summary.empty:
            raise StudyError(f"{self.results.folder}: holds no replications yet; run the study")

    @classmethod
    def of(cls, source: "Source") -> "Findings":
        """Those of a folder or of results, or the findings themselves."""
        return source if isinstance(source, Findings) else cls(source)

    def _read(self, reading: Any, *arguments: Any) -> Any:
        # The summary has warned of what is missing.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return reading(*arguments)

    @functools.cached_property
    def performance(self) -> Performance:
        """As from `Results`."""
        return self._read(self.results.performance)

    @functools.cached_property
    def sizes(self) -> pd.DataFrame:
        """The posterior of the size."""
        return self._read(self.results.size_posterior)

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """The first of each cell."""
        return self._read(self.results.rows, SHOWN_REPLICATIONS)

    def choose(self, what: str, given: Any) -> Any:
        """A method or functional, by default the only one; the largest n; or the first level."""
        choices: Collection[Any] = self.summary[what].unique().tolist()
        if given is None and (what in ("n", "level") or len(choices) == 1):
            return max(choices) if what == "n" else next(iter(choices))
        if given not in choices:
            cause = "the study has several" if given is None else f"none is stored for {given!r}"
            raise StudyError(f"{what}: {cause}; name one of {', '.join(map(repr, choices))}")
        return int(given) if what == "n" else given

    def titled(self, title: str) -> str:
        """Nothing of an unfinished study passes for complete."""
        return title + " (unfinished study)" * bool(self.missing)


Source = Findings | Results | str | os.PathLike[str]


def where(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows that have these values."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table
