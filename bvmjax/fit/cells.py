"""A density in the data's own units, and the functionals that a fit reports of it."""

from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from bvmjax.core import AbstractDensity, Real, Scalar
from bvmjax.fit.kernels import Kernel
from bvmjax.numerics.quadrature import legendre_rule
from bvmjax.numerics.special import haar_antiderivative

_NODES, _NUMBERS_AT_ONCE = 8, 2**14


@final
class CellDensity(AbstractDensity):
    """Constant between `edges`, which are shares of the way from `low` to `low` + `length`.

    Its methods take and give the data's units. Cells of width 0 are padding.
    """

    probabilities: Float[Array, " cells"]
    edges: Float[Array, " edges"]
    low: Scalar
    length: Scalar

    def _widths_and_heights(self) -> tuple[Array, Array]:
        widths = self.length * jnp.diff(self.edges)
        return widths, jnp.where(widths > 0, self.probabilities / widths, 1 / self.length)

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        share = (x - self.low) / self.length
        heights = self._widths_and_heights()[1][jnp.searchsorted(self.edges[1:], share)]
        return jnp.where((share >= 0) & (share <= 1), heights, 0.0)

    def integrate(self, integrand: Callable[[Array], Array]) -> Scalar:
        widths, heights = self._widths_and_heights()
        return jnp.sum(widths * integrand(heights))

    def integrate_with_points(
        self, integrand: Callable[[Array, Array], Array], nodes: int
    ) -> Scalar:
        (widths, heights), (points, weights) = self._widths_and_heights(), legendre_rule(nodes)
        x = (self.low + self.length * self.edges[:-1])[None] + jnp.outer(points, widths)
        values = integrand(jnp.broadcast_to(heights[None], x.shape), x)
        return jnp.sum(jnp.outer(weights, widths) * values)

    def _against(self, antiderivative: Array) -> Scalar:
        return jnp.sum(self._widths_and_heights()[1] * jnp.diff(antiderivative))

    def moment(self, order: Real) -> Scalar:
        """Far from 0 the antiderivative would lose its digits, and near 0 the rule would."""
        by_rule = self.integrate_with_points(lambda f, x: f * x**order, _NODES)
        exact = self._against((self.low + self.length * self.edges) ** (order + 1) / (order + 1))
        return jnp.where(jnp.abs(self.low) > self.length, by_rule, exact)

    def _cumulative(self) -> Array:
        return jnp.cumulative_sum(self.probabilities, include_initial=True)

    def cdf(self, x: ArrayLike) -> Scalar:
        widths, heights = self._widths_and_heights()
        return jnp.sum(heights * jnp.clip(x - self.low - self.length * self.edges[:-1], 0, widths))

    def haar_series(self, alpha: Real) -> Scalar:
        """Of the series that is stretched over the support."""
        return self._against(self.length * haar_antiderivative(alpha, self.edges))

    def _mean_share(self) -> Scalar:
        return jnp.sum(self.probabilities * (self.edges[1:] + self.edges[:-1])) / 2

    def mean(self) -> Scalar:
        """E X."""
        return self.low + self.length * self._mean_share()

    def variance(self) -> Scalar:
        """Var X."""
        gaps = (self.edges[1:] + self.edges[:-1]) / 2 - self._mean_share()
        within = jnp.diff(self.edges) ** 2 / 12
        return self.length**2 * jnp.sum(self.probabilities * (gaps**2 + within))

    def quantile(self, level: float) -> Scalar:
        """The inverse of `cdf`."""
        return self.low + self.length * jnp.interp(level, self._cumulative(), self.edges)


@Kernel
def _values(
    functionals: Any, probabilities: Array, edges: Array, low: Array, length: Array
) -> Array:
    def of_draw(draw: tuple[Array, Array | None]) -> Array:
        density = CellDensity(draw[0], edges if draw[1] is None else draw[1], low, length)
        return jnp.stack([jnp.asarray(each(density), float) for each in functionals])

    at_once = 2 ** max(0, int(np.log2(_NUMBERS_AT_ONCE / probabilities.shape[1])))
    own = edges if edges.ndim > 1 else None
    return jax.lax.map(
        of_draw, (probabilities, own), batch_size=np.gcd(at_once, len(probabilities))
    )


def evaluate(
    functionals: Any, probabilities: np.ndarray, edges: np.ndarray, support: tuple[float, float]
) -> np.ndarray:
    """A column for each functional and a row for each draw. Each draw may have its own `edges`."""
    low, high = map(np.asarray, support)
    return _values(list(functionals), probabilities, edges, low, np.asarray(high - low))
