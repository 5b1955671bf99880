"""Special functions, arranged so that they keep their digits where we use them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, gammaln
from jaxtyping import Array, ArrayLike, Float

STIRLING_TABLE_END = 10


def polynomial(coefficients: list[float] | list[Array] | Array, x: Array) -> Array:
    """Evaluate sum_i coefficients[i] x^i by Horner's rule."""
    value = jnp.zeros_like(x)
    for power in reversed(range(len(coefficients))):
        value = value * x + coefficients[power]
    return value


def chebyshev_series(coefficients: list[float] | Array, x: Array) -> Array:
    """Evaluate sum_i coefficients[i] T_i(x) by Clenshaw's recurrence."""
    current = previous = jnp.zeros_like(x)
    for degree in range(len(coefficients) - 1, 0, -1):
        current, previous = 2 * x * current + (coefficients[degree] - previous), current
    return x * current + (coefficients[0] - previous)


def largest(x: Array) -> Float[Array, ""]:
    """`x.max()`, or NaN if any entry is. On a CPU, XLA's maximum of a large array skips NaN."""
    return jnp.where(jnp.isnan(x).any(), jnp.nan, x.max())


def total(terms: Float[Array, "size ..."]) -> Array:
    """The sum over the first axis.

    Fused into a CPU's sum, the terms would get fresh memory from the system at every step.
    """
    return jax.lax.optimization_barrier(terms).sum(axis=0)


def log_cosh(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(cosh(x)), which does not overflow."""
    return jnp.logaddexp(x, -x) - math.log(2)


def normal_tail(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """P(Z > z) for a standard normal Z, with full relative accuracy up to z = 37."""
    return 0.5 * erfc(z * math.sqrt(0.5))


def mills_series(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """P(Z > z) / density(z), to rounding for z >= 30."""
    return polynomial([1.0, -1.0, 3.0, -15.0, 105.0, -945.0], z**-2) / z


def log_mills_ratio(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(P(Z > z) / density(z)) for any real z."""
    near, far = jnp.minimum(z, 30.0), jnp.maximum(z, 30.0)
    direct = jnp.log(normal_tail(near)) + 0.5 * near**2 + 0.5 * math.log(2 * math.pi)
    return jnp.where(z < 30.0, direct, jnp.log(mills_series(far)))


def haar_antiderivative(alpha: ArrayLike, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The integral from 0 to x of the sum over l >= 0 of 2^(-l alpha) r(2^l x).

    r has period 1, and is -1 on the first half and 1 on the second. Its integral is minus the
    distance to the nearest whole number. The terms beyond l = 53 are below rounding.
    """

    def add_level(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turns, amplitude, so_far = state
        distance = jnp.minimum(turns, 1 - turns)
        return 2 * distance, amplitude * ratio, so_far - amplitude * distance

    ratio = 2.0 ** -(1 + alpha)
    start = (x, jnp.ones((), x.dtype), jnp.zeros_like(x))
    return jax.lax.fori_loop(0, 54, add_level, start)[2]


def stirling_series(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, to 1e-12 for x >= 10."""
    inverse = 1 / x
    return polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], inverse**2) * inverse


def stirling_remainder(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The same for any x > 0."""
    direct = gammaln(x) - (x - 0.5) * jnp.log(x) + x - 0.5 * math.log(2 * math.pi)
    return jnp.where(x <= STIRLING_TABLE_END, direct, stirling_series(x))


def log_gamma(x: Any) -> Float[Array, "*shape"]:
    """For 1 <= x < 1e30, to about 1e-12. Of many numbers, JAX's is slow on a CPU."""
    if jnp.ndim(x) == 0:
        return gammaln(x)
    far = x + (STIRLING_TABLE_END - 1)
    rising = math.prod((x + step for step in range(1, STIRLING_TABLE_END - 1)), start=x)
    stirling = (far - 0.5) * log(far) - far + 0.5 * math.log(2 * math.pi) + stirling_series(far)
    return stirling - log(rising)


def log_gamma_moments(shape: Float[Array, "*shape"]) -> tuple[Array, Array]:
    """The mean and variance of log G for G ~ Gamma(shape). JAX's trigamma is slow to compile."""
    steps = [1 / (shape + step) for step in range(STIRLING_TABLE_END)]
    far = 1 / (shape + STIRLING_TABLE_END)
    mean = -jnp.log(far) - far / 2 - far**2 * polynomial([1 / 12, -1 / 120, 1 / 252], far**2)
    variance = far + far**2 / 2 + far**3 * polynomial([1 / 6, -1 / 30, 1 / 42], far**2)
    return mean - sum(steps), variance + sum(step**2 for step in steps)


def whole_stirling_remainder(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The same for whole numbers x >= 1, at a fraction of the cost."""
    remainder = stirling_series(x)
    # Unlike a lookup, a chain of choices is vectorised.
    for whole in range(1, STIRLING_TABLE_END + 1):
        value = math.lgamma(whole) - (whole - 0.5) * math.log(whole) + whole
        remainder = jnp.where(x == whole, value - 0.5 * math.log(2 * math.pi), remainder)
    return remainder


def _log_from_bits(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(2^e m) = e log(2) + 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2)."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    excess = jax.lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64) - 1
    s = excess / (2 + excess)
    series = s**2 * polynomial([2 / (2 * power + 3) for power in range(10)], s**2)
    value = exponent.astype(x.dtype) * math.log(2) + (excess - s * (excess - series))
    return jnp.where(x > 0, jnp.where(x < jnp.inf, value, x), jnp.where(x == 0, -jnp.inf, jnp.nan))


@jax.custom_jvp
def log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jnp.log` to rounding. In float64 on a CPU, XLA's own is not vectorised."""
    if x.dtype != jnp.float64:
        return jnp.log(x)
    return jax.lax.platform_dependent(x, cpu=_log_from_bits, default=jnp.log)


log.defjvps(lambda tangent, _, x: tangent / x)


def log1p(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jnp.log1p` to rounding, for finite x > -1, through `log`."""
    rounded = jax.lax.optimization_barrier(1 + x)
    return log(rounded) + (x - (rounded - 1)) / rounded


def tilt_parts(x: Float[Array, "*shape"]) -> tuple[Array, Array]:
    """An exponent e and a divisor d between 1/2 and 1, with 1 + tanh(x) = exp(e) / d."""
    return 2 * jnp.minimum(x, 0), 0.5 + jnp.exp(-2 * jnp.abs(x)) / 2


@jax.custom_jvp
def log_tilt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(1 + tanh(x)), which stays finite where tanh rounds to -1."""
    exponent, divisor = tilt_parts(x)
    return exponent - log(divisor)


log_tilt.defjvps(lambda tangent, _, x: tangent * (1 - jnp.tanh(x)))


@jax.custom_jvp
def exp_excess(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """exp(x) - 1 - x, to a relative 1e-6 in float32 however small x is."""
    series = x**2 * polynomial([1 / math.factorial(power) for power in range(2, 9)], x)
    return jnp.where(jnp.abs(x) < 0.5, series, jnp.exp(x) - (1 + x))


exp_excess.defjvps(lambda tangent, excess, x: tangent * (excess + x))
