"""JAX's default generator, Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011), unrolled.

On a CPU, JAX runs its rounds as a loop over whole arrays. In one piece they give the same bits
three times as fast, and compile sooner.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)

Key = UInt32[Array, "2"]


@jax.jit
def _encrypt(key: Key, counters: Array) -> tuple[Array, Array]:
    """The two words for each counter below 2^32."""
    parts = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    first, second = jnp.broadcast_to(parts[0], counters.shape), counters + parts[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            first += second
            second = first ^ ((second << turn) | (second >> (32 - turn)))
        first += parts[group % 3]
        second += parts[(group + 1) % 3] + np.uint32(group)
    return first, second


def _counters(shape: tuple[int, ...]) -> Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _fold_in(key: Key, data: Any) -> Array:
    shape = (*data.shape, 2)
    first, second = _encrypt(key, jnp.broadcast_to(data.astype(np.uint32)[..., None], shape))
    # Without the barriers XLA repeats the rounds within each use of the result.
    is_first = jax.lax.broadcasted_iota(np.uint32, shape, data.ndim) == 0
    return jax.lax.optimization_barrier(jnp.where(is_first, first, second))


def _bits(key: Key, width: int, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) > 2**32:
        return threefry_prng_impl.random_bits(key, width, shape)
    first, second = _encrypt(key, _counters(shape))
    kind: Any = np.dtype(f"uint{width}")
    joined = (first.astype(kind) << 32) | second.astype(kind) if width == 64 else first ^ second
    return jax.lax.optimization_barrier(joined.astype(kind))


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="unrolled_threefry",
    tag="unrolled",
)


def unrolled(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key with the stream that a `threefry2x32` one has under `jax_threefry_partitionable`.

    `jax.random.poisson` refuses it, so it must not reach a user's code.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)
