"""Müller and Norets' models. In each, the response or its logarithm is x'beta plus an error."""

import abc
import math
from typing import Any, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import Observations, Real, RegressionParameter, Scalar
from bvmjax.models import expectations
from bvmjax.models.errors import AbstractErrors, LogWeibullErrors, StudentErrors
from bvmjax.models.independent import AbstractIndependent, AbstractRegression
from bvmjax.numerics import special, standard_normal
from bvmjax.numerics.checks import require
from bvmjax.numerics.newton import maximise
from bvmjax.numerics.roots import whitening

MOST_COEFFICIENTS, LARGEST_NU = 100, 1e6


def require_variance(nu: Real) -> None:
    """Refuse degrees of freedom that leave the efficient score undefined."""
    require((nu > 2) & (nu <= LARGEST_NU), "nu must be above 2, for a variance, and at most 1e6")


class AbstractLinearIndex(AbstractIndependent):
    """The coefficients at `interest`, or all of them, are of interest."""

    nuisance: eqx.AbstractClassVar[tuple[str, ...]]
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    @abc.abstractmethod
    def errors(self, parameter: RegressionParameter) -> AbstractErrors:
        """Their law."""

    @abc.abstractmethod
    def linearised(self, observations: Any) -> tuple[Array, Array]:
        """x, and the response on the scale of x'beta, of one observation or of many."""

    def error(self, parameter: RegressionParameter, observation: Any) -> Scalar:
        """That of one observation."""
        x, response = self.linearised(observation)
        return response - jnp.sum(x * parameter.coefficients)

    def log_density(self, parameter: RegressionParameter, observation: Any) -> Scalar:
        law = self.errors(parameter)
        return law.log_normaliser + law.log_kernel(self.error(parameter, observation))

    def cdf(self, parameter: RegressionParameter, observation: Any) -> Scalar:
        """The chance of a response at or below the observation's, given its regressors."""
        return expectations.cdf(self, parameter, observation)

    def _fitted(self, basis: Array, responses: Array) -> tuple[Array, Array]:
        """The estimate in an orthonormal basis of the regressors, and its residuals."""
        estimate = responses @ basis
        return estimate, responses - basis @ estimate

    def estimate(self, data: Observations) -> tuple[RegressionParameter, Float[Array, "size size"]]:
        """The efficient frequentist estimate, and the estimated covariance of its coefficients.

        It says nothing of the errors' law, whose parameters are NaN.
        """
        x, responses = self.linearised(data.values)
        root = whitening(x, ridge=0.0)
        estimate, residuals = self._fitted(x @ root, responses)
        spare = x.shape[0] - x.shape[1]
        variance = residuals @ residuals / (spare if spare > 0 else math.nan)
        unknown: dict[str, Real] = {name: jnp.full((), jnp.nan) for name in self.nuisance}
        return RegressionParameter(root @ estimate, unknown), variance * root @ root.T


@final
class StudentTLocation(AbstractLinearIndex):
    """y = theta + e, for a t error with a known `nu` and the variance 1."""

    nuisance: ClassVar[tuple[str, ...]] = ()
    nu: Real

    def __check_init__(self) -> None:
        require_variance(self.nu)

    def errors(self, parameter: RegressionParameter) -> StudentErrors:
        return StudentErrors((1 - 2 / self.nu) ** 0.5, self.nu)

    def linearised(self, observations: Array) -> tuple[Array, Array]:
        return jnp.ones((*jnp.shape(observations), 1)), observations

    def draw(self, key: PRNGKeyArray, parameter: RegressionParameter) -> Scalar:
        (location,) = parameter.coefficients
        return location + self.errors(parameter).sample(key)


class AbstractNormalRegressors(AbstractRegression):
    """A regression that simulates x as 1 and independent standard normal variates."""

    def regressors(self, key: PRNGKeyArray, parameter: RegressionParameter) -> Array:
        return standard_normal(key, parameter.coefficients.shape).at[0].set(1.0)

    def design(self, key: PRNGKeyArray, parameter: RegressionParameter, rows: int) -> Array:
        """Its first two moments are exact."""
        x = super().design(key, parameter, rows)
        return x @ whitening(x) * rows**0.5


def _positions(interest: Any) -> tuple[int, ...] | None:
    return None if interest is None else tuple(map(int, interest))


@final
class StudentTRegression(AbstractLinearIndex, AbstractNormalRegressors):
    """y = x'beta + sigma t, with `nu` degrees of freedom. The efficient estimator is OLS."""

    nuisance: ClassVar[tuple[str, ...]] = ("nu", "sigma")
    interest: tuple[int, ...] | None = eqx.field(static=True, default=None, converter=_positions)

    def errors(self, parameter: RegressionParameter) -> StudentErrors:
        return StudentErrors(**parameter.nuisance)

    def linearised(self, observations: tuple[Array, Array]) -> tuple[Array, Array]:
        return observations

    def respond(self, key: PRNGKeyArray, parameter: RegressionParameter, x: Array) -> Scalar:
        return jnp.sum(x * parameter.coefficients) + self.errors(parameter).sample(key)


@final
class WeibullRegression(AbstractLinearIndex, AbstractNormalRegressors):
    """y is Weibull with the mean exp(x'beta) and a `shape`.

    The efficient estimator solves sum x (y exp(-x'b) - 1) = 0.
    """

    nuisance: ClassVar[tuple[str, ...]] = ("shape",)
    support: ClassVar[tuple[float, float]] = (0.0, math.inf)
    interest: tuple[int, ...] | None = eqx.field(static=True, default=None, converter=_positions)

    def errors(self, parameter: RegressionParameter) -> LogWeibullErrors:
        return LogWeibullErrors(**parameter.nuisance)

    def linearised(self, observations: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = observations
        require(y > 0, "the responses of a Weibull regression must be positive")
        return x, special.log(jnp.asarray(y))

    def log_density(self, parameter: RegressionParameter, observation: Any) -> Scalar:
        return super().log_density(parameter, observation) - self.linearised(observation)[1]

    def respond(self, key: PRNGKeyArray, parameter: RegressionParameter, x: Array) -> Scalar:
        return jnp.exp(jnp.sum(x * parameter.coefficients) + self.errors(parameter).sample(key))

    def _fitted(self, basis: Array, responses: Array) -> tuple[Array, Array]:
        def exponential_log_likelihood(estimate: Array) -> Scalar:
            errors = responses - basis @ estimate
            return jnp.sum(errors - jnp.exp(errors))

        def newton(estimate: Array, gradient: Array) -> Array:
            root = whitening(basis * jnp.exp((responses - basis @ estimate) / 2)[:, None])
            return root @ (gradient @ root)

        estimate, found = maximise(exponential_log_likelihood, responses @ basis, newton, 1e-10)
        estimate = jnp.where(found, estimate, jnp.nan)
        return estimate, LogWeibullErrors.residual(responses - basis @ estimate)
