"""Trying the user's objects together before a study starts, and finding what they allow."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax import core, models
from bvmjax.core.forms import MOST_NODES
from bvmjax.functionals import recentring_shift
from bvmjax.numerics.compiling import compiled_quickly
from bvmjax.priors import Histogram, RandomSize, Steps
from bvmjax.priors.sieves import AbstractSieve
from bvmjax.samplers import Analytic, laplace, restrict, temper
from bvmjax.study.errors import StudyError
from bvmjax.study.user_code import blamed

_KEY = 2015
_SMALL_MATRIX, _LARGEST_MATRIX = 64, 4096
# Of the integral's size over sqrt(n), which is about a standard deviation.
_QUADRATURE_TOLERANCE = 1e-3
# Each of our conjugate priors, with the statistic and the likelihood that it expects.
_EXPECTED = {
    AbstractSieve: (core.GaussianCoordinates, models.WhiteNoise()),
    Histogram: (core.Counts, models.Density()),
    Steps: (core.GaussianCoordinates, models.Autoregression()),
}


def _key() -> Array:
    return jax.random.key(_KEY, impl="threefry2x32")


def _positions(prior: core.AbstractFixedPrior) -> Array:
    return jnp.asarray(np.random.default_rng(_KEY).uniform(-0.5, 0.5, (3, prior.dimension)))


def _number(value: Any) -> Array:
    if jnp.shape(value) != ():
        raise TypeError(f"it must give one number, but gives the shape {jnp.shape(value)}")
    return jnp.asarray(value, float)


@compiled_quickly
def _prior_values(prior: core.AbstractPrior) -> tuple[Any, Array]:
    """Three parameters, stacked on a first axis, and the prior's log-densities there."""
    if not isinstance(prior, core.AbstractFixedPrior):
        return jax.vmap(lambda key: prior.sample(key))(jax.random.split(_key(), 3)), jnp.zeros(3)
    slope = jax.value_and_grad(lambda x: _number(prior.log_density(x)))
    return jax.vmap(lambda x: (prior.decode(x), slope(x)[0]))(_positions(prior))


@compiled_quickly
def _statistic(model: core.AbstractModel, experiment: Any, sizes: tuple[int, ...]) -> Any:
    return model.reduce(experiment.simulate(_key()), *sizes)


@compiled_quickly
def _log_likelihoods(model: core.AbstractModel, prior: Any, statistic: Any) -> Array:
    slope = jax.value_and_grad(lambda x: _number(model.log_likelihood(prior.decode(x), statistic)))
    return jax.vmap(slope)(_positions(prior))[0]


@compiled_quickly
def _functional_values(functional: core.AbstractFunctional, parameters: Any) -> Array:
    return jax.vmap(lambda parameter: _number(functional(parameter)))(parameters)


def _check_padding(name: str, functional: core.AbstractFunctional) -> None:
    weights = jnp.array([[0.2, 0.45, 0.35]])
    padded = core.StepDensity(jnp.pad(weights, ((0, 0), (0, 2))), jnp.array([3.0]))
    plain, wide = (_functional_values(functional, x) for x in (core.StepDensity(weights), padded))
    if not np.allclose(plain, wide, rtol=1e-9, atol=1e-12):
        raise StudyError(
            f"the functional {name!r} changes when zeros pad the weights, as they do under a random"
            " number of bins; use f.integrate, or f.size for the number of bins"
        )


@dataclasses.dataclass
class Verdict:
    """What a cell with the user's objects allows."""

    prior: core.AbstractPrior
    """With what was found of it."""
    structure: str
    """As for a kind of prior."""
    analytic: bool
    """Whether the posterior knows the cumulants of every functional."""
    fingerprint: list[float]
    """Values of the objects, by which a change to them is noticed."""


def _is_conjugate(model: core.AbstractModel, prior: Any, statistic: Any) -> bool:
    """The prior's update holds if the likelihood is the one that its statistic stands for."""
    if isinstance(prior, RandomSize):
        size = prior.sizes[-1]
        if (prior := prior.family.member(size)) is None:
            return True
        statistic = jax.tree.map(lambda x: x[-size:], statistic)
    expected = next((pair for each, pair in _EXPECTED.items() if isinstance(prior, each)), None)
    if expected is None or not isinstance(statistic, expected[0]):
        return expected is None and isinstance(prior, core.AbstractConjugatePrior)
    own, canonical = (
        np.diff(_log_likelihoods(each, prior, statistic)) for each in (model, expected[1])
    )
    return bool(np.allclose(own, canonical, rtol=1e-9, atol=1e-9))


@compiled_quickly
def _is_diagonal(model: core.AbstractModel, prior: Any, statistic: Any) -> Array:
    position, first, second = _positions(prior)
    _, hessian = jax.linearize(jax.grad(laplace.log_posterior(model, prior, statistic)), position)
    return jnp.allclose(second * hessian(first), first * hessian(second), rtol=1e-8, atol=1e-8)


def _for_chains(model: core.AbstractModel, prior: Any, statistic: Any) -> core.AbstractPrior:
    """With many coordinates, a matrix is avoided where the posterior is a product."""
    if prior.dimension <= _SMALL_MATRIX or not laplace.needs_general_matrix(model, prior):
        return prior
    with blamed("the log posterior cannot be differentiated twice"):
        if _is_diagonal(model, prior, statistic):
            return laplace.Factorising(prior)
    if prior.dimension > _LARGEST_MATRIX:
        raise StudyError(
            f"the posterior has {prior.dimension} dependent coordinates, and the most is"
            f" {_LARGEST_MATRIX}; use fewer"
        )
    return prior


def vet(
    model: core.AbstractModel,
    experiment: core.AbstractExperiment,
    prior: core.AbstractPrior,
    functionals: dict[str, core.AbstractFunctional],
    tempering: float,
) -> Verdict:
    """Or an error that says which object fails, and where."""
    with blamed("the prior cannot be evaluated"):
        parameters, log_densities = _prior_values(prior)
    with blamed("the data cannot be simulated and reduced"):
        statistic = _statistic(model, experiment, prior.sizes)
    values = [
        log_densities,
        *(np.ravel(np.mean(np.asarray(x, float))) for x in jax.tree.leaves(statistic)),
    ]
    if isinstance(prior, core.AbstractFixedPrior):
        with blamed("the model's log-likelihood cannot be evaluated at this prior's parameters"):
            values.append(_log_likelihoods(model, prior, statistic))
    for name, functional in functionals.items():
        with blamed(f"the functional {name!r} cannot be evaluated at this prior's parameters"):
            values.append(_functional_values(functional, parameters))
            if isinstance(prior, RandomSize) and isinstance(parameters, core.StepDensity):
                _check_padding(name, functional)

    with blamed("the prior does not fit the model"):
        conjugate = _is_conjugate(model, prior, statistic)
    conjugate &= not isinstance(temper(model, statistic, tempering), core.Tempered)
    if not conjugate and not isinstance(prior, core.AbstractFixedPrior):
        raise StudyError("a random size needs a conjugate likelihood, and this model's is not")
    analytic = conjugate
    if conjugate:
        try:
            eqx.filter_eval_shape(
                Analytic(), _key(), model, prior, statistic, [*functionals.values()]
            )
        except TypeError:
            analytic = False
    structure = (
        "random" if isinstance(prior, RandomSize) else "conjugate" if conjugate else "general"
    )
    fingerprint = np.nan_to_num(np.concatenate(values).astype(float)).tolist()
    return Verdict(
        prior if conjugate else _for_chains(model, prior, statistic),
        structure,
        analytic,
        fingerprint,
    )


@compiled_quickly
def _bin_integrals(functional: core.Integral, weights: Array) -> Array:
    return core.StepDensity(weights).bin_integrals(functional.integrand, functional.nodes)


def with_enough_nodes(functional: core.Integral, bins: int, n: int) -> core.Integral:
    """The integral with the fewest nodes whose error is negligible in every bin."""
    ramp = (0.6 + 0.9 * (np.arange(bins) + 0.5) / bins) / bins

    def integrals(nodes: int) -> np.ndarray:
        with blamed("its integrand cannot be evaluated on a histogram"):
            return np.asarray(_bin_integrals(core.Integral(functional.integrand, nodes), ramp))

    nodes = 1
    while nodes < MOST_NODES:
        coarse, fine = integrals(nodes), integrals(min(3 * nodes + 2, MOST_NODES))
        if np.abs(coarse - fine).sum() <= _QUADRATURE_TOLERANCE * np.abs(fine).sum() / n**0.5:
            return core.Integral(functional.integrand, nodes)
        nodes *= 2
    raise StudyError(
        f"its integrand is too rough in x, or not finite, for {bins} bins at n = {n}; smooth it,"
        " put its jumps on the bins' edges, or set nodes to accept a coarser rule"
    )


@compiled_quickly
def _shifts(functional: core.AbstractFunctional, n: int, values: Array) -> Array:
    return jax.lax.map(lambda x: recentring_shift(functional, n, core.Coefficients(x)), values)


def recentring(functional: core.AbstractFunctional, prior: core.AbstractPrior, n: int) -> float:
    """The correction `recentre`, which must not depend on the unknown signal."""
    (restricted,) = restrict(prior, [functional])
    if isinstance(restricted, core.Quadratic):
        return float(recentring_shift(restricted, n))
    signals = np.random.default_rng(_KEY).uniform(0.1, 1, (2, prior.sizes[-1]))
    with blamed("'recentre' cannot differentiate a functional twice"):
        first, second = np.asarray(_shifts(functional, n, signals))
    if not np.isclose(first, second, rtol=1e-9, atol=0):
        raise StudyError("'recentre' needs functionals that are linear or quadratic; remove it")
    return first
