"""One replication, as a pure function of a key and a cell."""

import dataclasses
import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax import theory
from bvmjax.core import (
    AbstractExperiment,
    AbstractFunctional,
    AbstractModel,
    AbstractPrior,
    AbstractStatistic,
    Draws,
    Scalar,
    credible_interval,
)
from bvmjax.core.maps import DIGITS, LARGEST_BOUND
from bvmjax.functionals.maps import DRAWS_AT_ONCE
from bvmjax.models import AbstractIndependent, Augmented, Autoregression, WhiteNoise
from bvmjax.models.autoregression import BLOCK
from bvmjax.models.scores import is_semiparametric
from bvmjax.numerics.markov import node_count
from bvmjax.priors.gaussian_process import AbstractDenseProcess
from bvmjax.samplers import AbstractChain, AbstractSampler, Cost, Inference, rescale, temper
from bvmjax.samplers.calibration import randomised_cdf, simulate_from_prior
from bvmjax.samplers.chains import CHAINS
from bvmjax.samplers.hamiltonian import AbstractHamiltonian
from bvmjax.samplers.laplace import needs_general_matrix
from bvmjax.samplers.targets import CACHED_NUMBERS, VECTORISED_NUMBERS, numbers_read
from bvmjax.study.examiner import Evidence, Examiner
from bvmjax.study.repairs import Corrected, OneStep

# The rows of a Hessian take as much.
_LEAST_AT_ONCE = 32
_SMALL_SIDE, _NARROW_SIDE, _LEAST_ROWS = 128, 32, 48
_SHALLOW_BATCH, _SHALLOW_NUMBERS = 4, 2**14


@final
class FixedTruth(eqx.Module):
    """One truth for all replications."""

    experiment: AbstractExperiment
    true_values: Float[Array, " functionals"]


def height_bound(prior: AbstractPrior) -> float:
    """That of a step prior, or the largest there is."""
    return getattr(getattr(prior, "family", prior), "bound", LARGEST_BOUND)


class Simulated(NamedTuple):
    """One data set. Under a truth from the prior, the `data` are not kept."""

    statistic: AbstractStatistic
    true_values: Float[Array, " functionals"]
    data: Any = None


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
    """How many a general model reads each time that its likelihood is evaluated."""
    examiner: Examiner | None = None
    keeps_draws: bool = eqx.field(static=True, default=False)
    """Whether the results hold the functionals' `draws`, for a replay."""
    tempering: float = eqx.field(static=True, default=1.0)
    rescaled: bool = eqx.field(static=True, default=False)
    one_step: OneStep | None = None
    own_code: bool = eqx.field(static=True, default=False)
    """Whether it is known to hold no object of the user's."""

    def simulate(self, key: PRNGKeyArray) -> Simulated:
        """One data set, and the true values of the functionals."""
        if self.truth is None:
            drawn = simulate_from_prior(key, self.model, self.prior, self.n, self.functionals)
            return Simulated(*drawn)
        data = self.truth.experiment.simulate(key)
        return Simulated(self.model.reduce(data, *self.prior.sizes), self.truth.true_values, data)

    def tempered(self, statistic: Any) -> Any:
        """What a sampler is given."""
        return temper(self.model, statistic, self.tempering)

    def infer(
        self, keys: tuple[PRNGKeyArray, ...], sampler: AbstractSampler, simulated: Simulated
    ) -> tuple[Inference, Array | None]:
        """The repaired posteriors, stacked, and the estimates of `Corrected`. For `own_keys`."""
        (key, _, posterior_key), (statistic, _, data) = keys, simulated
        corrected = Corrected(self.functionals, None)
        if self.one_step is not None:
            own_key = jax.random.fold_in(key, 4)
            corrected = self.one_step(own_key, self.model, self.prior, data, statistic)
        given = (self.model, self.prior, self.tempered(statistic), corrected.functionals)
        inferences = sampler(posterior_key, *given)
        if self.rescaled:
            inferences = [
                dataclasses.replace(each, marginal=rescale(each.marginal, self.tempering))
                for each in inferences
            ]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *inferences), corrected.estimates

    def frequentist(self, statistic: Any) -> dict[str, Array]:
        """The model's own estimates of the functionals, if it has any."""
        model, functionals = self.model, self.functionals
        if isinstance(model, Augmented):
            model, functionals = model.base, [each.functional for each in functionals]  # type: ignore[attr-defined]
        if not (is_semiparametric(model) and hasattr(model, "estimate")):
            return {}
        estimates, errors = theory.frequentist(model, statistic, functionals)
        return {"estimate": estimates, "estimate_se": errors}

    def measured(self) -> "Cell":
        """The cell with its `numbers`."""
        statistic = jax.eval_shape(lambda: self.simulate(jax.random.key(0)).statistic)
        jax.eval_shape(lambda each: self.frequentist(each), statistic)
        return dataclasses.replace(self, numbers=numbers_read(self.model, statistic))

    def cost(self, sampler: AbstractSampler) -> Cost:
        """The sampler's cost, and that of data which are finer than its prior."""
        cost, sizes = sampler.cost(self.prior, len(self.functionals)), self.prior.sizes
        held = [np.size(x) for x in jax.tree.leaves(self.truth and self.truth.experiment)]
        finer = max(max(held, default=sum(sizes)) - sizes[-1], self.numbers)
        if self.one_step is not None:
            draws = getattr(sampler, "draws", 0)
            cost = cost.plus(*self.one_step.cost(self.prior, self.numbers, draws))
        if isinstance(self.model, Autoregression):
            cost = cost.plus(*self._chain_and_stationary_laws(sampler))
        if isinstance(sampler, AbstractChain) and needs_general_matrix(self.model, self.prior):
            entries = getattr(self.prior, "dimension", 0) ** 2
            cost = cost.plus(
                64 * entries * (sampler.shared is None), entries * cost.likelihoods / 10
            )
        # Proposals that would not fit in the cache are weighed a few at a time.
        at_once = cost.likelihoods_at_once
        if isinstance(self.model, AbstractIndependent) and not isinstance(
            sampler, AbstractHamiltonian
        ):
            at_once = min(at_once, max(_LEAST_AT_ONCE, CACHED_NUMBERS // max(self.numbers, 1)))
        # An augmented model's last resort is rare and long, so copies would fill its batch.
        is_last = isinstance(sampler, AbstractHamiltonian) and sampler.shared is None
        serial = self.numbers >= VECTORISED_NUMBERS or (
            is_last and isinstance(self.model, Augmented)
        )
        cost = cost._replace(serial=serial).plus(
            bytes=100 * finer + 16 * self.numbers * at_once,
            nanoseconds=80 * finer + 5 * self.numbers * cost.likelihoods,
        )
        return cost._replace(least_batch=self._least_batch(sampler))

    def _least_batch(self, sampler: AbstractSampler) -> int:
        """On a CPU, a trajectory's small steps are slow unless several chains share each.

        A matrix product takes up to 25 times as long if it is narrow and has few rows.
        """
        if not isinstance(sampler, AbstractHamiltonian):
            return 1
        if sampler.shared is None or not isinstance(self.prior, AbstractDenseProcess):
            sharing = _SHALLOW_NUMBERS // max(self.numbers, _SHALLOW_NUMBERS // _SHALLOW_BATCH)
            return max(1, sharing * sampler.is_shallow)
        shorter, longer = sorted(self.prior.factor.shape)
        rows = _SMALL_SIDE + 1 if shorter <= _NARROW_SIDE else _LEAST_ROWS
        return math.ceil(rows / CHAINS) if longer <= 2 * _SMALL_SIDE else 1

    def _chain_and_stationary_laws(self, sampler: AbstractSampler) -> tuple[int, float]:
        """The bytes and nanoseconds of an autoregression's own work."""
        size, draws = self.prior.sizes[-1], getattr(sampler, "draws", 0)
        digits = min(getattr(functional, "digits", DIGITS) for functional in self.functionals)
        states = min(node_count(height_bound(self.prior), digits), 2 * size)
        at_once = DRAWS_AT_ONCE * (1 + 3 * isinstance(sampler, AbstractChain)) * (draws > 0)
        return (
            100 * BLOCK + 10 * at_once * states * (size + 2 * states),
            40.0 * int(self.n) + draws * states**2 * (size + states) / 10,
        )


def own_keys(study_key: PRNGKeyArray, index: Array | int) -> tuple[PRNGKeyArray, ...]:
    """The key of one replication, and from it those of its data and its posterior."""
    key = jax.random.fold_in(study_key, index)
    return key, *jax.random.split(key)


def replicate(
    study_key: PRNGKeyArray,
    index: Array,
    first: Array,
    cell: Cell,
    sampler: AbstractSampler,
) -> dict[str, Array]:
    """Simulate a data set and analyse it. Each result has the functionals on its first axis.

    `first` is the least index of the batch, which pays for the theory only if that is examined.
    """
    key, data_key, _ = keys = own_keys(study_key, index)
    statistic, true_values, _ = simulated = cell.simulate(data_key)
    stacked, estimates = cell.infer(keys, sampler, simulated)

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

    results = jax.vmap(describe)(stacked, true_values, cell.corrections) | cell.frequentist(
        statistic
    )
    if cell.keeps_draws and isinstance(stacked.marginal, Draws):
        results["draws"] = stacked.marginal.draws - cell.corrections[:, None]
    if (examiner := cell.examiner) is None:
        return results

    # jit lets the shapes and the branch share one trace.
    @jax.jit
    def examine() -> dict[str, Array]:
        # White noise is cheaper to draw again here than to keep in every batch.
        seen = cell.simulate(data_key) if isinstance(cell.model, WhiteNoise) else simulated
        evidence = Evidence(
            seen.data, seen.statistic, cell.tempered(seen.statistic), stacked, estimates
        )
        return examiner(jax.random.fold_in(key, 3), index, cell.prior, evidence, cell.corrections)

    blank = jax.tree.map(lambda x: jnp.full(x.shape, jnp.nan, x.dtype), jax.eval_shape(examine))
    return results | jax.lax.cond(first < examiner.replications, examine, lambda: blank)
