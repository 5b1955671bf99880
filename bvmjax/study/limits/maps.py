"""The efficient limit for an autoregression."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bvmjax import core, models
from bvmjax.core.maps import as_bins
from bvmjax.numerics.markov import REACH
from bvmjax.study.limits.estimators import (
    ChainEstimator,
)
from bvmjax.study.limits.rulers import BinRuler
from bvmjax.study.limits.shared import AbstractEfficiency, Limit, on_device
from bvmjax.study.resolutions import running_sums
from bvmjax.theory import expand

_MAP_BINS = 2**15


@eqx.filter_jit
def _map_expansions(model: Any, truth: core.AbstractMap, functionals: list) -> tuple[Any, ...]:
    """On so many bins, what they miss of a smooth influence function is under 1e-6 of V."""
    geometry = model.geometry(truth, 1.0, core.Bins(_MAP_BINS, truth.bound + REACH))
    expansions = [expand(geometry, functional) for functional in functionals]
    return (
        [dataclasses.replace(geometry.centre, heights=each.influence) for each in expansions],
        jnp.stack([each.efficient_variance for each in expansions]),
        truth.integrate(jnp.square, truth.stationary()),
    )


class MapEfficiency(AbstractEfficiency):
    """For an autoregression."""

    experiments = models.ChainExperiment

    @functools.cached_property
    def _expansions(self) -> tuple[Any, ...]:
        return _map_expansions(self.parts.model, self.truth.parameter, self.parts.functionals)

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        influences, variances, square = self._expansions
        masses, heights = self.truth.steps(as_bins(prior.sizes[-1]).half_width)
        running = [running_sums(masses), running_sums(masses * heights)]
        estimator = ChainEstimator(jnp.asarray(self.parts.true_values), influences)
        ruler = BinRuler(False, *on_device(running, square))
        return Limit(estimator, ruler, np.asarray(variances))
