"""The laws of a regression's errors e. Their methods act elementwise, in the precision of e."""

import abc
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from bvmjax.core import Real, Scalar
from bvmjax.numerics import folding, special
from bvmjax.numerics.student import student_log_normaliser, student_variate

_WEIBULL_NODES = 64


def _like(errors: Array, value: Real) -> Array:
    return jnp.asarray(value).astype(errors.dtype)


class AbstractErrors(eqx.Module):
    """A parametric law, within all laws under which `residual` has the mean 0."""

    @property
    @abc.abstractmethod
    def log_normaliser(self) -> Scalar:
        """The part of the log-density that does not depend on e."""

    @abc.abstractmethod
    def log_kernel(self, errors: Array) -> Array:
        """The rest."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray) -> Scalar:
        """One draw."""

    @staticmethod
    @abc.abstractmethod
    def residual(errors: Array) -> Array:
        """The function whose mean 0 defines the coefficients. Its mean slope is 1."""

    @property
    @abc.abstractmethod
    def variance(self) -> Real:
        """That of the residual."""

    def efficient_score(self, errors: Array) -> Array:
        """For a shift of the law."""
        return self.residual(errors) * _like(errors, 1 / self.variance)

    def folded_log_kernel(self, errors: Array) -> Array:
        """For a vector of errors, with the same sum."""
        return folding.fold(self.log_kernel(errors))

    def augmentation_score(self, errors: Array) -> Array:
        """s: the score for a shift, less the efficient one."""
        _, score = jax.jvp(lambda e: self.log_kernel(e), (errors,), (-jnp.ones_like(errors),))
        return score - self.efficient_score(errors)


@final
class StudentErrors(AbstractErrors):
    """`sigma` times a t variate with `nu` > 2 degrees of freedom."""

    sigma: Real
    nu: Real

    @property
    def log_normaliser(self) -> Scalar:
        return student_log_normaliser(self.nu) - jnp.log(self.sigma)

    def _as_power(self, errors: Array) -> tuple[Array, Array]:
        """The exponent, and the base for each error."""
        scaled = errors * _like(errors, self.nu**-0.5 / self.sigma)
        return _like(errors, -(self.nu + 1) / 2), 1 + scaled**2

    def log_kernel(self, errors: Array) -> Array:
        power, base = self._as_power(errors)
        return power * special.log(base)

    def folded_log_kernel(self, errors: Array) -> Array:
        power, base = self._as_power(errors)
        return power * folding.log(base)

    def sample(self, key: PRNGKeyArray) -> Scalar:
        return self.sigma * student_variate(key, self.nu)

    @staticmethod
    def residual(errors: Array) -> Array:
        return errors

    @property
    def variance(self) -> Real:
        return self.sigma**2 * self.nu / (self.nu - 2)


@final
class LogWeibullErrors(AbstractErrors):
    """The logarithm of a Weibull variate with the mean 1."""

    shape: Real

    @property
    def _log_scale(self) -> Scalar:
        return -special.log_gamma(1 + 1 / self.shape)

    @property
    def log_normaliser(self) -> Scalar:
        return jnp.log(self.shape)

    def log_kernel(self, errors: Array) -> Array:
        standard = _like(errors, self.shape) * (errors - _like(errors, self._log_scale))
        return standard - jnp.exp(standard)

    def sample(self, key: PRNGKeyArray) -> Scalar:
        uniform = jax.random.uniform(key, minval=2.0**-54)
        return self._log_scale + special.log(-special.log(uniform)) / self.shape

    @staticmethod
    def residual(errors: Array) -> Array:
        return jnp.exp(errors) - 1

    @property
    def variance(self) -> Scalar:
        return jnp.expm1(special.log_gamma(1 + 2 / self.shape) + 2 * self._log_scale)

    def rule(self, fineness: int) -> tuple[Array, np.ndarray]:
        """Errors and weights for the mean of a bounded function.

        It is the trapezoid rule in v, for a log exponential variate v - exp(-v), which dies out
        doubly exponentially at both ends.
        """
        steps = np.linspace(-3.0, 3.2, _WEIBULL_NODES * fineness)
        standard = steps - np.exp(-steps)
        weights = (1 + np.exp(-steps)) * np.exp(standard - np.exp(standard))
        return self._log_scale + jnp.asarray(standard) / self.shape, weights / weights.sum()
