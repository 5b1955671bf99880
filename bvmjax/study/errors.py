"""The error that a user can mend."""

import contextlib
import difflib
from collections.abc import Collection, Iterator


class StudyError(ValueError):
    """A study, its data or a folder cannot be used. The message says where, why and what to do."""


@contextlib.contextmanager
def located(place: object) -> Iterator[None]:
    """Turn a refusal inside the block into a `StudyError` that names the file or key."""
    try:
        yield
    except ValueError as error:
        lines = (f"{place}: {line}" for line in str(error).splitlines())
        raise StudyError("\n".join(lines)) from None


def unknown(what: str, name: object, choices: Collection[str]) -> ValueError:
    """The error for a name that is not among `choices`, with the nearest of them."""
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.5)
    hint = f" did you mean {nearest[0]!r}?" if nearest else ""
    return ValueError(f"unknown {what} {name!r};{hint} (valid: {', '.join(choices)})")
