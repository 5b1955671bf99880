"""Truths for the coverage of `bvmjax.fit`, none of which its models were built from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

_FINE = 2**18


class Density(NamedTuple):
    """Proportional to `shape` on the `support`. Samples are rounded to a `step`, if it has one."""

    shape: Callable[[np.ndarray], np.ndarray]
    support: tuple[float, float]
    step: float = 0.0

    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        edges = np.linspace(*self.support, _FINE + 1)
        heights = self.shape(middles := (edges[1:] + edges[:-1]) / 2)
        return edges, middles, heights / heights.sum()

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """By inversion."""
        edges, _, masses = self._cells()
        x = np.interp(rng.random(n), np.append(0, masses.cumsum()), edges)
        return np.round(x / self.step) * self.step if self.step else x

    def values(self) -> np.ndarray:
        """The mean, the variance, and the integrals of f log f, sqrt f and f^2."""
        edges, x, masses = self._cells()
        width = edges[1] - edges[0]
        f = np.maximum(masses / width, 1e-300)
        moments = masses @ x, masses @ (x - masses @ x) ** 2
        return np.array([*moments, masses @ np.log(f), width * np.sqrt(f).sum(), masses @ f])


DENSITIES = {
    "sine": Density(lambda x: np.exp(np.sin(2 * np.pi * x)), (0, 1)),
    "beta(2, 5)": Density(stats.beta(2, 5).pdf, (0, 1)),
    "exponential": Density(stats.expon.pdf, (0, 8)),
    "log-normal": Density(stats.lognorm(0.5).pdf, (0, 8)),
    "two peaks": Density(
        lambda x: stats.norm.pdf(x, -1, 0.7) + stats.norm.pdf(x, 1.5, 0.5), (-4, 4)
    ),
    "rounded normal": Density(stats.norm(170, 10).pdf, (100, 250), step=1.0),
}


class Map(NamedTuple):
    """Y' = f(Y) + e, for a standard normal e."""

    f: Callable[[np.ndarray], np.ndarray]

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """After the start is forgotten."""
        y = rng.standard_normal(500 + n)
        for time in range(1, y.size):
            y[time] += self.f(y[time - 1])
        return y[-n:]

    def values(self) -> np.ndarray:
        """The two norms, the mean and the noise's sd, by iterating the law on a grid."""
        grid = np.linspace(-20, 20, 801)
        moves = stats.norm.pdf(grid, self.f(grid)[:, None])
        law = np.linalg.matrix_power(moves / moves.sum(axis=1, keepdims=True), 2**12)[400]
        norm = law @ (self.f(grid) - law @ grid) ** 2
        return np.array([norm, norm, law @ grid, 1.0])


MAPS = {
    "0.5 y": Map(lambda y: 0.5 * y),
    "0.9 y": Map(lambda y: 0.9 * y),
    "1.5 tanh y": Map(lambda y: 1.5 * np.tanh(y)),
    "1.5 sin y": Map(lambda y: 1.5 * np.sin(y)),
    "threshold": Map(lambda y: np.where(y > 0, 0.7 * y, -0.4 * y)),
}


class Errors(NamedTuple):
    """y = 1 + x + scale(x) e, where e has the `law` less its mean."""

    law: Any
    scale: Callable[[np.ndarray], np.ndarray] = np.ones_like
    regressor: Any = stats.norm

    def sample(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        """x and y."""
        x, errors = (each.rvs(size=n, random_state=rng) for each in (self.regressor, self.law))
        return x, 1 + x + self.scale(x) * (errors - self.law.mean())

    def values(self) -> np.ndarray:
        """The intercept and the slope."""
        return np.ones(2)


ERRORS = {
    "t(5)": Errors(stats.t(5)),
    "exponential": Errors(stats.expon),
    "log-normal, scale exp(x / 2)": Errors(stats.lognorm(0.75), lambda x: np.exp(x / 2)),
    "normal, scale 0.3 + |x|": Errors(stats.norm, lambda x: 0.3 + np.abs(x)),
    "exponential, scale 1 + x, x exponential": Errors(stats.expon, lambda x: 1 + x, stats.expon),
    "exponential, scale 1 or 4 beyond x = 1": Errors(stats.expon, lambda x: 1 + 3.0 * (x > 1)),
}
