"""How numbers and tables are written for a terminal."""

import math
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_TEXT_COLUMNS = {
    "method",
    "functional",
    "sampler",
    "interval",
    "verdict",
    "quantity",
    "needs",
    "protected",
    "scenario",
}


def figures(values: Iterable[float], form: str = ".3g") -> list[str]:
    """The values, with a dash for one that is unknown."""
    return ["-" if math.isnan(value) else f"{value:z{form}}" for value in values]


def size(value: float) -> str:
    """A number of coefficients or bins, or its mean."""
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.1f}"


def with_error(value: float, error: float) -> str:
    """Write 0.9493 with the standard error 0.0016 as 0.9493(16)."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return f"{value:.4g}"
    last_place = math.floor(math.log10(error)) - 1
    leading = math.floor(math.log10(max(abs(value), error)))
    if leading - last_place > 5:
        return f"{value:.6g}"
    digits = f"({round(error / 10.0**last_place)})"
    if leading >= -3 and last_place <= 0:
        return f"{value:.{-last_place}f}{digits}"
    return f"{value / 10.0**leading:.{leading - last_place}f}{digits}e{leading}"


def percent(level: float) -> str:
    """Write 0.95 as 95%."""
    return f"{100 * level:g}%"


def sample_size(n: int) -> str:
    """Write 1000 as 1e3."""
    digits = str(n).rstrip("0")
    zeros = len(str(n)) - len(digits)
    return f"{digits}e{zeros}" if zeros >= 3 and len(digits) == 1 else str(n)


def aligned(columns: dict[str, list[str]]) -> Table:
    """A table whose cells are text, and never markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        is_text = name in _TEXT_COLUMNS
        table.add_column(name, justify="left" if is_text else "right")
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*map(Text, cells))
    return table


def plain_console(colour: bool = True) -> Console:
    """One that cuts and interprets nothing."""
    system: Any = "auto" if colour else None
    return Console(width=100_000, highlight=False, markup=False, emoji=False, color_system=system)
