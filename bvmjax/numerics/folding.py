"""Sums of logarithms, at one logarithm for several terms.

Each function gives a shorter vector, whose entries are sums over the same few places.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvmjax.numerics import special

Terms = Float[Array, " size"]
Folded = Float[Array, " folded"]

# A product of so many overflows float32 only where their geometric mean exceeds 4e9.
_FOLDS = 4


def _parts(values: Terms, neutral: float) -> list[Folded]:
    padded = jnp.pad(values, (0, -values.size % _FOLDS), constant_values=neutral)
    return list(padded.reshape(_FOLDS, -1))


def fold(terms: Terms) -> Folded:
    """Of the terms as they are."""
    first, *others = _parts(terms, 0.0)
    return sum(others, first)


@jax.custom_jvp
def log(factors: Terms) -> Folded:
    """Of their logarithms."""
    first, *others = _parts(factors, 1.0)
    return special.log(math.prod(others, start=first))


log.defjvps(lambda tangent, _, factors: fold(tangent / factors))


@jax.custom_jvp
def log_tilt(x: Terms) -> Folded:
    """Of `special.log_tilt`."""
    exponents, divisors = special.tilt_parts(x)
    return fold(exponents) - log(divisors)


log_tilt.defjvps(lambda tangent, _, x: fold(tangent * (1 - jnp.tanh(x))))
