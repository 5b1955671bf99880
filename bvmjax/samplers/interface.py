"""The interface that all routes to the posterior share."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFixedPrior,
    AbstractFunctional,
    AbstractMarginal,
    AbstractModel,
    AbstractPosterior,
    AbstractPrior,
    AbstractRandomised,
    AbstractStatistic,
    CornishFisher,
    Scalar,
)
from bvmjax.core.forms import as_functional
from bvmjax.numerics.checks import require_float64


@final
class Inference(eqx.Module):
    """The posterior of one functional, and whether the route that gave it can be trusted."""

    marginal: AbstractMarginal
    reliable: Bool[Array, ""]
    diagnostics: dict[str, Scalar]
    last_draw: Any = None
    """The parameter at which a Markov chain ended."""


@final
class Sample(eqx.Module):
    """Posterior draws of the parameter, stacked on a last axis, one chain after another."""

    parameters: Any
    reliable: Bool[Array, ""]
    diagnostics: dict[str, Scalar]
    chains: int = eqx.field(static=True, default=1)


def _unreliable_unless_finite(inference: Inference) -> Inference:
    marginal = inference.marginal
    finite = jnp.isfinite(marginal.mean) & jnp.isfinite(marginal.sd)
    return dataclasses.replace(inference, reliable=inference.reliable & finite)


class Cost(NamedTuple):
    """Rough needs of one replication, by which a runner sizes its batches and chunks."""

    bytes: int
    nanoseconds: float
    shared_bytes: int = 0
    """What a whole batch reads at each step."""
    likelihoods: float = 0.0
    """How often the likelihood is evaluated."""
    likelihoods_at_once: int = 0
    serial: bool = False
    """Whether a CPU gains less from a batch than it loses by waiting for its slowest member."""
    least_batch: int = 1
    """The fewest replications that a CPU should vectorise over."""

    def plus(self, bytes: int, nanoseconds: float) -> "Cost":
        """The cost with further needs."""
        return self._replace(bytes=self.bytes + bytes, nanoseconds=self.nanoseconds + nanoseconds)


class AbstractSampler(eqx.Module):
    """A route from a model, a prior and data to the posterior of functionals."""

    name: eqx.AbstractClassVar[str]

    def __call__(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        """The posterior of each functional. The draws of the parameter are not kept."""
        require_float64("computing a posterior")
        restricted = restrict(prior, list(map(as_functional, functionals)))
        inferences = self.infer(key, model, prior, statistic, restricted)
        return list(map(_unreliable_unless_finite, inferences))

    @abc.abstractmethod
    def infer(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
        functionals: Sequence[AbstractFunctional],
    ) -> list[Inference]:
        """The same for restricted functionals, with `reliable` from the route's own checks."""

    def sample(
        self,
        key: PRNGKeyArray,
        model: AbstractModel,
        prior: AbstractPrior,
        statistic: AbstractStatistic,
    ) -> Sample:
        """Draws of the parameter itself. They take memory for all its coordinates."""
        raise TypeError(f"{type(self).__name__} makes no draws; use Exact or Nuts")

    def fitted(self, model: AbstractModel, prior: AbstractPrior, pilot: AbstractStatistic) -> Self:
        """A sampler that is faster on data like the `pilot`, whose statistics are stacked."""
        return self

    @abc.abstractmethod
    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        """The cost for this prior and this number of functionals."""


@eqx.filter_jit
def restrict(
    prior: AbstractPrior, functionals: Sequence[AbstractFunctional]
) -> list[AbstractFunctional]:
    """The functionals on the prior's parameters. Done before a loop, it saves work inside."""
    if not isinstance(prior, AbstractFixedPrior):
        return list(functionals)
    template = jax.tree.map(jnp.zeros_like, parameter_shape(prior))
    return [functional.restrict(template) for functional in functionals]


def parameter_shape(prior: AbstractFixedPrior) -> Any:
    """The prior's parameter, with shapes and types in place of its arrays."""
    return jax.eval_shape(lambda: prior.decode(jnp.zeros(prior.dimension)))


def conjugate(prior: AbstractPrior) -> AbstractConjugatePrior:
    """The prior if it is conjugate, or an error that names the route that needs no conjugacy."""
    if not isinstance(prior, AbstractConjugatePrior):
        raise TypeError(f"{type(prior).__name__} has no posterior in closed form; use Nuts")
    return prior


def expansion(posterior: AbstractPosterior, functional: AbstractFunctional) -> CornishFisher:
    """The law of a restricted functional, from its cumulants."""
    if isinstance(functional, AbstractRandomised):
        return CornishFisher(functional.cumulants())
    return CornishFisher(*posterior.cumulants(functional))


def noise_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """For the functionals' own noise, beside the draws that `key` gives."""
    return jax.random.fold_in(key, 2**31 - 1)
