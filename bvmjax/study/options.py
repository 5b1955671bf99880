"""How a study is run, as against what it is. It needs no JAX."""

import math
import numbers
import re
import time
from typing import NamedTuple

from bvmjax.study.errors import StudyError, located, unknown
from bvmjax.study.shares import Shard

DEVICES = ("auto", "cpu", "gpu")
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def seconds(duration: float | str, bare_unit: str = "s") -> float:
    """From a number, from one with a unit, or from a clock time as Slurm writes it."""
    text, value = str(duration).strip().lower(), math.nan
    if isinstance(duration, numbers.Real) and not isinstance(duration, bool):
        value = float(duration) * _UNITS[bare_unit]
    elif match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|d)?", text):
        value = float(match[1]) * _UNITS[match[2] or bare_unit]
    elif match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
        parts = zip(match.groups("0"), "dhms", strict=True)
        value = sum(float(count) * _UNITS[unit] for count, unit in parts)
    if not 0 < value < math.inf:
        raise StudyError(f"must be a time such as 90s, 30m, 2h or 01:30:00, but is {duration!r}")
    return value


def device_kind(given: str) -> str:
    """One of `DEVICES`."""
    with located("device"):
        if (kind := str(given).lower().replace("cuda", "gpu")) not in DEVICES:
            raise unknown("device", given, DEVICES)
    return kind


class Options(NamedTuple):
    """Of one run."""

    shard: Shard
    device: str
    deadline: float
    """By `time.monotonic`."""

    @classmethod
    def of(
        cls,
        shard: str | tuple[int, int] | None = None,
        device: str = "auto",
        time_limit: float | str | None = None,
    ) -> "Options":
        """From what a user gave. The time limit counts from now."""
        with located("time limit"):
            allowed = math.inf if time_limit is None else seconds(time_limit)
        return cls(Shard.of(shard), device_kind(device), time.monotonic() + allowed)

    def out_of_time(self) -> bool:
        """Whether the time limit has passed."""
        return time.monotonic() >= self.deadline
