"""Every prior, under every route, gives one posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bvmjax import functionals, models, priors, samplers, truths
from bvmjax.core import Counts
from tests.checks import agrees, mean_agrees

REPEATS = 24
SEQUENCE = [functionals.SquaredNorm(), functionals.LinearSequence(0.5)]
DENSITY = [functionals.NegativeEntropy(), functionals.Cdf(0.3)]


def white_noise(prior, n):
    return models.WhiteNoise(), truths.PowerSequence(0.9), prior(), n, SEQUENCE


def density(prior, n):
    return models.Density(), truths.SineDensity(1.5), prior(), n, DENSITY


def case(make, prior, n, name, slow=False):
    return pytest.param(make, prior, n, id=name, marks=[pytest.mark.verify] if slow else [])


@jax.jit
def repeat(sampler, model, prior, statistic, chosen):
    """Means, sds, quantiles and reliability of independent runs on one data set."""

    def run(key):
        return [
            (
                i.marginal.mean,
                i.marginal.sd,
                i.marginal.quantile(jnp.array([0.025, 0.975])),
                i.reliable,
            )
            for i in sampler(key, model, prior, statistic, chosen)
        ]

    return jax.lax.map(run, jax.random.split(jax.random.key(1), REPEATS))


@pytest.mark.parametrize(
    ("make", "prior", "n"),
    [
        case(white_noise, lambda: priors.GaussianSieve(0.25, 12), 300, "gaussian"),
        case(white_noise, lambda: priors.GaussianSieve(0.25, 12), 10**15, "gaussian-1e15"),
        case(white_noise, lambda: priors.UniformSieve(0.45, 17.0, 12), 300, "uniform"),
        case(white_noise, lambda: priors.UniformSieve(0.45, 0.5, 12), 1000, "uniform-far-tail"),
        case(white_noise, lambda: priors.LaplaceSieve(1.0, 12), 300, "laplace"),
        case(white_noise, lambda: priors.StudentSieve(1.0, 3.0, 12), 300, "student"),
        case(density, lambda: priors.Histogram(7), 2000, "histogram"),
        case(density, lambda: priors.Histogram(7), 10**15, "histogram-1e15"),
        case(white_noise, lambda: priors.UniformSieve(0.45, 0.5, 144), 1000, "far-tail-144", True),
        case(white_noise, lambda: priors.LaplaceSieve(0.1, 200), 10**4, "laplace-200", True),
        case(white_noise, lambda: priors.StudentSieve(0.6, 1.0, 200), 10**3, "cauchy-200", True),
        case(density, lambda: priors.Histogram(256), 10**3, "histogram-sparse", True),
        case(density, lambda: priors.Histogram(100, 1e-6), 10**6, "histogram-tiny", True),
    ],
)
def test_the_three_routes_agree(make, prior, n):
    model, truth, prior, n, chosen = make(prior, n)
    simulate = jax.jit(lambda e: model.reduce(e.simulate(jax.random.key(0)), prior.size))
    arguments = (model, prior, simulate(truth.experiment(n, [prior.size])), chosen)
    analytic = jax.device_get(repeat(samplers.Analytic(), *arguments))
    for sampler in samplers.Exact(), samplers.Nuts():
        runs = jax.device_get(repeat(sampler, *arguments))
        for (mean, sd, ends, reliable), (means, sds, quantiles, passes) in zip(
            analytic, runs, strict=True
        ):
            assert reliable.all()
            assert passes.mean() > 0.5
            assert mean_agrees(means, mean[0])
            assert mean_agrees(sds**2, sd[0] ** 2)
            assert mean_agrees(quantiles, ends[0])
            assert not mean_agrees(means, mean[0] + 0.1 * sd[0])


@pytest.mark.parametrize("concentration", [1e-6, 0.05, 1.0])
def test_draws_are_right_beside_empty_bins(concentration):
    counts = np.array([0.0, 0.0, 5.0, 0.0, 1.0, 3.0, 0.0])
    arguments = (
        models.Density(),
        priors.Histogram(7, concentration),
        Counts(jnp.asarray(counts)),
        DENSITY,
    )
    weights = np.random.default_rng(0).dirichlet(counts + concentration, 400_000)
    brute_force = [np.log(7) - stats.entropy(weights, axis=1), weights[:, :3] @ [1, 1, 0.1]]
    for sampler in samplers.Exact(), samplers.Nuts():
        for (means, *_), values in zip(repeat(sampler, *arguments), brute_force, strict=True):
            assert agrees(means.mean(), values.mean(), stats.sem(means), stats.sem(values))


@pytest.mark.parametrize("sampler", [samplers.Analytic(), samplers.Exact(), samplers.Nuts()])
def test_one_bin_gives_a_point_mass(sampler):
    runs = repeat(sampler, models.Density(), priors.Histogram(1), Counts(jnp.array([9.0])), DENSITY)
    for (means, sds, ends, reliable), value in zip(runs, [0.0, 0.3], strict=True):
        np.testing.assert_allclose([means, ends[:, 0], ends[:, 1]], value, atol=1e-15)
        np.testing.assert_allclose(sds, 0, atol=1e-15)
        assert reliable.all()


def test_diagnostics_catch_bad_chains():
    good = np.random.default_rng(0).normal(size=(2, 500))
    judge = jax.jit(
        lambda chains, divergences: samplers.Nuts().diagnose(chains, divergences).reliable
    )
    assert judge(good, 0.0)
    assert not judge(good, 5.0)
    assert not judge(good + np.array([[0.0], [0.5]]), 0.0)
    assert not judge(np.repeat(good[:, :50], 10, axis=1), 0.0)
    assert not judge(np.full((2, 500), 0.1), 0.0)
    assert not judge(np.stack([good[0], np.zeros(500)]), 0.0)


def test_diagnosing_a_large_batch_ends_and_treats_each_member_alone():
    """On a CPU, JAX 0.11 deadlocks in batched FFTs of this size."""
    chains = np.random.default_rng(1).normal(size=(64, 2, 2, 500))

    def measure(functionals):
        return [samplers.Nuts().diagnose(each, 0.0).diagnostics["ess_tail"] for each in functionals]

    batched = np.array(jax.jit(jax.vmap(measure))(chains))
    np.testing.assert_allclose(batched[:, 5], jax.jit(measure)(chains[5]))


@pytest.mark.float32
def test_samplers_refuse_float32():
    with pytest.raises(ValueError, match="enable_x64"):
        samplers.Exact()(
            jax.random.key(0), models.Density(), priors.Histogram(2), Counts(jnp.ones(2)), DENSITY
        )
