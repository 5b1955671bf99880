"""True signals in white noise."""

from collections.abc import Sequence
from typing import final

import jax.numpy as jnp

from bvmjax.core import AbstractFunctional, AbstractTruth, PowerLaw, Real, Scalar
from bvmjax.models import WhiteNoiseExperiment


@final
class PowerSequence(AbstractTruth):
    """f0_k = scale * k^-decay for all k >= 1. True values include the infinite tail."""

    parameter: PowerLaw

    def __init__(self, decay: Real, scale: Real = 1.0) -> None:
        self.parameter = PowerLaw(decay, scale)

    def experiment(self, n: int, sizes: Sequence[int]) -> WhiteNoiseExperiment:
        return WhiteNoiseExperiment(self.parameter.head(max(sizes)), jnp.asarray(n, float))

    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        return functional(self.parameter), jnp.zeros(())
