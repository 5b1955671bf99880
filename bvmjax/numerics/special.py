"""Special functions, arranged so that they keep their digits where we use them."""

import math

import jax.numpy as jnp
from jax.scipy.special import erfc
from jaxtyping import Array, Float

_STIRLING_TABLE_END = 10


def polynomial(coefficients: list[float] | list[Array] | Array, x: Array) -> Array:
    """Evaluate sum_i coefficients[i] x^i by Horner's rule."""
    value = jnp.zeros_like(x)
    for power in reversed(range(len(coefficients))):
        value = value * x + coefficients[power]
    return value


def log_cosh(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(cosh(x)), which does not overflow."""
    return jnp.logaddexp(x, -x) - math.log(2)


def normal_tail(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """P(Z > z) for a standard normal Z, with full relative accuracy up to z = 37."""
    return 0.5 * erfc(z * math.sqrt(0.5))


def log_mills_ratio(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(P(Z > z) / density(z)) for any real z."""
    near, far = jnp.minimum(z, 30.0), jnp.maximum(z, 30.0)
    direct = jnp.log(normal_tail(near)) + 0.5 * near**2 + 0.5 * math.log(2 * math.pi)
    asymptotic = jnp.log(polynomial([1.0, -1.0, 3.0, -15.0, 105.0, -945.0], far**-2) / far)
    return jnp.where(z < 30.0, direct, asymptotic)


def stirling_remainder(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2 at whole numbers x >= 1."""
    table = jnp.array(
        [
            math.lgamma(k) - (k - 0.5) * math.log(k) + k - 0.5 * math.log(2 * math.pi)
            for k in range(1, _STIRLING_TABLE_END + 1)
        ]
    )
    tabulated = table[jnp.clip(x, 1, _STIRLING_TABLE_END).astype(jnp.int32) - 1]
    series = polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], x**-2) / x
    return jnp.where(x <= _STIRLING_TABLE_END, tabulated, series)
