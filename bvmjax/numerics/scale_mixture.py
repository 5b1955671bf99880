"""The posterior of a normal mean under a Student-t prior, as a mixture of normal laws."""

from collections.abc import Callable
from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.numerics.cumulants import ORDER, cumulants_from_moments, moments_from_cumulants
from bvmjax.numerics.distributions import AbstractCoordinates, Normal
from bvmjax.numerics.variates import normal_from_words, uniform_from_words, word_pairs


def normal_update(observed: Array, noise_variance: Array, prior_variance: Array) -> Normal:
    """The posterior of x given observed ~ N(x, noise_variance), for x ~ N(0, prior_variance)."""
    shrinkage = 1 / (1 + noise_variance / prior_variance)
    return Normal(shrinkage * observed, jnp.sqrt(shrinkage * noise_variance))


@final
class StudentPosterior(AbstractCoordinates):
    """The law of x given observed ~ N(x, noise_variance), for x / scale Student-t with `nu`.

    The prior is N(0, scale^2 / p) with p ~ Gamma(nu / 2, rate nu / 2). The trapezoid rule in
    log p reproduces its density to a relative error of 1e-7, so the posterior is a finite
    normal mixture, bimodal or not. Its components are visited in turn and never stored.
    """

    observed: Float[Array, " size"]
    noise_variance: Float[Array, " size"]
    scale: Float[Array, " size"]
    nu: Float[Array, ""]

    def _fold[State](self, visit: Callable[[State, Array, Array], State], start: State) -> State:
        """Call visit(state, log weight, prior variance) for each component."""
        # Given x, p is Gamma((nu + 1) / 2): cover it down to exp(-20) for every plausible x.
        shape = (self.nu + 1) / 2
        margin = 20 / shape + jnp.sqrt(40 / shape)
        farthest = jnp.max((jnp.abs(self.observed) + 8 * self.noise_variance**0.5) / self.scale)
        top = jnp.log1p(1 / self.nu) + jnp.log1p(margin)
        bottom = jnp.log((self.nu + 1) / (self.nu + farthest**2)) - margin
        step = jax.lax.rsqrt(shape + 4)
        count = jnp.nan_to_num((top - bottom) / step + 1, posinf=0.0).astype(jnp.int32)

        def visit_component(index: Array, state: State) -> State:
            log_precision = top - step * index.astype(step.dtype)
            prior_variance = self.scale**2 * jnp.exp(-log_precision)
            variance = prior_variance + self.noise_variance
            log_prior = self.nu * (log_precision - jnp.expm1(log_precision))
            log_weight = (log_prior - jnp.log(variance) - self.observed**2 / variance) / 2
            return visit(state, log_weight, prior_variance)

        return jax.lax.fori_loop(jnp.int32(0), count, visit_component, start)

    def _component(self, prior_variance: Array) -> Normal:
        return normal_update(self.observed, self.noise_variance, prior_variance)

    def _heaviest(self) -> tuple[Array, Array]:
        """The log weight and the prior variance of each coordinate's heaviest component."""

        def keep_heavier(best: tuple[Array, Array], log_weight: Array, variance: Array) -> tuple:
            return jnp.maximum(best[0], log_weight), jnp.where(
                log_weight > best[0], variance, best[1]
            )

        missing = jnp.full_like(self.observed, jnp.nan)
        return self._fold(keep_heavier, (jnp.full_like(missing, -jnp.inf), missing))

    def sample(self, key: PRNGKeyArray, draws: int) -> Float[Array, "size draws"]:
        peak, heaviest = self._heaviest()
        zero = jnp.zeros_like(peak)
        total = self._fold(lambda total, log_weight, _: total + jnp.exp(log_weight - peak), zero)
        choice_words, normal_words = word_pairs(key, (peak.size, draws))
        choice = uniform_from_words(choice_words) * total[:, None]

        def choose(state: tuple[Array, Array], log_weight: Array, variance: Array) -> tuple:
            passed, chosen = state
            chosen = jnp.where(choice > passed[:, None], variance[:, None], chosen)
            return passed + jnp.exp(log_weight - peak), chosen

        _, variances = self._fold(choose, (zero, jnp.broadcast_to(heaviest[:, None], choice.shape)))
        component = normal_update(self.observed[:, None], self.noise_variance[:, None], variances)
        return component.mean + component.sd * normal_from_words(normal_words).astype(float)

    def cumulants(self, linear: Float[Array, " size"], square: float) -> list[Array]:
        peak, heaviest = self._heaviest()
        centre = self._component(heaviest).cumulants(linear, square)[0]

        def add_moments(totals: list[Array], log_weight: Array, variance: Array) -> list[Array]:
            mean, *higher = self._component(variance).cumulants(linear, square)
            moments = [jnp.ones_like(mean), *moments_from_cumulants([mean - centre, *higher])]
            weight = jnp.exp(log_weight - peak)
            return [total + weight * moment for total, moment in zip(totals, moments, strict=True)]

        mass, *totals = self._fold(add_moments, [jnp.zeros_like(peak)] * (ORDER + 1))
        return cumulants_from_moments([total / mass for total in totals], centre)
