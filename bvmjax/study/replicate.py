"""One replication, as a pure function of a key and a cell."""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from bvmjax.core import (
    AbstractExperiment,
    AbstractFunctional,
    AbstractModel,
    AbstractPrior,
    AbstractStatistic,
    Scalar,
    credible_interval,
)
from bvmjax.samplers import AbstractSampler, Cost, Inference
from bvmjax.samplers.calibration import randomised_cdf, simulate_from_prior
from bvmjax.study.examiner import Evidence, Examiner
from bvmjax.study.layout import THEORY_COLUMNS


@final
class FixedTruth(eqx.Module):
    """One truth for all replications."""

    experiment: AbstractExperiment
    true_values: Float[Array, " functionals"]


@final
class Cell(eqx.Module):
    """One method at one n, with all functionals. Cells of one shape share a compilation."""

    model: AbstractModel
    n: Scalar | int
    truth: FixedTruth | None
    """Without one, each replication draws its own from the prior."""
    prior: AbstractPrior
    functionals: list[AbstractFunctional]
    corrections: Float[Array, " functionals"]
    levels: Float[Array, " levels"]
    interval: str = eqx.field(static=True)
    numbers: int = eqx.field(static=True, default=0)
    """How many the user's model reads each time that its likelihood is evaluated."""
    examiner: Examiner | None = None
    examined: UInt32[Array, ""] | int = 0
    """The examiner sees the replications before this one."""

    def simulate(self, key: PRNGKeyArray) -> tuple[AbstractStatistic, Array, Any]:
        """The statistic of one data set, the true values, and under a fixed truth the data."""
        if self.truth is None:
            return *simulate_from_prior(key, self.model, self.prior, self.n, self.functionals), None
        data = self.truth.experiment.simulate(key)
        return self.model.reduce(data, *self.prior.sizes), self.truth.true_values, data

    def cost(self, sampler: AbstractSampler) -> Cost:
        """The sampler's cost, and that of data which are finer than its prior."""
        cost, sizes = sampler.cost(self.prior, len(self.functionals)), self.prior.sizes
        held = [np.size(x) for x in jax.tree.leaves(self.truth and self.truth.experiment)]
        finer = max(max(held, default=sum(sizes)) - sizes[-1], self.numbers)
        return cost.plus(
            bytes=100 * finer + 16 * self.numbers * cost.likelihoods_at_once,
            nanoseconds=80 * finer + 5 * self.numbers * cost.likelihoods,
        )


def replicate(
    key: PRNGKeyArray, cell: Cell, sampler: AbstractSampler
) -> tuple[dict[str, Array], Evidence]:
    """Simulate a data set and analyse it. Each result has the functionals on its first axis."""
    data_key, posterior_key = jax.random.split(key)
    statistic, true_values, data = cell.simulate(data_key)
    inferences = sampler(posterior_key, cell.model, cell.prior, statistic, cell.functionals)

    def describe(inference: Inference, true_value: Scalar, correction: Scalar) -> dict[str, Array]:
        marginal = inference.marginal
        ends = jax.vmap(lambda level: credible_interval(marginal, level, cell.interval))(
            cell.levels
        )
        if cell.truth is None:
            below = randomised_cdf(jax.random.fold_in(key, 2), marginal, true_value)
        else:
            below = marginal.cdf(true_value + correction)
        return inference.diagnostics | {
            "failed": ~inference.reliable,
            "true_value": true_value,
            "mean": marginal.mean - correction,
            "sd": marginal.sd,
            "probability_below": below,
            "lower": ends[0] - correction,
            "upper": ends[1] - correction,
        }

    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *inferences)
    results = jax.vmap(describe)(stacked, true_values, cell.corrections)
    return results, Evidence(data, statistic, stacked)


def replicate_all(
    key: PRNGKeyArray, cell: Cell, sampler: AbstractSampler, indices: UInt32[Array, " batch"]
) -> dict[str, Array]:
    """A batch of replications. It pays for the theory only if one of them is examined."""
    keys = jax.vmap(lambda index: jax.random.fold_in(key, index))(indices)
    results, evidence = jax.vmap(lambda each: replicate(each, cell, sampler))(keys)
    if (examiner := cell.examiner) is None:
        return results

    def examine(each: PRNGKeyArray, seen: Evidence) -> dict[str, Array]:
        return examiner(jax.random.fold_in(each, 3), cell.prior, seen, cell.corrections)

    wanted = indices < cell.examined
    blank = dict.fromkeys(THEORY_COLUMNS, jnp.full_like(results["mean"], jnp.nan))
    measured = jax.lax.cond(wanted.any(), lambda: jax.vmap(examine)(keys, evidence), lambda: blank)
    return results | {name: jnp.where(wanted[:, None], x, jnp.nan) for name, x in measured.items()}
