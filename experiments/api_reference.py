"""The manual's reference of all public names, from their docstrings."""

import argparse
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = (
    *("bvmjax", "bvmjax.report.plots", "bvmjax.fit", "bvmjax.models", "bvmjax.truths"),
    *("bvmjax.priors", "bvmjax.functionals", "bvmjax.samplers", "bvmjax.theory", "bvmjax.core"),
    "bvmjax.numerics",
)
NOT_MADE_BY_USERS = ("ConvergenceWarning", "Fit", "Replay", "Study", "StudyError", "Submission")


def _arguments(function: Any) -> str:
    """Names and plain defaults. Annotations would read differently in each version of Python."""
    written = []
    for name, each in inspect.signature(function).parameters.items():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind == each.KEYWORD_ONLY and not any(text.startswith("*") for text in written):
            written.append("*")
        is_plain = isinstance(each.default, int | float | str | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=..."
        written += [stars + name + default] * (name not in ("self", "cls"))
    return f"({', '.join(written)})"


def _members(kind: type) -> Iterator[str]:
    for name, member in list(vars(kind).items()):
        found = getattr(member, "fget", None) or getattr(member, "func", None) or member
        found = inspect.unwrap(getattr(found, "__func__", getattr(found, "method", found)))
        if not name.startswith("_") and inspect.isfunction(found) and found.__doc__:
            is_call = callable(getattr(kind, name))
            text = " ".join(found.__doc__.split())
            yield f"- `{name}{_arguments(found) if is_call else ''}`: {text}"


def _entry(name: str, item: Any) -> str:
    is_class = inspect.isclass(item)
    has_keys = not inspect.isabstract(item) and name not in NOT_MADE_BY_USERS
    heading = f"### `{name}{_arguments(item) if has_keys else ''}`"
    members = "\n".join(_members(item)) if is_class and name != "Study" else ""
    return "\n\n".join(filter(None, [heading, inspect.cleandoc(item.__doc__), members]))


def reference() -> str:
    parts = ["# API reference", "`make api` writes this page from the docstrings."]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## `{module.__name__}`", inspect.cleandoc(module.__doc__ or "")]
        items = {name: getattr(module, name) for name in sorted(module.__all__)}
        parts += [
            _entry(name, item)
            for name, item in items.items()
            if getattr(item, "__module__", "").startswith("bvmjax")
        ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the Markdown file")
    parser.parse_args().out.write_text(reference(), encoding="utf-8")
