"""The Laplace transform (2.13) of the posterior and the shift (2.14), from posterior draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvmjax.core import Real, Scalar
from bvmjax.theory.expansion import Expansion

_NUMBERS_AT_ONCE = 2**18


class Estimate(NamedTuple):
    """A number from draws, and its Monte Carlo standard error."""

    value: Scalar
    standard_error: Scalar


class LaplaceIdentity(NamedTuple):
    """The logarithms of both sides of (2.13), and of the ratio of integrals on its right."""

    left: Estimate
    right: Estimate
    log_ratio: Estimate


def _over_draws(function: Callable[[Any], Any], draws: Any, expansion: Expansion) -> Any:
    by_row = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), draws)
    batch = max(1, _NUMBERS_AT_ONCE // expansion.influence.size)
    return jax.lax.map(function, by_row, batch_size=batch)


def _mean(values: Float[Array, " draws"], effective_size: Real | None) -> Estimate:
    size = values.size if effective_size is None else effective_size
    return Estimate(values.mean(), values.std(ddof=1) / size**0.5)


def _log_mean_exp(values: Float[Array, " draws"], effective_size: Real | None) -> Estimate:
    top = jax.lax.stop_gradient(values.max())
    mean, error = _mean(jnp.exp(values - top), effective_size)
    return Estimate(top + jnp.log(mean), error / mean)


def _log_ratio(expansion: Expansion, parameter: Any, t: Real, statistic: Any) -> Scalar:
    """l(eta_t) - l(eta)."""
    geometry = expansion.geometry
    moved, still = expansion.path(parameter, t, statistic), geometry.lift(parameter)
    return geometry.model.log_likelihood(moved, statistic) - geometry.model.log_likelihood(
        still, statistic
    )


def laplace_identity(
    expansion: Expansion, draws: Any, statistic: Any, t: Real, effective_size: Real | None = None
) -> LaplaceIdentity:
    """E exp(t sqrt(n) (psi - psi_hat)) beside exp(t^2 V_0n / 2) E exp(l(eta_t) - l(eta)).

    The parameters in `draws` are stacked on a last axis. Those of a chain have an `effective_size`.
    """

    def terms(parameter: Any) -> tuple[Scalar, Scalar]:
        return expansion.functional(parameter), _log_ratio(expansion, parameter, t, statistic)

    values, log_ratios = _over_draws(terms, draws, expansion)
    scaled = expansion.geometry.n**0.5 * (values - expansion.centring(statistic))
    ratio = _log_mean_exp(log_ratios, effective_size)
    right = ratio._replace(value=ratio.value + t**2 * expansion.local_variance(statistic) / 2)
    return LaplaceIdentity(_log_mean_exp(t * scaled, effective_size), right, ratio)


def shift(
    expansion: Expansion, draws: Any, statistic: Any, effective_size: Real | None = None
) -> Estimate:
    """mu_n, as the slope at t = 0 of the logarithm of the ratio (2.14)."""
    zero = jnp.zeros_like(expansion.value)

    def slope(parameter: Any) -> Scalar:
        return jax.grad(lambda t: _log_ratio(expansion, parameter, t, statistic))(zero)

    return _mean(_over_draws(slope, draws, expansion), effective_size)
