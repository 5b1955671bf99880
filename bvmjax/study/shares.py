"""Which replications belong to which shard. A set of them is a list of ranges, in order."""

import bisect
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bvmjax.study.errors import StudyError

MOST_SHARDS = 10_000


class Shard(NamedTuple):
    """One of `total` runs that divide a study among them, counted from 0."""

    number: int = 0
    total: int = 1

    @classmethod
    def of(cls, given: "str | tuple[int, int] | None") -> "Shard":
        """From "I/N" or a pair."""
        if given is None:
            return cls()
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        if not (match := re.fullmatch(r"\s*(\d{1,18})\s*/\s*(\d{1,18})\s*", text)):
            raise StudyError(f"shard: must be I/N, such as 0/8, but is {text!r}")
        number, total = map(int, match.groups())
        if not 1 <= total <= MOST_SHARDS:
            raise StudyError(f"shard: there can be 1 to {MOST_SHARDS:,} shards, and not {total}")
        if number >= total:
            raise StudyError(f"shard: shards count from 0, so the last of {total} is {total - 1}")
        return cls(number, total)

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def share(self, ends: Iterable[int]) -> list[range]:
        """Its slice of each stretch between 0 and these ends. No device or chunk enters it."""
        slices = (
            range(*(low + (high - low) * i // self.total for i in (self.number, self.number + 1)))
            for low, high in itertools.pairwise(sorted({0, *ends}))
        )
        return list(filter(None, slices))


def meets(indices: range, others: Sequence[range]) -> bool:
    """Whether they have a replication in common."""
    place = bisect.bisect_right(others, indices.start, key=lambda other: other.stop)
    return place < len(others) and others[place].start < indices.stop


def without(wanted: Sequence[range], held: Sequence[range]) -> list[range]:
    """The `wanted` replications that are not `held`."""
    gaps = []
    for stretch in wanted:
        start = stretch.start
        first = bisect.bisect_right(held, start, key=lambda each: each.stop)
        last = bisect.bisect_left(held, stretch.stop, key=lambda each: each.start)
        for each in held[first:last]:
            gaps.append(range(start, each.start))
            start = each.stop
        gaps.append(range(start, stretch.stop))
    return list(filter(None, gaps))
