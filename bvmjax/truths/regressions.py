"""Müller and Norets' truths. Those with skewed errors lie just outside the Student-t models."""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from bvmjax import models
from bvmjax.core import (
    AbstractExperiment,
    AbstractFunctional,
    AbstractTruth,
    Real,
    RegressionParameter,
    Scalar,
)
from bvmjax.models.regressions import (
    MOST_COEFFICIENTS,
    AbstractNormalRegressors,
    require_variance,
)
from bvmjax.numerics.checks import require
from bvmjax.numerics.student import SkewT

_MOST_SKEW = 0.99


def _skewed(nu: Real, skew: Real) -> SkewT:
    return SkewT(nu, jnp.clip(skew, -_MOST_SKEW, _MOST_SKEW))


@final
class SkewedLocation(models.AbstractIndependent):
    """y = theta + e, for Hansen's errors with the variance 1."""

    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    nu: Real
    skew: Real

    def draw(self, key: PRNGKeyArray, parameter: RegressionParameter) -> Scalar:
        return parameter.coefficients[0] + _skewed(self.nu, self.skew).sample(key)

    def log_density(self, parameter: RegressionParameter, observation: Scalar) -> Scalar:
        return _skewed(self.nu, self.skew).log_density(observation - parameter.coefficients[0])


@final
class SkewedRegression(AbstractNormalRegressors):
    """The Student-t regression, with errors of the same variance and the skewness `slope` x_2."""

    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    slope: Real

    def _law(self, parameter: RegressionParameter, x: Array) -> tuple[Scalar, Real, SkewT]:
        errors = models.StudentTRegression().errors(parameter)
        skewed = _skewed(errors.nu, self.slope * x[1:2].sum())
        return jnp.sum(x * parameter.coefficients), errors.variance**0.5, skewed

    def respond(self, key: PRNGKeyArray, parameter: RegressionParameter, x: Array) -> Scalar:
        mean, sd, errors = self._law(parameter, x)
        return mean + sd * errors.sample(key)

    def log_density(self, parameter: RegressionParameter, observation: tuple) -> Scalar:
        mean, sd, errors = self._law(parameter, observation[0])
        return errors.log_density((observation[1] - mean) / sd) - jnp.log(sd)


class AbstractParametricTruth(AbstractTruth):
    """Its functionals are those of `parameter`, whatever its errors."""

    parameter: eqx.AbstractVar[RegressionParameter]

    @abc.abstractmethod
    def law(self, distance: Scalar) -> models.AbstractIndependent:
        """That of the data, at the `distance` 1 / sqrt(n) from the model."""

    def experiment(self, n: int, sizes: Sequence[int]) -> AbstractExperiment:
        return self.law(jnp.asarray(n**-0.5)).experiment(self.parameter, n, sizes)

    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        return functional(self.parameter), jnp.zeros(())

    def misspecification(self, observation: Any) -> Scalar:
        """g, for which the data have about the model's density times 1 + g / sqrt(n)."""
        return jax.grad(lambda t: self.law(t).log_density(self.parameter, observation))(0.0)


def _parameter(beta: Sequence[float] | Array, **nuisance: Real) -> RegressionParameter:
    coefficients = jnp.asarray(beta, float)
    require(
        coefficients.ndim == 1 and 1 <= coefficients.size <= MOST_COEFFICIENTS,
        f"beta must list 1 to {MOST_COEFFICIENTS} coefficients",
    )
    return RegressionParameter(
        coefficients, {k: jnp.asarray(x, float) for k, x in nuisance.items()}
    )


@final
class SkewTLocation(AbstractParametricTruth):
    """Mean 0, variance 1 and the skewness `local_skew` / sqrt(n)."""

    parameter: RegressionParameter
    nu: Real
    local_skew: Real

    def __init__(self, nu: Real, local_skew: Real = 0.0) -> None:
        require_variance(nu)
        self.parameter, self.nu, self.local_skew = _parameter([0.0]), nu, local_skew

    def law(self, distance: Scalar) -> SkewedLocation:
        return SkewedLocation(jnp.asarray(self.nu, float), self.local_skew * distance)


@final
class SkewTRegression(AbstractParametricTruth):
    """Errors with the standard deviation `sd` and the skewness `local_skew` x_2 / sqrt(n)."""

    parameter: RegressionParameter
    local_skew: Real

    def __init__(
        self, beta: Sequence[float] | Array, nu: Real, sd: Real = 1.0, local_skew: Real = 0.0
    ) -> None:
        require_variance(nu)
        require((sd >= 1e-12) & (sd <= 1e12), "sd must be between 1e-12 and 1e12")
        self.parameter = _parameter(beta, nu=nu, sigma=sd * (1 - 2 / nu) ** 0.5)
        self.local_skew = local_skew
        require(
            (local_skew == 0) | (len(beta) > 1),
            "local_skew acts through the second regressor, so beta needs two coefficients or more",
        )
        require(
            jnp.abs(self.parameter.coefficients) <= 1e8 * sd,
            "beta must be at most 1e8 times sd, so that rounding stays far below the errors",
        )

    def law(self, distance: Scalar) -> SkewedRegression:
        return SkewedRegression(self.local_skew * distance)


@final
class WeibullRegression(AbstractParametricTruth):
    """It lies in the model of the same name."""

    parameter: RegressionParameter

    def __init__(self, beta: Sequence[float] | Array, shape: Real) -> None:
        require((shape >= 0.1) & (shape <= 1000), "shape must be between 0.1 and 1000")
        self.parameter = _parameter(beta, shape=shape)
        require(
            jnp.linalg.norm(self.parameter.coefficients) <= 40,
            "beta must have a norm of at most 40, or exp(x'beta) could overflow",
        )

    def law(self, distance: Scalar) -> models.WeibullRegression:
        return models.WeibullRegression()
