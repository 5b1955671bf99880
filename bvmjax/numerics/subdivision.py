"""Dividing the counts of groups among their cells."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bvmjax.numerics.counts import binomial


@final
class Subdivision(eqx.Module):
    """A multinomial within each group of neighbouring cells, with one binomial for each cut.

    A count starts in its group's first cell. A cut moves a share of a cell's count to a later
    cell, which stands for the second half of what the first stood for.
    """

    firsts: Int[Array, " groups"]
    sources: Int[Array, "blocks width"]
    targets: Int[Array, "blocks width"]
    shares: Float[Array, "blocks width"]
    size: int = eqx.field(static=True)

    def __init__(self, weights: np.ndarray, firsts: np.ndarray) -> None:
        """For cells of these weights, in groups that begin at `firsts`, from 0 on."""
        self.size, cells = weights.size, np.arange(weights.size)
        lengths = np.diff(firsts, append=self.size)
        ranks = cells - firsts.repeat(lengths)
        remaining = lengths.repeat(lengths) - ranks
        # Levels are padded to blocks of one width, so a single binomial sampler is compiled.
        width = max(1, (self.size - firsts.size) // 16)
        masses = weights.astype(float)
        levels: list[np.ndarray] = [np.zeros((3, 0))]
        for level in range(int(lengths.max() - 1).bit_length()):
            step = 2**level
            sources = cells[(ranks % (2 * step) == 0) & (step < remaining)]
            masses[sources] += (moved := masses[sources + step])
            shares = moved / np.where(masses[sources] > 0, masses[sources], 1.0)
            # The padding moves nothing, within a spare cell.
            padding = np.tile([[self.size], [self.size], [0]], -sources.size % width)
            levels.append(np.hstack([[sources, sources + step, shares], padding]))
        sources, targets, shares = np.hstack(levels[::-1]).reshape(3, -1, width)
        places = (each.astype(np.int32) for each in (firsts, sources, targets))
        self.firsts, self.sources, self.targets, self.shares = jax.device_put((*places, shares))

    def __call__(self, key: PRNGKeyArray, totals: Float[Array, " groups"]) -> Float[Array, " size"]:
        """The counts of the cells, given those of the groups."""

        def cut(counts: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
            block_key, sources, targets, shares = block
            held = counts[sources]
            moved = binomial(block_key, held, shares)
            return counts.at[sources].set(held - moved).at[targets].set(moved), None

        blocks = (jax.random.split(key, len(self.shares)), self.sources, self.targets, self.shares)
        counts, _ = jax.lax.scan(cut, jnp.zeros(self.size + 1).at[self.firsts].set(totals), blocks)
        return counts[:-1]
