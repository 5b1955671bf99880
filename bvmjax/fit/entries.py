"""A density fit's functionals and priors, named as in a study file or as in `cdf(at=2)`."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from bvmjax.study.errors import StudyError, unknown
from bvmjax.study.fields import Real
from bvmjax.study.kinds import KINDS, Kind
from bvmjax.study.spec import validated
from bvmjax.study.user_code import Reference, UserCode


class _Quantile(Kind):
    level: Annotated[Real, Field(gt=0, lt=1)]


def _for_densities(slot: str) -> dict[str, type[Kind]]:
    return {name: kind for name, kind in KINDS[slot].items() if "density" in kind.fits}


_OWN: dict[str, type[Kind]] = {"mean": Kind, "variance": Kind, "quantile": _Quantile}
FUNCTIONALS = _OWN | _for_densities("functional")
PRIORS = {"spline": Kind} | _for_densities("prior")


def _as_table(text: str, kinds: Mapping[str, type[Kind]]) -> dict[str, Any]:
    """Arguments with no name take the kind's keys in their order. Nothing is evaluated."""
    try:
        call = ast.parse(text.strip() if "(" in text else f"{text.strip()}()", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise SyntaxError
        keys = [key for key in kinds.get(call.func.id.lower(), Kind).model_fields if key != "kind"]
        keys += [f"argument {place + 1}" for place in range(len(keys), len(call.args))]
        given = dict(zip(keys, call.args, strict=False)) | {x.arg: x.value for x in call.keywords}
        return {str(key): ast.literal_eval(x) for key, x in given.items()} | {"kind": call.func.id}
    except (SyntaxError, ValueError):
        raise StudyError("must be a name with any numbers in brackets, as in cdf(at=2)") from None


def _read(entry: str | Mapping[str, Any], kinds: Mapping[str, type[Kind]]) -> Kind:
    """The checked entry. A module that it names is sought in the working folder first."""
    table = dict(entry) if isinstance(entry, Mapping) else _as_table(entry, kinds)
    if (name := str(table.get("kind")).lower()) not in kinds:
        raise unknown("kind", table.get("kind"), kinds)
    found = validated(kinds[name], table | {"kind": name})
    for value in found.parameters.values():
        if isinstance(value, Reference):
            value.folder = Path.cwd()
    return found


def loaded(entry: Kind) -> dict[str, Any]:
    """Its parameters, with the user's functions in place of their names."""
    return {
        key: UserCode().function(value) if isinstance(value, Reference) else value
        for key, value in entry.parameters.items()
    }


@functools.cache
def _method(name: str, *arguments: float) -> Callable:
    """One object for each, so that a second fit compiles nothing."""
    return operator.methodcaller(name, *arguments)


def prior(given: str | Mapping[str, Any]) -> Kind:
    """A histogram with no keys has Rice's 2 n^(1/3) bins, whose prior weighs one row in all."""
    if isinstance(given, str) and given.strip().lower() == "histogram":
        rules = {"size": {"scale": 2, "power": 1 / 3}, "concentration": {"decay": 1}}
        given = {"kind": "histogram", **rules}
    return _read(given, PRIORS)


def functional(given: Any, support: tuple[float, float]) -> Callable:
    """Of a `cells.CellDensity`."""
    if callable(given):
        return given
    entry = _read(given, FUNCTIONALS)
    parameters, (low, high) = loaded(entry), support
    if entry.kind == "cdf" and not low < parameters["at"] < high:
        raise StudyError(f"at must lie inside the support, between {low:g} and {high:g}")
    if entry.kind == "moment" and low < 0 and (parameters["order"] < 0 or parameters["order"] % 1):
        raise StudyError("on a support with negative values, the order must be a whole number")
    if entry.kind in ("mean", "variance", "quantile", "cdf"):
        return _method(entry.kind, *parameters.values())
    return entry.builder()(**parameters)
