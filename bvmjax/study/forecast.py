"""What the theory says of a cell before anything is simulated, as the manifest stores it."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax.core import AbstractConjugatePrior
from bvmjax.priors import RandomSize
from bvmjax.study import executables
from bvmjax.study.errors import StudyError
from bvmjax.study.examiner import lipschitz_floor
from bvmjax.study.parts import Parts
from bvmjax.study.plan import Task
from bvmjax.study.replicate import Cell
from bvmjax.study.user_code import blamed
from bvmjax.theory.prediction import predict_each

_MIXING_TIMES = 30


def _predictions(
    geometry: Any, prior: Any, functionals: list, true_values: Array, tempering: float
) -> Array:
    return jnp.array(predict_each(geometry, prior, functionals, list(true_values), tempering))


def _at_fixed_size(model: Any, truth: Any, n: Array, prior: Any, *targets: Any) -> Array:
    return _predictions(model.geometry(truth, n, prior.sizes[-1]), prior, *targets)[None]


def _in_geometry(geometry: Any, prior: Any, *targets: Any) -> Array:
    return _predictions(geometry, prior, *targets)[None]


def _at_sizes(
    model: Any, truth: Any, n: Array, prior: Any, sizes: Array, width: int, *targets: Any
) -> Array:
    def given(size: Array) -> Array:
        centre = truth.project(prior.family.label(width), size)
        return _predictions(model.geometry(centre, n), prior, *targets)

    return jax.lax.map(given, sizes)


def _after_one_step(cell: Cell) -> np.ndarray:
    """A linear functional is centred on its efficient estimator. Of others nothing is predicted."""
    assert cell.one_step is not None
    sds = np.where(cell.one_step.linear, np.asarray(cell.one_step.sds, float), np.nan)
    return np.outer(sds, [0, 1, 1, 0])[None]


def _predicted(task: Task, parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the likely sizes, and a `Prediction` for each size and functional."""
    cell, targets = task.cell, (task.cell.functionals, parts.true_values, task.cell.tempering)
    if cell.one_step is not None:
        return np.ones(1), _after_one_step(cell)
    if task.n < _MIXING_TIMES * (parts.resolutions.mixing_time - 1):
        raise StudyError("the chain is too short to visit its stationary law")
    call = functools.partial(executables.call, own_code=cell.own_code)
    if task.geometry is not None:
        return np.ones(1), call(_in_geometry, task.geometry, cell.prior, *targets)
    setting = (cell.model, parts.resolutions.parameter, cell.n, cell.prior)
    if not isinstance(cell.prior, RandomSize):
        # A conjugate prediction is a short program on long vectors, and Laplace's is the opposite.
        level = int(isinstance(cell.prior, AbstractConjugatePrior))
        return np.ones(1), call(_at_fixed_size, *setting, *targets, level=level)
    if task.likely is None or cell.tempering < 1:
        raise StudyError("the likely sizes are unknown")
    sizes, weights = task.likely
    return weights, call(_at_sizes, *setting, sizes.astype(float), int(sizes.max()), *targets)


def _stored(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def forecast(task: Task, parts: Parts) -> list[dict[str, Any]]:
    """A record for each functional, of a task that has an examiner."""
    assert task.cell.examiner is not None
    variances = np.asarray(task.cell.examiner.variances)
    try:
        # The user's code may lack the higher derivatives, and the study must not fail for that.
        with blamed("there is no prediction"):
            weights, predictions = _predicted(task, parts)
    except StudyError:
        weights, predictions = np.zeros(0), np.zeros((0, variances.size, 4))
    predictions = np.array(predictions)
    predictions[..., 0] -= np.asarray(task.cell.corrections)
    predictions[..., 1] *= task.cell.tempering**0.5 if task.cell.rescaled else 1.0
    return [
        {
            "efficient_variance": _stored(variance),
            "lipschitz_floor": _stored(lipschitz_floor(variance)),
            "predictions": np.column_stack([weights, each]).tolist()
            if np.isfinite(each).all()
            else [],
        }
        for variance, each in zip(variances, predictions.swapaxes(0, 1), strict=True)
    ]
