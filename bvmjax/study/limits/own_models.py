"""The efficient limit in the user's model."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bvmjax import core
from bvmjax.core.geometry import FUNCTIONS, at_resolution, coordinates
from bvmjax.numerics.compiling import Frozen, compiled_quickly
from bvmjax.study.limits.estimators import (
    ScoreEstimator,
)
from bvmjax.study.limits.rulers import GeometryRuler
from bvmjax.study.limits.shared import AbstractEfficiency, Limit, UnavailableError, on_device
from bvmjax.theory import expand

_SCORE_NUMBERS, _SCORE_RANGE = 2**26, (64, 4096)


@compiled_quickly
def _local(model: Any, centre: Any, n: int, size: int, experiment: Any, functionals: list) -> Any:
    """Given an experiment, the centre first moves by Newton's step toward its likeliest point."""

    def geometry_at(parameter: Any) -> core.AbstractGeometry:
        sized = isinstance(parameter, FUNCTIONS)
        return model.geometry(parameter, n, size if sized else None)

    geometry = geometry_at(centre)
    if experiment is not None:
        key = jax.random.key(0, impl="threefry2x32")
        numbers = sum(x.size for x in jax.tree.leaves(jax.eval_shape(experiment.simulate, key)))
        keys = jax.random.split(key, int(np.clip(_SCORE_NUMBERS // numbers, *_SCORE_RANGE)))
        scores = jax.lax.map(
            lambda each: geometry.score(model.reduce(experiment.simulate(each), size)), keys
        )
        geometry = geometry_at(geometry.point(geometry.representer(scores.mean(axis=0)) / n**0.5))
    expansions = [expand(geometry, functional) for functional in functionals]
    return Frozen(expansions), jnp.stack([each.efficient_variance for each in expansions])


def _is_inside(truth: Any, centre: Any) -> bool:
    """Whether the truth lost nothing in its projection."""
    if not isinstance(truth, FUNCTIONS):
        return True
    if not isinstance(truth, core.Coefficients | core.StepDensity):
        return truth is centre
    own, held = coordinates(truth).size, coordinates(centre).size
    return own <= held if isinstance(truth, core.Coefficients) else held % own == 0


class ModelEfficiency(AbstractEfficiency):
    """For the user's model, within the parameters that the prior can give."""

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        if not isinstance(prior, core.AbstractFixedPrior):
            raise UnavailableError("in your own model, the prior must have a fixed size")
        parameter = self.truth.parameter
        if (centre := self.parts.as_parameter_of(prior)) is None:
            raise UnavailableError("the truth's parameter is not shaped like the prior's")
        inside = _is_inside(parameter, at_resolution(parameter, prior.size))
        frozen, variances = _local(
            self.parts.model,
            centre,
            n,
            prior.size,
            None if inside else experiment,
            self.parts.functionals,
        )
        expansions = frozen.thaw()
        geometry = expansions[0].geometry
        ruler = GeometryRuler(geometry, *on_device(0.0 if inside else math.nan))
        return Limit(ScoreEstimator(expansions), ruler, np.asarray(variances), geometry)
