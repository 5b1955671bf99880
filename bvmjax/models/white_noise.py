"""The Gaussian white noise model (Castillo and Rousseau, section 3)."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractExperiment,
    AbstractModel,
    AbstractSequence,
    GaussianCoordinates,
    Scalar,
)
from bvmjax.numerics import standard_normal
from bvmjax.numerics.checks import require, require_float64


@final
class WhiteNoiseExperiment(AbstractExperiment[GaussianCoordinates]):
    """Y_k = signal_k + e_k / sqrt(n). A longer signal leaves the earlier e_k as they were."""

    signal: Float[Array, " size"]
    n: Scalar

    def simulate(self, key: PRNGKeyArray) -> GaussianCoordinates:
        require_float64("simulating white noise")
        shift = self.n * self.signal + jnp.sqrt(self.n) * standard_normal(key, self.signal.shape)
        return GaussianCoordinates(jnp.full_like(self.signal, self.n), shift)


@final
class WhiteNoise(AbstractModel[AbstractSequence, GaussianCoordinates, GaussianCoordinates]):
    """The log-likelihood -n |f - Y|^2 / 2."""

    def reduce(self, data: GaussianCoordinates, size: int) -> GaussianCoordinates:
        require(size <= data.shift.size, f"the data hold {data.shift.size} of {size} coefficients")
        return GaussianCoordinates(data.precision[:size], data.shift[:size])

    def log_likelihood(self, parameter: AbstractSequence, statistic: GaussianCoordinates) -> Scalar:
        residual = parameter.head(statistic.shift.size) - statistic.estimate
        return -jnp.sum(statistic.precision * residual**2) / 2
