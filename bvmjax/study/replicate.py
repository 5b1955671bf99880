"""One replication, as a pure function of a key and a cell."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractExperiment,
    AbstractFunctional,
    AbstractModel,
    AbstractPrior,
    Scalar,
    credible_interval,
)
from bvmjax.samplers import AbstractSampler, Inference


@final
class Cell(eqx.Module):
    """One method at one n, with all functionals. Cells of one shape share a compilation."""

    model: AbstractModel
    experiment: AbstractExperiment
    prior: AbstractPrior
    functionals: list[AbstractFunctional]
    true_values: Float[Array, " functionals"]
    corrections: Float[Array, " functionals"]
    levels: Float[Array, " levels"]
    interval: str = eqx.field(static=True)


def replicate(key: PRNGKeyArray, cell: Cell, sampler: AbstractSampler) -> dict[str, Array]:
    """Simulate a data set and analyse it. Each result has the functionals on its first axis."""
    data_key, posterior_key = jax.random.split(key)
    statistic = cell.model.reduce(cell.experiment.simulate(data_key), cell.prior.size)
    inferences = sampler(posterior_key, cell.model, cell.prior, statistic, cell.functionals)

    def describe(inference: Inference, true_value: Scalar, correction: Scalar) -> dict[str, Array]:
        marginal = inference.marginal
        ends = jax.vmap(lambda level: credible_interval(marginal, level, cell.interval))(
            cell.levels
        )
        return inference.diagnostics | {
            "failed": ~inference.reliable,
            "mean": marginal.mean - correction,
            "sd": marginal.sd,
            "probability_below": marginal.cdf(true_value + correction),
            "lower": ends[0] - correction,
            "upper": ends[1] - correction,
        }

    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *inferences)
    return jax.vmap(describe)(stacked, cell.true_values, cell.corrections)
