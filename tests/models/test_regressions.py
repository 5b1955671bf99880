"""Müller and Norets' models and truths, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

from bvmjax import core, functionals, models, priors, theory, truths
from bvmjax.numerics.special import largest
from bvmjax.numerics.student import SkewT
from tests.checks import close, follows, mean_agrees

X, BETA = np.array([1.0, -0.7]), np.array([0.4, 1.5])


def student(nu, sigma):
    parameter = core.RegressionParameter(BETA, {"nu": nu, "sigma": sigma})
    return models.StudentTRegression(), parameter, stats.t(nu, X @ BETA, sigma)


def weibull(shape):
    scale = np.exp(X @ BETA) / special.gamma(1 + 1 / shape)
    parameter = core.RegressionParameter(BETA, {"shape": shape})
    return models.WeibullRegression(), parameter, stats.weibull_min(shape, scale=scale)


def hansen(z, nu, skew):
    """The density as Hansen (1994) states it."""
    c = special.gamma((nu + 1) / 2) / special.gamma(nu / 2) / np.sqrt(np.pi * (nu - 2))
    a = 4 * skew * c * (nu - 2) / (nu - 1)
    b = np.sqrt(1 + 3 * skew**2 - a**2)
    stretch = 1 + skew * np.sign(z + a / b)
    return b * c * (1 + ((b * z + a) / stretch) ** 2 / (nu - 2)) ** (-(nu + 1) / 2)


@jax.jit
def density_and_cdf(model, parameter, y):
    return model.log_density(parameter, (X, y)), model.cdf(parameter, (X, y))


@given(
    st.one_of(
        st.builds(student, st.floats(2.01, 500), st.floats(1e-6, 1e6)),
        st.builds(weibull, st.floats(0.1, 50)),
    ),
    st.floats(-6, 6),
)
def test_densities_and_distribution_functions(case, score):
    model, parameter, law = case
    y = law.ppf(special.ndtr(score))
    log_density, below = density_and_cdf(model, parameter, y)
    assert log_density == close(law.logpdf(y), rel=1e-7, abs=1e-7)
    assert (below, 1 - below) == (close(law.cdf(y), rel=1e-5), close(law.sf(y), rel=1e-5))


def test_the_distribution_function_beyond_the_support():
    model, parameter, _ = weibull(0.7)
    assert [model.cdf(parameter, (X, y)) for y in (-1.0, 0.0, np.inf)] == [0, 0, 1]
    assert np.isnan(model.cdf(parameter, (X, np.nan)))


@pytest.mark.parametrize(
    ("case", "other"), [(student(2.5, 3), student(3, 3)), (weibull(0.5), weibull(0.53))]
)
def test_draws_follow_the_density(case, other):
    model, parameter, law = case
    keys = jax.random.split(jax.random.key(0), 200_000)
    draws = jax.vmap(lambda key: model.respond(key, parameter, X))(keys)
    assert follows(draws, law.cdf)
    assert not follows(draws, other[2].cdf)


@pytest.mark.parametrize(("nu", "skew"), [(2.5, 0.3), (5.0, -0.6), (30.0, 0.99)])
def test_the_skewed_t_is_hansens_and_standardised(nu, skew):
    z = np.linspace(-8, 8, 33)
    assert np.exp(jax.vmap(SkewT(nu, skew).log_density)(z)) == close(hansen(z, nu, skew))
    moments = [
        sum(
            integrate.quad(lambda x, k=k: x**k * hansen(x, nu, skew), *ends, limit=200)[0]
            for ends in ((-np.inf, 0), (0, np.inf))
        )
        for k in range(3)
    ]
    assert moments == close([1, 0, 1], abs=1e-6)

    grid = np.sinh(np.linspace(-12, 12, 200_001))
    draws = jax.vmap(SkewT(nu, skew).sample)(jax.random.split(jax.random.key(1), 100_000))
    for tried in skew, 0.9 * skew:
        cdf = integrate.cumulative_trapezoid(hansen(grid, nu, tried), grid, initial=0)
        assert follows(draws, lambda x, cdf=cdf: np.interp(x, grid, cdf)) == (tried == skew)


def test_the_skewed_regression_keeps_the_mean_and_variance_and_skews_with_x():
    n, truth = 200_000, truths.SkewTRegression([1, 2, -1], nu=12, sd=3, local_skew=100)
    x, y = map(np.asarray, truth.experiment(n, [3]).simulate(jax.random.key(2)).values)
    errors = y - x @ [1, 2, -1]
    assert mean_agrees(x * errors[:, None], 0)
    assert mean_agrees(errors**2, 9)
    assert mean_agrees(x[:, 2] * np.sign(errors), 0)
    assert not mean_agrees(x[:, 1] * np.sign(errors), 0)


def test_the_estimators_and_their_errors():
    data = (
        truths.WeibullRegression([1, 1, -0.5], 0.5).experiment(300, [3]).simulate(jax.random.key(3))
    )
    x, y = map(np.asarray, data.values)
    solved = optimize.root(lambda b: x.T @ (y * np.exp(-x @ b) - 1), [1, 1, -0.5], tol=1e-13).x
    fitted = np.linalg.lstsq(x, y)[0]
    for model, beta, residuals in (
        (models.WeibullRegression(), solved, y * np.exp(-x @ solved) - 1),
        (models.StudentTRegression(), fitted, y - x @ fitted),
    ):
        covariance = residuals @ residuals / 297 * np.linalg.inv(x.T @ x)
        chosen = [
            functionals.Coefficient(1),
            lambda p: p.coefficients[0] * p.coefficients[2],
            lambda p: sum(p.nuisance.values()),
        ]
        slope = np.array([beta[2], 0, beta[0]])
        estimates, errors = theory.frequentist(model, data, chosen)
        assert estimates == close([beta[1], beta[0] * beta[2], np.nan], nan_ok=True)
        assert errors**2 == close(
            [covariance[1, 1], slope @ covariance @ slope, np.nan], nan_ok=True
        )


def test_the_prior_is_the_published_one():
    prior = priors.WithDelta(priors.MullerNorets(1, ("nu", "sigma")), [0.2])
    draws = jax.vmap(prior.sample)(jax.random.split(jax.random.key(4), 20_000))
    nuisance = draws.base.nuisance
    assert follows(np.log(nuisance["nu"] - 2), stats.norm(np.log(2), 1).cdf)
    assert not follows(np.log(nuisance["nu"] - 2), stats.norm(0, 1).cdf)
    assert follows(np.log(nuisance["sigma"]), stats.norm(0, 10).cdf)
    assert follows(draws.base.coefficients[:, 0], stats.norm(0, 10).cdf)
    assert follows(draws.delta[:, 0], stats.norm(0, 0.2).cdf)


def test_the_largest_of_many_numbers_does_not_skip_nan():
    assert np.isnan(jax.jit(largest)(jnp.ones(10_000).at[7].set(jnp.nan)))
    assert jax.jit(largest)(jnp.arange(10_000.0)) == 9999
