"""Distances between parameters, and from the normal limit."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, sparse, special, stats

from bvmjax import core, models, theory, truths
from bvmjax.numerics.special import log_gamma_moments
from tests.checks import agrees, mean_agrees


def by_quadrature(p, q, edges):
    def integral(g):
        pieces = itertools.pairwise(edges)
        return sum(integrate.quad(lambda x: g(p(x), q(x)), *piece)[0] for piece in pieces)

    x = np.linspace(edges[0], edges[-1], 200_001)[1:-1]
    return [
        integral(lambda a, b: (a**0.5 - b**0.5) ** 2) ** 0.5,
        integral(lambda a, b: abs(a - b)),
        integral(lambda a, b: (a - b) ** 2) ** 0.5,
        np.abs(p(x) - q(x)).max(),
        integral(special.rel_entr),
    ]


def heights(weights):
    return lambda x: weights.size * weights[(np.asarray(x) * weights.size).astype(int)]


def test_distances_between_densities_match_quadrature():
    three, five = np.array([0.0, 0.3, 0.7]), np.array([0.1, 0.2, 0.3, 0.25, 0.15])
    edges = np.union1d(np.arange(4) / 3, np.arange(6) / 5)
    steps = core.StepDensity(jnp.asarray(three)), core.StepDensity(jnp.asarray(five))
    expected = by_quadrature(heights(three), heights(five), edges)
    np.testing.assert_allclose(theory.distances(*steps), expected, rtol=1e-12)
    padded = core.StepDensity(jnp.pad(three, (0, 4)), jnp.array(3.0))
    np.testing.assert_allclose(theory.distances(padded, steps[1]), expected, rtol=1e-12)
    assert theory.distances(*steps[::-1]).kullback_leibler == np.inf

    def sine(x):
        return np.exp(np.sin(2 * np.pi * x)) / special.i0(1)

    expected = by_quadrature(sine, heights(five), edges)
    found = np.array(theory.distances(truths.SineDensity(1.0), steps[1]))
    np.testing.assert_allclose(np.delete(found, 3), np.delete(expected, 3), rtol=1e-7)
    assert found[3] == pytest.approx(expected[3], rel=1e-4)


@given(st.integers(0, 2**32 - 1))
def test_distances_between_histograms_obey_the_textbook_inequalities(seed):
    rng = np.random.default_rng(seed)
    pair = (core.StepDensity(jnp.asarray(rng.dirichlet(np.ones(size)))) for size in (7, 4))
    hellinger, l1, l2, sup, divergence = jax.jit(theory.distances)(*pair)
    assert hellinger**2 <= l1 <= 2 * hellinger
    assert l1 <= l2 <= sup
    assert l1**2 / 2 <= divergence


def test_distances_between_signals_are_those_of_the_functions_and_of_the_data():
    first, second = np.array([0.5, -0.2, 0.1]), np.array([0.4, 0.1, 0.0, 0.2])
    gap, x = np.append(first, 0) - second, (np.arange(10**5) + 0.5) / 10**5
    values = gap[0] + 2**0.5 * np.cos(np.pi * np.outer(x, [1, 2, 3])) @ gap[1:]
    found = theory.distances(*(core.Coefficients(jnp.asarray(f)) for f in (first, second)), n=9)
    norms = [np.abs(values).mean(), np.sqrt(np.mean(values**2)), np.abs(values).max()]
    np.testing.assert_allclose(found[1:4], norms, rtol=1e-6)
    # Along the gap, the data are two normal laws.
    laws = by_quadrature(stats.norm(0, 1 / 3).pdf, stats.norm(norms[1], 1 / 3).pdf, [-4, 4])
    np.testing.assert_allclose([found.hellinger, found.kullback_leibler], laws[::4], rtol=1e-7)
    tail = theory.distances(core.PowerLaw(0.9), core.PowerLaw(0.9).project(5)).l2
    assert tail == pytest.approx(special.zeta(1.8, 6) ** 0.5, rel=1e-10)


def test_simulated_distances_of_a_users_model_match_quadrature():
    class Normal(models.AbstractIndependent):
        def draw(self, key, parameter):
            return parameter[0] + parameter[1] * jax.random.normal(key)

        def log_density(self, parameter, y):
            return jax.scipy.stats.norm.logpdf(y, *parameter)

    def once(key):
        return theory.simulated_distances(key, Normal(), (0.0, 1.0), (0.5, 1.5), 4000)

    found = np.transpose(jax.vmap(once)(jax.random.split(jax.random.key(0), 50)))
    expected = np.array(by_quadrature(stats.norm.pdf, stats.norm(0.5, 1.5).pdf, [-15, 15]))
    assert mean_agrees(np.delete(found, 3, axis=1), np.delete(expected, 3))
    assert not mean_agrees(np.delete(found, 3, axis=1), 1.03 * np.delete(expected, 3))
    assert found[:, 3] == pytest.approx(expected[3], rel=1e-4)


def bounded_lipschitz(x, masses):
    """The linear programme over a function's values on a grid, and its bound."""
    size, widths = x.size, np.diff(x)[:, None]
    steps, one = sparse.diags([-1.0, 1.0], [0, 1], (size - 1, size)), np.ones((size, 1))
    rows = [[sign * sparse.eye(size), -one] for sign in (1, -1)]
    rows += [[sign * steps, widths] for sign in (1, -1)]
    limits = np.concatenate([np.zeros(2 * size), widths[:, 0], widths[:, 0]])
    return -optimize.linprog(np.append(-masses, 0), sparse.bmat(rows), limits, bounds=(-1, 1)).fun


def from_cumulants(mean, sd, skewness=0.0):
    """The Gamma law with these moments, or the normal one."""
    half = skewness / 2
    higher = [special.factorial(r - 1) * half ** (r - 2) * sd**r for r in range(3, 7)]
    marginal = core.CornishFisher([jnp.array(float(k)) for k in (mean, sd**2, *higher)])
    return marginal, stats.pearson3(skewness, mean, sd).cdf


@pytest.mark.parametrize(
    ("mean", "sd", "skewness", "limit_sd"),
    [
        (0.3, 1, 0, 1),
        (0, 0.05, 0, 0.07),
        (0, 3, 0.4, 3),
        (25, 2, 0, 2.5),
        (0.4, 0.05, 0.2, 1),
        (-1, 6, 0, 0.3),
        (5, 40, 0, 30),
    ],
)
def test_distances_from_the_limit_match_a_linear_programme(mean, sd, skewness, limit_sd):
    marginal, cdf = from_cumulants(2 + mean / 1e5, sd / 1e5, skewness)
    found = jax.jit(theory.limit_distances)(marginal, 2.0, limit_sd**2, 1e10)
    scores = np.linspace(-5, 5, 301)
    x = np.union1d(mean + sd * scores, limit_sd * scores)
    edges = np.concatenate([[-1e4], (x[1:] + x[:-1]) / 2, [1e4]])
    gaps = cdf(2 + edges / 1e5) - stats.norm.cdf(edges / limit_sd)
    assert found.kolmogorov == pytest.approx(np.abs(gaps).max(), rel=0.02)
    assert found.lipschitz == pytest.approx(bounded_lipschitz(x, np.diff(gaps)), rel=0.03)


def test_a_mixture_and_draws_have_the_distances_of_their_laws():
    parts = [from_cumulants(-1, 1)[0], from_cumulants(2, 0.5)[0]]
    mixture = core.Mixture(jnp.array([0.7, 0.3]), jax.tree.map(lambda *x: jnp.stack(x), *parts))
    x = np.linspace(-6, 6, 601)
    gaps = 0.7 * stats.norm.cdf(x, -1) + 0.3 * stats.norm.cdf(x, 2, 0.5) - stats.norm.cdf(x)
    expected = [np.abs(gaps).max(), bounded_lipschitz(x[1:], np.diff(gaps))]
    np.testing.assert_allclose(theory.limit_distances(mixture, 0.0, 1.0, 1), expected, rtol=0.03)

    draws = np.random.default_rng(0).normal(0.2, 1.2, 400)
    found = theory.limit_distances(core.Draws(jnp.asarray(draws)), 0.0, 1.0, 1)
    assert found.kolmogorov == pytest.approx(stats.kstest(draws, "norm").statistic, abs=1e-6)
    grid = np.union1d(draws, x)
    masses = np.isin(grid, draws) / 400 - np.gradient(stats.norm.cdf(grid))
    assert found.lipschitz == pytest.approx(bounded_lipschitz(grid, masses), rel=0.05)
    broken = core.Draws(jnp.asarray(draws).at[0].set(np.nan))
    assert np.isnan(theory.limit_distances(broken, 0.0, 1.0, 1)).all()


def test_the_noise_floor_is_what_perfect_draws_show():
    draws = 0.3 * np.random.default_rng(1).normal(size=(600, 250))
    found = jax.vmap(lambda x: theory.limit_distances(core.Draws(x), 0.0, 0.09, 1))(draws)
    floor = theory.noise_floor(jax.random.key(0), 0.09, 250)
    assert floor.kolmogorov == pytest.approx(stats.kstwo(250).mean(), rel=1e-3)
    assert mean_agrees(found.kolmogorov, floor.kolmogorov)
    error = stats.sem(found.lipschitz)
    assert agrees(found.lipschitz.mean(), floor.lipschitz, error, error)
    assert not agrees(found.lipschitz.mean(), 1.2 * floor.lipschitz, error, error)


def test_the_moments_of_a_log_gamma_variable_are_scipys():
    shapes = np.geomspace(1e-8, 1e15, 200)
    mean, variance = log_gamma_moments(jnp.asarray(shapes))
    np.testing.assert_allclose(mean, special.digamma(shapes), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(variance, special.polygamma(1, shapes), rtol=1e-8)
