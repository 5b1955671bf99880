"""A posterior's mode, curvature and evidence, from one compiled gradient."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from scipy import linalg, optimize, special

from bvmjax.fit.kernels import Kernel
from bvmjax.samplers.targets import AbstractTarget

_AT_ONCE, _DIFFERENCE = 64, 1e-4
_BRIDGE_POINTS, _BRIDGE_STEPS = 1000, 50


class Normal(NamedTuple):
    """The law of `centre` + `root` z, for a standard normal z."""

    centre: np.ndarray
    root: np.ndarray

    def points(self, z: np.ndarray) -> np.ndarray:
        """Those of the rows z."""
        return self.centre + z @ self.root.T

    def standardised(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `points`."""
        return np.linalg.solve(self.root, (points - self.centre).T).T

    def matched(self, points: np.ndarray) -> "Normal":
        """Nearer to the moments of a chain's draws. What chance explains is left as it is."""
        z = self.standardised(points)
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
        sds = np.sqrt(values.clip(min=1e-4))
        sds[np.abs(sds - 1) < np.sqrt(2 * z.shape[1] / len(z))] = 1
        return Normal(points.mean(axis=0), self.root @ (vectors * sds) @ vectors.T)


@Kernel
def _slopes(target: AbstractTarget, points: Array, count: Array) -> tuple[Array, Array]:
    def fill(row: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(target.log_density)(points[row])
        return found[0].at[row].set(value), found[1].at[row].set(gradient)

    return jax.lax.fori_loop(0, count, fill, (points[:, 0], points))


def slopes(target: AbstractTarget, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-density and its gradient at each row. Where either is not finite, -inf and 0."""
    padded = np.pad(points, ((0, -len(points) % _AT_ONCE), (0, 0)))
    found = [
        _slopes(target, padded[start : start + _AT_ONCE], np.minimum(_AT_ONCE, len(points) - start))
        for start in range(0, len(points), _AT_ONCE)
    ]
    values, gradients = (np.concatenate(each)[: len(points)] for each in zip(*found, strict=True))
    finite = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
    return np.where(finite, values, -np.inf), np.where(finite[:, None], gradients, 0.0)


def laplace(target: AbstractTarget, guess: Normal) -> Normal:
    """The normal law at the mode that is nearest to a guess, and no wider than the prior."""

    def downhill(z: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,) = slopes(target, guess.points(z[None]))
        return min(-value, 1e30), -gradient @ guess.root

    options = {"gtol": 1e-3, "ftol": 0.0, "maxiter": 500, "maxcor": 30}
    origin = np.zeros(guess.centre.size)
    mode = optimize.minimize(downhill, origin, jac=True, method="L-BFGS-B", options=options).x
    steps = np.vstack([origin, _DIFFERENCE * np.eye(mode.size)])
    gradients = slopes(target, guess.points(mode + steps))[1] @ guess.root
    curvature = (gradients[0] - gradients[1:]) / _DIFFERENCE
    values, vectors = linalg.eigh((curvature + curvature.T) / 2)
    least = np.sum((guess.root @ vectors) ** 2, axis=0)
    # The symmetric root does not depend on the signs of the vectors, which rounding can flip.
    root = (vectors / np.sqrt(np.maximum(values, least))) @ vectors.T
    return Normal(guess.points(mode), guess.root @ root)


def log_evidence(
    rng: np.random.Generator, target: AbstractTarget, draws: np.ndarray, near: Normal
) -> float:
    """By Meng and Wong's (1996) bridge between posterior draws and a normal law near them.

    The normal law must not have been fitted to these draws.
    """
    own = near.standardised(draws[np.linspace(0, len(draws) - 1, _BRIDGE_POINTS, dtype=int)])
    of_posterior, of_normal = (
        slopes(target, near.points(z))[0] + np.sum(z**2, axis=1) / 2
        for z in (own, rng.standard_normal(own.shape))
    )
    level = np.median(of_posterior)
    for _ in range(_BRIDGE_STEPS):
        shares = special.log_expit([of_normal - level, level - of_posterior])
        level += np.subtract(*special.logsumexp(shares, axis=1))
    return float(level + np.linalg.slogdet(near.root)[1])
