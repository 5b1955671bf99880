"""Sufficient statistics. Conjugacy belongs to them, and not to a model."""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree


class AbstractStatistic(eqx.Module):
    """All that a likelihood needs from a data set."""


@final
class GaussianCoordinates(AbstractStatistic):
    """The log-likelihood sum_k (shift_k f_k - precision_k f_k^2 / 2).

    In white noise the precision is n and the shift is n Y_k. In an autoregression they are a
    bin's number of visits and the sum of their successors.
    """

    precision: Float[Array, " size"]
    shift: Float[Array, " size"]

    @property
    def estimate(self) -> Float[Array, " size"]:
        """The maximum of the likelihood: Y_k in white noise."""
        return self.shift / self.precision

    def log_likelihood(self, values: Float[Array, " size"]) -> Float[Array, ""]:
        """Measured from its maximum. A coordinate with no data adds nothing."""
        estimate = self.shift / jnp.where(self.precision > 0, self.precision, 1.0)
        return -jnp.sum(self.precision * (values - estimate) ** 2) / 2


@final
class Counts(AbstractStatistic):
    """The numbers of observations in equal bins of [0, 1], as floats."""

    counts: Float[Array, " size"]
    whole: bool = eqx.field(static=True, default=True, kw_only=True)
    """Whether they are whole numbers, as they are unless the likelihood is tempered."""


@final
class Observations(AbstractStatistic):
    """The data themselves: an array or a pytree of arrays, with a row for each observation."""

    values: PyTree[Array]

    @property
    def size(self) -> int:
        """n."""
        return jax.tree.leaves(self.values)[0].shape[0]


@final
class Tempered(AbstractStatistic):
    """Another statistic, whose likelihood a Markov chain raises to a power."""

    statistic: Any
    power: float = eqx.field(static=True)


def untempered(statistic: Any) -> Any:
    """The statistic as its model reads it."""
    return statistic.statistic if isinstance(statistic, Tempered) else statistic
