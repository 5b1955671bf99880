"""Density estimation on [0, 1] (Castillo and Rousseau, section 4)."""

import dataclasses
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractDensity,
    AbstractExperiment,
    AbstractGeometry,
    AbstractModel,
    Counts,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.core.geometry import least_mass
from bvmjax.models.partitions import bin_totals, common_edges
from bvmjax.numerics.checks import is_known, require, require_digits
from bvmjax.numerics.counts import LARGE_MEAN, large_multinomial, multinomial
from bvmjax.numerics.roots import multinomial_root
from bvmjax.numerics.subdivision import Subdivision

# From here the cells far outnumber the bins, and drawing their counts is the main cost.
_MANY_SIZES = 32


@final
class BinnedSample(eqx.Module):
    """A sample counted in the cells between `common_edges(sizes)`."""

    counts: Float[Array, " cells"]
    sizes: tuple[int, ...] = eqx.field(static=True)


@final
class MultinomialExperiment(AbstractExperiment[BinnedSample]):
    """n independent observations, of which only the counts are drawn."""

    probabilities: Float[Array, " cells"]
    n: Scalar
    sizes: tuple[int, ...] = eqx.field(static=True)
    large: bool = eqx.field(static=True, default=False)
    """Whether to use that every cell expects many observations."""
    coarser: "tuple[MultinomialExperiment, Subdivision] | None" = None
    """An experiment whose counts come first, and how they are divided among these cells."""

    def simulate(self, key: PRNGKeyArray) -> BinnedSample:
        if self.coarser is None:
            draw = large_multinomial if self.large else multinomial
            return BinnedSample(draw(key, self.n, self.probabilities), self.sizes)
        coarser, subdivision = self.coarser
        # Coarser counts use the key's first streams, or one that fewer cells name.
        own_key = jax.random.fold_in(key, np.uint32(2**32 - self.probabilities.size))
        return BinnedSample(subdivision(own_key, coarser.simulate(key).counts), self.sizes)

    def given(self, coarser: "MultinomialExperiment") -> "MultinomialExperiment":
        """The same law, with counts that add up to those of `coarser` under the same key."""
        require(set(coarser.sizes) <= set(self.sizes), "its bins must be among these")
        firsts = np.searchsorted(common_edges(self.sizes), common_edges(coarser.sizes)[:-1])
        if firsts.size == self.probabilities.size:
            return coarser
        subdivision = Subdivision(np.asarray(self.probabilities), firsts)
        return dataclasses.replace(self, coarser=(coarser, subdivision))


@final
class DensityGeometry(AbstractGeometry):
    """(4.1): the inner product is the covariance under f0, and W_n is the empirical process."""

    def _centred(self, direction: Float[Array, " size"]) -> Float[Array, " size"]:
        return direction - jnp.sum(self.centre.weights * direction)

    def metric(self, direction: Float[Array, " size"]) -> Float[Array, " size"]:
        return self.centre.weights * self._centred(direction)

    def inner(self, first: Float[Array, " size"], second: Float[Array, " size"]) -> Scalar:
        return jnp.sum(self._centred(first) * self.metric(second))

    def representer(self, gradient: Float[Array, " size"]) -> Float[Array, " size"]:
        return self._centred(gradient / self.centre.weights)

    def scatter(self, noise: Float[Array, " size"]) -> Float[Array, " size"]:
        return multinomial_root(self.centre.weights, noise)

    def expected(self) -> tuple["Density", Counts]:
        return self.model, Counts(self.n * self.centre.weights)


@final
class Density(AbstractModel[StepDensity, BinnedSample, Counts]):
    """The log-likelihood sum_i log f(Y_i)."""

    def experiment(
        self, parameter: AbstractDensity, n: Real, sizes: Sequence[int]
    ) -> MultinomialExperiment:
        sizes = tuple(sorted(set(sizes)))
        probabilities = parameter.masses(common_edges(sizes))
        large = len(sizes) >= _MANY_SIZES and is_known(n * probabilities.min() >= LARGE_MEAN)
        return MultinomialExperiment(probabilities, jnp.asarray(n, float), sizes, large)

    def reduce(self, data: BinnedSample, *sizes: int) -> Counts:
        return Counts(bin_totals(data.counts, data.sizes, sizes))

    def log_likelihood(self, parameter: StepDensity, statistic: Counts) -> Scalar:
        """sum_j (N_j log(n w_j / N_j) + N_j - n w_j), whose every term is small near the mode."""
        counts = statistic.counts
        require_digits(counts)
        expected = counts.sum() * parameter.weights
        seen = counts > 0
        ratio = jnp.where(seen, expected, 1.0) / jnp.where(seen, counts, 1.0)
        return jnp.sum(jnp.where(seen, counts * (jnp.log(ratio) - (ratio - 1)), -expected))

    def log_density(self, parameter: AbstractDensity, observation: Scalar) -> Scalar:
        """log f at one observation."""
        return jnp.log(parameter(observation))

    def geometry(
        self, parameter: AbstractDensity, n: Real, size: int | None = None
    ) -> DensityGeometry:
        centre = parameter.project(size)
        weights = centre.weights.clip(min=least_mass(centre.weights.dtype))
        return DensityGeometry(self, StepDensity(weights, centre.bins), n)
