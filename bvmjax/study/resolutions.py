"""The truth on finer and finer cells or coefficients, and limits along them."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax.core import (
    AbstractDensity,
    AbstractMap,
    AbstractSequence,
    AbstractTruth,
    Coefficients,
    StepDensity,
)
from bvmjax.functionals import NegativeEntropy
from bvmjax.study.errors import StudyError

USUAL, FINEST = 2**17, 2**20
_RESOLUTIONS = (2**14, USUAL, FINEST)
_RUNGS = 4


def extrapolate(values: Sequence[float]) -> tuple[float, float]:
    """The limit of four values at doubling resolutions, and an estimate of its error.

    Power laws give steps that shrink geometrically, and Aitken's method adds up the rest of them.
    """
    steps = np.diff(values)
    plain = values[-1], float(np.abs(steps[1:]).sum())
    if not np.all(np.abs(steps) > 1e-14 * abs(values[-1])):
        return plain
    ratios = steps[1:] / steps[:-1]
    if not np.all((ratios > 0) & (ratios < 1)):
        return plain
    earlier, limit = values[2:] + steps[1:] * ratios / (1 - ratios)
    error = abs(limit - earlier) / (1 - ratios[1])
    return (limit, error) if error < abs(limit - values[-1]) + plain[1] else plain


@eqx.filter_jit
def _negative_entropy(density: AbstractDensity) -> Any:
    if isinstance(density, AbstractTruth):
        return sum(density.true_value(NegativeEntropy()))
    return NegativeEntropy()(density)


@eqx.filter_jit
def _on_cells(truth: AbstractMap, edges: Any) -> tuple[Array, Array]:
    """The cells are so fine that their midpoints serve."""
    middles = (edges[1:] + edges[:-1]) / 2
    return jnp.abs(truth.stationary().density(middles)) * jnp.diff(edges), truth(middles)


class Resolutions:
    """Of the true `parameter`, which a truth need not have. Each is computed once."""

    def __init__(self, parameter: Any) -> None:
        self.parameter = parameter
        self.steps = functools.cache(self._steps)
        self.at = functools.cache(lambda size: np.asarray(self._numbers(size)))

    def _steps(self, half_width: float) -> tuple[np.ndarray, np.ndarray]:
        """Of a map: the stationary masses of fine cells in this range, and its averages there."""
        if not isinstance(self.parameter, AbstractMap):
            raise StudyError(
                "the truth has no map as its `parameter`, from which to choose the range of a"
                " random size; give it one, or set the prior's size"
            )
        edges = np.linspace(-half_width, half_width, USUAL + 1)
        return jax.device_get(_on_cells(self.parameter, edges))

    def _numbers(self, size: int) -> Any:
        if isinstance(self.parameter, AbstractSequence):
            return self.parameter.head(size)
        if isinstance(self.parameter, AbstractDensity):
            return self.parameter.project(size).weights
        raise StudyError(
            "the truth has no density as its `parameter`, from which to choose a resolution;"
            " give it one, or set the prior's grid or size"
        )

    @property
    def infinite(self) -> bool:
        """Whether the truth is a sequence or a density with no resolution of its own."""
        return isinstance(self.parameter, AbstractSequence | AbstractDensity) and not isinstance(
            self.parameter, Coefficients | StepDensity
        )

    def resolutions(self) -> Iterator[np.ndarray]:
        """The probabilities of dyadic cells, from coarse to fine."""
        return map(self.at, _RESOLUTIONS)

    def resolving(self, bins: int) -> np.ndarray:
        """Those of cells that are far finer than these bins."""
        return self.at(USUAL if 8 * bins <= USUAL else FINEST)

    def ladder(self, size: int = USUAL, padded: bool = True) -> Iterator[Any]:
        """The parameter at four doubling resolutions up to `size`, or padded to that shape."""
        numbers = self.at(size)
        for factor in 2 ** np.arange(_RUNGS)[::-1]:
            if isinstance(self.parameter, AbstractSequence):
                head = numbers[: math.ceil(size / factor)]
                yield Coefficients(jnp.asarray(np.pad(head, (0, padded * (size - head.size)))))
            else:
                masses = numbers.reshape(-1, factor).sum(axis=1)
                spread = np.repeat(masses / factor, factor) if padded else masses
                yield StepDensity(jnp.asarray(spread))

    @functools.cached_property
    def mixing_time(self) -> float:
        """Of a map: the steps in which its chain forgets. Other data are independent."""
        if not isinstance(self.parameter, AbstractMap):
            return 1.0
        _, matrix = eqx.filter_jit(type(self.parameter).on_nodes)(self.parameter)
        return 1 / max(1 - np.sort(np.abs(np.linalg.eigvals(matrix)))[-2], 1e-16)

    @functools.cached_property
    def negative_entropy(self) -> float:
        """An upper bound on the integral of f log f, tight to the quadrature's error."""
        return float(_negative_entropy(self.parameter))


def cell_sums(values: np.ndarray, *partitions: np.ndarray) -> list[np.ndarray]:
    """Between each set of edges in [0, 1], the sums of values that are spread over equal cells."""
    own, running = np.linspace(0, 1, values.size + 1), running_sums(values)
    return [np.diff(np.interp(edges, own, running)) for edges in partitions]


def running_sums(values: np.ndarray) -> np.ndarray:
    """0, and then the sums of the first values."""
    return np.append(0.0, np.cumsum(values))
