"""The rates epsilon_n of (4.16) and zeta_n of (4.17), for a Gaussian process on [0, 1]."""

import math
from collections.abc import Callable

import jax
import numpy as np

from bvmjax.priors.covariances import Covariance, evaluate
from bvmjax.theory import rkhs_approximation, small_ball_exponent

_BALL_POINTS = 128
# With this many points for each confined direction, what the points miss of the supremum about
# offsets what expectation propagation counts twice.
_POINTS_PER_DIRECTION = 20
_NODES, _CHECKS_PER_NODE = 512, 4
_BISECTIONS = 11

_small_ball, _approximate = jax.jit(small_ball_exponent), jax.jit(rkhs_approximation)


def small_ball(covariance: Covariance, radius: float) -> float:
    """-log P(sup |W| <= radius).

    A small ball confines more directions than a grid can hold. Then it is measured on a window
    in the middle, and the rest of [0, 1] costs what the second half of that window does.
    """
    window = 1.0
    for _ in range(12):
        x = 0.5 + window * ((np.arange(_BALL_POINTS) + 0.5) / _BALL_POINTS - 0.5)
        matrix, half = evaluate(covariance, x[:, None], x[None]), _BALL_POINTS // 2
        whole = np.array(_small_ball(matrix, radius))
        exponent, confined = 2 * (whole - np.array(_small_ball(matrix[:half, :half], radius)))
        total = whole[0] + (1 / window - 1) * exponent
        wanted = window * _BALL_POINTS / _POINTS_PER_DIRECTION / max(confined, 1e-3)
        if abs(math.log(np.clip(wanted, 1e-9, 1) / window)) < 0.1:
            break
        window = float(np.clip(wanted, 1e-9, 1))
    return float(total)


class Process:
    """Each rate is attained by an element of the RKHS, whose error is checked between its nodes."""

    def __init__(self, covariance: Covariance, cells: int) -> None:
        self._covariance = covariance
        self._cells = np.linspace(0, cells - 1, _NODES * _CHECKS_PER_NODE + 1).astype(int)
        x = (self._cells + 0.5) / cells
        self._matrix = evaluate(covariance, x[:, None], x[None, ::_CHECKS_PER_NODE])

    def _balance(
        self, function: np.ndarray, n: int, needed: Callable[[float, float], float]
    ) -> tuple[float, float, float]:
        """The least larger one of the error and `needed`(error, norm), with that error and norm."""
        target, nodes = function[self._cells], slice(None, None, _CHECKS_PER_NODE)
        low, high = math.log(0.01 / math.sqrt(n)), math.log(10 + np.abs(target).max())
        found = []
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            weights, norm, _ = _approximate(self._matrix[nodes], target[nodes], math.exp(middle))
            error = max(np.abs(self._matrix @ np.asarray(weights) - target).max(), math.exp(middle))
            need = needed(error, float(norm))
            found.append((max(error, need), error, float(norm)))
            low, high = (low, middle) if need < error else (middle, high)
        return min(found)

    def contraction(self, log_density: np.ndarray, n: int) -> dict[str, float]:
        """epsilon_n, and the two terms of the concentration function there."""

        def needed(error: float, norm: float) -> float:
            return math.sqrt((small_ball(self._covariance, error) + norm**2 / 2) / n)

        rate, _, norm = self._balance(log_density, n, needed)
        return {
            "epsilon": rate,
            "small_ball": small_ball(self._covariance, rate),
            "decentring": norm**2 / 2,
        }

    def approximation(self, influence: np.ndarray, n: int) -> float:
        """zeta_n."""
        return self._balance(influence, n, lambda _, norm: norm / math.sqrt(n))[0]
