"""A posterior in Laplace coordinates z. It is exact wherever their centre and root came from."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvmjax.core import (
    AbstractFixedPrior,
    AbstractModel,
    AbstractParameter,
    AbstractStatistic,
    Observations,
    Scalar,
    StepDensity,
)
from bvmjax.core.statistics import untempered
from bvmjax.models import Augmented
from bvmjax.models.index_likelihood import IndexLikelihood
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.numerics.roots import AbstractProcessRoot, whitening
from bvmjax.numerics.special import exp_excess, largest
from bvmjax.priors import WithDelta
from bvmjax.samplers import ridges
from bvmjax.samplers.laplace import Laplace, log_posterior

Coordinates = Float[Array, " dimension"]

_MOST_AT_ONCE, CACHED_NUMBERS = 128, 2**19
# A likelihood of so many numbers fills a CPU's vector units by itself.
VECTORISED_NUMBERS = 2048
_FAR_SD = 0.85
_ERROR_POINTS, _ERROR_RADIUS = 8, 1.5


def numbers_read(model: Any, statistic: Any) -> int:
    """About how many numbers one evaluation of the likelihood passes over."""
    numbers = sum(math.prod(jnp.shape(x)) for x in jax.tree.leaves(statistic))
    return numbers + (model.extra_numbers(statistic.size) if isinstance(model, Augmented) else 0)


def localised(model: Any, centre: Any, statistic: Any) -> Any:
    """The model, or one whose `log_likelihood` is faster around this parameter."""
    fast = None
    if isinstance(model, Augmented) and model.constant != "latent":
        fast = model.on_errors(statistic)
    elif isinstance(model, AbstractLinearIndex):
        fast = IndexLikelihood.of(model, statistic, None, 0)
    return model if fast is None else fast.near(centre)


class AbstractTarget(eqx.Module):
    """The law of z."""

    precision: ClassVar[Any] = float
    """The shortest type of z that loses it nothing."""

    @abc.abstractmethod
    def remainder(self, z: Coordinates) -> Scalar:
        """The log-density plus |z|^2 / 2, up to a constant."""

    def decode(self, z: Coordinates) -> Any:
        """The parameter at z."""
        return z

    def informed(self, dimension: int) -> Coordinates:
        """How far each coordinate may be from normal, up to one factor."""
        return jnp.ones(dimension)

    def log_density(self, z: Coordinates) -> Scalar:
        """Up to a constant."""
        return self.remainder(z) - jnp.sum(z**2).astype(float) / 2

    @property
    def numbers(self) -> int:
        """How many single observations' numbers one evaluation passes over."""
        return 0

    @property
    def at_once(self) -> int:
        """The most points, as a power of two, whose evaluation stays in the cache."""
        fitting = max(2, CACHED_NUMBERS // max(self.numbers, 1))
        return min(_MOST_AT_ONCE, 2 ** (fitting.bit_length() - 1))


@final
class GeneralTarget(AbstractTarget):
    """For any model and prior, through their log-densities."""

    model: Any
    prior: AbstractFixedPrior
    statistic: Any
    laplace: Laplace
    ridge: ridges.Ridge | None = None

    @property
    def numbers(self) -> int:
        data = untempered(self.statistic)
        return numbers_read(self.model, data) if isinstance(data, Observations) else 0

    def _position(self, z: Coordinates) -> Coordinates:
        z = z.astype(float)
        return self.laplace.centre + self.laplace.root(z if self.ridge is None else self.ridge(z))

    def remainder(self, z: Coordinates) -> Scalar:
        log_density = log_posterior(self.model, self.prior, self.statistic)
        return log_density(self._position(z)) + jnp.sum(z.astype(float) ** 2) / 2

    def decode(self, z: Coordinates) -> AbstractParameter:
        return self.prior.decode(self._position(z))

    def straightened(self, loose: dict[int, float]) -> "GeneralTarget":
        """For a ridge along the directions that move the prior's `loose` coordinates."""
        origin, places = jnp.zeros(self.prior.dimension), np.array(list(loose))
        rows = jax.jacobian(lambda z: self._position(z)[places])(origin)
        inverse = whitening(rows.T)
        far = inverse.T @ (np.array(list(loose.values())) - self.laplace.centre[places])
        ridge = ridges.fit(
            self.log_density, rows.T @ inverse, far, _FAR_SD * inverse.T, self.at_once
        )
        return dataclasses.replace(self, ridge=ridge)


@final
class Affine(AbstractTarget):
    """Another target, whose coordinates are `mean` + `root` z."""

    target: AbstractTarget
    mean: Coordinates
    root: Float[Array, "dimension dimension"]

    @property
    def numbers(self) -> int:
        return self.target.numbers

    def outer(self, z: Coordinates) -> Coordinates:
        """Those coordinates."""
        return self.mean + self.root @ z

    def remainder(self, z: Coordinates) -> Scalar:
        return self.target.log_density(self.outer(z)) + z @ z / 2

    def decode(self, z: Coordinates) -> AbstractParameter:
        return self.target.decode(self.outer(z))


@final
class LogGaussianTarget(AbstractTarget):
    """For a Gaussian process given counts, at the cost of one product with the root.

    With the cells' probabilities p and the slope g at the centre, and the change d in log f, the
    remainder is g.z + d'Hd / 2 - n (log(sum p exp(d)) - p.d), where H is the information that the
    root was built from. No term is of the order of n, so float32 serves at every n.
    """

    root: AbstractProcessRoot
    probabilities: Float[Array, " grid"]
    n: Scalar
    slope: Coordinates

    precision: ClassVar[Any] = jnp.float32

    def _growth(self, change: Array) -> Scalar:
        """The sum of p exp(d), less 1."""
        p = self.probabilities.astype(change.dtype)
        return jnp.sum(p * (change + exp_excess(change))).astype(float)

    def remainder(self, z: Coordinates) -> Scalar:
        change = self.root.spread(z)
        shared, own = (
            x.astype(change.dtype) for x in (self.root.expected, self.n * self.probabilities)
        )
        level, growth = jnp.sum(shared * change).astype(float), self._growth(change)
        return (
            jnp.sum(self.slope.astype(z.dtype) * z).astype(float)
            + jnp.sum(shared / 2 * change**2 - own * exp_excess(change)).astype(float)
            - level**2 / self.root.expected.sum() / 2
            + self.n * (growth - jnp.log1p(growth))
        )

    def decode(self, z: Coordinates) -> StepDensity:
        change = self.root.spread(z)
        # Near 1, a float32 holds only the difference from it.
        near = change > -0.5
        rest = jnp.where(near, change + exp_excess(change), jnp.exp(change))
        factors = near.astype(float) + rest.astype(float)
        return StepDensity(self.probabilities * factors * (1 / (1 + self._growth(change))))

    def informed(self, dimension: int) -> Coordinates:
        return self.root.informed()


def in_laplace_coordinates(
    model: AbstractModel, prior: AbstractFixedPrior, statistic: AbstractStatistic, laplace: Laplace
) -> AbstractTarget:
    """The posterior, in the fastest form that its root allows."""
    local = localised(model, prior.decode(laplace.centre), untempered(statistic))
    general = GeneralTarget(local, prior, statistic, laplace)
    if isinstance(prior, WithDelta) and prior.loose:
        return general.straightened(prior.loose)
    if not isinstance(laplace.root, AbstractProcessRoot):
        return general
    (counts,) = jax.tree.leaves(statistic)
    slope = jax.grad(general.remainder)(jnp.zeros(prior.dimension))
    return LogGaussianTarget(
        laplace.root, prior.decode(laplace.centre).weights, counts.sum(), slope
    )


def quadrature_error(
    model: Augmented, data: Observations, target: AbstractTarget, size: int
) -> Scalar:
    """How much twice the nodes change the log-likelihood, a little beyond the posterior."""
    points = _ERROR_RADIUS * np.random.default_rng(0).normal(size=(_ERROR_POINTS, size))
    finer = dataclasses.replace(model, fineness=2 * model.fineness)

    def gap(z: Coordinates) -> Scalar:
        parameter: Any = target.decode(z)
        return model.log_likelihood(parameter, data) - finer.log_likelihood(parameter, data)

    return largest(jnp.abs(jax.lax.map(gap, points)))
