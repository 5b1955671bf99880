"""Uniform and normal variates from one 32-bit word each."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

# No normal variate is larger; the tails beyond hold 6e-8.
LARGEST_NORMAL = 5.42


def word_pairs(
    key: PRNGKeyArray, shape: tuple[int, ...]
) -> tuple[UInt32[Array, "*shape"], UInt32[Array, "*shape"]]:
    """Two arrays of random words, for the price of one where 64-bit integers exist."""
    if jax.dtypes.canonicalize_dtype(jnp.uint64) != jnp.uint64:
        first, second = jax.random.bits(key, (2, *shape), jnp.uint32)
        return first, second
    bits = jax.random.bits(key, shape, jnp.uint64)
    return (bits >> 32).astype(jnp.uint32), bits.astype(jnp.uint32)


def uniform_from_words(words: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Midpoints of 2^32 equal cells of (0, 1), so that float64 never gives 0 or 1."""
    return (words.astype(float) + 0.5) * 2.0**-32


def normal_from_words(words: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    """float32 normal quantiles at the midpoints of 2^24 equal cells of (0, 1).

    The law is exactly symmetric and within 2e-7 of the normal in Kolmogorov distance. It
    costs far less than `jax.random.normal` in float64.
    """
    odd = ((words >> 7) | 1).astype(jnp.int32) - 2**24
    normal = math.sqrt(2) * jax.lax.erf_inv(odd.astype(jnp.float32) * 2.0**-24)
    # Fused with float64 work it would get half the lanes, and a longer chain to wait on.
    return jax.lax.optimization_barrier(normal)


def open_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Uniform variates on (0, 1)."""
    return uniform_from_words(jax.random.bits(key, shape, jnp.uint32))


def standard_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Standard normal variates. A longer vector from the same key extends a shorter one."""
    return normal_from_words(jax.random.bits(key, shape, jnp.uint32)).astype(float)
