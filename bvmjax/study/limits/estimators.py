"""The efficient estimator psi_hat of each functional, as a function of a simulated data set.

What the data set leaves out, within its cells or beyond its coefficients, is drawn given it.
"""

import abc
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import GaussianCoordinates, Scalar, StepMap
from bvmjax.models import BinnedSample, Chain
from bvmjax.numerics import multinomial
from bvmjax.theory import Expansion

Values = Float[Array, " functionals"]


class AbstractEstimator(eqx.Module):
    """For all functionals of a study."""

    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray, normal: Scalar, data: Any, statistic: Any) -> Values:
        """psi_hat, with a standard `normal` variate for what is left out."""


@final
class SequenceEstimator(AbstractEstimator):
    """centre + sum_k (slope_k e_k + square_k e_k^2) + sd Z, for e = Y - f0."""

    signal: Float[Array, " size"]
    centres: Values
    slopes: Float[Array, "functionals size"]
    squares: Float[Array, "functionals size"]
    sds: Values

    def __call__(
        self, key: PRNGKeyArray, normal: Scalar, data: GaussianCoordinates, statistic: Any
    ) -> Values:
        noise = (data.estimate - self.signal)[None]
        held = jnp.sum((self.slopes + self.squares * noise) * noise, axis=1)
        return self.centres + held + self.sds * normal


@final
class CountEstimator(AbstractEstimator):
    """(4.7), from the influence function's mean and variance in each piece of each cell."""

    n: Scalar
    centres: Values
    probabilities: Float[Array, "cells pieces"]
    means: Float[Array, "functionals cells*pieces"]
    variances: Float[Array, "functionals cells*pieces"]

    def __call__(
        self, key: PRNGKeyArray, normal: Scalar, data: BinnedSample, statistic: Any
    ) -> Values:
        return self.of_counts(normal, self.in_pieces(key, data))

    def in_pieces(self, key: PRNGKeyArray, data: BinnedSample) -> Float[Array, " cells*pieces"]:
        """The counts of the pieces, given those of the cells."""
        if self.probabilities.shape[1] == 1:
            return data.counts
        keys = jax.random.split(key, data.counts.size)
        return jax.vmap(multinomial)(keys, data.counts, self.probabilities).ravel()

    def of_counts(self, normal: Scalar, counts: Float[Array, " cells*pieces"]) -> Values:
        """psi_hat, given those."""
        held = self.means @ (counts - self.n * self.probabilities.ravel())
        rest = jnp.sqrt(self.variances @ counts) * normal
        return self.centres + (held + rest) / self.n


@final
class ChainEstimator(AbstractEstimator):
    """psi(f0) + the mean of influence(Y) e, from a second pass over the chain."""

    centres: Values
    influences: list[StepMap]

    def __call__(self, key: PRNGKeyArray, normal: Scalar, data: Chain, statistic: Any) -> Values:
        def add(total: Values, values: Array, successors: Array, counted: Array) -> Values:
            noise = jnp.where(counted, successors - data.parameter(values), 0.0)
            return total + jnp.stack([jnp.sum(each(values) * noise) for each in self.influences])

        return self.centres + data.fold(add, jnp.zeros_like(self.centres)) / data.n


@final
class ScoreEstimator(AbstractEstimator):
    """psi(eta_0) + W_n(psi_0^(1)) / sqrt(n), in any model."""

    expansions: list[Expansion]

    def __call__(self, key: PRNGKeyArray, normal: Scalar, data: Any, statistic: Any) -> Values:
        geometry = self.expansions[0].geometry
        influences = jnp.stack([each.influence for each in self.expansions])
        process = jax.vmap(lambda influence: geometry.process(influence, statistic))(influences)
        return jnp.stack([each.value for each in self.expansions]) + process / geometry.n**0.5
