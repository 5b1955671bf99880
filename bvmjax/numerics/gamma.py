"""Gamma and Dirichlet variates, vectorised over concentrations and draws.

Rejection sampling makes a whole array wait for its unluckiest element. Here a normal variate is
sent through the gamma quantile function instead, in a fixed number of operations.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.polynomial import chebyshev
from scipy import special

from bvmjax.numerics.special import chebyshev_series
from bvmjax.numerics.variates import LARGEST_NORMAL, normal_from_words, word_pairs

_SCORE_TERMS, _SPREAD_TERMS = 24, 12


@functools.cache
def _correction_table() -> np.ndarray:
    """Chebyshev coefficients of c(z, s), in the score z and in s = a^(-1/2) on [0, 1].

    c is what the Wilson-Hilferty form lacks: the quantile is a (1 + s (z + c) / 3)^3.
    """
    score_nodes, spread_nodes = chebyshev.chebpts1(_SCORE_TERMS), chebyshev.chebpts1(_SPREAD_TERMS)
    z, s = LARGEST_NORMAL * score_nodes[:, None], (spread_nodes + 1) / 2
    correction = 3 / s * (np.cbrt(special.gammaincinv(s**-2, special.ndtr(z)) * s**2) - 1) - z
    in_score = chebyshev.chebfit(score_nodes, correction, _SCORE_TERMS - 1)
    return chebyshev.chebfit(spread_nodes, in_score.T, _SPREAD_TERMS - 1).T


def gamma_quantile(concentration: Float[Array, ""], z: Float[Array, " draws"]) -> Array:
    """The quantile of Gamma(a), a >= 1, at normal scores z, to 4e-7 in probability.

    Only z + c has the precision of z, so a concentration of 1e15 keeps its spread in float32.
    """
    s = jax.lax.rsqrt(concentration)
    basis = [jnp.ones_like(s), 2 * s - 1]
    while len(basis) < _SPREAD_TERMS:
        basis.append(2 * basis[1] * basis[-1] - basis[-2])
    table = _correction_table().astype(s.dtype)
    coefficients = jnp.dot(table, jnp.stack(basis), precision="highest").astype(z.dtype)
    # In a loop of its own, the series fills float32's vectors.
    correction = jax.lax.optimization_barrier(chebyshev_series(coefficients, z / LARGEST_NORMAL))
    return concentration * (1 + s / 3 * (z.astype(s.dtype) + correction.astype(s.dtype))) ** 3


def gamma(
    key: PRNGKeyArray, concentration: Float[Array, " size"], draws: int
) -> tuple[Float[Array, "size draws"], Float[Array, "size draws"]]:
    """Gamma variates as a pair (g, t) that stands for g exp(t), which may underflow.

    Below 1, Gamma(a) is Gamma(a + 1) U^(1/a), and t is log(U) / a; elsewhere t is 0.
    """
    normal_words, uniform_words = word_pairs(key, (concentration.size, draws))
    small = concentration < 1
    boosted = jnp.where(small, concentration + 1, concentration)
    variates = jax.vmap(gamma_quantile)(boosted, normal_from_words(normal_words))
    log_uniform = jnp.log(((uniform_words >> 9).astype(jnp.float32) + 0.5) * 2.0**-23)
    power = jnp.where(small, 1 / concentration, 0.0)
    return variates, log_uniform.astype(power.dtype) * power[:, None]


def dirichlet(
    key: PRNGKeyArray,
    concentration: Float[Array, " size"],
    draws: int,
    *,
    all_at_least_one: bool = False,
) -> Float[Array, "size draws"]:
    """Dirichlet variates, one in each column, finite however small the concentrations.

    A concentration of 0 gives the weight 0. `all_at_least_one` promises that no other is below 1,
    which saves work.
    """
    variates, log_shrink = gamma(key, concentration, draws)
    if not all_at_least_one:
        largest = jax.lax.optimization_barrier(log_shrink.max(axis=0, keepdims=True))
        # A fused multiply-add would not give exactly 0 for the largest, and it may be -1e300.
        variates *= jnp.exp(jnp.where(log_shrink < largest, log_shrink - largest, 0.0))
    # Without barriers XLA computes the variates again for each use.
    variates = jax.lax.optimization_barrier(variates * jnp.sign(concentration)[:, None])
    return variates / variates.sum(axis=0, keepdims=True)
