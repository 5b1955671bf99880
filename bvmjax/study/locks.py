"""Keeping runs in one folder out of each other's way. A lock ends with its process."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from bvmjax.study.errors import StudyError
from bvmjax.study.shares import Shard

_CLAIMS = ".running"
# A turn takes milliseconds, but a thousand shards may start together on a slow file system.
_MOST_WAITING_SECONDS = 300


@contextlib.contextmanager
def turn(folder: Path) -> Iterator[None]:
    """The right to change the manifest, the tables and the claims, for a moment."""
    try:
        held = filelock.FileLock(folder / ".lock").acquire(timeout=_MOST_WAITING_SECONDS)
    except filelock.Timeout:
        raise StudyError(f"{folder}: another run keeps it locked; wait for it to end") from None
    with held:
        yield


def tag(shard: Shard) -> str:
    """The shard in a file's name."""
    return f"{shard.number}-of-{shard.total}"


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path).acquire(timeout=0):
            pass
    except filelock.Timeout:
        return True
    path.unlink(missing_ok=True)
    return False


def claim(folder: Path, shard: Shard, alone: bool) -> contextlib.AbstractContextManager:
    """Take a shard during a `turn`. Unless `alone`, other shards of as many may run beside it."""
    (claims := folder / _CLAIMS).mkdir(exist_ok=True)
    for path in claims.glob("*-of-*"):
        is_sibling = path.name.endswith(f"-of-{shard.total}") and path.name != tag(shard)
        if (alone or not is_sibling) and _is_held(path):
            other = path.name.replace("-of-", "/")
            which = "" if other == "0/1" else f" shard {other}"
            why = ", so the study cannot change now" if is_sibling else ""
            raise StudyError(
                f"{folder}: another run is writing{which} here{why}; wait for it to end"
            )
    return filelock.FileLock(claims / tag(shard)).acquire(timeout=0)
