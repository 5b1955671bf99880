"""What the limits of all models have in common."""

import abc
import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax import core
from bvmjax.numerics.compiling import compiled_quickly
from bvmjax.study.errors import StudyError
from bvmjax.study.limits.estimators import (
    AbstractEstimator,
)
from bvmjax.study.limits.rulers import AbstractRuler
from bvmjax.study.parts import Parts
from bvmjax.study.resolutions import extrapolate
from bvmjax.study.user_code import blamed
from bvmjax.theory import expand

_VARIANCE_TOLERANCE, _ROUNDING = 0.01, 1e-18


class UnavailableError(StudyError):
    """The theory does not apply to a cell. The message says why."""


class Limit(NamedTuple):
    """Of one cell. `geometry` is at the prior's resolution, if only simulation can find it."""

    estimator: AbstractEstimator
    ruler: AbstractRuler
    variances: np.ndarray
    geometry: core.AbstractGeometry | None = None


def settled(values: list[float]) -> float:
    """The limit along a ladder, or NaN where it is infinite or out of reach."""
    limit, error = extrapolate(values)
    if error <= _VARIANCE_TOLERANCE * limit:
        return limit
    return 0.0 if max(values) < _ROUNDING else math.nan


@compiled_quickly
def _influences(model: core.AbstractModel, centre: Any, functionals: list[Any]) -> Array:
    geometry = model.geometry(centre, 1.0)
    return jnp.stack([expand(geometry, functional).influence for functional in functionals])


class AbstractEfficiency(abc.ABC):
    """For one study. What its cells share is computed once."""

    experiments: ClassVar[type] = object

    def __init__(self, parts: Parts) -> None:
        self.parts, self.truth = parts, parts.resolutions

    def limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        """For a cell whose data come from `experiment`."""
        if self.truth.parameter is None:
            raise UnavailableError("the truth has no `parameter`")
        if not isinstance(experiment, self.experiments):
            raise UnavailableError("the truth's data are not those of the model")
        try:
            with blamed("the model or a functional cannot be differentiated at the truth"):
                return self._limit(n, experiment, prior)
        except StudyError as error:
            raise UnavailableError(str(error)) from None

    @abc.abstractmethod
    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit: ...


class AbstractLadderEfficiency(AbstractEfficiency):
    """For a truth whose variances are limits along finer and finer resolutions."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.expanded = functools.cache(self._expand)

    @abc.abstractmethod
    def _expand(self, size: int) -> tuple[np.ndarray, np.ndarray]: ...

    def _influences(self, centre: Any) -> np.ndarray:
        return np.asarray(_influences(self.parts.model, centre, self.parts.functionals))


def on_device(*values: Any) -> list[Array]:
    """Each as an array of floats."""
    return [jax.device_put(np.asarray(each, float)) for each in values]
