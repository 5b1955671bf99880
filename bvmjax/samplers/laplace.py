"""Laplace approximations: where a posterior lies, and the root of its covariance."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFixedPrior,
    AbstractModel,
    AbstractPrior,
    AbstractStatistic,
    Scalar,
)
from bvmjax.models import Autoregression, Density, WhiteNoise
from bvmjax.numerics.newton import maximise
from bvmjax.numerics.roots import AbstractRoot, DenseRoot, DiagonalRoot
from bvmjax.priors import AbstractGaussianProcess
from bvmjax.priors.steps import AbstractSteps
from bvmjax.samplers.standardise import centre_and_scale

Position = Float[Array, " dimension"]


@final
class Laplace(eqx.Module):
    """The position is `centre` + `root`(z), for Laplace coordinates z that are nearly standard."""

    centre: Position
    root: AbstractRoot
    converged: Bool[Array, ""]


@final
class Factorising(AbstractFixedPrior):
    """A prior, with the knowledge that its coordinates are independent given the data."""

    prior: AbstractFixedPrior

    @property
    def size(self) -> int:
        return self.prior.size

    @property
    def dimension(self) -> int:
        return self.prior.dimension

    def sample(self, key: PRNGKeyArray) -> Any:
        return self.prior.sample(key)

    def log_density(self, position: Position) -> Scalar:
        return self.prior.log_density(position)

    def decode(self, position: Position) -> Any:
        return self.prior.decode(position)


def log_posterior(
    model: AbstractModel, prior: AbstractFixedPrior, statistic: AbstractStatistic
) -> Callable[[Position], Scalar]:
    """The log-density of the position, up to a constant."""
    return lambda x: model.log_likelihood(prior.decode(x), statistic) + prior.log_density(x)


def has_independent_coordinates(model: AbstractModel, prior: AbstractPrior) -> bool:
    """Whether the posterior is known to be a product, so that it needs no matrix."""
    ours = isinstance(model, Density | WhiteNoise) and isinstance(prior, AbstractConjugatePrior)
    steps = isinstance(model, Autoregression) and isinstance(prior, AbstractSteps)
    return ours or steps or isinstance(prior, Factorising)


def needs_general_matrix(model: AbstractModel, prior: AbstractPrior) -> bool:
    """Whether the approximation takes the whole Hessian of the log posterior."""
    process = isinstance(prior, AbstractGaussianProcess) and isinstance(model, Density)
    return not (process or has_independent_coordinates(model, prior))


def alone(statistic: Any) -> Any:
    """A stack of one statistic."""
    return jax.tree.map(lambda x: jnp.asarray(x)[None], statistic)


def approximate(
    model: AbstractModel, prior: AbstractFixedPrior, statistics: AbstractStatistic
) -> Laplace:
    """The approximation to the average log posterior of statistics stacked on a first axis."""

    def log_density(position: Position) -> Scalar:
        return jax.vmap(lambda each: log_posterior(model, prior, each)(position))(statistics).mean()

    if has_independent_coordinates(model, prior):
        centre, scale = centre_and_scale(log_density, prior.dimension)
        return Laplace(centre, DiagonalRoot(scale), jnp.array(True))

    def root_at(position: Position) -> AbstractRoot:
        if needs_general_matrix(model, prior):
            # A few rows at a time, as each takes the memory of all the data.
            _, times = jax.linearize(jax.grad(log_density), position)
            return DenseRoot(-jax.lax.map(times, jnp.eye(prior.dimension), batch_size=8))
        assert isinstance(prior, AbstractGaussianProcess)
        (counts,) = jax.tree.leaves(statistics)
        return prior.root(counts.sum(axis=1).mean() * prior.decode(position).weights)

    mode, converged = maximise(
        log_density, jnp.zeros(prior.dimension), lambda x, gradient: root_at(x).solve(gradient)
    )
    return Laplace(mode, root_at(mode), converged)


def recentre(shared: Laplace, log_density: Callable[[Position], Scalar]) -> Laplace:
    """Move to the mode of another posterior, and keep the root. No matrix is factorised."""
    mode, converged = maximise(
        log_density, shared.centre, lambda _, gradient: shared.root.solve(gradient)
    )
    return Laplace(mode, shared.root, converged)
