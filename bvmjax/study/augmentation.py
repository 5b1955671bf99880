"""A study's augmented model and prior."""

from typing import Any

import jax.numpy as jnp

from bvmjax import core, models, priors
from bvmjax.priors.regression import PUBLISHED_DELTA_SD
from bvmjax.study.errors import StudyError
from bvmjax.study.parts import Parts
from bvmjax.study.user_code import blamed


def augmented_model(parts: Parts, prior: core.AbstractPrior) -> models.Augmented:
    """It is checked near the truth or, failing that, at the origin of the prior's coordinates."""
    if not isinstance(prior, core.AbstractFixedPrior):
        raise StudyError("it needs a prior of fixed size")
    near = parts.as_parameter_of(prior)
    model: Any = parts.model
    with blamed("the model cannot be augmented", passing=ValueError):
        return models.augment(
            model, prior.decode(jnp.zeros(prior.dimension)) if near is None else near
        )


def augmented_prior(
    prior: Any, model: models.Augmented, delta_sd: float | None
) -> priors.WithDelta:
    """The published sd of delta goes with the published prior. Others get it in delta's unit."""
    if delta_sd is None and not isinstance(prior, priors.MullerNorets):
        return priors.WithDelta(prior, PUBLISHED_DELTA_SD * model.unit)
    return priors.WithDelta(prior, jnp.full(len(model.kept), delta_sd or PUBLISHED_DELTA_SD))
