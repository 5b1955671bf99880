"""The types of values in a study file."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from bvmjax.study.errors import unknown

MAX_N = 10**15


def fold_keys(value: Any, example: str) -> dict[str, Any]:
    """A table with its keys in lower case."""
    if not isinstance(value, Mapping):
        raise ValueError(f"must be a table, such as {example}, but is {value!r}")
    folded = {str(key).lower(): item for key, item in value.items()}
    if len(folded) < len(value):
        raise ValueError("has a key twice, in different letter case; remove one")
    return folded


class Table(BaseModel):
    """A TOML table with a fixed set of keys."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> dict[str, Any]:
        table = fold_keys(value, f"{{ {next(iter(cls.model_fields))} = ... }}")
        for key in table:
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return table


def _whole(value: Any) -> int:
    if isinstance(value, str | bool) or not hasattr(value, "__float__") or value % 1 != 0:
        raise ValueError(f"must be a whole number, but is {value!r}")
    return int(value)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | float | str) else value


def _distinct(values: tuple) -> tuple:
    if not values:
        raise ValueError("needs at least one value")
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice; remove one")
    return tuple(sorted(values))


def _printable(name: str) -> str:
    if not (name.strip() and name.isprintable()):
        raise ValueError("a name must not be blank or hold control characters")
    return name


def _level(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"must lie between 0 and 1 (write 0.95 for 95%), but is {value:g}")
    return value


Real = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Whole = Annotated[int, BeforeValidator(_whole)]
Name = Annotated[str, AfterValidator(_printable)]
Level = Annotated[Real, AfterValidator(_level)]
Levels = Annotated[tuple[Level, ...], BeforeValidator(_as_list), AfterValidator(_distinct)]
SampleSizes = Annotated[
    tuple[Annotated[Whole, Field(ge=1, le=MAX_N)], ...],
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
]


def one_of(what: str, *choices: str) -> BeforeValidator:
    """Accept one of `choices`, in any letter case."""

    def choose(value: Any) -> str:
        if str(value).lower() not in choices:
            raise unknown(what, value, choices)
        return value.lower()

    return BeforeValidator(choose)
