"""Effective sample sizes and R-hat (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

They equal ArviZ's. BlackJAX's sort the draws so often that they cost as much as a quick chain.
"""

import contextlib
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from bvmjax.core import Scalar
from bvmjax.numerics.batching import one_at_a_time
from bvmjax.numerics.sorting import sort

_TAIL = 0.05

Chains = Float[Array, "chains length"]


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """BlackJAX mixes integers, booleans and floats, which a strict host program would refuse."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def _twice_ranks(values: Array, ordered: Array) -> Int[Array, " draws"]:
    """The sum of the first and the last place that each value has among the ordered ones."""
    first = jnp.searchsorted(ordered, values, side="left")
    ends = jnp.concatenate([ordered[1:] != ordered[:-1], jnp.ones(1, bool)])
    places = jnp.arange(values.size, dtype=first.dtype)
    return first + jax.lax.cummin(jnp.where(ends, places, values.size), reverse=True)[first]


def _normal_scores(values: Chains, ordered: Array) -> Chains:
    ranks = 1 + np.arange(2 * values.size) / 2
    scores = special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))
    return jnp.asarray(scores, values.dtype)[_twice_ranks(values.ravel(), ordered)].reshape(
        values.shape
    )


@one_at_a_time
def _autocovariances(centred: Float[Array, "series chains length"]) -> Array:
    """For each series and lag, the average over the chains."""
    length = centred.shape[-1]
    size = 2 ** math.ceil(math.log2(2 * length))
    spectrum = jnp.fft.rfft(centred, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return jnp.fft.irfft(power, size)[:, :length] / length


def _effective_size(chains: Chains, autocovariances: Array) -> Scalar:
    """By Geyer's initial monotone sequence. Chains that never move have none."""
    length = chains.shape[1]
    within = autocovariances[0] * length / (length - 1)
    total = autocovariances[0] + chains.mean(axis=1).var(ddof=1)
    correlations = (1 - (within - autocovariances) / total).at[0].set(1.0)
    even, odd = correlations[: length - length % 2].reshape(-1, 2).T
    pairs = jax.lax.cummin(even + odd)
    # The first pair that is left out still gives its even lag, if that is positive.
    kept = jnp.sum(pairs > 0)
    next_even = even[jnp.minimum(kept, even.size - 1)]
    last = jnp.where(kept < even.size, jnp.maximum(next_even, 0), 0.0)
    time = jnp.maximum(2 * jnp.maximum(pairs, 0).sum() - 1 + last, 1 / math.log10(chains.size))
    return jnp.where((chains != chains[:, :1]).any(), chains.size / time, 0.0)


def _r_hat(chains: Chains) -> Scalar:
    length = chains.shape[1]
    between, within = chains.mean(axis=1).var(ddof=1), chains.var(axis=1, ddof=1).mean()
    return jnp.sqrt(between / within + (length - 1) / length)


@jax.jit
def measure(chains: Chains) -> dict[str, Scalar]:
    """`ess_tail`, `ess_bulk` and the rank-normalised split `r_hat`."""
    half = chains.shape[1] // 2
    halves = chains[:, : 2 * half].reshape(-1, half)
    ordered, last = sort(halves.ravel()), halves.size - 1
    folded = jnp.abs(halves - (ordered[last // 2] + ordered[(last + 1) // 2]) / 2)
    scores = jax.vmap(_normal_scores)(
        jnp.stack([halves, folded]), jnp.stack([ordered, sort(folded.ravel())])
    )
    beyond = int(_TAIL * last)
    tails = (halves <= ordered[beyond], halves >= ordered[last - beyond])
    series = jnp.stack([scores[0], *(tail.astype(halves.dtype) for tail in tails)])
    centred = series - series.mean(axis=2, keepdims=True)
    sizes = jax.vmap(_effective_size)(series, _autocovariances(centred))
    measures = {
        "ess_tail": sizes[1:].min(),
        "ess_bulk": sizes[0],
        "r_hat": jnp.maximum(*jax.vmap(_r_hat)(scores)),
    }
    return {name: jnp.where(jnp.isnan(halves).any(), jnp.nan, x) for name, x in measures.items()}
