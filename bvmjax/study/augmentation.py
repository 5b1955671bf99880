"""A study's augmented model and prior, and the check of specification on its data sets."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from bvmjax import core, models, priors, samplers
from bvmjax.priors.regression import PUBLISHED_DELTA_SD
from bvmjax.study.errors import StudyError
from bvmjax.study.parts import Parts
from bvmjax.study.user_code import blamed

# A standard error of 0.05 is far below the spread between data sets.
_DRAWS, _STAGES = 512, 0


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


@final
class SpecificationCheck(eqx.Module):
    """It takes a sampler's place in a kernel of its own, so retries need not compile it."""

    start: Array | None

    def __call__(self, key: PRNGKeyArray, model: Any, prior: Any, data: Any) -> dict[str, Array]:
        found = samplers.check_specification(key, model, prior, data, _DRAWS, _STAGES, self.start)
        return found._asdict()

    def cost(self, prior: core.AbstractPrior, functionals: int) -> samplers.Cost:
        """That of a chain with as many draws."""
        return samplers.AdaptiveIndependence(_DRAWS, thinning=2, stages=_STAGES).cost(
            prior, functionals
        )
