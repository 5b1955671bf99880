"""Formulas in which a column's name may be written as it is.

Each name becomes an alias before formulaic sees it. So spaces, accents and Python's keywords need
no quoting, a column hides no function, and no text from a file is ever evaluated.
"""

import contextlib
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import stateful_transform
from scipy import special

from bvmjax.fit.files import place_of, tidy
from bvmjax.study.errors import StudyError

_ALIAS = re.compile(r"_bvm(\d+)_")
_QUOTED = r"""`(?P<ticked>[^`]*)`|Q\(\s*(?P<mark>['"])(?P<quoted>.*?)(?P=mark)\s*\)"""
_STRING = r"""'[^']*'|"[^"]*\""""


@stateful_transform
def normal_scores(x: Any, _state: Any = None) -> np.ndarray:
    """The normal quantiles of the mid-ranks. New values are interpolated, and held at the ends."""
    if not _state:
        values, counts = np.unique(x, return_counts=True)
        scores = special.ndtri((np.cumsum(counts) - counts / 2) / len(x))
        _state.update(xp=values, fp=scores)
    return np.interp(x, **_state)


FUNCTIONS = {name: getattr(np, name) for name in ("sqrt", "abs", "log1p", "sin", "cos")} | {
    "normal_scores": normal_scores
}


def alias(place: int) -> str:
    """That of a column."""
    return f"_bvm{place}_"


def places_in(text: str) -> list[int]:
    """Those of the columns whose aliases it holds."""
    return sorted(set(map(int, _ALIAS.findall(text))))


def _pattern(text: str, names: Sequence[str]) -> re.Pattern:
    folded = text.casefold()
    bare = {name for name in names if name.casefold() in folded and any(map(str.isalpha, name))}
    choices = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"
    # Before a bracket a word is a function, before a lone = a keyword, and before .f( a module.
    word = rf"(?<![\w.])(?P<bare>(?i:{choices}))(?!\w|\s*\(|\s*=[^=]|(?<=np)\.|(?<=contr)\.)"
    return re.compile(f"{_QUOTED}|{word}|{_STRING}")


def _name_in(match: re.Match) -> str | None:
    return match["ticked"] or match["quoted"] or match["bare"]


def _spelled(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def mentioned(text: str, names: Sequence[str]) -> int:
    """How many of the names a formula holds."""
    text = _spelled(text)
    found = {
        tidy(_name_in(match) or "").casefold() for match in _pattern(text, names).finditer(text)
    }
    return len(found & {name.casefold() for name in names if name})


class Names:
    """A table's header, which turns formulas into aliases and back."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)

    def aliased(self, text: str) -> str:
        """A formula, or part of one."""

        def replace(match: re.Match) -> str:
            name = _name_in(match)
            return match[0] if name is None else alias(place_of(name, self.names))

        text = _spelled(text)
        return _pattern(text, self.names).sub(replace, text)

    def restored(self, text: str) -> str:
        """With the columns' own names."""
        return _ALIAS.sub(lambda match: self.names[int(match[1])], text)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Put formulaic's refusals in the user's words."""
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                yield
        except StudyError:
            raise
        except DataMismatchWarning as warning:
            levels = re.search(r"\{.*\}", str(warning))
            raise StudyError(
                f"has levels that the fit did not see: {levels[0] if levels else ''}"
            ) from None
        except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
            message = str(error).partition("\n")[0]
            if absent := re.search(r"NameError: (?:name '|`)(\w+)", message):
                name = absent[1]
                if f"{name}(" in message:
                    raise StudyError(f"the formula calls an unknown function {name!r}") from None
                place_of(name, self.names)
            raise StudyError(f"the formula cannot be used: {self.restored(message)}") from None

    def parse(self, text: str, unused: Sequence[int] = ()) -> Any:
        """A dot stands for all named columns but those that are `unused` or on the left."""
        written = self.aliased(text)
        if power := re.search(r"(?:^|[~+:*-]) ?(_bvm\d+_) ?(?:\^|\*\*) ?(\d+)", _outside(written)):
            name = self.restored(power[1])
            raise StudyError(
                f"in a formula, {name}^{power[2]} is {name} itself; write I({name}**{power[2]})"
            )
        offered = [alias(i) for i, name in enumerate(self.names) if name and i not in unused]
        with self.explaining():
            formula = Formula.from_spec(
                written, context={"__formulaic_variables_available__": offered}
            )
            for name in sorted(formula.required_variables - FUNCTIONS.keys()):
                if not _ALIAS.match(name) and f"{name}(" not in written:
                    place_of(self.restored(name), self.names)
        return formula


def _outside(text: str) -> str:
    """The formula without what Python evaluates."""
    while (shorter := re.sub(r"(?<=\w)\([^()]*\)|\{[^{}]*\}", "", text)) != text:
        text = shorter
    return re.sub(r"\(.*", "", text)


def sides(formula: Any) -> tuple[SimpleFormula, SimpleFormula]:
    """The response and the regressors."""
    left, right = (getattr(formula, side, None) for side in ("lhs", "rhs"))
    if not (
        isinstance(left, SimpleFormula) and isinstance(right, SimpleFormula) and len(left) == 1
    ):
        raise StudyError("the formula needs one response and one list of terms, as in 'y ~ x + z'")
    if not len(right):
        raise StudyError("the formula has no term on its right; 'y ~ 1' estimates the mean")
    return left, right
