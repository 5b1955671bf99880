import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bvmjax.numerics import TruncatedNormal
from bvmjax.numerics.special import log_mills_ratio
from tests.checks import follows

INTERVALS = [
    *[(-np.inf, np.inf), (-1, 2), (-2, 1), (0, np.inf), (-np.inf, -3), (-1e8, 1e9)],
    *[(8, 58), (9, 59), (-59, -9), (29.9, 31), (30.1, 31), (1e3, 1e3 + 1e-3), (1e5, np.inf)],
    *[(-1e-9, 2e-9), (3, 3 + 9e-5), (3, 3 + 2e-4)],
]


def standard(lower, upper):
    return TruncatedNormal(*(jnp.array([x], float) for x in (0, 1, lower, upper)))


def exact_cdf(x, lower, upper):
    if upper <= 0:
        return 1 - exact_cdf(-x, -upper, -lower)
    with mpmath.workdps(60):
        tail = [mpmath.ncdf(-mpmath.mpf(float(z))) for z in (lower, x, upper)]
        return float((tail[0] - tail[1]) / (tail[0] - tail[2]))


@jax.jit
def transform(law, uniforms):
    return law.inverse_cdf()(uniforms[None])[0]


@pytest.mark.parametrize(("lower", "upper"), INTERVALS)
def test_the_transform_inverts_the_cdf(lower, upper):
    uniforms = np.array([1e-9, 0.01, 0.3, 0.5, 0.7, 0.99, 1 - 1e-9])
    points = np.sort(transform(standard(lower, upper), uniforms))
    # Floats near 1e5 are 1.5e-11 apart, which is 1.5e-6 of that law's width.
    tolerance = 2e-6 if lower == 1e5 else 1e-8
    np.testing.assert_allclose(
        [exact_cdf(x, lower, upper) for x in points], uniforms, atol=tolerance
    )


@pytest.mark.parametrize(("lower", "upper"), [(-1, 2), (8, 58), (9, 59)])
def test_draws_are_right_where_those_of_jax_are_not(lower, upper):
    draws = standard(lower, upper).sample(jax.random.key(0), 50_000)[0]
    assert follows(draws, stats.truncnorm(lower, upper).cdf)
    assert not follows(draws, stats.truncnorm(lower, upper, scale=1.05).cdf)


@pytest.mark.parametrize(("lower", "upper"), [(-np.inf, np.inf), (-1, 2), (-5, 0.1), (9, 59)])
def test_quadrature_gives_scipys_moments(lower, upper):
    mean, variance, third, *_ = standard(lower, upper).cumulants(jnp.ones(1), 0.0)
    expected = stats.truncnorm(lower, upper).stats("mvs")
    np.testing.assert_allclose(
        np.ravel([mean, variance, third / variance**1.5]), expected, atol=1e-7
    )


@given(mean=st.floats(-1e6, 1e6), log_sd=st.floats(-8, 3), log_bound=st.floats(-30, 12))
def test_draws_are_finite_and_within_bounds(mean, log_sd, log_bound):
    bound = 10**log_bound
    law = TruncatedNormal(*(jnp.array([x], float) for x in (mean, 10**log_sd, -bound, bound)))
    assert np.all(np.abs(transform(law, np.array([2.0**-33, 0.5, 1 - 2.0**-33]))) <= bound)


def test_mills_ratio():
    z = np.array([-40, -3, 0, 5, 29.99, 30.01, 1e4])
    with mpmath.workdps(40):
        exact = [float(mpmath.log(mpmath.ncdf(-x) / mpmath.npdf(x))) for x in z]
    np.testing.assert_allclose(log_mills_ratio(jnp.asarray(z)), exact, rtol=1e-12)
