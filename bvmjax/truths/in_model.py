"""A truth that lies in a model."""

from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp

from bvmjax.core import AbstractExperiment, AbstractFunctional, AbstractModel, AbstractTruth, Scalar


@final
class InModel(AbstractTruth):
    """Data come from `model` at `parameter`."""

    model: AbstractModel
    parameter: Any

    def experiment(self, n: int, sizes: Sequence[int]) -> AbstractExperiment:
        return self.model.experiment(self.parameter, n, sizes)

    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        if isinstance(self.parameter, AbstractTruth):
            return self.parameter.true_value(functional)
        return functional(self.parameter), jnp.zeros(())
