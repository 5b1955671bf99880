"""The correction `one_step` of a cell: what it needs of the data, and its part in a replication."""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax import core, models, theory
from bvmjax.functionals import SquaredNorm
from bvmjax.models.scores import is_semiparametric
from bvmjax.numerics import standard_normal
from bvmjax.numerics.compiling import compiled_quickly
from bvmjax.ranges import ONE_STEP_OBSERVATIONS
from bvmjax.study.augmentation import augmented_model
from bvmjax.study.errors import StudyError
from bvmjax.study.limits import DensityEfficiency
from bvmjax.study.limits.estimators import AbstractEstimator, CountEstimator
from bvmjax.study.limits.shared import AbstractEfficiency
from bvmjax.study.parts import Parts
from bvmjax.study.user_code import blamed
from bvmjax.theory.corrections import NUMBERS_AT_ONCE, Bootstrap, GaussianBootstrap

# What a resolution may lose of an influence function: a share of its variance, and a bias in its
# standard errors. Either moves a coverage by less than 0.0003.
_LOST_VARIANCE, _LOST_BIAS = 0.002, 0.02
_PROBE_SIZE, _SPARE_FACTOR, _MOST_NUMBERS = 2**16, 8, 2**23
_DRAWS_AT_ONCE = 32


class Corrected(NamedTuple):
    """Of one data set."""

    functionals: list[core.AbstractFunctional]
    estimates: Float[Array, " functionals"] | None
    """psi_hat where the correction has drawn what the data leave out of it, and else NaN."""


@final
class OneStep(eqx.Module):
    """For one cell. In a `linear` functional the draw cancels, so its `estimator` suffices."""

    functionals: list[core.AbstractFunctional]
    linear: tuple[bool, ...] = eqx.field(static=True)
    estimator: AbstractEstimator | None = None
    sds: Float[Array, " functionals"] | None = None
    occupied: int = eqx.field(static=True, default=0)
    """The most cells of a bootstrap that hold an observation."""
    refinement: int = eqx.field(static=True, default=1)
    interest: tuple[int, ...] = eqx.field(static=True, default=())
    only_interest: bool = eqx.field(static=True, default=False)

    def __call__(
        self, key: PRNGKeyArray, model: Any, prior: core.AbstractPrior, data: Any, statistic: Any
    ) -> Corrected:
        """The functionals whose posteriors are the corrected ones."""
        free, estimates = self._without_draws(key, data)
        how = (self.refinement, self.interest, self.only_interest)
        seen = statistic if isinstance(model, models.AbstractIndependent) else data
        functionals = [
            free[place] if linear else theory.one_step(model, prior, functional, seen, *how)
            for place, (functional, linear) in enumerate(
                zip(self.functionals, self.linear, strict=True)
            )
        ]
        return Corrected(functionals, estimates)

    def _without_draws(self, key: PRNGKeyArray, data: Any) -> tuple[list[Any], Array | None]:
        if (estimator := self.estimator) is None or self.sds is None:
            return [], None
        counts_key, normal_key = jax.random.split(key)
        normal = standard_normal(normal_key, ())
        if not isinstance(estimator, CountEstimator):
            centres = estimator(counts_key, normal, data, None)
            laws: list[Any] = list(map(GaussianBootstrap, centres, self.sds))
            return laws, jnp.where(np.array(self.linear), centres, jnp.nan)

        counts = estimator.in_pieces(counts_key, data)
        centres = estimator.of_counts(normal, counts)
        means, sds = estimator.means, jnp.sqrt(estimator.variances)
        means += (centres - means @ counts / estimator.n)[:, None]
        if self.occupied < counts.size:
            counts, cells = jax.lax.top_k(counts, self.occupied)
            means, sds = means[:, cells], sds[:, cells]
        # Two atoms stand for the values within a cell, with their mean and variance.
        halves, atoms = jnp.tile(counts / 2, 2), jnp.hstack([means - sds, means + sds])
        laws = [Bootstrap(halves, each) for each in atoms]
        return laws, jnp.where(np.array(self.linear), centres, jnp.nan)

    def cost(self, prior: core.AbstractPrior, numbers: int, draws: int) -> tuple[int, float]:
        """The bytes and nanoseconds that it adds, where a likelihood reads so many `numbers`."""
        cells = getattr(self.estimator, "means", np.zeros((1, 0))).shape[1]
        each = 2 * self.occupied * sum(self.linear)
        each += self.refinement * prior.sizes[-1] * self.linear.count(False)
        dimension = getattr(prior, "dimension", 0)
        held = 100 * each * _DRAWS_AT_ONCE + 50 * draws * dimension
        held += 20 * dimension * max(numbers, NUMBERS_AT_ONCE) * (numbers > 0)
        return (
            200 * cells * len(self.linear) + held * (draws > 0),
            150 * cells + draws * (15 * each + 20 * numbers * len(self.linear)),
        )


@compiled_quickly
def _slopes(functional: core.AbstractFunctional, parameter: Any) -> Array:
    return ravel_pytree(jax.grad(lambda each: functional(each))(parameter))[0]


def _refinement(parts: Parts, functional: core.AbstractFunctional, size: int, n: int) -> int:
    """The least that resolves the influence function at the truth's projection on `size`."""
    if isinstance(functional, core.AbstractIntegral | SquaredNorm):
        return 1
    finest = max(_SPARE_FACTOR, 2 ** math.ceil(math.log2(_PROBE_SIZE / size)))
    truth = parts.resolutions.at(finest * size)
    is_density = isinstance(parts.model, models.Density)

    def coarse(values: np.ndarray, factor: int) -> np.ndarray:
        if is_density:
            return values.reshape(factor * size, -1).mean(axis=1).repeat(finest // factor)
        return np.where(np.arange(values.size) < factor * size, values, 0.0)

    kind = core.StepDensity if is_density else core.Coefficients
    slopes = np.asarray(_slopes(functional, kind(jnp.asarray(coarse(truth, 1)))))
    weights = truth if is_density else np.ones_like(truth)
    slopes = np.where(weights > 0, slopes, 0.0)
    variance = weights @ (slopes - is_density * (weights @ slopes)) ** 2
    variance += 1e-20 * weights @ slopes**2
    factor = 1
    while _SPARE_FACTOR * factor <= finest:
        lost = slopes - coarse(slopes, factor)
        is_centred = n * (truth @ lost) ** 2 <= _LOST_BIAS**2 * variance
        if is_centred and weights @ lost**2 <= _LOST_VARIANCE * variance:
            return factor
        factor *= 2
    raise StudyError(
        f"at n = {n}, {factor // 2 * size} cells or coefficients do not resolve a functional's"
        " influence function; lower n or, if it is linear, derive it from core.AbstractLinear"
    )


def _in_model(parts: Parts, prior: Any, functionals: list, n: int) -> OneStep:
    if n > ONE_STEP_OBSERVATIONS:
        raise StudyError("'one_step' weighs single observations, so n must be at most 1e6")
    interest = augmented_model(parts, prior).interest if is_semiparametric(parts.model) else ()
    probe = prior.decode(jnp.asarray(np.random.default_rng(0).uniform(size=prior.dimension) / 10))
    others = [np.delete(np.asarray(_slopes(each, probe)), interest) for each in functionals]
    only_interest = bool(interest) and not np.any(others)
    linear = (False,) * len(functionals)
    return OneStep(functionals, linear, interest=interest, only_interest=only_interest)


def _refined(parts: Parts, n: int, experiment: Any, sizes: list[int]) -> core.AbstractExperiment:
    """The same data sets, at these sizes too."""
    if sum(sizes) > _MOST_NUMBERS:
        raise StudyError(
            f"'one_step' would need {sum(sizes):,} cells or coefficients, and the most is"
            f" {_MOST_NUMBERS:,}; lower n or the prior's size"
        )
    if isinstance(experiment, models.MultinomialExperiment):
        finer: Any = parts.truth.experiment(n, [*experiment.sizes, *sizes])
        return finer.given(experiment)
    if isinstance(experiment, models.WhiteNoiseExperiment):
        return parts.truth.experiment(n, [experiment.signal.size, *sizes])
    raise StudyError("'one_step' needs finer data than your truth's own experiment can give")


def one_step(
    parts: Parts,
    efficiency: AbstractEfficiency,
    n: int,
    experiment: core.AbstractExperiment,
    prior: core.AbstractPrior,
    functionals: list[core.AbstractFunctional],
    least_size: int,
) -> tuple[OneStep, core.AbstractExperiment]:
    """The correction, and the experiment whose data suffice for it."""
    if not isinstance(parts.model, models.Density | models.WhiteNoise | models.AbstractIndependent):
        raise StudyError("'one_step' needs independent observations, or white noise; remove it")
    linear = tuple(isinstance(each, core.AbstractLinear) for each in functionals)
    with blamed("'one_step' cannot differentiate a functional", passing=StudyError):
        if isinstance(parts.model, models.AbstractIndependent):
            return _in_model(parts, prior, functionals, n), experiment
        others = (
            each for each, is_linear in zip(functionals, linear, strict=True) if not is_linear
        )
        factor = max((_refinement(parts, each, least_size, n) for each in others), default=1)
    if factor > 1:
        experiment = _refined(parts, n, experiment, [factor * size for size in prior.sizes])
    if not any(linear):
        return OneStep(functionals, linear, refinement=factor), experiment

    estimator, _, variances, _ = efficiency.limit(n, experiment, prior)
    if not np.isfinite(variances[np.array(linear)]).all():
        raise StudyError("'one_step' needs functionals whose efficient variance is finite")
    occupied = 0
    if isinstance(efficiency, DensityEfficiency):
        estimator, resolved = efficiency.estimator(n, experiment, np.array(linear))
        if not resolved:
            raise StudyError(
                f"a functional's influence function is too rough or too heavy-tailed for"
                f" 'one_step' at n = {n}; use a larger n"
            )
        occupied = min(n, estimator.probabilities.size)
    sds = jnp.asarray(np.sqrt(variances / n))
    return OneStep(functionals, linear, estimator, sds, occupied, factor), experiment
