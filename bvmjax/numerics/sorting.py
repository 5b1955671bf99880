"""Sorting floats through integers, which XLA sorts 4 to 20 times faster on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def _reverse_negatives(bits: Array) -> Array:
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def sort(values: Float[Array, " size"]) -> Float[Array, " size"]:
    """The values in increasing order. A NaN goes to one of the ends. Not differentiable."""
    bits = jax.lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}"))
    ordered = jax.lax.sort(_reverse_negatives(bits), is_stable=False)
    return jax.lax.bitcast_convert_type(_reverse_negatives(ordered), values.dtype)
