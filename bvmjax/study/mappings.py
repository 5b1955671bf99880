"""Keeping compiled code within the memory mappings that Linux allows a process.

The usual limit is 65,530. On a CPU each compiled kernel takes about 1,000 of them, and a
compilation past the limit crashes the process.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bvmjax.samplers import AbstractChain, AbstractSampler
from bvmjax.study import executables

_MAPPINGS = Path("/proc/self/maps")
_THEORY = 600
_MOST_KEPT, _MOST_PER_WAVE = 16_000, 40_000


def release_if_crowded() -> None:
    """Drop JAX's compiled code if another wave might not fit beside it."""
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MOST_KEPT:
        executables.release()
        gc.collect()


def most_needed(routes: Sequence[AbstractSampler], sizes: int) -> int:
    """For a cell, with every route that a pilot or a retry may compile."""
    if isinstance(routes[0], AbstractChain):
        # The kernels of an augmented model, which check its specification too, are the largest.
        return _THEORY + 4000 + (4000 if routes[0].specification else 2200) * len(routes)
    return _THEORY + (1200 if sizes == 1 else 2200) * len(routes)


def waves[Task](tasks: list[Task], needed: Callable[[Task], int]) -> Iterator[list[Task]]:
    """The tasks, in groups whose code fits at once."""
    wave: list[Task] = []
    for task in tasks:
        if wave and sum(map(needed, [*wave, task])) > _MOST_PER_WAVE:
            yield wave
            wave = []
        wave.append(task)
    if wave:
        yield wave
