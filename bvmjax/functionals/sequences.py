"""Functionals of a sequence of coefficients (Castillo and Rousseau, section 3)."""

from typing import final

import jax
import jax.numpy as jnp

from bvmjax.core import (
    AbstractFunctional,
    AbstractLinear,
    AbstractSequence,
    PowerLaw,
    Quadratic,
    Real,
    Scalar,
)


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


def recentring_shift(functional: AbstractFunctional, n: Real) -> Real:
    """The second-order bias trace(psi^(2)) / n of a restricted functional in white noise.

    It is the 2 K_n / n of Theorem 3.1 for the squared norm, and 0 for a linear functional.
    """
    if not isinstance(functional, Quadratic):
        raise TypeError("recentring needs a linear or quadratic functional, restricted to a prior")
    return 2 * functional.square * functional.linear.size / n
