"""Equal bins of several sizes, through their common refinement."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax.numerics.checks import require


def common_edges(sizes: Sequence[int]) -> np.ndarray:
    """The edges of the coarsest partition that refines `size` equal bins for each of `sizes`."""
    # Division is correctly rounded, so equal fractions give equal floats.
    return np.unique(np.concatenate([np.arange(size + 1) / size for size in sizes]))


@functools.lru_cache(maxsize=8)
def _bin_ends(drawn: tuple[int, ...], sizes: tuple[int, ...]) -> np.ndarray:
    """Where, among the edges for the sizes `drawn`, lie those for each of `sizes` but 0."""
    ends = np.concatenate([np.arange(1, size + 1) / size for size in sizes])
    edges = common_edges(drawn)
    places = np.searchsorted(edges, ends)
    require(
        edges[places] == ends,
        f"counts that were drawn for {drawn} bins do not determine those in {sizes} bins",
    )
    return places.astype(np.int32)


def bin_totals(cells: Array, drawn: tuple[int, ...], sizes: tuple[int, ...]) -> Array:
    """From whole numbers between `common_edges(drawn)`, the totals for `sizes`, end to end."""
    if sizes == drawn and len(sizes) == 1:
        return cells
    # Sums of whole numbers are exact, so the order of additions on a GPU cannot matter.
    through = jnp.cumsum(cells)[_bin_ends(drawn, sizes) - 1]
    first = np.zeros(sum(sizes), bool)
    first[np.cumsum(sizes) - sizes] = True
    return through - jnp.where(first, 0, jnp.roll(through, 1))


def cell_of(x: Array, sizes: tuple[int, ...]) -> Array:
    """The cell between `common_edges(sizes)` that holds each x in [0, 1)."""
    largest = max(sizes)
    if all(largest % size == 0 for size in sizes):
        return jnp.floor(x * largest).astype(jnp.int32)
    # Edges are at least 1 / largest^2 apart, so a slot of this table holds at most one.
    edges, slots = common_edges(sizes), 2 ** (largest**2).bit_length()
    table = np.searchsorted(edges, np.arange(slots) / slots, "right").astype(np.int32) - 1
    first = jnp.asarray(table)[jnp.floor(x * slots).astype(jnp.int32)]
    return first + (x >= jnp.asarray(edges)[first + 1]).astype(jnp.int32)
