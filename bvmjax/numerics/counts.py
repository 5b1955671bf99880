"""Binomial and multinomial variates whose cost does not grow with the number of trials."""

import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bvmjax.numerics.checks import require_float64
from bvmjax.numerics.special import log, log1p, whole_stirling_remainder
from bvmjax.numerics.trees import child_sums
from bvmjax.numerics.variates import standard_normal

# Transformed rejection is valid from this mean on.
_SMALL_MEAN = 10.0
LARGE_MEAN = 100.0


def _by_inversion(key: PRNGKeyArray, trials: Array, p: Array) -> Array:
    """Walk up the CDF, for a small mean."""
    odds = p / (1 - p)

    def pending(state: tuple[Array, Array, Array]) -> Array:
        _, mass, excess = state
        return (excess > 0) & (mass > 1e-20)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, excess = state
        mass = mass * odds * (trials - count) / (count + 1)
        return jnp.where(pending(state) & (mass > 0), count + 1, count), mass, excess - mass

    mass = jnp.exp(trials * log1p(-p))
    start = (jnp.zeros_like(p), mass, jax.random.uniform(key, p.shape) - mass)
    return jax.lax.while_loop(lambda state: pending(state).any(), step, start)[0]


def _log_gamma_excess(start: Array, offset: Array) -> Array:
    """log Gamma(start + offset) - log Gamma(start) - offset (log(start) - 1).

    Its terms are of the order of `offset`; those of log Gamma at 1e15 would leave no digit.
    """
    end = start + offset
    remainder = whole_stirling_remainder(end) - whole_stirling_remainder(start)
    return (end - 0.5) * log1p(offset / start) + remainder


def _by_rejection(key: PRNGKeyArray, trials: Array, p: Array, wanted: Array) -> Array:
    """The algorithm BTRS of Hörmann (1993), "The generation of binomial random variates"."""
    sd = jnp.sqrt(trials * p * (1 - p))
    b = 1.15 + 2.53 * sd
    a = -0.0873 + 0.0248 * b + 0.01 * p
    mode = jnp.floor((trials + 1) * p)
    log_slope = log(p * (trials - mode + 1) / ((1 - p) * (mode + 1)))

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, kept = state
        u, v = jax.random.uniform(jax.random.fold_in(key, attempt), (2, *p.shape))
        edge = 0.5 - jnp.abs(u - 0.5)
        count = jnp.floor((2 * a / edge + b) * (u - 0.5) + (trials * p + 0.5))
        offset = jnp.clip(count, 0, trials) - mode
        log_mass_ratio = (
            offset * log_slope
            - _log_gamma_excess(mode + 1, offset)
            - _log_gamma_excess(trials - mode + 1, -offset)
        )
        log_height = log(v * (2.83 + 5.1 / b) * sd / (a / edge**2 + b))
        rejected = (count < 0) | (count > trials) | (log_height > log_mass_ratio)
        return attempt + 1, jnp.where((kept < 0) & ~rejected, count, kept)

    start = (jnp.uint32(0), jnp.where(wanted, -jnp.ones_like(p), 0.0))
    return jax.lax.while_loop(lambda state: (state[1] < 0).any(), propose, start)[1]


def binomial(
    key: PRNGKeyArray, trials: ArrayLike, probability: ArrayLike
) -> Float[Array, "*shape"]:
    """Binomial variates, as whole float64 numbers, for up to 1e15 trials."""
    require_float64("drawing counts")
    trials, probability = jnp.broadcast_arrays(
        jnp.asarray(trials, float), jnp.asarray(probability, float)
    )
    inversion_key, rejection_key = jax.random.split(key)
    p = jnp.minimum(probability, 1 - probability)
    small = trials * p < _SMALL_MEAN
    count = jnp.where(
        small,
        _by_inversion(inversion_key, jnp.where(small, trials, 0.0), p),
        _by_rejection(rejection_key, trials, p, ~small),
    )
    return jnp.where(probability > 0.5, trials - count, count)


def multinomial(
    key: PRNGKeyArray, trials: ArrayLike, weights: Float[Array, " size"]
) -> Float[Array, " size"]:
    """Multinomial counts with probabilities proportional to `weights`, zeros included.

    The trials pass down a binary tree by binomial splits. Its nodes are visited in blocks of
    one width, so a single binomial sampler is compiled whatever the depth.
    """
    width = max(1, weights.size // 16)
    blocks = max(1, math.ceil((weights.size - 1) / width))
    internal = blocks * width
    sums = child_sums(jnp.pad(weights, (0, internal + 1 - weights.size)))
    total = sums.sum(axis=1)
    left_share = sums[:, 0] / jnp.where(total == 0, 1.0, total)

    # The first block holds its own ancestors. Each repeat of it, under one key, settles a level.
    repeats = width.bit_length() - 1

    def split_block(step: Array, counts: Array) -> Array:
        block = jnp.maximum(step - repeats, 0)
        parents = jax.lax.dynamic_slice_in_dim(counts, block * width, width)
        share = jax.lax.dynamic_slice_in_dim(left_share, block * width, width)
        left = binomial(jax.random.fold_in(key, block), parents, share)
        children = jnp.stack([left, parents - left], axis=1).ravel()
        return jax.lax.dynamic_update_slice_in_dim(counts, children, 2 * block * width + 1, 0)

    counts = jnp.zeros(2 * internal + 1).at[0].set(jnp.asarray(trials, float))
    counts = jax.lax.fori_loop(0, repeats + blocks, split_block, counts)
    return counts[internal : internal + weights.size]


def large_binomial_quantile(trials: Array, p: Array, z: Array) -> Array:
    """The binomial quantile at the normal score z, by its expansion in powers of 1 / sd.

    Where both outcomes have a mean of `LARGE_MEAN` or more, the CDF is right to 1e-6.
    """
    q = 1 - p
    pq, square = p * q, z * z
    sd = jnp.sqrt(trials * pq)
    first = (2 + 2 * p + (q - p) * square) / 6
    second = z * (14 * pq - 2 - (1 + 2 * pq) * square) / 72
    third = (p - q) * (2 + pq) * (16 - square * (7 + 3 * square)) / 1620
    return jnp.floor(trials * p + (sd * z + first + (second + third / sd) / sd)).clip(0, trials)


def large_multinomial(
    key: PRNGKeyArray, trials: ArrayLike, weights: Float[Array, " size"]
) -> Float[Array, " size"]:
    """`multinomial` with no rejection, where every mean is at least `LARGE_MEAN`."""
    require_float64("drawing counts")
    # Each level folds the end of the one below onto its start, so no array is interleaved.
    levels = [weights]
    while (size := levels[-1].size) > 1:
        kept = math.ceil(size / 2)
        levels.append(levels[-1][:kept] + jnp.pad(levels[-1][kept:], (0, size % 2)))

    scores = standard_normal(key, weights.shape)
    counts = jnp.asarray(trials, float)[None]
    for parents, children in itertools.pairwise(reversed(levels)):
        pairs = children.size - parents.size
        share = children[parents.size :] / parents[:pairs]
        moved = large_binomial_quantile(counts[:pairs], share, scores[parents.size : children.size])
        # Without the barrier XLA computes a level again for each of its children.
        moved = jax.lax.optimization_barrier(moved)
        counts = jnp.concatenate([counts[:pairs] - moved, counts[pairs:], moved])
    return counts
