"""Values of the parameter eta: sequences of basis coefficients, and densities on [0, 1]."""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import zeta
from jaxtyping import Array, ArrayLike, Float

Scalar = Float[Array, ""]
Real = float | Float[Array, ""]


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


@final
class Coefficients(AbstractSequence):
    """Finitely many coefficients, followed by zeros."""

    values: Float[Array, " size"]

    def head(self, size: int) -> Float[Array, " size"]:
        return jnp.pad(self.values[:size], (0, max(0, size - self.values.size)))

    def inner(self, other: AbstractSequence) -> Scalar:
        return jnp.sum(self.values * other.head(self.values.size))


@final
class PowerLaw(AbstractSequence):
    """The infinite sequence scale * k^-decay."""

    decay: Real
    scale: Real = 1.0

    def head(self, size: int) -> Float[Array, " size"]:
        return self.scale * jnp.arange(1.0, size + 1) ** -self.decay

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
    def moment(self, order: Real) -> Scalar:
        """The integral of x^order f(x)."""

    @abc.abstractmethod
    def cdf(self, x: ArrayLike) -> Scalar:
        """The integral of f from 0 to one point x."""


@final
class StepDensity(AbstractDensity):
    """A histogram with equal bins, given by their probabilities."""

    weights: Float[Array, " size"]

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        size = self.weights.size
        return size * self.weights[jnp.clip((x * size).astype(int), 0, size - 1)]

    def integrate(self, integrand: Callable[[Array], Array]) -> Scalar:
        return jnp.mean(integrand(len(self.weights) * self.weights), axis=0)

    def moment(self, order: Real) -> Scalar:
        size = self.weights.size
        antiderivative = (jnp.arange(size + 1.0) / size) ** (order + 1) / (order + 1)
        return size * jnp.sum(self.weights * jnp.diff(antiderivative))

    def cdf(self, x: ArrayLike) -> Scalar:
        size = self.weights.size
        return jnp.sum(self.weights * jnp.clip(x * size - jnp.arange(float(size)), 0, 1))
