"""Predictions and the paper's conditions, against closed forms and brute force."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

from bvmjax import core, functionals, models, priors, theory, truths
from bvmjax.priors import covariances
from bvmjax.study import concentration

predict = eqx.filter_jit(theory.predict)
histogram_conditions = eqx.filter_jit(theory.histogram_conditions)


@pytest.mark.parametrize("size", [40, 3000])
def test_the_prediction_for_a_gaussian_sieve_is_exact(size):
    n, k = 5000, np.arange(1.0, size + 1)
    f0, w = k**-0.9, 1 / (1 + k**0.9 / n)
    geometry = models.WhiteNoise().geometry(core.PowerLaw(0.9), n, size)
    found = predict(geometry, priors.GaussianSieve(0.45, size), functionals.SquaredNorm(), 2.0)
    bias = np.sum(w**2 * (f0**2 + 1 / n) + w / n) - 2
    posterior = np.sum(4 * w**3 * (f0**2 + 1 / n) / n + 2 * (w / n) ** 2)
    sampling = np.sum(w**4 * (4 * f0**2 / n + 2 / n**2))
    np.testing.assert_allclose(found, [bias, posterior**0.5, sampling**0.5, 0], rtol=1e-10)
    upper = stats.norm.cdf((bias + stats.norm.ppf(0.9) * posterior**0.5) / sampling**0.5)
    assert found.coverage(0.9, "upper") == pytest.approx(upper)


class Opaque(core.AbstractFixedPrior):
    """A prior that hides its conjugacy, so that a prediction takes Laplace's route."""

    prior: core.AbstractFixedPrior
    size = property(lambda self: self.prior.size)
    dimension = property(lambda self: self.prior.dimension)

    def sample(self, key):
        return self.prior.sample(key)

    def log_density(self, position):
        return self.prior.log_density(position)

    def decode(self, position):
        return self.prior.decode(position)


def test_laplaces_route_agrees_with_the_dirichlet_law_and_with_brute_force():
    n, truth, entropy = 4000, truths.SineDensity(1.0), functionals.NegativeEntropy()
    geometry, prior = models.Density().geometry(truth, n, 16), priors.Histogram(16, 3.0)
    direct, general = (predict(geometry, each, entropy, 0.0) for each in (prior, Opaque(prior)))
    shapes = 3 + np.random.default_rng(0).multinomial(n, geometry.centre.weights, 400_000)
    total = n + 48
    means = np.sum(shapes / total * (special.digamma(shapes + 1) - special.digamma(total + 1)), 1)
    # The second-order terms are 0.004, and the next order is 16 / n of that.
    for found in direct, general:
        assert found.bias == pytest.approx(
            means.mean() + np.log(16), abs=4 * stats.sem(means) + 2e-5
        )
        assert found.sampling_sd == pytest.approx(means.std(), rel=0.01)
    assert general.posterior_sd == pytest.approx(float(direct.posterior_sd), rel=0.01)


def test_the_conditions_on_sieves_are_their_sums():
    n, k, signal = 400, np.arange(1.0, 31), core.PowerLaw(0.3, 2.0)
    shared = {"signal_to_scale": 2 * 30**0.2, "scale_to_noise": 20 / 30**0.5}
    uniform = {"bound_ratio": 9 / (32 * 30**0.2), "uniform_sum": np.sum(np.exp(-200 / k) / k**0.5)}
    for prior, own in [
        (priors.GaussianSieve(0.5, 30), {"gaussian_sum": 465 / 8000}),
        (priors.UniformSieve(0.5, 9.0, 30), uniform),
        (priors.LaplaceSieve(0.5, 30), {"lipschitz_sum": np.sum(k**0.5) / n}),
    ]:
        assert theory.sieve_conditions(prior, signal, n, c=0.5) == pytest.approx(shared | own)


@pytest.mark.parametrize("width", [None, 11])
def test_the_conditions_on_histograms_have_closed_forms_for_a_linear_density(width):
    n, k, truth = 10**6, 7, truths.LinearDensity(1.0)
    size = k if width is None else jnp.array(7.0)
    found = histogram_conditions(truth, functionals.Power(2), n, size, 0.5, 2.0, width=width)
    # The influence function is 2 f0, and r~ is the squared distance in L^2.
    within = 1 / (12 * k**2)
    heights = 0.5 + (np.arange(k) + 0.5) / k
    variance = 4 * (np.mean(heights**3) - np.mean(heights**2) ** 2)
    expected = {
        "projection_bias": -1000 * within,
        "projected_variance": variance,
        "prior_mass": 3.5 / 1000,
        "variance_gap": 4 * (1.25 - (13 / 12) ** 2) - variance,
        "process_gap": 2 * np.sqrt(within - within**2),
        "no_bias": 2000 * within,
    }
    remainder = found.pop("remainder")
    assert found == pytest.approx(expected, rel=1e-6)

    def in_ball(f):
        return 4 * k * np.log(n) / n - np.mean((np.sqrt(f) - np.sqrt(heights)) ** 2)

    limits = [{"type": "ineq", "fun": in_ball}, {"type": "eq", "fun": lambda f: f.mean() - 1}]
    starts = heights + 0.03 * np.random.default_rng(0).normal(size=(12, k))
    best = min(
        optimize.minimize(
            lambda f: -np.mean((f - heights) ** 2), start, constraints=limits, tol=1e-14
        ).fun
        for start in starts
    )
    assert remainder == pytest.approx(1000 * (within - best), rel=1e-3)


def test_the_no_bias_term_of_the_haar_series_is_that_of_proposition_2():
    found = histogram_conditions(
        truths.LinearDensity(1.0), functionals.HaarSeries(0.25), 10**8, 128
    )
    assert found["no_bias"] == pytest.approx(1e4 * 128**-1.25 / (4 * (1 - 2**-1.25)), rel=1e-6)
    assert found["remainder"] < 1e-8


@pytest.mark.parametrize("radius", [0.3, 0.05, 0.002])
def test_the_small_ball_exponent_of_brownian_motion_is_close_to_its_closed_form(radius):
    # From a start x, the chance is (4 / pi) cos(pi x / (2 r)) exp(-pi^2 / (8 r^2)).
    exact = np.pi**2 / (8 * radius**2) - np.log(16 * radius / np.pi**2 * stats.norm.pdf(0))
    assert concentration.small_ball(covariances.brownian(), radius) == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(
    "covariance", [covariances.riemann_liouville(1.0), covariances.matern(1.5, 0.5)]
)
def test_the_small_ball_exponent_of_a_smooth_process_is_close_to_brute_force(covariance):
    root = covariances.evaluate(covariance, *np.meshgrid(*2 * [covariances.midpoints(64)]))
    paths = np.random.default_rng(0).normal(size=(400_000, 64)) @ np.linalg.cholesky(root).T
    exponent = -np.log(np.mean(np.abs(paths).max(axis=1) <= 0.3))
    assert concentration.small_ball(covariance, 0.3) == pytest.approx(exponent, rel=0.25)


def test_the_small_ball_exponent_is_exact_for_independent_points():
    sds = np.array([0.5, 1.0, 30.0])
    found = theory.small_ball_exponent(jnp.diag(sds**2), 0.4).exponent
    assert found == pytest.approx(-np.log(2 * stats.norm.cdf(0.4 / sds) - 1).sum(), rel=1e-8)


def test_the_rkhs_approximation_solves_its_quadratic_programme():
    x = covariances.midpoints(40)
    matrix, target = covariances.brownian()(x[:, None], x[None]), np.sin(5 * x) + 1
    root = np.linalg.cholesky(matrix)
    tube = optimize.LinearConstraint(root, target - 0.1, target + 0.1)
    best = optimize.minimize(lambda z: z @ z, np.zeros(40), jac=lambda z: 2 * z, constraints=tube)
    found = jax.jit(theory.rkhs_approximation)(matrix, target, 0.1)
    assert found.norm == pytest.approx(best.fun**0.5, rel=0.005)
    assert found.error == pytest.approx(0.1, rel=0.01)


def test_zeta_vanishes_for_a_smooth_influence_function_and_not_for_a_jump():
    process, x = concentration.Process(covariances.brownian(), 2**14), covariances.midpoints(2**14)
    # A line from 0 has its slope as its norm.
    assert process.approximation(3 * x, 10**6) == pytest.approx(3e-3, rel=0.02)
    assert process.approximation(1.0 * (x < 0.3), 10**10) > 0.24
