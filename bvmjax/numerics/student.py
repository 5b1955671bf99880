"""Student's t law, and Hansen's (1994) skewed one."""

import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from bvmjax.numerics import special


def student_variate(key: PRNGKeyArray, nu: ArrayLike) -> Array:
    """One coordinate of a bivariate t, whose radius has a closed quantile. Nothing is rejected."""
    radial, angular = jax.random.uniform(key, (2,))
    squared_radius = nu * jnp.expm1(-2 / nu * special.log(1 - radial))
    return jnp.sqrt(squared_radius) * jnp.cos(2 * math.pi * angular)


def student_log_normaliser(nu: ArrayLike) -> Array:
    """The log-density at 0."""
    return gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(nu * math.pi) / 2


@final
class SkewT(eqx.Module):
    """Mean 0 and variance 1. The halves of a t law are stretched by 1 - `skew` and 1 + `skew`."""

    nu: ArrayLike
    skew: ArrayLike

    def _mean_and_sd(self) -> tuple[Array, Array]:
        """Of the stretched standard t."""
        nu, skew = jnp.asarray(self.nu, float), self.skew
        mean = 4 * skew * jnp.exp(student_log_normaliser(nu)) * nu / (nu - 1)
        return mean, jnp.sqrt((1 + 3 * skew**2) * nu / (nu - 2) - mean**2)

    def log_density(self, value: ArrayLike) -> Array:
        """At one value."""
        mean, sd = self._mean_and_sd()
        stretched = mean + sd * value
        standard = stretched / jnp.where(stretched < 0, 1 - self.skew, 1 + self.skew)
        kernel = -(self.nu + 1) / 2 * jnp.log1p(standard**2 / self.nu)
        return jnp.log(sd) + student_log_normaliser(self.nu) + kernel

    def sample(self, key: PRNGKeyArray) -> Array:
        """One draw."""
        size_key, side_key = jax.random.split(key)
        is_right = 2 * jax.random.uniform(side_key) < 1 + self.skew
        stretch = jnp.where(is_right, self.skew + 1, self.skew - 1)
        mean, sd = self._mean_and_sd()
        return (stretch * jnp.abs(student_variate(size_key, self.nu)) - mean) / sd
