"""The law of each method's data at one n. Methods that came later see the same data sets."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from bvmjax.core import AbstractExperiment, AbstractModel, AbstractPrior
from bvmjax.models import (
    ChainExperiment,
    MultinomialExperiment,
    WhiteNoiseExperiment,
)
from bvmjax.models.independent import IndependentExperiment
from bvmjax.study.errors import StudyError
from bvmjax.study.parts import Parts

_PROBES = 4


@eqx.filter_jit
def _statistics(
    key: PRNGKeyArray, model: AbstractModel, experiment: AbstractExperiment, sizes: list[tuple]
) -> list[Any]:
    data = experiment.simulate(key)
    return jax.tree.leaves([model.reduce(data, *each) for each in sizes])


def _continued(
    model: AbstractModel, earlier: AbstractExperiment, finer: AbstractExperiment, sizes: list[tuple]
) -> AbstractExperiment:
    """`finer`, on data that for these sizes give the statistics of `earlier`."""
    if isinstance(finer, MultinomialExperiment) and isinstance(earlier, MultinomialExperiment):
        return finer.given(earlier)
    if isinstance(finer, WhiteNoiseExperiment | ChainExperiment | IndependentExperiment):
        return finer
    for key in jax.random.split(jax.random.key(0), _PROBES):
        pairs = zip(*(_statistics(key, model, x, sizes) for x in (earlier, finer)), strict=True)
        if not all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-12, 0) for a, b in pairs):
            raise StudyError(
                "with the sizes of the added method it gives other data sets than the stored"
                " ones, so the methods would not be paired; use another folder"
            )
    return finer


def by_method(
    parts: Parts, n: int, priors: dict[str, AbstractPrior], generations: list[list[str]]
) -> dict[str, AbstractExperiment]:
    """No generation of methods changes what an earlier one sees."""
    found: dict[str, AbstractExperiment] = {}
    for names in generations:
        earlier = [priors[name].sizes for name in found]
        sizes = [size for name in priors if name in (*found, *names) for size in priors[name].sizes]
        experiment = parts.truth.experiment(n, sizes)
        if found:
            experiment = _continued(parts.model, [*found.values()][-1], experiment, earlier)
        found |= dict.fromkeys(names, experiment)
    return found
