"""A density that is Hölder continuous and nowhere smoother.

Its logarithm is h(x) = sum_(l >= 1) r^l cos(2^l pi x) / 2 with r = 2^-smoothness, up to a
constant. No grid resolves it, but it is self-similar: on either half of [0, 1],

    h((y + digit) / 2) = r cos(pi (y + digit)) / 2 + r h(y).

So on a dyadic panel of depth d, h is a smooth function plus r^d times a copy of h, and one
rule for the joint law of (y, h(y)) integrates over every panel, with all terms of the series.
"""

import functools
import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from bvmjax.core import Scalar
from bvmjax.numerics.checks import require
from bvmjax.numerics.quadrature import interpolation_matrix, legendre_rule
from bvmjax.truths.densities import AbstractDensityTruth

_BINARY_DIGITS = 54


@functools.cache
def _graph_rule(smoothness: float, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes y_i and u_j, and weights W_ij, with sum W_ij g(y_i, u_j) = integral of g(y, h(y))."""
    ratio = 2**-smoothness
    bound = ratio / (2 * (1 - ratio))
    y, y_weights = legendre_rule(order)
    t, t_weights = legendre_rule(3 * order // 2)
    u = bound * (2 * t - 1)
    halves = np.stack([y, y + 1])
    move_y = interpolation_matrix(y, halves / 2)
    moved_u = ratio * (np.cos(np.pi * halves)[..., None] / 2 + u)
    move_u = interpolation_matrix(t, (moved_u / bound + 1) / 2)

    # The weights are the fixed point of the self-similarity; errors shrink by r^2 or 1/2 a step.
    weights = np.outer(y_weights, t_weights)
    for _ in range(60 + math.ceil(30 / smoothness)):
        weights = np.einsum("bpi,bpj->ij", move_y, np.einsum("pq,bpqj->bpj", weights, move_u))
        weights /= weights.sum()
    return y, u, weights


@final
class RoughDensity(AbstractDensityTruth):
    """f0(x) is proportional to exp(sum over l >= 1 of 2^(-l smoothness) cos(2^l pi x) / 2)."""

    smoothness: float = eqx.field(static=True)
    resolution: int = eqx.field(static=True, default=32, kw_only=True)

    def __check_init__(self) -> None:
        require(0.05 <= self.smoothness <= 50, "smoothness must be between 0.05 and 50")

    @property
    def _ratio(self) -> float:
        return 2**-self.smoothness

    def _leading_terms(self, left: np.ndarray, depth: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The terms l <= depth of h at left + 2^-depth y, for each panel and node."""
        total = np.zeros((left.size, y.size))
        for level in range(1, depth.max() + 1):
            turns = (left * 2.0 ** (level - 1) % 1)[:, None] + np.outer(
                2.0 ** (level - 1 - depth), y
            )
            total[depth >= level] += (
                self._ratio**level / 2 * np.cos(2 * np.pi * turns[depth >= level])
            )
        return total

    def rule(self) -> tuple[Array, Array, Array]:
        y, u, weights = _graph_rule(self.smoothness, self.resolution)
        left, depth = self._panels()
        width = 0.5**depth
        x = left[:, None] + np.outer(width, y)
        # The barrier stops XLA from evaluating the whole rule, slowly, while it compiles.
        leading, width = jax.lax.optimization_barrier((self._leading_terms(left, depth, y), width))
        copy = jnp.asarray(np.outer(self._ratio**depth, u))
        f = jnp.exp(leading[:, :, None] + copy[:, None, :])
        return jnp.asarray(x)[:, :, None], f, width[:, None, None] * weights[None]

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        def add_term(level: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            turns, total = state
            amplitude = self._ratio ** level.astype(total.dtype) / 2
            return 2 * turns % 1, total + amplitude * jnp.cos(2 * jnp.pi * turns)

        terms = math.ceil(60 / self.smoothness)
        _, log_density = jax.lax.fori_loop(1, terms + 1, add_term, (x, jnp.zeros_like(x)))
        return jnp.exp(log_density) / self._normaliser()

    def cdf(self, x: ArrayLike) -> Scalar:
        return self._mass_below(jnp.clip(jnp.asarray(x, float), 0, 1)) / self._mass_below(
            jnp.ones(())
        )

    def _mass_below(self, x: Scalar) -> Scalar:
        """Descend to x through its binary digits, and add each left half that is passed."""
        y, u, weights = _graph_rule(self.smoothness, self.resolution)
        depth = np.arange(1, _BINARY_DIGITS + 1)
        amplitudes = self._ratio**depth
        panel_weights = 0.5 ** depth[:, None] * (np.exp(np.outer(amplitudes, u)) @ weights.T)
        halves = np.stack([y, y + 1])
        to_halves, wave = interpolation_matrix(y, halves / 2), np.cos(np.pi * halves) / 2

        def descend(state: tuple[Array, Array], level: tuple[Array, Array]) -> tuple:
            rest, leading = state
            amplitude, panel_weight = level
            left, right = jnp.tensordot(to_halves, leading, axes=1) + amplitude * wave
            passes = rest >= 0.5
            mass = jnp.where(passes, jnp.sum(panel_weight * jnp.exp(left)), 0.0)
            return (2 * rest - passes.astype(rest.dtype), jnp.where(passes, right, left)), mass

        levels = (jnp.asarray(amplitudes), jnp.asarray(panel_weights))
        return jax.lax.scan(descend, (x, jnp.zeros(y.size)), levels)[1].sum()
