"""The one-step posterior of Yiu, Fong, Holmes and Rousseau, as a functional for any sampler.

To each draw psi(f) it adds the influence function at f, averaged over the observations with fresh
flat Dirichlet weights.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractFunctional,
    AbstractPrior,
    AbstractRandomised,
    AugmentedParameter,
    Coefficients,
    Observations,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.core.forms import as_functional
from bvmjax.models import AbstractIndependent, Augmented, Density, WhiteNoise, scores
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.numerics import dirichlet, standard_normal
from bvmjax.numerics.batching import one_at_a_time
from bvmjax.numerics.checks import require
from bvmjax.numerics.cumulants import ORDER
from bvmjax.numerics.dirichlet_cumulants import linear_cumulants
from bvmjax.numerics.special import total
from bvmjax.numerics.variates import open_uniform
from bvmjax.ranges import ONE_STEP_OBSERVATIONS

Values = Float[Array, " draws"]

NUMBERS_AT_ONCE = 2**16


def _count(parameters: Any) -> int:
    return jax.tree.leaves(parameters)[0].shape[-1]


def _with_gradients(evaluate: Callable[[Array], Values], draws: Array) -> tuple[Values, Array]:
    values, pull_back = jax.vjp(evaluate, draws)
    return values, pull_back(jnp.ones_like(values))[0]


@final
class Bootstrap(AbstractRandomised):
    """Of a linear functional of a density, in which f cancels: the Bayesian bootstrap."""

    counts: Float[Array, " atoms"]
    values: Float[Array, " atoms"]

    def with_noise(self, key: PRNGKeyArray, parameters: Any) -> Values:
        weights = dirichlet(key, self.counts, _count(parameters))
        return jnp.sum(self.values[:, None] * weights, axis=0)

    def cumulants(self) -> list[Array]:
        return linear_cumulants(self.counts, self.values)


@final
class GaussianBootstrap(AbstractRandomised):
    """The same in white noise, where it is normal."""

    mean: Scalar
    sd: Scalar

    def with_noise(self, key: PRNGKeyArray, parameters: Any) -> Values:
        return self.mean + self.sd * standard_normal(key, (_count(parameters),))

    def cumulants(self) -> list[Array]:
        return [self.mean, self.sd**2, *[jnp.zeros_like(self.sd)] * (ORDER - 2)]


@final
class StepInWhiteNoise(AbstractRandomised):
    """psi(f) + <the representer at f, Y + Z / sqrt(n) - f>, on the coefficients of `observed`."""

    functional: AbstractFunctional
    observed: Float[Array, " size"]
    n: Real

    def restrict(self, template: Any) -> "StepInWhiteNoise":
        longer = Coefficients(jnp.zeros_like(self.observed))
        return dataclasses.replace(self, functional=self.functional.restrict(longer))

    def with_noise(self, key: PRNGKeyArray, parameters: Coefficients) -> Values:
        f = jnp.pad(parameters.values, ((0, self.observed.size - len(parameters.values)), (0, 0)))
        values, slopes = _with_gradients(lambda x: self.functional.over_draws(Coefficients(x)), f)
        noise = standard_normal(key, values.shape) * jnp.sqrt(jnp.sum(slopes**2, axis=0) / self.n)
        return values + jnp.sum(slopes * (self.observed[:, None] - f), axis=0) + noise


@final
class StepInDensity(AbstractRandomised):
    """From the `counts` in `refinement` equal parts of each bin, for all `sizes` end to end.

    The weights of the observations in a part add up to a Dirichlet variate with those counts.
    """

    functional: AbstractFunctional
    counts: Float[Array, " parts"]
    sizes: tuple[int, ...] = eqx.field(static=True)
    refinement: int = eqx.field(static=True)

    def _refined(self, density: StepDensity, weights: Array) -> StepDensity:
        return StepDensity(
            weights, None if density.bins is None else self.refinement * density.bins
        )

    def restrict(self, template: StepDensity) -> "StepInDensity":
        counts, offsets = self.counts, jnp.arange(self.refinement * len(template.weights))
        if template.bins is not None:
            sizes, bins = jnp.array(self.sizes), template.bins.astype(int)
            start = self.refinement * jnp.sum(jnp.where(sizes < bins, sizes, 0))
            counts = jnp.where(offsets < self.refinement * bins, counts[start + offsets], 0.0)
        functional = self.functional.restrict(self._refined(template, jnp.zeros_like(counts)))
        return dataclasses.replace(self, functional=functional, counts=counts)

    def with_noise(self, key: PRNGKeyArray, parameters: StepDensity) -> Values:
        f = jnp.repeat(parameters.weights / self.refinement, self.refinement, axis=0)
        values, slopes = _with_gradients(
            lambda x: self.functional.over_draws(self._refined(parameters, x)), f
        )
        step = dirichlet(key, self.counts, _count(parameters), all_at_least_one=True) - f
        # The slope may be infinite in a bin with neither mass nor data.
        return values + total(jnp.where(step == 0, 0.0, slopes * step))


_solve: Callable[[tuple[Array, Array]], Array] = one_at_a_time(
    lambda system: jnp.linalg.solve(system[0], system[1])
)


@final
class StepInModel(AbstractRandomised):
    """Newton's step for the weighted scores, in the coordinates `free`.

    At `interest` the score is the efficient one. The information is that observed at the draw.
    """

    functional: AbstractFunctional
    model: AbstractIndependent
    data: Observations
    interest: tuple[int, ...] = eqx.field(static=True)
    free: tuple[int, ...] | None = eqx.field(static=True)

    def _scores(self, theta: Any) -> Float[Array, "n dimension"]:
        model, rows = self.model, self.data.values
        own = jax.vmap(scores.parametric_score(model, theta))(rows)
        if not self.interest:
            return own
        if isinstance(model, AbstractLinearIndex):
            efficient, _ = jax.vmap(
                scores.split_score(model, theta, self.interest, self.data, None)
            )(rows)
        else:
            efficient = jax.vmap(scores.declared(model, theta))(rows)
        if self.free == self.interest:
            return efficient
        return own.at[:, np.array(self.interest)].set(efficient)

    def _corrected(self, draw: tuple[PRNGKeyArray, Any]) -> Scalar:
        key, theta = draw
        numbers, rebuild = ravel_pytree(theta)
        free = np.array(self.free or range(numbers.size))

        def at(moved: Array) -> Any:
            return rebuild(numbers.at[free].set(moved))

        def mean_scores(moved: Array) -> tuple[Array, Array]:
            each = self._scores(at(moved))
            return each.mean(axis=0), each

        slopes, each = jax.jacfwd(mean_scores, has_aux=True)(numbers[free])
        weights = -jnp.log(open_uniform(key, (self.data.size,)))
        step = _solve((-slopes, jnp.sum(weights[:, None] * each, axis=0) / weights.sum()))
        value, change = jax.jvp(lambda x: self.functional(at(x)), (numbers[free],), (step,))
        return value + change

    def with_noise(self, key: PRNGKeyArray, parameters: Any) -> Values:
        thetas = parameters.base if isinstance(parameters, AugmentedParameter) else parameters
        stacked = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), thetas)
        draws = (jax.random.split(key, count := _count(thetas)), stacked)
        at_once = 2 ** max(0, (NUMBERS_AT_ONCE // self.data.size).bit_length() - 1)
        return jax.lax.map(self._corrected, draws, batch_size=min(at_once, count))


def one_step(
    model: Any,
    prior: AbstractPrior,
    functional: Callable[[Any], Scalar],
    data: Any,
    refinement: int = 1,
    interest: tuple[int, ...] = (),
    only_interest: bool = False,
) -> AbstractRandomised:
    """The functional whose posterior, by any sampler that draws, is the corrected one.

    For a density or white noise, the influence function is resolved on `refinement` times the
    prior's bins or coefficients, and the `data` must determine those. For a model with an efficient
    score, `interest` holds the places of gamma, and `only_interest` promises that the functional
    depends on nothing else.
    """
    psi, finer = as_functional(functional), [refinement * size for size in prior.sizes]
    if isinstance(model, Density):
        return StepInDensity(psi, model.reduce(data, *finer).counts, prior.sizes, refinement)
    if isinstance(model, WhiteNoise):
        statistic = model.reduce(data, finer[-1])
        return StepInWhiteNoise(psi, statistic.estimate, statistic.precision[0])
    if not isinstance(model, AbstractIndependent):
        raise TypeError("one_step needs independent observations, or white noise")
    require(
        data.size <= ONE_STEP_OBSERVATIONS,
        "one_step weighs every observation for every draw, so n must be at most 1e6",
    )
    if isinstance(model, Augmented):
        model, interest = model.base, model.interest
    require(
        bool(interest) or not scores.is_semiparametric(model),
        "this model has an efficient score; say with `interest` which coordinates it is for",
    )
    return StepInModel(psi, model, data, interest, interest if only_interest else None)
