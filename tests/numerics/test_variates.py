import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special, stats

from bvmjax.numerics import dirichlet, standard_normal
from bvmjax.numerics.gamma import gamma, gamma_quantile
from bvmjax.numerics.variates import LARGEST_NORMAL, normal_from_words
from tests.checks import follows, mean_agrees

CONCENTRATIONS = np.array([0.3, 1.0, 1.5, 7.0, 4e3, 1e9, 1e15])


def test_the_whole_law_of_the_normal_variates_is_within_2e_7_of_the_normal():
    cells = 2**24
    values = np.asarray(jax.jit(normal_from_words)(np.arange(cells, dtype=np.uint32) << 8), float)
    assert values.max() <= LARGEST_NORMAL
    assert np.array_equal(values, -values[::-1])
    assert (
        np.abs(special.ndtr(values) - (np.arange(cells) + 0.5) / cells).max() + 0.5 / cells < 2e-7
    )
    assert abs(np.mean(values**2) - 1) < 2e-7


def test_a_longer_normal_vector_extends_a_shorter_one():
    short, long = (standard_normal(jax.random.key(0), (size,)) for size in (145, 100_000))
    np.testing.assert_array_equal(short, long[:145])
    assert follows(long, stats.norm.cdf)
    assert not follows(long, stats.norm(scale=1.05).cdf)


def test_gamma_variates_follow_their_law_at_any_concentration():
    variates, log_shrink = jax.jit(gamma, static_argnums=2)(
        jax.random.key(1), CONCENTRATIONS, 200_000
    )
    for draws, a in zip(np.asarray(variates * jnp.exp(log_shrink)), CONCENTRATIONS, strict=True):
        # From 1e9 on the skewness is below 1e-4, and SciPy's CDF is slow.
        law = stats.gamma(a) if a < 1e9 else stats.norm(a, np.sqrt(a))
        assert follows(draws, law.cdf)
        assert not follows(draws + 0.03 * np.sqrt(a), law.cdf)


@given(st.floats(0, 7))
@example(0.0)
def test_the_gamma_quantile_is_right_to_4e_7_in_probability(log_concentration):
    a = 10 ** (log_concentration**2 / 7)
    z = np.linspace(-LARGEST_NORMAL, LARGEST_NORMAL, 2001, dtype=np.float32)
    quantiles = jax.jit(gamma_quantile)(np.float64(a), z)
    assert np.abs(special.gammainc(a, quantiles) - special.ndtr(z.astype(float))).max() < 4e-7


@pytest.mark.parametrize("concentration", [1e-300, 1e-8, 1e-3, 0.05])
def test_dirichlet_variates_survive_tiny_concentrations(concentration):
    alpha = concentration * np.array([1.0, 2.0, 5.0])
    weights = np.asarray(jax.jit(dirichlet, static_argnums=2)(jax.random.key(2), alpha, 50_000)).T
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-14)
    assert mean_agrees(weights, alpha / alpha.sum())
    below = mpmath.betainc(alpha[0], alpha[1:].sum(), 0, 0.01, regularized=True)
    assert mean_agrees(weights[:, 0] < 0.01, float(below))
    assert not mean_agrees(weights, 1 / 3)


@pytest.mark.float32
def test_dirichlet_variates_work_in_float32():
    weights = dirichlet(jax.random.key(3), jnp.array([0.5, 3.0]), 50_000)
    assert weights.dtype == jnp.float32
    assert follows(weights[0], stats.beta(0.5, 3).cdf)
