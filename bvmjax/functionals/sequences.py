"""Functionals of a sequence of coefficients (Castillo and Rousseau, section 3)."""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp

from bvmjax.core import (
    AbstractFunctional,
    AbstractLinear,
    AbstractSequence,
    AugmentedParameter,
    Coefficients,
    PowerLaw,
    Quadratic,
    Real,
    RegressionParameter,
    Scalar,
)
from bvmjax.numerics.checks import require


@final
class SquaredNorm(AbstractFunctional[AbstractSequence]):
    """sum_k f_k^2."""

    def __call__(self, parameter: AbstractSequence) -> Scalar:
        return parameter.inner(parameter)

    def restrict(self, template: AbstractSequence) -> Quadratic:
        (values,) = jax.tree.leaves(template)
        return Quadratic(jnp.zeros_like(values), square=1.0)


@final
class LinearSequence(AbstractLinear[AbstractSequence]):
    """sum_k k^-decay f_k."""

    decay: Real

    def __call__(self, parameter: AbstractSequence) -> Scalar:
        return parameter.inner(PowerLaw(self.decay))


@final
class Coefficient(AbstractLinear[Any]):
    """The coefficient at `index` of a sequence or a regression, counted from 0."""

    index: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        require(0 <= self.index < 2**14, "index must be between 0 and 16383")

    def __call__(self, parameter: Any) -> Scalar:
        if isinstance(parameter, AugmentedParameter):
            return self(parameter.base)
        if isinstance(parameter, RegressionParameter):
            size = parameter.coefficients.size
            require(self.index < size, f"index must be below {size}, the number of coefficients")
            return parameter.coefficients[self.index]
        return parameter.head(self.index + 1)[self.index]


def recentring_shift(
    functional: AbstractFunctional, n: Real, at: Coefficients | None = None
) -> Real:
    """The second-order bias trace(psi^(2)) / n of a restricted functional in white noise.

    It is the 2 K_n / n of Theorem 3.1 for the squared norm, and 0 for a linear functional.
    Any other functional needs the signal `at` which it is expanded.
    """
    if isinstance(functional, Quadratic):
        return 2 * functional.square * functional.linear.size / n
    if at is None:
        raise TypeError("recentring needs a linear or quadratic functional, restricted to a prior")
    _, hessian = jax.linearize(jax.grad(lambda x: functional(Coefficients(x))), at.values)
    zeros = jnp.zeros_like(at.values)
    return jax.lax.map(lambda k: hessian(zeros.at[k].set(1.0))[k], jnp.arange(zeros.size)).sum() / n
