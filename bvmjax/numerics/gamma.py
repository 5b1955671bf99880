"""Gamma and Dirichlet variates, vectorised over concentrations and draws."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.numerics.special import polynomial
from bvmjax.numerics.variates import normal_from_words, open_uniform, word_pairs


def _log_acceptance(t: Array, d: Array) -> Array:
    """3 d (log(1 + t) - t + t^2/2 - t^3/3), by its series where the terms would cancel."""
    series = t**4 * polynomial([(-1) ** (j + 1) / j for j in range(4, 13)], t)
    direct = jnp.log(jnp.maximum(1 + t, 0)) - polynomial([0, 1, -1 / 2, 1 / 3], t)
    return 3 * d * jnp.where(jnp.abs(t) < 0.3, series, direct)


def _marsaglia_tsang(key: PRNGKeyArray, concentration: Array, draws: int) -> Array:
    """Gamma variates d (1 + z / sqrt(9 d))^3, d = concentration - 1/3, for concentration >= 1.

    Only the deviate z is float32, so a concentration of 1e15 keeps its spread.
    """
    shape = (draws, concentration.size)
    d = concentration[None] - 1 / 3
    step = jax.lax.rsqrt(9 * d)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, kept = state
        normal_words, uniform_words = word_pairs(jax.random.fold_in(key, attempt), shape)
        z = normal_from_words(normal_words)
        log_uniform = jnp.log(((uniform_words >> 9).astype(jnp.float32) + 0.5) * 2.0**-23)
        threshold = _log_acceptance(step.astype(jnp.float32) * z, d.astype(jnp.float32))
        # A NaN threshold accepts, so that bad input ends the loop and comes out as NaN.
        return attempt + 1, jnp.where(jnp.isinf(kept) & ~(log_uniform > threshold), z, kept)

    start = (jnp.uint32(0), jnp.full(shape, jnp.inf, jnp.float32))
    _, z = jax.lax.while_loop(lambda state: jnp.max(state[1]) == jnp.inf, propose, start)
    return d * (1 + step * z.astype(d.dtype)) ** 3


def gamma(
    key: PRNGKeyArray, concentration: Float[Array, " size"], draws: int
) -> tuple[Float[Array, "draws size"], Float[Array, "draws size"]]:
    """Gamma variates as a pair (g, s) that stands for g exp(s), which may underflow.

    Below 1, Gamma(a) is Gamma(a + 1) U^(1/a), and s is log(U) / a; elsewhere s is 0.
    Marsaglia and Tsang (2000), "A simple method for generating gamma variables".
    """
    gamma_key, shrink_key = jax.random.split(key)
    small = concentration < 1
    variates = _marsaglia_tsang(
        gamma_key, jnp.where(small, concentration + 1, concentration), draws
    )
    log_shrink = jnp.log(open_uniform(shrink_key, variates.shape)) / concentration[None]
    return variates, jnp.where(small[None], log_shrink, 0.0)


def dirichlet(
    key: PRNGKeyArray,
    concentration: Float[Array, " size"],
    draws: int,
    *,
    all_at_least_one: bool = False,
) -> Float[Array, "draws size"]:
    """Dirichlet variates, finite however small the concentrations.

    `all_at_least_one` promises that no concentration is below 1, which saves a third of the work.
    """
    variates, log_shrink = gamma(key, concentration, draws)
    if not all_at_least_one:
        variates *= jnp.exp(log_shrink - log_shrink.max(axis=1, keepdims=True))
    return variates * (1 / variates.sum(axis=1, keepdims=True))
