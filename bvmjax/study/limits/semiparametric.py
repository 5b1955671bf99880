"""The efficient limit in a model with an efficient score: that of its augmented model."""

import math
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax import core, models, priors
from bvmjax.core.forms import OfBase
from bvmjax.models import expectations
from bvmjax.models.independent import IndependentExperiment
from bvmjax.models.scores import Score, parametric_score
from bvmjax.numerics.compiling import Frozen, compiled_quickly
from bvmjax.study.augmentation import augmented_model
from bvmjax.study.limits.estimators import AbstractEstimator, Values
from bvmjax.study.limits.rulers import GeometryRuler
from bvmjax.study.limits.shared import AbstractEfficiency, Limit, UnavailableError, on_device
from bvmjax.theory import expand

# A misspecification that changes a score's variance by more is not local.
_MOST_VARIANCE_RATIO = 1.2


def _score(model: models.Augmented, theta: Any) -> Score:
    """That of theta and delta, at delta = 0."""
    own, augmenting = parametric_score(model.base, theta), model.score(theta)
    return lambda observation: jnp.concatenate([own(observation), augmenting(observation)])


@final
class InfluenceEstimator(AbstractEstimator):
    """psi(theta_0) + the mean of the efficient influence function."""

    model: models.Augmented
    theta: Any
    centres: Values
    influences: Float[Array, "functionals dimension"]

    def __call__(self, key: PRNGKeyArray, normal: core.Scalar, data: Any, statistic: Any) -> Values:
        scores = jax.vmap(_score(self.model.given(statistic), self.theta))(statistic.values)
        return self.centres + self.influences @ scores.mean(axis=0)


@compiled_quickly
def _moments(model: models.Augmented, theta: Any, law: Any, parameter: Any) -> Array:
    """E[f f'] for f = (1, the score), if data come from `law` at `parameter`."""
    key = jax.random.key(0, impl="threefry2x32")
    rows = core.Observations(expectations.typical_rows(key, model.base, theta))
    score = _score(model.given(rows), theta)
    return expectations.products(key, law, parameter, lambda each: jnp.append(1.0, score(each)))


@compiled_quickly
def _local(
    model: Any,
    theta: Any,
    n: Array,
    information: Array,
    drift: Array,
    functionals: list,
    whole: bool,
) -> Any:
    """The geometries at the truth and where Le Cam's lemma moves it, with or without delta."""
    centre = core.AugmentedParameter(theta, jnp.zeros(len(model.kept)))
    geometry = core.MatrixGeometry(model, centre, n, information)
    expansions = [expand(geometry, OfBase(functional)) for functional in functionals]
    values, influences, variances = (
        jnp.stack([getattr(each, name) for each in expansions])
        for name in ("value", "influence", "efficient_variance")
    )
    if not whole:
        size = len(information) - len(model.kept)
        geometry, drift = (
            core.MatrixGeometry(model.base, theta, n, information[:size, :size]),
            drift[:size],
        )
    moved = geometry.point(geometry.representer(drift))
    shifted = core.MatrixGeometry(geometry.model, moved, n, information[: drift.size, : drift.size])
    return Frozen(
        (InfluenceEstimator(model, theta, values, influences), geometry, shifted)
    ), variances


class SemiparametricEfficiency(AbstractEfficiency):
    """Methods with and without augmentation are measured against the same limit."""

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        whole = isinstance(prior, priors.WithDelta)
        base: Any = prior.base if isinstance(prior, priors.WithDelta) else prior
        model = augmented_model(self.parts, base)
        if (theta := self.parts.as_parameter_of(base)) is None:
            raise UnavailableError("the truth's parameter is not shaped like the prior's")
        information = np.asarray(_moments(model, theta, model.base, theta))[1:, 1:]
        drift = self._drift(model, theta, experiment, information)
        frozen, variances = _local(
            model, theta, *on_device(n, information, drift), self.parts.functionals, whole
        )
        estimator, geometry, shifted = frozen.thaw()
        return Limit(
            estimator, GeometryRuler(geometry, *on_device(0.0)), np.asarray(variances), shifted
        )

    def _drift(
        self, model: Any, theta: Any, experiment: Any, information: np.ndarray
    ) -> np.ndarray:
        """The mean score under the truth. It is NaN unless that is known to lie near the model."""
        unknown = np.full(len(information), math.nan)
        if not isinstance(experiment, IndependentExperiment):
            return unknown
        if experiment.model == model.base:
            return np.zeros(len(information))
        if not expectations.has_support(experiment.model):
            return unknown
        moments = np.asarray(_moments(model, theta, experiment.model, experiment.parameter))
        ratios = np.diag(moments)[1:] / np.diag(information).clip(min=1e-300)
        is_local = np.all(
            np.abs(np.log(ratios[np.diag(information) > 0])) < math.log(_MOST_VARIANCE_RATIO)
        )
        return moments[0, 1:] if is_local else unknown
