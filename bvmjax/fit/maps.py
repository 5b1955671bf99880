"""The posterior of Y' = f(Y) + sigma e, and the stationary law of its draws.

f is a line plus a smooth series. It goes on for one standard deviation beyond the data, and is then
constant. So it is bounded, as Castillo and Rousseau assume, and every draw has a stationary law.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from bvmjax.fit import smoothing
from bvmjax.fit.blocks import in_blocks
from bvmjax.study.errors import StudyError

QUANTITIES = ("weighted_norm", "standardised_norm", "mean", "noise_sd")
MOST_POINTS = 1000
_ROWS_AT_ONCE, _NUMBERS_AT_ONCE, _REACH, _EXACT = 2**14, 2**18, 5.5, 1e-10


def between(ends: np.ndarray, count: int) -> np.ndarray:
    """So many equally spaced points."""
    return np.linspace(ends[0], ends[1], count)


class Basis:
    """Two columns for the line, and then those of the series."""

    def __init__(self, previous: np.ndarray) -> None:
        self.seen = np.array([previous.min(), previous.max()])
        self.ends = self.seen + previous.std() * np.array([-1, 1])
        self._warp, self.terms = smoothing.Warp.of(previous), smoothing.terms_for(previous.size)

    def __call__(self, y: np.ndarray) -> np.ndarray:
        warp, y = self._warp, y.clip(*self.ends)
        series = smoothing.series(warp(y), warp(self.ends), self.terms)
        return np.column_stack([np.ones(y.size), (y - warp.centre) / warp.width, series])


class Maps(NamedTuple):
    """Draws of f, as rows of `weights` on the `basis`, and of sigma."""

    basis: Basis
    weights: np.ndarray
    sds: np.ndarray

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """A row of f(y) for each draw.

        Beyond the data f changes no faster than y, or it could trap the series where it never was.
        """
        values = np.hstack([self.weights @ self.basis(x).T for x in in_blocks(y, _ROWS_AT_ONCE)])
        for end, side in zip(self.basis.seen, (-1, 1), strict=True):
            room, last = side * (y - end), self.weights @ self.basis(end[None]).T
            values = np.where(room > 0, values.clip(last - room, last + room), values)
        return values

    def average(self) -> "Maps":
        """The posterior mean, as one draw."""
        weights, sds = (each.mean(axis=0, keepdims=True) for each in (self.weights, self.sds))
        return Maps(self.basis, weights, sds)


def _kurtosis(residuals: np.ndarray) -> float:
    return float(np.mean(residuals**4) / np.mean(residuals**2) ** 2)


def sample(rng: np.random.Generator, y: np.ndarray, count: int) -> Maps:
    """Exact draws. The line and log sigma have flat priors, and the series scales with sigma."""
    basis, following, n = Basis(y[:-1]), y[1:], y.size - 1
    pairs = in_blocks(np.c_[y[:-1], following], _ROWS_AT_ONCE)
    blocks = (np.column_stack([basis(x[:, 0]), x[:, 1]]) for x in pairs)
    gram: Any = sum(rows.T @ rows for rows in blocks)
    terms = basis.terms
    # The last row of each triangle holds the posterior mean and the root of what it leaves over.
    penalties = [np.r_[0, 0, np.full(terms, size**-2), _EXACT * n] for size in smoothing.AMPLITUDES]
    triangles = np.linalg.cholesky(gram + np.array(list(map(np.diag, penalties))))
    logs = np.log(np.diagonal(triangles, axis1=1, axis2=2))
    evidence = -logs[:, :-1].sum(axis=1) - (n - 2) * logs[:, -1]
    odds = evidence - terms * np.log(smoothing.AMPLITUDES) + smoothing.LOG_AMPLITUDE_PRIOR
    chosen = rng.choice(odds.size, count, p=special.softmax(odds))

    def weights(shifts: np.ndarray) -> np.ndarray:
        found = triangles[chosen, -1, :-1] + shifts
        for index in np.unique(chosen):
            rows, lower = chosen == index, triangles[index, :-1, :-1]
            found[rows] = linalg.solve_triangular(lower, found[rows].T, lower=True, trans="T").T
        return found

    sds = triangles[chosen, -1, -1] / math.sqrt(n - 2)
    residuals = following - Maps(basis, weights(np.zeros(())), sds).average()(y[:-1])[0]
    # Heavy tails leave sigma less certain than normal noise would.
    freedom = (n - 2) * 2 / max(2, _kurtosis(residuals) - 1)
    sds *= np.sqrt(freedom / rng.chisquare(freedom, count))
    return Maps(basis, weights(sds[:, None] * rng.standard_normal((count, terms + 2))), sds)


def _grid(maps: Maps) -> np.ndarray:
    """Points so close that they resolve both the noise and the last term of the series."""
    inner = between(maps.basis.ends, 200)
    values, sd = maps(inner), np.median(maps.sds)
    slope = np.quantile(np.abs(np.gradient(values.mean(axis=0), inner)), 0.95)
    reach = _REACH * np.quantile(maps.sds, 0.9)
    low, high = np.quantile(values, 1e-4) - reach, np.quantile(values, 1 - 1e-4) + reach
    count = (high - low) / min(sd / math.hypot(1, slope), np.ptp(inner) / maps.basis.terms)
    if not count <= MOST_POINTS:
        raise StudyError(
            "has too little noise beside its range for a stationary law to be computed; look for"
            " gross errors, or for a series that follows a rule exactly"
        )
    return np.linspace(low, high, math.ceil(count) + 1)


def _balance(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each row, 1 + I less the chain's moves, which takes its stationary law to ones."""
    # In place, since fresh arrays of this size cost more than their arithmetic.
    moves = points[:, :, None] - centres[:, None]
    moves *= moves
    moves -= moves.min(axis=1, keepdims=True)
    moves *= -0.5
    np.exp(moves, out=moves)
    moves /= moves.sum(axis=1, keepdims=True)
    return np.subtract(np.eye(points.shape[1]) + 1, moves, out=moves)


def quantities(maps: Maps) -> np.ndarray:
    """A row of `QUANTITIES` for each draw.

    On a grid the series is a finite Markov chain. NumPy solves these faster than JAX compiles.
    """
    grid, found = _grid(maps), []
    at_once = max(1, _NUMBERS_AT_ONCE // grid.size**2)
    ones = np.ones(grid.size)
    for f, sds in zip(in_blocks(maps(grid), at_once), in_blocks(maps.sds, at_once), strict=True):
        system = _balance(grid / sds[:, None], f / sds[:, None])
        law = np.linalg.solve(system, ones).clip(min=0)
        mean = np.average(f, axis=1, weights=law)
        norm = np.average((f - mean[:, None]) ** 2, axis=1, weights=law)
        found.append(np.column_stack([norm, norm / sds**2, mean, sds]))
    return np.vstack(found)
