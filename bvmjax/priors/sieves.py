"""Sieve priors (Castillo and Rousseau, (3.1)).

For k up to `size`, the f_k / sigma_k are independent with a density phi, and sigma_k is
k^-decay. Later coefficients are 0.
"""

import abc
import math
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFunctional,
    AbstractPosterior,
    Coefficients,
    GaussianCoordinates,
    PowerLaw,
    Quadratic,
    Real,
    Scalar,
)
from bvmjax.numerics.checks import require
from bvmjax.numerics.distributions import (
    LEGENDRE_NODES,
    AbstractCoordinates,
    TruncatedNormal,
    TwoPiece,
)
from bvmjax.numerics.scale_mixture import StudentPosterior, normal_update
from bvmjax.numerics.special import log_cosh, log_mills_ratio

Vector = Float[Array, " size"]


def _scales(decay: Real, size: int) -> Vector:
    require(size >= 1, "size must be at least 1")
    exponent = decay * math.log10(size)
    require(
        (exponent >= -50) & (exponent <= 50),
        f"decay {decay} takes k^-decay outside 1e-50 to 1e50 by k = {size}; bring it nearer to 0",
    )
    return PowerLaw(decay).head(size)


@final
class SievePosterior(AbstractPosterior[Coefficients]):
    """Independent coefficients."""

    coordinates: AbstractCoordinates

    def sample(self, key: PRNGKeyArray, draws: int) -> Coefficients:
        # Fused into the sums that follow, the sampling would not be vectorised.
        return Coefficients(jax.lax.optimization_barrier(self.coordinates.sample(key, draws)))

    def cumulants(self, functional: AbstractFunctional) -> tuple[list[Array], Real]:
        if not isinstance(functional, Quadratic):
            raise TypeError(f"{type(functional).__name__} has no known cumulants; use draws")
        return self.coordinates.cumulants_of_sum(functional.linear, functional.square), 0.0

    def moments(self) -> tuple[Vector, Vector]:
        ones = jnp.ones_like(jax.tree.leaves(self.coordinates)[0])
        mean, variance, *_ = self.coordinates.cumulants(ones, 0.0)
        return mean, variance


class AbstractSieve(AbstractConjugatePrior[Coefficients, GaussianCoordinates]):
    """A sieve prior whose `scales` are the sigma_k."""

    scales: eqx.AbstractVar[Vector]

    @abc.abstractmethod
    def update(self, statistic: GaussianCoordinates) -> SievePosterior:
        """The posterior."""

    @property
    def size(self) -> int:
        return self.scales.size

    @property
    def dimension(self) -> int:
        return self.size


@final
class GaussianSieve(AbstractSieve):
    """phi is standard normal. Then f_k is N(w Y_k, w / n) with w = 1 / (1 + 1 / (n sigma_k^2))."""

    quadrature_nodes: ClassVar[int] = 1
    scales: Vector

    def __init__(self, decay: Real, size: int) -> None:
        self.scales = _scales(decay, size)

    def sample(self, key: PRNGKeyArray) -> Coefficients:
        return Coefficients(self.scales * jax.random.normal(key, (self.size,)))

    def log_density(self, position: Vector) -> Scalar:
        return -jnp.sum(position**2) / 2

    def decode(self, position: Vector) -> Coefficients:
        return Coefficients(self.scales * position)

    def update(self, statistic: GaussianCoordinates) -> SievePosterior:
        return SievePosterior(
            normal_update(statistic.estimate, 1 / statistic.precision, self.scales**2)
        )


@final
class UniformSieve(AbstractSieve):
    """phi is uniform on [-bound, bound], and the posterior is a truncated normal law."""

    quadrature_nodes: ClassVar[int] = LEGENDRE_NODES
    scales: Vector
    bound: Real

    def __init__(self, decay: Real, bound: Real, size: int) -> None:
        require(bound > 0, "bound must be positive")
        self.scales, self.bound = _scales(decay, size), bound

    def sample(self, key: PRNGKeyArray) -> Coefficients:
        return Coefficients(
            self.scales * self.bound * jax.random.uniform(key, (self.size,), minval=-1.0)
        )

    def log_density(self, position: Vector) -> Scalar:
        return -2 * jnp.sum(log_cosh(position))

    def decode(self, position: Vector) -> Coefficients:
        return Coefficients(self.bound * self.scales * jnp.tanh(position))

    def law(self, statistic: GaussianCoordinates) -> TruncatedNormal:
        """That of the coefficients given the data."""
        edge = self.bound * self.scales
        return TruncatedNormal(statistic.estimate, jax.lax.rsqrt(statistic.precision), -edge, edge)

    def update(self, statistic: GaussianCoordinates) -> SievePosterior:
        return SievePosterior(self.law(statistic))


@final
class LaplaceSieve(AbstractSieve):
    """phi(x) = exp(-|x|) / 2, and the posterior is a normal law on either side of 0."""

    quadrature_nodes: ClassVar[int] = 2 * LEGENDRE_NODES
    scales: Vector

    def __init__(self, decay: Real, size: int) -> None:
        self.scales = _scales(decay, size)

    def sample(self, key: PRNGKeyArray) -> Coefficients:
        return Coefficients(self.scales * jax.random.laplace(key, (self.size,)))

    def log_density(self, position: Vector) -> Scalar:
        return -jnp.sum(jnp.abs(position))

    def decode(self, position: Vector) -> Coefficients:
        return Coefficients(self.scales * position)

    def update(self, statistic: GaussianCoordinates) -> SievePosterior:
        sd = jax.lax.rsqrt(statistic.precision)
        pull = sd**2 / self.scales
        zero, infinity = jnp.zeros_like(sd), jnp.full_like(sd, jnp.inf)
        positive = TruncatedNormal(statistic.estimate - pull, sd, zero, infinity)
        negative = TruncatedNormal(statistic.estimate + pull, sd, -infinity, zero)
        # The density is continuous at 0, so each side weighs as much as its Mills ratio.
        log_odds = log_mills_ratio(-positive.mean / sd) - log_mills_ratio(negative.mean / sd)
        return SievePosterior(TwoPiece(positive, negative, jax.nn.sigmoid(log_odds)))


@final
class StudentSieve(AbstractSieve):
    """phi is Student-t with `nu` degrees of freedom, and the posterior is a normal mixture."""

    quadrature_nodes: ClassVar[int] = 50
    scales: Vector
    nu: Scalar

    def __init__(self, decay: Real, nu: Real, size: int) -> None:
        require((nu >= 1e-3) & (nu <= 1e6), "nu must be between 0.001 and 1e6")
        self.scales, self.nu = _scales(decay, size), jnp.asarray(nu, float)

    def sample(self, key: PRNGKeyArray) -> Coefficients:
        return Coefficients(self.scales * jax.random.t(key, self.nu, (self.size,)))

    def log_density(self, position: Vector) -> Scalar:
        log_student = -(self.nu + 1) / 2 * jnp.log1p(jnp.sinh(position) ** 2 / self.nu)
        return jnp.sum(log_student + log_cosh(position))

    def decode(self, position: Vector) -> Coefficients:
        # sinh gives the coordinates exponential tails, which a Markov chain explores far better.
        return Coefficients(self.scales * jnp.sinh(position))

    def update(self, statistic: GaussianCoordinates) -> SievePosterior:
        return SievePosterior(
            StudentPosterior(statistic.estimate, 1 / statistic.precision, self.scales, self.nu)
        )
