"""Laws of independent coordinates that can be sampled and give cumulants of quadratics."""

import abc
import functools
import math
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.numerics.checks import require_float64
from bvmjax.numerics.cumulants import ORDER, cumulants_from_rule
from bvmjax.numerics.quadrature import legendre_rule
from bvmjax.numerics.special import log, log1p, log_mills_ratio, mills_series, normal_tail, total
from bvmjax.numerics.variates import normal_from_words, open_uniform, uniform_from_words, word_pairs

LEGENDRE_NODES = 32
# The quadrature ends where the density has fallen by exp(-_REACH^2 / 2), about 1e-12.
_REACH = 7.5
# The nodes of this many coordinates stay in the cache.
_BLOCK = 512


class AbstractCoordinates(eqx.Module):
    """The law of a vector x with independent coordinates."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, draws: int) -> Float[Array, "size draws"]:
        """Independent draws of x, one in each column."""

    @abc.abstractmethod
    def cumulants(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        """The first six cumulants of linear x + square x^2, for each coordinate."""

    def cumulants_of_sum(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        """The first six cumulants of the sum of those terms."""
        size = jnp.size(linear)
        blocks = math.ceil(size / _BLOCK)
        if blocks < 2:
            return [cumulant.sum() for cumulant in self.cumulants(linear, square)]
        width = math.ceil(size / blocks)

        def of_block(first: Array) -> list[Array]:
            start = jnp.minimum(first, size - width)
            law, weights = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, start, width) if jnp.ndim(x) else x,
                (self, linear),
            )
            is_new = start + jnp.arange(width) >= first
            return [each.sum(where=is_new) for each in law.cumulants(weights, square)]

        return [each.sum() for each in jax.lax.map(of_block, width * jnp.arange(blocks))]


@final
class Normal(AbstractCoordinates):
    """Normal coordinates."""

    mean: Float[Array, " size"]
    sd: Float[Array, " size"]

    def sample(self, key: PRNGKeyArray, draws: int) -> Float[Array, "size draws"]:
        words = jnp.concatenate(word_pairs(key, (self.mean.size, math.ceil(draws / 2))), axis=1)
        noise = normal_from_words(words[:, :draws]).astype(float)
        return self.mean[:, None] + self.sd[:, None] * noise

    def _cumulant_parts(self, linear: Array, square: float) -> tuple[Array, Array, Array, Array]:
        """A term is c + b Z + a Z^2. Its mean is c + a, and its cumulant r >= 2 is

        2^(r-1) (r-1)! a^(r-2) (a^2 + r b^2 / 4) = constant_r + slope_r b^2.
        """
        a = square * self.sd**2
        b = self.sd * (linear + 2 * square * self.mean)
        c = (linear + square * self.mean) * self.mean
        orders = range(2, ORDER + 1)
        factors = [2 ** (r - 1) * math.factorial(r - 1) * a ** (r - 2) for r in orders]
        constants = jnp.stack([factor * a**2 for factor in factors])
        slopes = jnp.stack([factor * r / 4 for r, factor in zip(orders, factors, strict=True)])
        return c + a, constants, slopes, b**2

    def cumulants(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        mean, constants, slopes, b_squared = self._cumulant_parts(linear, square)
        return [mean, *(constants + slopes * b_squared[None])]

    def cumulants_of_sum(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        # Replications share the slopes, so a batch of them is one matrix product.
        mean, constants, slopes, b_squared = self._cumulant_parts(linear, square)
        return [total(mean), *(constants.sum(axis=1) + slopes @ b_squared)]


class _InverseCdf(NamedTuple):
    """The inverse CDFs of truncated normal laws, one for each row of its argument."""

    lower: Array
    upper: Array
    mode: Array
    step: Array
    shift: Array
    beyond_right: Array
    mass: Array
    by_hazard: Array
    hazard: Array
    slope: Array
    share_of_tail: Array

    def __call__(self, uniform: Array) -> Array:
        score = -ndtri(self.beyond_right + (1 - uniform) * self.mass)
        # Far out, or over a short stretch, the hazard is linear to 1e-8: solve a quadratic.
        integral = -log1p(-uniform * self.share_of_tail)
        root = 2 * integral / (self.hazard + jnp.sqrt(self.hazard**2 + 2 * self.slope * integral))
        offset = jnp.where(self.by_hazard, root, score) + self.shift
        return jnp.clip(self.mode + self.step * offset, self.lower, self.upper)


@final
class TruncatedNormal(AbstractCoordinates):
    """Normal coordinates restricted to [lower, upper], right however far in a tail that lies."""

    mean: Float[Array, " size"]
    sd: Float[Array, " size"]
    lower: Float[Array, " size"]
    upper: Float[Array, " size"]

    def __check_init__(self) -> None:
        require_float64("the truncated normal law")

    def _standardised(self) -> tuple[Array, Array, Array, Array]:
        """Write x = mode + step * offset, mirrored so that the interval leans to the right.

        Also returns the normal score of its left end, and its width in standard deviations.
        Offsets from the mode keep the digits that a score of 1e8 would lose.
        """
        mirrored = self.mean - self.lower > self.upper - self.mean
        left = jnp.where(mirrored, self.mean - self.upper, self.lower - self.mean) / self.sd
        mode = jnp.clip(self.mean, self.lower, self.upper)
        step = jnp.where(mirrored, -self.sd, self.sd)
        return mode, step, left, (self.upper - self.lower) / self.sd

    def log_mass(self) -> Array:
        """The logarithm of the mass that the whole normal law has in the interval."""
        _, _, left, width = self._standardised()
        near, far = jnp.minimum(left, 30.0), jnp.maximum(left, 30.0)
        direct = normal_tail(near) - normal_tail(near + width)
        # Beyond that, the tail is its density times Mills' ratio.
        kept = 1 - far / (far + width) * jnp.exp(-width * (far + width / 2))
        return jnp.where(left < 30, 0.0, -(far**2 + math.log(2 * math.pi)) / 2) + log(
            jnp.where(left < 30, direct, mills_series(far) * kept)
        )

    def inverse_cdf(self) -> _InverseCdf:
        """The map from uniform variates to draws, with its constants worked out."""
        mode, step, left, width = self._standardised()
        beyond_right = normal_tail(self._right(left, width))
        hazard = jnp.exp(-log_mills_ratio(left))
        slope = jnp.clip(hazard * (hazard - left), 1e-3, 1.0)
        by_hazard = (left > 30) | (width < 1e-4)
        constants = _InverseCdf(
            lower=self.lower,
            upper=self.upper,
            mode=mode,
            step=step,
            shift=jnp.where(by_hazard, jnp.minimum(left, 0), -jnp.maximum(left, 0)),
            beyond_right=beyond_right,
            mass=normal_tail(left) - beyond_right,
            by_hazard=by_hazard,
            hazard=hazard,
            slope=slope,
            share_of_tail=-jnp.expm1(-width * (hazard + slope * width / 2)),
        )
        return jax.tree.map(lambda constant: constant[:, None], constants)

    @staticmethod
    def _right(left: Array, width: Array) -> Array:
        return jnp.where(jnp.isinf(width), jnp.inf, left + width)

    def sample(self, key: PRNGKeyArray, draws: int) -> Float[Array, "size draws"]:
        return self.inverse_cdf()(open_uniform(key, (self.mean.size, draws)))

    def rule(self) -> tuple[Float[Array, "nodes size"], Float[Array, "nodes size"]]:
        """Quadrature nodes and weights over the stretch that holds the mass."""
        mode, step, left, width = self._standardised()
        mode_score = jnp.maximum(left, 0)
        first = jnp.clip(left, -_REACH, 0)
        reach = _REACH**2 / (mode_score + jnp.hypot(mode_score, _REACH))
        last = jnp.minimum(self._right(jnp.minimum(left, 0), width), reach)
        nodes, weights = legendre_rule(LEGENDRE_NODES)
        offset = first[None] + (last - first)[None] * nodes[:, None]
        mass = weights[:, None] * jnp.exp(-offset * (mode_score[None] + offset / 2))
        return mode[None] + step[None] * offset, mass / mass.sum(axis=0, keepdims=True)

    def cumulants(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        x, weights = self.rule()
        return cumulants_from_rule((linear[None] + square * x) * x, weights)


@final
class TwoPiece(AbstractCoordinates):
    """A mixture of two truncated normal laws."""

    first: TruncatedNormal
    second: TruncatedNormal
    first_probability: Float[Array, " size"]

    def sample(self, key: PRNGKeyArray, draws: int) -> Float[Array, "size draws"]:
        choice, uniform = map(uniform_from_words, word_pairs(key, (self.first.mean.size, draws)))
        choose = functools.partial(jnp.where, choice < self.first_probability[:, None])
        return jax.tree.map(choose, self.first.inverse_cdf(), self.second.inverse_cdf())(uniform)

    def cumulants(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        first_x, first_weights = self.first.rule()
        second_x, second_weights = self.second.rule()
        share = self.first_probability[None]
        x = jnp.concatenate([first_x, second_x])
        weights = jnp.concatenate([share * first_weights, (1 - share) * second_weights])
        return cumulants_from_rule((linear[None] + square * x) * x, weights)
