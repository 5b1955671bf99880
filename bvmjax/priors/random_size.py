"""A random number of coefficients or bins (Castillo and Rousseau, (4.6))."""

import abc
import math
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import special

from bvmjax.core import (
    AbstractParameter,
    AbstractPosterior,
    AbstractPrior,
    AbstractStatistic,
    Scalar,
)
from bvmjax.numerics.checks import require, require_float64

# The posterior mass in this top share of a range that was cut stands for the mass beyond it.
GUARD_SHARE = 0.05


class AbstractFamily[Parameter: AbstractParameter, Statistic: AbstractStatistic](eqx.Module):
    """A conjugate prior for each size, with an evidence in closed form.

    A traced size comes as a float, and its arrays are padded with zeros to a static width.
    """

    quadrature_nodes: eqx.AbstractClassVar[int]
    """As for a conjugate prior."""

    @abc.abstractmethod
    def check(self, size: int) -> None:
        """Refuse a size for which there is no prior."""

    def member(self, size: int) -> AbstractPrior[Parameter] | None:
        """The prior of one size, where it exists by itself."""
        return None

    def label(self, size: int) -> int:
        """The size as a model's `reduce` takes it."""
        return size

    @abc.abstractmethod
    def log_evidence(self, statistic: Statistic, sizes: np.ndarray) -> Float[Array, " sizes"]:
        """The log marginal likelihoods, up to one constant, from statistics end to end."""

    @abc.abstractmethod
    def blank(self, size: Scalar, width: int) -> Parameter:
        """A parameter of this size, as a template to which functionals are restricted."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, size: Scalar, width: int) -> Parameter:
        """One draw from the prior of this size."""

    @abc.abstractmethod
    def update(self, statistic: Statistic, size: Scalar) -> AbstractPosterior[Parameter]:
        """The posterior given the size."""


class AbstractSizeLaw(eqx.Module):
    """A law on the sizes 1, 2, 3, ..., or on 1, 2, 4, ... if it is `dyadic`."""

    dyadic: bool = eqx.field(static=True, default=False, kw_only=True)

    @property
    @abc.abstractmethod
    def last(self) -> float:
        """The largest size with any mass."""

    @abc.abstractmethod
    def log_weights(self, sizes: np.ndarray) -> np.ndarray:
        """The log-probabilities, up to a constant."""

    def support(self, largest: int) -> np.ndarray:
        """The sizes with any mass, up to `largest`."""
        largest = int(min(largest, self.last))
        sizes = 2 ** np.arange(largest.bit_length()) if self.dyadic else np.arange(1, largest + 1)
        return sizes[self.log_weights(sizes) > -np.inf]


@final
class Poisson(AbstractSizeLaw):
    """Probabilities proportional to rate^k / k!."""

    rate: float = eqx.field(static=True)

    def __check_init__(self) -> None:
        require(self.rate > 0, "rate must be positive")

    @property
    def last(self) -> float:
        return math.inf

    def log_weights(self, sizes: np.ndarray) -> np.ndarray:
        return sizes * math.log(self.rate) - special.gammaln(sizes + 1)


@final
class SizeWeights(AbstractSizeLaw):
    """Probabilities proportional to `weights`, of which the first is that of the size 1."""

    weights: Sequence[float] = eqx.field(static=True, converter=tuple)

    def __check_init__(self) -> None:
        require(all(0 <= w < math.inf for w in self.weights), "weights must not be negative")
        require(any(self.weights), "one of the weights must be positive")

    @property
    def last(self) -> float:
        place = int(np.flatnonzero(self.weights)[-1])
        return 2**place if self.dyadic else place + 1

    def log_weights(self, sizes: np.ndarray) -> np.ndarray:
        places = np.rint(np.log2(sizes)).astype(int) if self.dyadic else sizes - 1
        return special.xlogy(1, np.array(self.weights)[places])


@final
class RandomSize[Parameter: AbstractParameter, Statistic: AbstractStatistic](
    AbstractPrior[Parameter]
):
    """The prior that draws a size from `law`, up to `largest`, and then from `family`."""

    family: AbstractFamily[Parameter, Statistic]
    log_weights: Float[Array, " sizes"]
    support: tuple[int, ...] = eqx.field(static=True)
    cut: bool = eqx.field(static=True)
    """Whether the law has mass beyond the largest size."""

    def __init__(self, family: AbstractFamily, law: AbstractSizeLaw, largest: int) -> None:
        sizes = law.support(largest)
        require(sizes.size > 0, f"no size up to {largest} has any weight")
        for size in sizes[[0, -1]]:
            family.check(size)
        self.family, self.log_weights = family, jnp.asarray(law.log_weights(sizes))
        self.support, self.cut = (
            tuple(map(family.label, sizes.tolist())),
            bool(sizes[-1] < law.last),
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.support

    def sample(self, key: PRNGKeyArray) -> Parameter:
        size_key, parameter_key = jax.random.split(key)
        size = jnp.array(self.sizes, float)[jax.random.categorical(size_key, self.log_weights)]
        return self.family.sample(parameter_key, size, self.sizes[-1])

    def size_posterior(self, statistic: Statistic) -> Float[Array, " sizes"]:
        """The posterior probability of each size, from `model.reduce(data, *prior.sizes)`."""
        require_float64("the evidence of a size")
        log_evidence = self.family.log_evidence(statistic, np.array(self.sizes))
        return jax.nn.softmax(self.log_weights + log_evidence)

    def mass_at_cut(self, probabilities: Float[Array, " sizes"]) -> Scalar:
        """The posterior mass so near the largest size that more may lie beyond it."""
        near = self.cut & (np.array(self.sizes) >= (1 - GUARD_SHARE) * self.sizes[-1])
        return jnp.sum(jnp.where(near, probabilities, 0.0))

    def given(
        self, statistic: Statistic, index: Int[Array, ""], width: int
    ) -> tuple[AbstractPosterior[Parameter], Parameter]:
        """The posterior given `sizes[index]`, padded to `width`, and a template of its draws."""
        size = jnp.array(self.sizes)[index]
        start = jnp.asarray(np.cumsum(self.sizes))[index] - size
        offsets = jnp.arange(width)
        part = jax.tree.map(lambda x: jnp.where(offsets < size, x[start + offsets], 0.0), statistic)
        size = jnp.minimum(size, width).astype(float)
        return self.family.update(part, size), self.family.blank(size, width)
