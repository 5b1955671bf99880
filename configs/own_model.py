"""Waiting times with a Weibull law, whose parameter holds the log scale and the log shape."""

import jax
import jax.numpy as jnp

from bvmjax import core, models


class Weibull(models.AbstractIndependent):
    def draw(self, key: jax.Array, parameter: core.Coefficients) -> jax.Array:
        return jax.random.weibull_min(key, *jnp.exp(parameter.values))

    def log_density(self, parameter: core.Coefficients, time: jax.Array) -> jax.Array:
        log_scale, log_shape = parameter.values
        power = jnp.exp(log_shape) * (jnp.log(time) - log_scale)
        return log_shape - jnp.log(time) + power - jnp.exp(power)


truth = core.Coefficients(jnp.log(jnp.array([20.0, 0.7])))


def survival(parameter: core.Coefficients, at: float) -> jax.Array:
    scale, shape = jnp.exp(parameter.values)
    return jnp.exp(-((at / scale) ** shape))
