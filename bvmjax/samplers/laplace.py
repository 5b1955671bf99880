"""Laplace approximations: where a posterior lies, and the root of its covariance."""

import dataclasses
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
    Tempered,
)
from bvmjax.models import Augmented, Autoregression, Density, WhiteNoise
from bvmjax.numerics.newton import maximise, maximise_keeping
from bvmjax.numerics.roots import AbstractRoot, DenseRoot, DiagonalRoot
from bvmjax.priors import AbstractGaussianProcess, WithDelta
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
    if isinstance(statistic, Tempered):
        power, data = statistic.power, statistic.statistic
        return lambda x: power * model.log_likelihood(prior.decode(x), data) + prior.log_density(x)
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


def tractable(model: Any) -> Any:
    """The model or, if its constant c = 1 + O(delta^3) is not computed, the same with c = 1."""
    if isinstance(model, Augmented) and model.constant == "latent":
        return dataclasses.replace(model, constant="symmetry")
    return model


def curvature(log_density: Callable[[Position], Scalar], position: Position) -> DenseRoot:
    """The root from the whole Hessian."""
    # A few rows at a time, as each takes the memory of all the data.
    _, times = jax.linearize(jax.grad(log_density), position)
    return DenseRoot(-jax.lax.map(times, jnp.eye(position.size), batch_size=8))


def newton(
    log_density: Callable[[Position], Scalar],
    start: Position,
    root_at: Callable[[Position], AbstractRoot],
) -> Laplace:
    """The root is that of the last step, which began within 0.01 sd of the mode."""

    def solve(position: Position, gradient: Position) -> tuple[Position, AbstractRoot]:
        root = root_at(position)
        return root.solve(gradient), root

    mode, converged, root = maximise_keeping(log_density, start, solve)
    return Laplace(mode, root, converged)


def approximate(
    model: AbstractModel,
    prior: AbstractFixedPrior,
    statistics: AbstractStatistic,
    start: Position | None = None,
) -> Laplace:
    """The approximation to the average log posterior of statistics stacked on a first axis."""
    if start is None and isinstance(prior, WithDelta):
        return _from_base_mode(model, prior, statistics)

    def log_density(position: Position) -> Scalar:
        each = jax.vmap(lambda each: log_posterior(tractable(model), prior, each)(position))
        return each(statistics).mean()

    if has_independent_coordinates(model, prior):
        centre, scale = centre_and_scale(log_density, prior.dimension)
        return Laplace(centre, DiagonalRoot(scale), jnp.array(True))

    def root_at(position: Position) -> AbstractRoot:
        if needs_general_matrix(model, prior):
            return curvature(log_density, position)
        assert isinstance(prior, AbstractGaussianProcess)
        (counts,) = jax.tree.leaves(statistics)
        return prior.root(counts.sum(axis=1).mean() * prior.decode(position).weights)

    return newton(log_density, jnp.zeros(prior.dimension) if start is None else start, root_at)


def _from_base_mode(model: AbstractModel, prior: WithDelta, statistics: Any) -> Laplace:
    """delta is held at 0 first. Far from the data, it could stand in for theta at a false mode."""

    def stage(start: Position, freedom: Scalar) -> tuple[Position, Laplace]:
        held = dataclasses.replace(prior, sd=freedom * prior.sd)
        mode = approximate(model, held, statistics, start)
        return mode.centre, mode

    _, both = jax.lax.scan(stage, jnp.zeros(prior.dimension), jnp.arange(2.0))
    return jax.tree.map(lambda x: x[1], both)


def recentre(shared: Laplace, log_density: Callable[[Position], Scalar]) -> Laplace:
    """Move to the mode of another posterior, and keep the root. No matrix is factorised."""
    mode, converged = maximise(
        log_density, shared.centre, lambda _, gradient: shared.root.solve(gradient)
    )
    return Laplace(mode, shared.root, converged)
