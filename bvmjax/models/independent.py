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
from bvmjax.ranges import OBSERVATIONS


class AbstractIndependent(AbstractModel[Any, Observations, Observations]):
    """n independent observations. One of them is an array, or a pytree such as (x, y)."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, parameter: Any) -> Any:
        """One observation."""

    @abc.abstractmethod
    def log_density(self, parameter: Any, observation: Any) -> Scalar:
        """The log-density of one observation."""

    @property
    def has_regressors(self) -> bool:
        """Whether an observation is a pair (x, y), and the density is that of y given x."""
        return False

    def response(self, observation: Any) -> Any:
        """What the density is of."""
        return observation[1] if self.has_regressors else observation

    def with_response(self, observation: Any, response: Any) -> Any:
        """An observation with the same regressors."""
        return (observation[0], response) if self.has_regressors else response

    def redraw(self, key: PRNGKeyArray, parameter: Any, observation: Any) -> Any:
        """A new observation with the same regressors."""
        return self.draw(key, parameter)

    def experiment(self, parameter: Any, n: Any, sizes: Sequence[int]) -> AbstractExperiment:
        require(n <= OBSERVATIONS, "single observations are simulated, so n must be at most 1e8")
        return IndependentExperiment(self, parameter, int(n))

    def reduce(self, data: Observations, *sizes: int) -> Observations:
        return data

    def log_likelihood(self, parameter: Any, statistic: Observations) -> Scalar:
        return jnp.sum(jax.vmap(lambda each: self.log_density(parameter, each))(statistic.values))


class AbstractRegression(AbstractIndependent):
    """Independent pairs (x, y). The log-density is that of y given x."""

    @abc.abstractmethod
    def regressors(self, key: PRNGKeyArray, parameter: Any) -> Any:
        """One x, for simulated data sets."""

    @abc.abstractmethod
    def respond(self, key: PRNGKeyArray, parameter: Any, x: Any) -> Any:
        """One y given x."""

    @property
    def has_regressors(self) -> bool:
        return True

    def design(self, key: PRNGKeyArray, parameter: Any, rows: int) -> Any:
        """Stacked regressors that stand for their law."""
        return jax.vmap(lambda each: self.regressors(each, parameter))(jax.random.split(key, rows))

    def redraw(self, key: PRNGKeyArray, parameter: Any, observation: Any) -> Any:
        return observation[0], self.respond(key, parameter, observation[0])

    def draw(self, key: PRNGKeyArray, parameter: Any) -> Any:
        x_key, y_key = jax.random.split(key)
        return self.redraw(y_key, parameter, (self.regressors(x_key, parameter), None))


@final
class IndependentExperiment(AbstractExperiment[Observations]):
    """n draws of `model` at `parameter`."""

    model: AbstractIndependent
    parameter: Any
    n: int = eqx.field(static=True)

    def simulate(self, key: PRNGKeyArray) -> Observations:
        keys = jax.random.split(key, self.n)
        return Observations(jax.vmap(lambda each: self.model.draw(each, self.parameter))(keys))
