"""Density estimation on [0, 1] (Castillo and Rousseau, section 4)."""

import functools
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractExperiment, AbstractModel, Counts, Scalar, StepDensity
from bvmjax.numerics import multinomial
from bvmjax.numerics.checks import require


def common_edges(sizes: Sequence[int]) -> np.ndarray:
    """The edges of the coarsest partition that refines `size` equal bins for each of `sizes`."""
    # Division is correctly rounded, so equal fractions give equal floats.
    return functools.reduce(np.union1d, (np.arange(size + 1) / size for size in sizes))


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

    def simulate(self, key: PRNGKeyArray) -> BinnedSample:
        return BinnedSample(multinomial(key, self.n, self.probabilities), self.sizes)


@final
class Density(AbstractModel[StepDensity, BinnedSample, Counts]):
    """The log-likelihood sum_i log f(Y_i)."""

    def reduce(self, data: BinnedSample, size: int) -> Counts:
        require(
            any(drawn % size == 0 for drawn in data.sizes),
            f"counts that were drawn for {data.sizes} bins do not determine those in {size} bins",
        )
        if data.counts.size == size:
            return Counts(data.counts)
        bins = np.searchsorted(common_edges([size]), common_edges(data.sizes)[:-1], "right") - 1
        # Sums of whole numbers are exact, so the order of additions on a GPU cannot matter.
        return Counts(jax.ops.segment_sum(data.counts, bins, size, indices_are_sorted=True))

    def log_likelihood(self, parameter: StepDensity, statistic: Counts) -> Scalar:
        """sum_j (N_j log(n w_j / N_j) + N_j - n w_j), whose every term is small near the mode."""
        counts = statistic.counts
        expected = counts.sum() * parameter.weights
        seen = counts > 0
        ratio = jnp.where(seen, expected, 1.0) / jnp.where(seen, counts, 1.0)
        return jnp.sum(jnp.where(seen, counts * (jnp.log(ratio) - (ratio - 1)), -expected))
