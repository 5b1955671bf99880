"""The parts of a regression's fit, each by a second route."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from bvmjax.fit import sandwich
from bvmjax.fit.families import Student, Weibull
from bvmjax.numerics.special import log_gamma
from tests.checks import agrees, close, follows

LEVELS = (np.arange(200_000) + 0.5) / 200_000
FAMILIES = pytest.mark.parametrize(
    ("family", "shapes"), [(Student, np.array([0.4])), (Weibull, np.zeros(0))]
)


@jax.jit
def log_densities(family, errors, log_scale, tilt, shapes):
    each = (jnp.full(errors.shape, x) for x in (log_scale, tilt))
    own, shared, tilted = family.log_densities(errors, *each, shapes)
    return own + shared, tilted


@FAMILIES
@given(st.floats(-3, 0.7), st.floats(-2, 2))
def test_an_augmented_density_integrates_to_one(family, shapes, log_scale, tilt):
    steps = np.linspace(-7, 7, 40_001)
    errors = np.exp(log_scale) * np.sinh(steps)
    errors = errors.clip(max=5 * np.exp(log_scale)) if family is Weibull else errors
    base, tilted = log_densities(family(), errors, log_scale, tilt * np.exp(log_scale), shapes)
    assert integrate.trapezoid(np.exp(base + tilted), errors) == pytest.approx(1, abs=2e-5)


def test_the_weibull_constant_is_needed():
    assert abs(Weibull().log_mass(jnp.array([-1.0]), jnp.array([0.5]))[0]) > 0.01


@FAMILIES
def test_simulated_errors_follow_the_base_density(family, shapes):
    levels = np.random.default_rng(0).random(5000)
    errors = family.errors(family.standard_quantile(levels, shapes), np.array(-0.5))
    grid = np.linspace(-40, 4 if family is Weibull else 40, 40_001)
    density = np.exp(log_densities(family(), grid, -0.5, 0.0, shapes)[0])
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert follows(errors, lambda x: np.interp(x, grid, cdf))
    assert not follows(errors + 0.1, lambda x: np.interp(x, grid, cdf))


@FAMILIES
def test_skewed_errors_keep_the_mean(family, shapes):
    errors = family.skewed_errors(LEVELS, np.array(-0.5))
    residuals = np.expm1(errors) if family.logarithmic else errors
    assert abs(residuals.mean()) < 1e-4
    assert residuals.var() == pytest.approx(np.exp(family.log_variance(np.array(-0.5))), rel=0.01)
    assert stats.skew(residuals) > 1.9


def test_log_gamma():
    x = np.geomspace(1, 1e12, 200)
    assert log_gamma(jnp.asarray(x)) == close(special.gammaln(x), rel=1e-12, abs=1e-11)


@given(st.integers(0, 10**6))
def test_guarded_draws_are_never_much_surer_than_the_sandwich(seed):
    rng = np.random.default_rng(seed)
    draws, root = rng.normal(size=(500, 6)) @ rng.normal(size=(6, 3)), rng.normal(size=(3, 6))
    efficient = sandwich.Estimate(rng.normal(size=3), root.T)
    after = sandwich.guarded(draws, efficient)
    covariance, gap = np.cov(after.T), after.mean(axis=0) - efficient.coefficients
    for narrower in (efficient.covariance, np.cov(draws.T)):
        assert np.linalg.eigvalsh(covariance - narrower).min() > -1e-6
    assert gap @ np.linalg.solve(covariance, gap) < sandwich.MOST_GAP**2 * 1.0001


def test_the_guard_leaves_honest_draws_alone():
    draws = np.random.default_rng(0).normal(size=(500, 2))
    honest = sandwich.Estimate(draws.mean(axis=0) + 0.05, draws / 30)
    assert sandwich.guarded(draws, honest) == pytest.approx(draws)


def test_the_guard_repairs_the_t_interval_of_a_skewed_mean():
    rng, ones, misses = np.random.default_rng(0), np.ones((100, 1)), []
    for y in rng.gamma(0.25, 4, (4000, 100)):
        plain = sandwich.estimate(ones, y, logarithmic=False)
        narrow = plain.coefficients + np.array([[-1e-3], [1e-3]])
        sds = np.sqrt(plain.covariance[0, 0]), sandwich.guarded(narrow, plain).std(ddof=1)
        misses.append(abs(y.mean() - 1) > 1.96 * np.array(sds))
    error = np.sqrt(0.05 * 0.95 / 4000)
    assert not agrees(np.mean(misses, axis=0)[0], 0.05, error)
    assert agrees(np.mean(misses, axis=0)[1], 0.05, error)
