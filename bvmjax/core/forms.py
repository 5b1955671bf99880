"""Structures that a functional can declare, and for which posteriors know cumulants."""

import abc
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core.interfaces import AbstractFunctional
from bvmjax.core.parameters import AbstractDensity, AbstractParameter, Scalar
from bvmjax.core.regression import AugmentedParameter
from bvmjax.numerics.checks import require
from bvmjax.numerics.special import total

MOST_NODES = 1024


@final
class Quadratic(AbstractFunctional):
    """sum_k (linear_k x_k + square x_k^2), for the coefficients or weights x of a parameter."""

    linear: Float[Array, " size"]
    square: float = eqx.field(static=True, default=0.0)

    def __call__(self, parameter: AbstractParameter) -> Scalar:
        return self.over_draws(jax.tree.map(lambda x: x[..., None], parameter))[0]

    def over_draws(self, parameters: AbstractParameter) -> Float[Array, " draws"]:
        # vmap would transpose the draws, at twice the cost of making them.
        x, *_ = jax.tree.leaves(parameters)
        return total((self.linear[:, None] + self.square * x) * x)


@final
class WeightedSquares(AbstractFunctional):
    """sum_k weights_k x_k^2, for the coefficients or heights x of a parameter."""

    weights: Float[Array, " size"]

    def __call__(self, parameter: AbstractParameter) -> Scalar:
        return jnp.sum(self.weights * jax.tree.leaves(parameter)[0] ** 2)

    def over_draws(self, parameters: AbstractParameter) -> Float[Array, " draws"]:
        return jnp.sum(self.weights[:, None] * jax.tree.leaves(parameters)[0] ** 2, axis=0)


class AbstractLinear[Parameter: AbstractParameter](AbstractFunctional[Parameter]):
    """A functional that is linear in the parameter."""

    def restrict(self, template: Parameter) -> Quadratic:
        gradient, *_ = jax.tree.leaves(jax.grad(lambda parameter: self(parameter))(template))
        return Quadratic(gradient)


class AbstractIntegral(AbstractFunctional[AbstractDensity]):
    """The integral over [0, 1] of a function of the density's value."""

    @abc.abstractmethod
    def integrand(self, f: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The function, elementwise, for f >= 0."""

    def __call__(self, parameter: AbstractDensity) -> Scalar:
        return parameter.integrate(self.integrand)

    def over_draws(self, parameters: AbstractDensity) -> Float[Array, " draws"]:
        return self(parameters)


@final
class Integral(AbstractFunctional[AbstractDensity]):
    """The integral over [0, 1] of integrand(f(x), x), with `nodes` points in each bin."""

    integrand: Callable[[Array, Array], Array] = eqx.field(static=True)
    nodes: int = eqx.field(static=True, default=8)

    def __check_init__(self) -> None:
        require(1 <= self.nodes <= MOST_NODES, f"nodes must be between 1 and {MOST_NODES}")

    def __call__(self, parameter: AbstractDensity) -> Scalar:
        return parameter.integrate_with_points(self.integrand, self.nodes)

    def over_draws(self, parameters: AbstractDensity) -> Float[Array, " draws"]:
        return self(parameters)


@final
class Function(AbstractFunctional):
    """A plain function of the parameter."""

    function: Callable[[Any], Scalar] = eqx.field(static=True)

    def __call__(self, parameter: Any) -> Scalar:
        return self.function(parameter)


@final
class OfBase(AbstractFunctional[AugmentedParameter]):
    """A functional of theta, in the augmented model."""

    functional: AbstractFunctional

    def __call__(self, parameter: AugmentedParameter) -> Scalar:
        return self.functional(parameter.base)


class AbstractRandomised(AbstractFunctional):
    """A functional whose value at each posterior draw has fresh noise in it."""

    def __call__(self, parameter: Any) -> Scalar:
        raise TypeError(f"{type(self).__name__} has no value without a key; hand it to a sampler")

    @abc.abstractmethod
    def with_noise(self, key: PRNGKeyArray, parameters: Any) -> Float[Array, " draws"]:
        """Its values at parameters that are stacked on the last axis."""

    def cumulants(self) -> list[Array]:
        """The first six, if its law is the same at every parameter."""
        raise TypeError(f"{type(self).__name__} has no known cumulants; use draws")


def as_functional(functional: Callable[[Any], Scalar]) -> AbstractFunctional:
    """The functional, or a plain function as one."""
    return functional if isinstance(functional, AbstractFunctional) else Function(functional)
