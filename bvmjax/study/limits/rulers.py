"""The squared LAN distance from the truth, of one draw or on average over a posterior."""

import abc
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractGeometry, AbstractPosterior, Real, Scalar
from bvmjax.core.geometry import coordinates


class AbstractRuler(eqx.Module):
    """It measures from the truth itself, and not from its projection."""

    @abc.abstractmethod
    def of_draw(self, parameter: Any) -> Scalar:
        """|eta - eta_0|^2."""

    def of_posterior(self, key: PRNGKeyArray, posterior: AbstractPosterior) -> Scalar:
        """Its posterior mean, or an unbiased estimate of that."""
        return self.of_draw(jax.tree.map(lambda x: x[..., 0], posterior.sample(key, 1)))


@final
class GeometryRuler(AbstractRuler):
    """For any model. `beyond` is the squared distance of the geometry's centre from the truth."""

    geometry: AbstractGeometry
    beyond: Scalar

    def of_draw(self, parameter: Any) -> Scalar:
        direction = self.geometry.tangent(parameter)
        return self.geometry.inner(direction, direction) + self.beyond


class AbstractMomentRuler(AbstractRuler):
    """A ruler that needs no draw where the coordinates are independent."""

    @abc.abstractmethod
    def of_moments(self, means: Array, variances: Real, bins: Scalar | None) -> Scalar:
        """From their means and variances. Beyond `bins` they are padding."""

    def of_draw(self, parameter: Any) -> Scalar:
        return self.of_moments(coordinates(parameter), 0.0, getattr(parameter, "bins", None))

    def of_posterior(self, key: PRNGKeyArray, posterior: AbstractPosterior) -> Scalar:
        if (moments := posterior.moments()) is None:
            return super().of_posterior(key, posterior)
        return self.of_moments(*moments, getattr(posterior, "bins", None))


@final
class SequenceRuler(AbstractMomentRuler):
    """The norm of L^2. `tail` is the truth's squared norm beyond `signal`."""

    signal: Float[Array, " size"]
    tail: Scalar

    def of_moments(self, means: Array, variances: Real, bins: Scalar | None) -> Scalar:
        return jnp.sum((means - self.signal) ** 2 + variances) + self.tail


@final
class BinRuler(AbstractMomentRuler):
    """The mean of (eta - eta_0)^2 under the truth's law or, if `centred`, its variance."""

    centred: bool = eqx.field(static=True)
    running: Float[Array, "2 edges"]
    """The integrals of 1 and of eta_0 under that law, up to the edges of fine cells."""
    square: Scalar
    """That of eta_0^2, over the whole line."""

    def of_moments(self, means: Array, variances: Real, bins: Scalar | None) -> Scalar:
        cells = self.running.shape[1] - 1
        size = means.size if bins is None else bins
        places = cells * jnp.minimum(jnp.arange(means.size + 1.0) / size, 1.0)
        below = jnp.minimum(jnp.floor(places), cells - 1)
        left, right = (self.running[:, below.astype(int) + step] for step in (0, 1))
        masses, sums = jnp.diff(left + (places - below)[None] * (right - left))
        true_means = jnp.where(masses > 0, sums, 0.0) / jnp.where(masses > 0, masses, 1.0)
        gaps = means - true_means
        if self.centred:
            gaps, variances = gaps - jnp.sum(masses * gaps), (1 - masses) * variances
        within = self.square - jnp.sum(masses * true_means**2)
        terms = jnp.where(masses > 0, masses * (gaps**2 + variances), 0.0)
        return terms.sum() + within.clip(min=0)
