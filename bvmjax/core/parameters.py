"""Values of the parameter eta: sequences of basis coefficients, and densities on [0, 1]."""

import abc
import functools
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import zeta
from jaxtyping import Array, ArrayLike, Float

from bvmjax.numerics.checks import require_float64
from bvmjax.numerics.quadrature import legendre_rule
from bvmjax.numerics.special import haar_antiderivative

Scalar = Float[Array, ""]
Real = float | Float[Array, ""]


def _given(size: int | None, parameter: object) -> int:
    if size is None:
        raise ValueError(f"{type(parameter).__name__} has no size of its own; give one")
    return size


class AbstractParameter(eqx.Module):
    """A typed value of eta."""


class AbstractSequence(AbstractParameter):
    """A function given by its coefficients f_1, f_2, ... in an orthonormal basis."""

    @abc.abstractmethod
    def head(self, size: int) -> Float[Array, " size"]:
        """The first `size` coefficients."""

    @abc.abstractmethod
    def inner(self, other: "AbstractSequence") -> Scalar:
        """The sum of f_k g_k over all k >= 1."""

    def project(self, size: int | None) -> "Coefficients":
        """The sequence with zeros after its first `size` coefficients."""
        return Coefficients(self.head(_given(size, self)))


@final
class Coefficients(AbstractSequence):
    """Finitely many coefficients, followed by zeros."""

    values: Float[Array, " size"]

    def head(self, size: int) -> Float[Array, " size"]:
        return jnp.pad(self.values[:size], (0, max(0, size - self.values.size)))

    def inner(self, other: AbstractSequence) -> Scalar:
        return jnp.sum(self.values * other.head(self.values.size))

    def project(self, size: int | None) -> "Coefficients":
        return self if size is None else super().project(size)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _powers(decay: Real, scale: Real, size: int) -> Array:
    """Outside `jit`, one compilation in place of four."""
    return scale * jnp.arange(1.0, size + 1) ** -decay


@final
class PowerLaw(AbstractSequence):
    """The infinite sequence scale * k^-decay."""

    decay: Real
    scale: Real = 1.0

    def head(self, size: int) -> Float[Array, " size"]:
        return _powers(self.decay, self.scale, size)

    def inner(self, other: AbstractSequence) -> Scalar:
        if not isinstance(other, PowerLaw):
            return other.inner(self)
        decay = jnp.asarray(self.decay + other.decay, float)
        scale = self.scale * other.scale
        total = jnp.where(decay > 1, zeta(jnp.where(decay > 1, decay, 2.0), 1.0), jnp.inf)
        return scale * jnp.where(scale == 0, 0.0, total)


class AbstractDensity(AbstractParameter):
    """A probability density f on [0, 1]."""

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """f(x)."""

    @abc.abstractmethod
    def integrate(self, integrand: Callable[[Array], Array]) -> Scalar:
        """The integral of integrand(f(x)), for an integrand that acts elementwise.

        Of draws that are stacked on a last axis, it gives the integral of each.
        """

    @abc.abstractmethod
    def integrate_with_points(
        self, integrand: Callable[[Array, Array], Array], nodes: int
    ) -> Scalar:
        """The integral of integrand(f(x), x). A histogram takes `nodes` points in each bin."""

    @abc.abstractmethod
    def moment(self, order: Real) -> Scalar:
        """The integral of x^order f(x)."""

    @abc.abstractmethod
    def cdf(self, x: ArrayLike) -> Scalar:
        """The integral of f from 0 to one point x."""

    @abc.abstractmethod
    def haar_series(self, alpha: Real) -> Scalar:
        """The integral of f times the series (4.14), with all its terms."""

    def masses(self, edges: Float[ArrayLike, " edges"]) -> Float[Array, " cells"]:
        """The probabilities of the cells between increasing edges."""
        return _masses(self, edges)

    def project(self, size: int | None, bins: Scalar | None = None) -> "StepDensity":
        """f_[k], the average of f over k = `size` equal bins. `bins` is as in `StepDensity`."""
        require_float64("averaging a density over bins")
        places = np.arange(_given(size, self) + 1.0)
        edges = places / places[-1] if bins is None else jnp.minimum(places / bins, 1.0)
        return StepDensity(self.masses(edges), bins)


@eqx.filter_jit
def _masses(density: AbstractDensity, edges: ArrayLike) -> Array:
    cumulative = jax.lax.map(lambda x: density.cdf(x), edges, batch_size=4096)
    return jnp.maximum(jnp.diff(cumulative), 0.0)


@final
class StepDensity(AbstractDensity):
    """A histogram with equal bins, given by their probabilities.

    Where the number of bins is traced it stands in `bins`, and zeros pad the weights.
    """

    weights: Float[Array, " size"]
    bins: Scalar | None = None

    @property
    def size(self) -> Real:
        """The number of bins."""
        return float(len(self.weights)) if self.bins is None else self.bins

    def _bin_of(self, x: ArrayLike) -> Array:
        return jnp.clip(jnp.floor(x * self.size), 0, self.size - 1)

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.size * self.weights[self._bin_of(x).astype(int)]

    def integrate(self, integrand: Callable[[Array], Array]) -> Scalar:
        if self.bins is None:
            return jnp.mean(integrand(self.size * self.weights), axis=0)
        bins = self.bins[None]
        used = jax.lax.broadcasted_iota(bins.dtype, self.weights.shape, 0) < bins
        values = integrand(jnp.where(used, bins * self.weights, 1.0))
        return jnp.sum(jnp.where(used, values, 0.0), axis=0) / self.bins

    def bin_integrals(
        self, integrand: Callable[[Array, Array], Array], nodes: int
    ) -> Float[Array, " size"]:
        """The integral of integrand(f(x), x) over each bin, by a Gauss-Legendre rule."""
        places = jnp.arange(len(self.weights), dtype=self.weights.dtype)
        places = jnp.expand_dims(places, range(1, self.weights.ndim))
        size = self.size if self.bins is None else self.bins[None]
        used = places < size
        heights = jnp.where(used, size * self.weights, 1.0)

        def add_node(total: Array, node: Array) -> tuple[Array, None]:
            x = (jnp.where(used, places, 0.0) + node[0]) / size
            return total + node[1] * integrand(heights, x), None

        rule = jnp.asarray(np.transpose(legendre_rule(nodes)), places.dtype)
        totals, _ = jax.lax.scan(add_node, jnp.zeros_like(heights), rule, unroll=min(nodes, 4))
        return jnp.where(used, totals, 0.0) / size

    def integrate_with_points(
        self, integrand: Callable[[Array, Array], Array], nodes: int
    ) -> Scalar:
        return self.bin_integrals(integrand, nodes).sum(axis=0)

    def project(self, size: int | None, bins: Scalar | None = None) -> "StepDensity":
        own = len(self.weights)
        if bins is not None:
            return super().project(size, bins)
        if size is None or size == own:
            return self
        if self.bins is None and size % own == 0:
            return StepDensity(jnp.repeat(self.weights * (own / size), size // own))
        if self.bins is None and own % size == 0:
            return StepDensity(self.weights.reshape(size, -1).sum(axis=1))
        return super().project(size)

    def _against(self, antiderivative: Callable[[Array], Array]) -> Scalar:
        edges = jnp.minimum(jnp.arange(len(self.weights) + 1.0) / self.size, 1.0)
        return self.size * jnp.sum(self.weights * jnp.diff(antiderivative(edges)))

    def moment(self, order: Real) -> Scalar:
        return self._against(lambda x: x ** (order + 1) / (order + 1))

    def cdf(self, x: ArrayLike) -> Scalar:
        whole = self._bin_of(x)
        # The barrier stops XLA from evaluating the gradient, slowly, while it compiles.
        index = jax.lax.optimization_barrier(whole.astype(int))
        before = jnp.cumulative_sum(self.weights, include_initial=True)[index]
        return before + self.weights[index] * jnp.clip(x * self.size - whole, 0, 1)

    def haar_series(self, alpha: Real) -> Scalar:
        return self._against(lambda x: haar_antiderivative(alpha, x))
