"""Posteriors of augmented models, by every route and by brute force."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import bvmjax
from bvmjax import core, functionals, models, priors, samplers, truths
from bvmjax.samplers import latent
from tests import semiparametric as own
from tests.checks import agrees, follows_discrete, mean_agrees

KEY = jax.random.key(0)
FIRST = [functionals.Coefficient(0), lambda parameter: parameter.delta[-1]]


@eqx.filter_jit
def repeat(sampler, model, prior, data, chosen=FIRST, count=16):
    """The functionals' means and variances, and the reliability, of vmapped runs."""

    def run(key):
        results = sampler(key, model, prior, data, chosen)
        moments = [x for each in results for x in (each.marginal.mean, each.marginal.sd**2)]
        return jnp.array(moments), results[0].reliable, results[0].diagnostics

    return jax.vmap(run)(jax.random.split(KEY, count))


def on_grid(log_joint, gamma, delta, sd=1.0):
    """The moments of gamma and delta, and the log Bayes factor, for a prior `sd` of delta."""
    weights = special.softmax(log_joint)
    moments = []
    for values, marginal in (gamma, weights.sum(axis=1)), (delta, weights.sum(axis=0)):
        moments += [marginal @ values, marginal @ values**2 - (marginal @ values) ** 2]
    at_zero = weights.sum(axis=0)[np.argmin(np.abs(delta))] / (delta[1] - delta[0])
    return np.array(moments), np.log(at_zero / stats.norm.pdf(0, scale=sd))


@functools.cache
def location(local_skew, sd=1.0):
    truth = truths.SkewTLocation(4.0, local_skew)
    data = truth.experiment(60, [1]).simulate(jax.random.key(1))
    gamma, delta = np.linspace(-1.5, 1.5, 301), np.linspace(-6, 6, 601)
    errors = np.asarray(data.values) - gamma[:, None, None]
    tilts = delta[:, None] * (5 * errors / (2 + errors**2) - errors)
    terms = stats.t.logpdf(errors, 4, scale=0.5**0.5) - np.logaddexp(0, -2 * tilts)
    exact = on_grid(
        terms.sum(axis=2) - gamma[:, None] ** 2 / 200 - (delta / sd) ** 2 / 2, gamma, delta, sd
    )
    model = models.augment(models.StudentTLocation(4.0), truth.parameter)
    return (model, priors.WithDelta(priors.MullerNorets(1, ()), [sd]), data), *exact


@pytest.mark.parametrize(
    "sampler",
    [samplers.AdaptiveIndependence(), samplers.Nuts(thinning=2), samplers.Latent(thinning=40)],
    ids=lambda sampler: sampler.name,
)
def test_each_route_gives_the_posterior_of_a_grid(sampler):
    arguments, exact, _ = location(3.0, sd=0.4)
    moments, reliable, _ = repeat(sampler, *arguments)
    assert reliable.mean() > 0.5
    assert mean_agrees(moments, exact)
    assert not mean_agrees(moments[:, 0], exact[0] + 0.1 * exact[1] ** 0.5)


def test_the_fitted_mixture_finds_a_second_mode_and_nuts_says_that_it_struggles():
    arguments, exact, _ = location(3.0)
    moments, reliable, _ = repeat(samplers.AdaptiveIndependence(), *arguments)
    assert reliable.all()
    assert mean_agrees(moments, exact)
    assert repeat(samplers.Nuts(thinning=2), *arguments)[1].mean() < 0.5


@eqx.filter_jit
def checks(model, prior, data, draws=1024):
    keys = jax.random.split(KEY, 32)
    return jax.lax.map(
        lambda key: samplers.check_specification(key, model, prior, data, draws), keys
    )


@pytest.mark.parametrize("local_skew", [0.0, 7.0])
def test_the_bayes_factor_is_that_of_a_grid_and_knows_its_error(local_skew):
    arguments, exact, log_bayes_factor = location(local_skew)
    found = jax.device_get(checks(*arguments))
    assert (log_bayes_factor < -2) == (local_skew > 0)
    assert mean_agrees(found.log_bayes_factor, log_bayes_factor)
    assert not mean_agrees(found.log_bayes_factor, log_bayes_factor + 0.05)
    assert mean_agrees(np.column_stack([found.delta_mean, found.delta_sd**2]), exact[2:])
    spread = found.log_bayes_factor.std(ddof=1)
    assert agrees(found.log_bayes_factor_se.mean(), spread, spread / np.sqrt(2 * 31))


@functools.cache
def weibull():
    theta = truths.WeibullRegression([1, 1], 0.5).parameter
    model = models.augment(models.WeibullRegression(), theta)
    data = model.experiment(
        core.AugmentedParameter(theta, jnp.array([1.0, 0.0])), 150, [2]
    ).simulate(KEY)
    return model, priors.WithDelta(priors.MullerNorets(2, ("shape",)), [0.5, 0.2]), data


def test_quadrature_and_latent_agree_on_the_weibull_model_and_a_dropped_constant_does_not():
    model, prior, data = weibull()
    chosen = [functionals.Coefficient(0), functionals.Coefficient(1), lambda p: p.delta[0]]
    reference, reliable, _ = repeat(samplers.Latent(500), model, prior, data, chosen)
    assert reliable.mean() > 0.5
    for constant in "quadrature", "symmetry":
        tried = dataclasses.replace(model, constant=constant)
        moments, *_ = repeat(samplers.AdaptiveIndependence(), tried, prior, data, chosen)
        same = agrees(
            moments.mean(axis=0), reference.mean(axis=0), stats.sem(moments), stats.sem(reference)
        )
        assert same == (constant == "quadrature")


def test_a_quadrature_that_is_too_coarse_is_noticed():
    model, _, _ = weibull()
    prior = priors.WithDelta(priors.MullerNorets(2, ("shape",)), [5.0, 5.0])
    theta = truths.WeibullRegression([1, 1], 4.0).parameter
    data = model.experiment(
        core.AugmentedParameter(theta, jnp.array([3.0, 3.0])), 500, [2]
    ).simulate(KEY)
    _, reliable, diagnostics = repeat(samplers.Hmc(200), model, prior, data, count=2)
    assert not reliable.any()
    assert (diagnostics["quadrature_error"] > 0.01).all()


def test_rejected_draws_are_as_many_as_they_should_be_and_never_truncated():
    (model, prior, data), *_ = location(3.0)
    parameter = core.AugmentedParameter(prior.base.decode(jnp.zeros(1)), jnp.array([0.7]))
    keys = jax.random.split(KEY, 4000)
    ample, tight = (
        jax.jit(
            jax.vmap(lambda key, room=room: latent.complete(key, model, parameter, data, room))
        )(keys)
        for room in (200, 60)
    )
    counts = np.sum(np.asarray(ample.signs) < 0, axis=1)
    assert follows_discrete(counts, stats.nbinom(60, 0.5))
    assert not follows_discrete(counts, stats.nbinom(60, 0.49))
    assert not ample.overflowed.any()
    assert np.array_equal(tight.overflowed, counts > 60)

    _, reliable, diagnostics = repeat(samplers.Latent(200, room=0.3), model, prior, data, count=2)
    assert (diagnostics["overflows"] > 0).all()
    assert not reliable.any()


def test_latent_and_the_bayes_factor_serve_a_response_of_two_numbers():
    theta = own.values(0.2, -0.1)
    model = models.augment(own.LogNormalPair(), theta)
    assert (model.constant, model.kept) == ("latent", (0, 1))
    data = model.experiment(
        core.AugmentedParameter(theta, jnp.array([0.0, 1.0])), 40, [2]
    ).simulate(KEY)
    # delta's first entry is held at 0, and the constant does not depend on theta, so a grid serves.
    prior = priors.WithDelta(priors.GaussianSieve(0.0, 2), [1e-6, 1.0])
    first, second, delta = (
        np.linspace(-0.8, 1.2, 61),
        np.linspace(-1.3, 1.1, 61),
        np.linspace(-3, 5, 81),
    )

    def tilts_and_log_densities(values, y):
        parameter = core.Coefficients(values)
        return jax.vmap(
            lambda each: (model.score(parameter)(each)[1], model.base.log_density(parameter, each))
        )(y)

    line = np.linspace(-7, 7, 500)
    nodes = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    scores, logs = jax.device_get(tilts_and_log_densities(jnp.zeros(2), np.exp(0.8 * nodes)))
    masses = (1 + np.tanh(np.outer(delta, scores))) @ special.softmax(logs)
    grid = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1).reshape(-1, 2)
    scores, logs = jax.device_get(jax.vmap(tilts_and_log_densities, (0, None))(grid, data.values))
    joint = (
        (logs.sum(axis=1) - np.sum(grid**2, axis=1) / 2)[:, None]
        - delta**2 / 2
        - 40 * np.log(masses)
    )
    joint -= np.logaddexp(0, -2 * scores[:, None] * delta[:, None]).sum(axis=2)
    exact, log_bayes_factor = on_grid(
        special.logsumexp(joint.reshape(61, 61, -1), axis=1), first, delta
    )

    moments, reliable, _ = repeat(samplers.Latent(500, thinning=10), model, prior, data)
    assert reliable.mean() > 0.5
    assert mean_agrees(moments, exact)
    assert not mean_agrees(moments[:, 2], exact[2] + 0.2 * exact[3] ** 0.5)
    assert mean_agrees(checks(model, prior, data, 256).log_bayes_factor, log_bayes_factor)
    with pytest.raises(TypeError, match="use Latent"):
        repeat(samplers.Nuts(), model, prior, data)


def test_draws_of_delta_reach_arviz():
    arguments, exact, _ = location(3.0)
    sample = eqx.filter_jit(samplers.AdaptiveIndependence().sample)(KEY, *arguments)
    delta = bvmjax.to_datatree(sample)["posterior"]["delta"]
    assert sample.reliable
    assert agrees(float(delta.mean()), exact[2], np.sqrt(exact[3] / sample.diagnostics["ess_bulk"]))
