"""The posterior law of one functional, from draws or from cumulants."""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float
from scipy import special

from bvmjax.core.parameters import Real, Scalar
from bvmjax.numerics.cornish_fisher import SCORES, expand
from bvmjax.numerics.sorting import sort
from bvmjax.numerics.special import normal_tail, polynomial

_HPD_CANDIDATES = 257
_SMOOTHING_DEGREE = 6
TABLE_SCORES = np.linspace(-4, 4, 64)
Table = Float[Array, "2 64"]


def table_ranks(draws: int) -> tuple[np.ndarray, np.ndarray]:
    """The places, among ordered draws, that a table holds, and their normal scores."""
    ranks = np.floor(draws * special.ndtr(TABLE_SCORES)).astype(int)
    return ranks, special.ndtri((ranks + 0.5) / draws)


class AbstractMarginal(eqx.Module):
    """A law on the line, with `cdf` and `quantile` inverse to each other."""

    mean: eqx.AbstractVar[Scalar]
    sd: eqx.AbstractVar[Scalar]

    @abc.abstractmethod
    def quantile(self, probability: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The points with these probabilities below them."""

    @abc.abstractmethod
    def cdf(self, value: ArrayLike) -> Scalar:
        """The probability below one value. An atom at the value counts half."""

    def shortest(self, level: Scalar) -> Float[Array, "2"]:
        """The probabilities below the two ends of the shortest interval with mass `level`."""
        return _shortest_ends(self.quantile, level, smallest=1e-12)

    @abc.abstractmethod
    def table(self) -> Table:
        """Increasing points that span the law, and the normal scores of its CDF there."""


def _shortest_tail(quantile: Callable[[Array], Array], level: Scalar, smallest: Real) -> Scalar:
    """The mass below the shortest interval, among those that leave `smallest` on either side."""
    smallest = jnp.minimum(smallest, (1 - level) / 2)
    tails = jnp.linspace(smallest, 1 - level - smallest, _HPD_CANDIDATES)
    lower, upper = quantile(jnp.stack([tails, tails + level]))
    return tails[jnp.argmin(upper - lower)]


def _shortest_ends(quantile: Callable[[Array], Array], level: Scalar, smallest: Real) -> Array:
    tail = _shortest_tail(quantile, level, smallest)
    return jnp.stack([tail, tail + level])


@final
class Draws(AbstractMarginal):
    """A law known through draws, with quantiles that hold the stated mass on average.

    Of m independent draws, the r-th smallest has on average r / (m + 1) of the law below it,
    so the quantile p sits at rank (m + 1) p. A chain's tail quantiles are as biased as those
    of `effective_size` independent draws, and the rank moves outward to match.
    """

    draws: Float[Array, " draws"]
    ordered: Float[Array, " draws"]
    effective_size: Scalar
    mean: Scalar
    sd: Scalar

    def __init__(
        self, draws: Float[Array, " draws"], effective_size: ArrayLike | None = None
    ) -> None:
        self.draws = draws
        self.ordered = jnp.where(jnp.isnan(draws).any(), jnp.nan, sort(draws))
        size = draws.size if effective_size is None else effective_size
        self.effective_size = jnp.fmax(jnp.asarray(size, draws.dtype), 1.0)
        # Measured from one of the draws, equal draws give their value and a spread of exactly 0.
        deviations = draws - draws[0]
        self.mean = draws[0] + deviations.mean()
        self.sd = deviations.std(ddof=1)

    def _ranks_per_probability(self) -> Scalar:
        return self.ordered.size * (1 + 1 / self.effective_size)

    def _probability(self, index: Real) -> Array:
        return 0.5 + (index - (self.ordered.size - 1) / 2) / self._ranks_per_probability()

    def quantile(self, probability: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        last = self.ordered.size - 1
        index = jnp.clip(last / 2 + (probability - 0.5) * self._ranks_per_probability(), 0, last)
        below = jnp.minimum(jnp.floor(index), last - 1)
        left, right = self.ordered[below.astype(int)], self.ordered[below.astype(int) + 1]
        return left + (index - below) * (right - left)

    def cdf(self, value: ArrayLike) -> Scalar:
        below, not_above = jnp.sum(self.ordered < value), jnp.sum(self.ordered <= value)
        left = self.ordered[jnp.maximum(below - 1, 0)]
        right = self.ordered[jnp.minimum(below, self.ordered.size - 1)]
        between = (value - left) / jnp.where(right > left, right - left, 1.0)
        ties = (not_above - below).astype(float)
        index = below.astype(float) + jnp.where(ties > 0, (ties - 1) / 2, between - 1)
        inside = jnp.clip(self._probability(index), 0, 1)
        probability = jnp.where(
            not_above == 0, 0.0, jnp.where(below == self.ordered.size, 1.0, inside)
        )
        return jnp.where(jnp.isnan(left), jnp.nan, probability)

    def table(self) -> Table:
        ranks, scores = table_ranks(self.ordered.size)
        return jnp.stack([self.ordered[ranks], jnp.asarray(scores, self.ordered.dtype)])

    def shortest(self, level: Scalar) -> Float[Array, "2"]:
        """The shortest window of the draws is a chance cluster, and holds too little mass.

        So the tails are chosen on a smooth fit of the quantiles. What little bias is left goes
        as in conformal prediction: each end is chosen as if one more draw had fallen on it.
        """
        size = self.ordered.size
        ranks = jnp.arange(size, dtype=float)
        probabilities = self._probability(ranks)
        smallest = jnp.maximum(probabilities[0], 1 / (size + 1))
        low, centre, high = self.quantile(jnp.array([0.025, 0.5, 0.975]))
        spread = jnp.where(high > low, high - low, 1.0)
        scores = ndtri((ranks + 0.625) / (size + 0.25))
        design = jnp.vander(scores, min(_SMOOTHING_DEGREE + 1, size), increasing=True)
        least_squares = jnp.linalg.solve(design.T @ design, design.T)

        def smooth_tail(values: Array) -> Scalar:
            # A polynomial in the normal score, after asinh has tamed heavy tails.
            fitted = least_squares @ jnp.arcsinh((values - centre) / spread)
            return _shortest_tail(lambda p: jnp.sinh(polynomial(fitted, ndtri(p))), level, smallest)

        def with_draw_at(end: Scalar) -> Scalar:
            displacement = probabilities - (probabilities > end).astype(float)
            return smooth_tail(self.quantile(probabilities + displacement / self.effective_size))

        offsets = jnp.stack([jnp.zeros_like(level), level])
        return jax.vmap(with_draw_at)(smooth_tail(self.ordered) + offsets) + offsets


@final
class CornishFisher(AbstractMarginal):
    """A law known through six cumulants: mean + sd * polynomial(Z) for a standard normal Z.

    Beyond four standard deviations of Z the tails are normal. `error` estimates the largest
    error in the CDF, and is infinite where a cumulant is unknown.
    """

    mean: Scalar
    sd: Scalar
    coefficients: Float[Array, "6"]
    error: Scalar

    def __init__(self, cumulants: list[Array], cumulant_error: Real = 0.0) -> None:
        self.mean, variance, *higher = cumulants
        self.sd = jnp.sqrt(variance)
        unit = jnp.where(variance == 0, 1.0, self.sd)
        self.coefficients, error = expand([k / unit**r for r, k in enumerate(higher, start=3)])
        self.error = error + jnp.nan_to_num(cumulant_error, nan=jnp.inf, posinf=jnp.inf)

    def _standardised(self, score: Array) -> Array:
        inside = jnp.clip(score, SCORES[0], SCORES[-1])
        return polynomial(self.coefficients, inside) + (score - inside)

    def quantile(self, probability: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.mean + self.sd * self._standardised(ndtri(probability))

    def table(self) -> Table:
        scores = jnp.asarray(TABLE_SCORES, self.mean.dtype)
        return jnp.stack([self.mean + self.sd * self._standardised(scores), scores])

    def cdf(self, value: ArrayLike) -> Scalar:
        gap = value - self.mean
        target = jnp.where(gap == 0, 0.0, gap / self.sd)
        grid = self._standardised(jnp.asarray(SCORES))
        inside = jnp.clip(target, grid[0], grid[-1])
        score = jnp.interp(inside, grid, SCORES, left=SCORES[0], right=SCORES[-1])
        derivative = self.coefficients[1:] * np.arange(1.0, 6)
        for _ in range(3):
            score -= (polynomial(self.coefficients, score) - inside) / polynomial(derivative, score)
        return normal_tail(-(score + (target - inside)))


@final
class Mixture(AbstractMarginal):
    """A mixture of continuous laws, whose fields are stacked on a first axis."""

    weights: Float[Array, " count"]
    components: CornishFisher
    mean: Scalar
    sd: Scalar

    def __init__(self, weights: Float[Array, " count"], components: CornishFisher) -> None:
        self.weights, self.components = weights / weights.sum(), components
        self.mean = jnp.sum(self.weights * components.mean)
        self.sd = jnp.sqrt(
            jnp.sum(self.weights * (components.sd**2 + (components.mean - self.mean) ** 2))
        )

    def cdf(self, value: ArrayLike) -> Scalar:
        return jnp.sum(self.weights * jax.vmap(lambda law: law.cdf(value))(self.components))

    def quantile(self, probability: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.vectorize(self._solve)(probability)

    def table(self) -> Table:
        laws, reach = self.components, TABLE_SCORES[-1].item()
        low, high = jnp.min(laws.mean - reach * laws.sd), jnp.max(laws.mean + reach * laws.sd)
        points = jnp.linspace(low, high, TABLE_SCORES.size)
        return jnp.stack([points, self._scores(points)])

    def _scores(self, points: Array) -> Array:
        return ndtri(jax.vmap(self.cdf)(points).clip(1e-15, 1 - 1e-15))

    def shortest(self, level: Scalar) -> Float[Array, "2"]:
        """Solving for every candidate's ends would be slow, so they are read from a table."""
        levels = normal_tail(jnp.linspace(-4.0, 4.0, 81))
        points = sort(jax.vmap(lambda law: law.quantile(levels))(self.components).ravel())
        scores = self._scores(points)
        return _shortest_ends(lambda p: jnp.interp(ndtri(p), scores, points), level, levels[-1])

    def _solve(self, probability: Scalar) -> Scalar:
        """Newton's method on the normal score, within a bracket that it bisects otherwise."""
        score = ndtri(probability)

        def narrow(state: tuple[Array, ...]) -> tuple[Array, ...]:
            x, low, high, _, count = state
            value, slope = jax.jvp(lambda x: ndtri(self.cdf(x)), (x,), (jnp.ones_like(x),))
            low, high = jnp.where(value < score, x, low), jnp.where(value < score, high, x)
            newton = x - (value - score) / slope
            usable = (newton >= low) & (newton <= high) & (count < 20)
            moved = jnp.where(usable, newton, (low + high) / 2)
            return moved, low, high, jnp.abs(moved - x), count + 1

        def pending(state: tuple[Array, ...]) -> Array:
            return (state[3] > 1e-6 * self.components.sd.min()) & (state[4] < 80)

        ends = jax.vmap(lambda law: law.quantile(probability))(self.components)
        low, high = ends.min(), ends.max()
        guess = jnp.sum(self.weights * ends)
        start: tuple[Array, ...] = (guess, low, high, high - low, jnp.zeros((), int))
        return jax.lax.while_loop(pending, narrow, start)[0]
