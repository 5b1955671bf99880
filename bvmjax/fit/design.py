"""A regression's response and designs, from formulas and a table."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula

from bvmjax.fit import columns, files, formulas
from bvmjax.study.errors import StudyError, located, unknown

MOST_COEFFICIENTS, MOST_ENTRIES = 300, 5 * 10**7
_COLLINEAR, _ROWS_PER_LEVEL = 1e-10, 10


def least_rows(coefficients: int) -> int:
    """With fewer, the heavy tails could pass over all rows that the mean cannot fit exactly."""
    return 2 * coefficients + 5


def _text(formula: SimpleFormula) -> str:
    return " + ".join(map(str, formula))


def _dependent(x: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The triangle of x's QR factors, and the first column that earlier ones span, if any."""
    sizes = np.linalg.norm(x, axis=0)
    triangle: Any = np.linalg.qr(x / np.where(sizes > 0, sizes, 1), mode="r")
    return triangle, np.flatnonzero(np.abs(np.diag(triangle)) < _COLLINEAR)[:1].tolist()


def _check_rank(x: np.ndarray, names: Sequence[str]) -> None:
    triangle, places = _dependent(x)
    for place in places:
        shares = np.linalg.solve(triangle[:place, :place], triangle[:place, place])
        others = [name for name, share in zip(names, shares, strict=False) if abs(share) > 1e-7]
        cause = f"is a linear combination of {', '.join(others)}"
        if np.ptp(x[:, place]) == 0:
            cause = f"is {x[0, place]:g} in every row"
        raise StudyError(f"the regressors are collinear: {names[place]} {cause}; remove it")


class Design:
    """`x` is that of the mean, and `scale` that of the log scale, which starts with a constant."""

    def __init__(self, data: Any, formula: str, scale: str | None) -> None:
        self._formula, self._scale_formula = formula, scale
        text = f"{formula} + {scale or 1}"
        request = files.Request(lambda names: formulas.mentioned(text, names), self._parse)
        cells = files.read(data, request)
        self._aliases = {self._names.names[place]: formulas.alias(place) for place in self._places}
        self._declared = self._columns_in(" ".join(re.findall(r"\bC\(\w+", self._written)))
        bare = self._names.restored(_text(self._left))
        self.values = columns.interpret(cells, self._aliases.keys() & {bare}, self._declared)
        self.rows = self._with_levels(self.values.complete)
        self._check_size(1)
        self._check_levels()

        response, self._response_spec, labels = self._matrix(self._left, self.rows)
        if len(labels) != 1:
            raise StudyError(f"the response {bare} must be one column of numbers")
        (self.response,), self.y = labels, response[:, 0]
        if np.ptp(self.y) == 0:
            raise StudyError(f"the response {bare} is {self.y[0]:g} in every row; it must vary")
        if np.unique(self.y).size == 2:
            raise StudyError(
                f"the response {bare} has only two values, which no continuous law of errors"
                " describes; a logistic regression suits it"
            )
        self.x, self._mean_spec, self.names = self._matrix(self._right, self.rows)
        self._check_size(len(self.names))
        _check_rank(self.x, self.names)
        self._set_scale()

    @property
    def _written(self) -> str:
        return " ".join(_text(part) for part in (self._left, self._right, self._scale) if part)

    def _columns_in(self, written: str) -> list[str]:
        return [self._names.names[place] for place in formulas.places_in(written)]

    def _parse(self, names: Sequence[str]) -> list[int]:
        self._names, self._scale = formulas.Names(names), None
        self._left, self._right = formulas.sides(self._names.parse(self._formula))
        own = formulas.places_in(_text(self._left))
        if self._scale_formula is not None:
            with located("--scale"):
                self._scale = self._names.parse(self._scale_formula.lstrip(" ~"), unused=own)
                if not isinstance(self._scale, SimpleFormula) or "1" not in list(
                    map(str, self._scale)
                ):
                    raise StudyError(
                        "must be a list of terms that keeps its intercept, as in 'x + z'"
                    )
                if set(own) <= set(formulas.places_in(_text(self._scale))):
                    raise StudyError("must not hold the response")
        self._places = formulas.places_in(self._written)
        for place in self._places:
            files.place_of(names[place], names)
        return self._places

    def _with_levels(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Factors without the levels that no row has, and with whole numbers written as such."""
        rows = rows.copy()
        for name, values in rows.items():
            if isinstance(values.dtype, pd.CategoricalDtype):
                rows[name] = values.cat.remove_unused_categories()
            elif name in self._declared and values.dtype == float and (values % 1 == 0).all():
                rows[name] = values.astype(int) if (values.abs() < 2**53).all() else values
        return rows

    def is_factor(self, name: str) -> bool:
        """Of a column of the table."""
        return name in self._declared or self.rows[name].dtype != float

    def _check_levels(self) -> None:
        """Before a design is built, which could take all memory."""
        levels = {name: self.rows[name].nunique() for name in self.rows if self.is_factor(name)}
        for term in map(str, [*self._right, *(self._scale or ())]):
            counts = [levels[name] for name in self._columns_in(term) if name in levels]
            if (size := math.prod(counts)) > min(MOST_COEFFICIENTS, MOST_ENTRIES // len(self.rows)):
                raise StudyError(
                    f"{self._names.restored(term)} has {size:,} levels, too many for a fit, which"
                    f" takes {MOST_COEFFICIENTS} coefficients; merge some, or remove it"
                )
            if counts == [1] and re.fullmatch(r"(C\()?\w+(,.*|\))?", term):
                raise StudyError(f"the factor {self._names.restored(term)} has only one level")

    def _check_size(self, coefficients: int) -> None:
        if coefficients > MOST_COEFFICIENTS or coefficients * len(self.rows) > MOST_ENTRIES:
            raise StudyError(
                f"{coefficients} coefficients and {len(self.rows):,} rows are too many; the limits"
                f" are {MOST_COEFFICIENTS} coefficients, and 5e7 for rows times coefficients"
            )
        if len(self.rows) < least_rows(coefficients):
            raise StudyError(
                f"has too few rows ({self.values.account}); p coefficients take 2 p + 5, which"
                f" here is at least {least_rows(coefficients)}"
            )

    def _matrix(
        self, spec: Any, rows: pd.DataFrame, finite: bool = True
    ) -> tuple[np.ndarray, Any, list[str]]:
        with self._names.explaining():
            options = {"na_action": "ignore"} if isinstance(spec, SimpleFormula) else {}
            found = spec.get_model_matrix(
                rows.rename(columns=self._aliases), context=formulas.FUNCTIONS, **options
            )
            values = found.to_numpy(float)
        labels = list(map(self._names.restored, found.columns))
        for row, place in np.argwhere(finite & ~(np.abs(values) <= columns.LARGEST))[:1]:
            raise StudyError(
                f"{labels[place]} is {values[row, place]:g} in row {rows.index[row]}; mend that row"
                " or the formula"
            )
        return values, found.model_spec, labels

    def _usual_scale(self) -> Any:
        """Normal scores are like a normal regressor itself, and like the log of a skewed one."""
        terms = ["1"]
        for name in self.regressors:
            if not self.is_factor(name):
                terms.append(f"normal_scores({self._aliases[name]})")
            elif self.rows[name].nunique() * _ROWS_PER_LEVEL <= len(self.rows):
                terms.append(f"C({self._aliases[name]})")
        return SimpleFormula(Formula(" + ".join(terms)))

    def _set_scale(self) -> None:
        with located("--scale"):
            terms = self._scale or self._usual_scale()
            scale, self._scale_spec, names = self._matrix(terms, self.rows)
            if self._scale is not None:
                self._check_size(len(names))
                _check_rank(scale, names)
        self._kept = np.arange(len(names))
        while spare := _dependent(scale[:, self._kept])[1]:
            self._kept = np.delete(self._kept, spare)
        self.scale, self.scale_names = scale[:, self._kept], [names[j] for j in self._kept]

    def at(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """`x` and `scale` for other rows."""
        x, scale = (self._matrix(spec, rows)[0] for spec in (self._mean_spec, self._scale_spec))
        return x, scale[:, self._kept]

    def x_at(self, rows: pd.DataFrame) -> np.ndarray:
        """`x` alone, which may be NaN where a transformation is not defined."""
        return self._matrix(self._mean_spec, rows, finite=False)[0]

    @property
    def regressors(self) -> list[str]:
        """The table's columns that the mean depends on, in the formula's order."""
        found = (name for term in self._right for name in self._columns_in(str(term)))
        return list(dict.fromkeys(found))

    def new_rows(self, data: Any) -> columns.Values:
        """The columns that a prediction needs."""
        names = list(dict.fromkeys([*self.regressors, *self._columns_in(_text(self._scale or []))]))
        request = files.Request(
            lambda found: len({x.casefold() for x in found} & {x.casefold() for x in names}),
            lambda found: [files.place_of(name, found) for name in names],
        )
        cells = files.read(data, request)
        cells = cells._replace(frame=cells.frame.set_axis(names, axis=1))
        numeric = [name for name in names if self.rows[name].dtype.kind in "fi"]
        values = columns.interpret(cells, numeric, names)
        frame = values.frame
        for name in set(names) - set(numeric):
            frame[name] = frame[name].astype(object).map(files.tidy, na_action="ignore")
        if not len(values.complete):
            raise StudyError(f"has no row to predict ({values.account})")
        return values

    def interest(self, chosen: Sequence[str] | str | None) -> np.ndarray:
        """Whether each coefficient is of interest. One is named by itself, its term or a column."""
        spec, wanted = self._mean_spec, np.zeros(len(self.names), bool)
        if chosen is None:
            for term, places in spec.term_indices.items():
                states = (spec.encoder_state.get(factor.expr) for factor in term.factors)
                wanted[places] = all(x is None or x[0].value != "categorical" for x in states)
            return wanted if wanted.any() else ~wanted
        meanings: dict[str, list[int]] = {}
        for term, places in spec.term_indices.items():
            for name in self._columns_in(str(term)):
                meanings.setdefault(name, []).extend(places)
        for term, places in spec.term_indices.items():
            meanings[self._names.restored(str(term))] = places
        meanings |= {name: [place] for place, name in enumerate(self.names)}
        squeezed = {_squeezed(name): places for name, places in meanings.items()}
        for name in _listed(chosen, meanings):
            if (places := meanings.get(name, squeezed.get(_squeezed(name)))) is None:
                raise StudyError(f"--interest: {unknown('coefficient', name, self.names)}")
            wanted[places] = True
        if not wanted.any():
            raise StudyError("--interest: name at least one coefficient")
        return wanted


def _squeezed(name: str) -> str:
    return re.sub(r"[\s`]", "", files.tidy(name)).casefold()


def _listed(chosen: Sequence[str] | str, known: dict[str, Any]) -> list[str]:
    """Commas part names, unless they stand in brackets or in a name."""
    entries = [chosen] if isinstance(chosen, str) else chosen
    parts = ([x] if x in known else re.split(r",(?![^(\[]*[)\]])", x) for x in entries)
    return [name.strip() for names in parts for name in names if name.strip()]
