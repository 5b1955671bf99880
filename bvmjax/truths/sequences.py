"""True signals in white noise."""

from collections.abc import Sequence
from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array

from bvmjax.core import AbstractFunctional, AbstractTruth, PowerLaw, Real, Scalar
from bvmjax.models import WhiteNoise, WhiteNoiseExperiment
from bvmjax.numerics.checks import require


@jax.jit
def _is_within(values: Array, bound: Real) -> Array:
    return jnp.abs(values).max() <= bound


@final
class PowerSequence(AbstractTruth):
    """f0_k = scale * k^-decay for all k >= 1. True values include the infinite tail."""

    parameter: PowerLaw

    def __init__(self, decay: Real, scale: Real = 1.0) -> None:
        self.parameter = PowerLaw(decay, scale)

    def experiment(self, n: int, sizes: Sequence[int]) -> WhiteNoiseExperiment:
        experiment = WhiteNoise().experiment(self.parameter, n, sizes)
        require(
            _is_within(experiment.signal, 1e13 / n**0.5),
            f"at n = {n} rounding would drown the noise in a signal this large; lower its scale",
        )
        return experiment

    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        return functional(self.parameter), jnp.zeros(())
