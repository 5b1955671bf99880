"""The least time that a replication's random numbers, arithmetic and bytes take on this core."""

import functools
from collections.abc import Callable

import numpy as np

from experiments.sweep_cases import Setting
from experiments.workloads import timed

_WORDS, _ORDER, _BYTES = 2**16, 512, 2**26


def _best(work: Callable[[], object]) -> float:
    return min(timed(work)[0] for _ in range(15))


@functools.cache
def unit_seconds() -> tuple[float, float, float]:
    """Of 32 random bits, of an operation within a float32 matrix product, and of copying a byte."""
    generator, matrix = np.random.SFC64(1), np.ones((_ORDER, _ORDER), np.float32)
    source, target = np.ones((2, _BYTES), np.uint8)
    return (
        _best(lambda: generator.random_raw(_WORDS // 2)) / _WORDS,
        _best(lambda: matrix @ matrix) / (2 * _ORDER**3),
        _best(lambda: np.copyto(target, source)) / _BYTES,
    )


def seconds(setting: Setting, draws: int, stored_bytes: float) -> float:
    """For a route with this many draws, were each independent and had at one evaluation."""
    variates = setting.observed + draws * setting.dimension
    counts = (variates, max(draws, 1) * setting.operations, stored_bytes)
    return float(np.dot(unit_seconds(), counts))
