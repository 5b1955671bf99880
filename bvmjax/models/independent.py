"""Any model of independent observations, from what it says of one."""

import abc
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from bvmjax.core import AbstractExperiment, AbstractModel, Observations, Scalar
from bvmjax.numerics.checks import require

LARGEST_N = 10**8


class AbstractIndependent(AbstractModel[Any, Observations, Observations]):
    """n independent observations. One of them is an array, or a pytree such as (x, y)."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, parameter: Any) -> Any:
        """One observation."""

    @abc.abstractmethod
    def log_density(self, parameter: Any, observation: Any) -> Scalar:
        """The log-density of one observation."""

    def experiment(self, parameter: Any, n: Any, sizes: Sequence[int]) -> "IndependentExperiment":
        require(n <= LARGEST_N, "single observations are simulated, so n must be at most 1e8")
        return IndependentExperiment(self, parameter, int(n))

    def reduce(self, data: Observations, *sizes: int) -> Observations:
        return data

    def log_likelihood(self, parameter: Any, statistic: Observations) -> Scalar:
        return jnp.sum(jax.vmap(lambda each: self.log_density(parameter, each))(statistic.values))


@final
class IndependentExperiment(AbstractExperiment[Observations]):
    """n draws of `model` at `parameter`."""

    model: AbstractIndependent
    parameter: Any
    n: int = eqx.field(static=True)

    def simulate(self, key: PRNGKeyArray) -> Observations:
        keys = jax.random.split(key, self.n)
        return Observations(jax.vmap(lambda each: self.model.draw(each, self.parameter))(keys))
