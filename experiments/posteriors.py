"""The data and constants of workloads C, D and F, which the peers' Markov chains share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, special

CELLS, WARM_UP, DRAWS = 256, 300, 1000
NU = 2.5

# From a data set's seed to the draws of its functional.
Replicate = Callable[[int], np.ndarray]


def _covariance() -> np.ndarray:
    """That of the Riemann-Liouville process with alpha = 1, whose integral is elementary."""
    x = (np.arange(CELLS) + 0.5) / CELLS
    s, t = np.meshgrid(x, x)
    ratio = (np.sqrt(s) + np.sqrt(t)) ** 2 / np.where(s == t, 1, np.abs(s - t))
    integral = (s + t) * np.sqrt(s * t) / 4 - (s - t) ** 2 * np.log(ratio) / 8
    return 1 + s * t + (s * t) ** 2 + integral


def _probabilities() -> np.ndarray:
    def density(x: float) -> float:
        return np.exp(np.sin(2 * np.pi * x)) / special.i0(1)

    return np.array([integrate.quad(density, j / CELLS, (j + 1) / CELLS)[0] for j in range(CELLS)])


class Process(NamedTuple):
    """Workload C. The cells' logits are `offset` + `matrix` z, for independent normal z."""

    n: int
    probabilities: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray = np.zeros(CELLS)
    means: np.ndarray = np.zeros(CELLS)
    precisions: np.ndarray = np.ones(CELLS)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return rng.multinomial(self.n, self.probabilities).astype(float)

    def entropies(self, z: np.ndarray) -> np.ndarray:
        """The negative entropy for each row."""
        logs = special.log_softmax(self.offset + z @ self.matrix.T, axis=1)
        return np.einsum("ij,ij->i", np.exp(logs), logs) + np.log(CELLS)


def process(coordinates: str, n: int) -> Process:
    """In the prior's "cholesky" factor or "eigenvectors", or in "laplace" coordinates.

    The last are those of the expected counts, which is bvmjax's idea.
    """
    probabilities, factor = _probabilities(), np.linalg.cholesky(_covariance())
    if coordinates == "cholesky":
        return Process(n, probabilities, factor)
    if coordinates == "eigenvectors":
        values, vectors = np.linalg.eigh(_covariance())
        return Process(n, probabilities, vectors * np.sqrt(values))
    centre = np.zeros(CELLS)
    for _ in range(20):
        fitted = special.softmax(factor @ centre)
        information = n * factor.T @ (np.diag(fitted) - np.outer(fitted, fitted)) @ factor
        values, vectors = np.linalg.eigh(np.eye(CELLS) + information)
        root = vectors / np.sqrt(values)
        centre += root @ root.T @ (n * factor.T @ (probabilities - fitted) - centre)
    # The root's columns are orthogonal.
    means = -values * (centre @ root)
    return Process(n, probabilities, factor @ root, factor @ centre, means, 1 / values)


def student_t_data(rng: np.random.Generator, n: int) -> np.ndarray:
    """The regressor and the response of workload D, in two rows."""
    x = rng.standard_normal(n)
    return np.stack([x, 1 + x + np.sqrt(1 - 2 / NU) * rng.standard_t(NU, n)])


def weibull_data(rng: np.random.Generator, n: int) -> np.ndarray:
    """The regressor and the log response of workload F."""
    x = rng.standard_normal(n)
    return np.stack([x, 1 + x + np.log(rng.weibull(0.5, n) / 2)])


class WeibullRule(NamedTuple):
    """F's constant, like bvmjax's: from 64 `nodes`, at only 16 `points` of delta'x."""

    nodes: np.ndarray
    weights: np.ndarray
    points: np.ndarray
    fit: np.ndarray
    """From values at the points to a polynomial's coefficients, the highest first."""


def weibull_rule() -> WeibullRule:
    steps = np.linspace(-3.0, 3.2, 64)
    nodes = steps - np.exp(-steps)
    weights = special.softmax(np.log1p(np.exp(-steps)) + nodes - np.exp(nodes))
    points = np.polynomial.chebyshev.chebpts1(16)
    return WeibullRule(nodes, weights, points, np.linalg.inv(np.vander(points)))
