"""The Gaussian white noise model (Castillo and Rousseau, section 3)."""

from collections.abc import Sequence
from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractExperiment,
    AbstractModel,
    AbstractSequence,
    DiagonalGeometry,
    GaussianCoordinates,
    Real,
    Scalar,
)
from bvmjax.numerics import standard_normal
from bvmjax.numerics.checks import require, require_digits, require_float64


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

    def experiment(
        self, parameter: AbstractSequence, n: Real, sizes: Sequence[int]
    ) -> WhiteNoiseExperiment:
        return WhiteNoiseExperiment(parameter.head(max(sizes)), jnp.asarray(n, float))

    def reduce(self, data: GaussianCoordinates, *sizes: int) -> GaussianCoordinates:
        held, wanted = data.shift.size, max(sizes)
        require(wanted <= held, f"the data hold {held} of {wanted} coefficients")
        return jax.tree.map(lambda x: jnp.concatenate([x[:size] for size in sizes]), data)

    def log_likelihood(self, parameter: AbstractSequence, statistic: GaussianCoordinates) -> Scalar:
        require_digits(statistic.precision)
        return statistic.log_likelihood(parameter.head(statistic.shift.size))

    def geometry(
        self, parameter: AbstractSequence, n: Real, size: int | None = None
    ) -> DiagonalGeometry:
        """The LAN norm is that of L^2, w_n is the noise e, and R_n is 0."""
        return DiagonalGeometry(self, parameter.project(size), n)
