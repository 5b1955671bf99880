import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, signal, special, stats

from bvmjax.core import CornishFisher, Draws, credible_interval
from tests.checks import mean_agrees

LAWS = {
    "normal": stats.norm(),
    "gamma": stats.gamma(4),
    "exponential": stats.expon(),
    "student": stats.t(3),
    "lognormal": stats.lognorm(0.7),
}


@functools.partial(jax.jit, static_argnums=(2, 3))
def intervals(draws, level, kind, effective_size=None):
    return jax.vmap(lambda row: credible_interval(Draws(row, effective_size), level, kind))(draws)


def mass(law, ends):
    return law.cdf(np.asarray(ends[1])) - law.cdf(np.asarray(ends[0]))


def shortest(law, level, smallest_tail=0.0):
    """The mass below the shortest interval, `x`, and its length, `fun`."""

    def length(tail):
        return law.ppf(tail + level) - law.ppf(tail)

    return optimize.minimize_scalar(length, bounds=(smallest_tail, 1 - level), method="bounded")


def gamma_marginal(shape):
    return CornishFisher([jnp.asarray(shape * special.factorial(r)) for r in range(6)])


@pytest.mark.parametrize("kind", ["equal_tailed", "hpd", "lower", "upper"])
@pytest.mark.parametrize("name", LAWS)
def test_intervals_from_1000_draws_hold_their_level_on_average(name, kind):
    draws = LAWS[name].rvs((3000, 1000), random_state=np.random.default_rng(0))
    ends = intervals(draws, 0.95, kind)
    assert mean_agrees(mass(LAWS[name], ends), 0.95)
    if kind == "hpd":
        tail = shortest(LAWS[name], 0.95, smallest_tail=1 / 1001).x
        best = np.quantile(draws, [tail, tail + 0.95], axis=1, method="weibull")
        assert np.mean(ends[1] - ends[0]) < 1.01 * np.mean(best[1] - best[0])


def test_default_quantiles_and_the_shortest_window_do_not():
    draws = np.sort(np.random.default_rng(0).normal(size=(3000, 1000)), axis=1)
    assert not mean_agrees(mass(stats.norm, np.quantile(draws, [0.025, 0.975], axis=1)), 0.95)
    rows, start = np.arange(3000), np.argmin(draws[:, 950:] - draws[:, :50], axis=1)
    assert not mean_agrees(mass(stats.norm, (draws[rows, start], draws[rows, start + 950])), 0.95)


@pytest.mark.parametrize("kind", ["equal_tailed", "hpd"])
@pytest.mark.parametrize(("size", "level"), [(39, 0.95), (99, 0.8), (199, 0.5)])
def test_few_draws_lose_no_coverage_either(size, level, kind):
    for law in stats.norm(), stats.beta(2, 8):
        draws = law.rvs((10_000, size), random_state=np.random.default_rng(1))
        assert mean_agrees(mass(law, intervals(draws, level, kind)), level)


@pytest.mark.parametrize("kind", ["equal_tailed", "hpd"])
def test_a_chain_needs_and_gets_the_allowance_for_its_effective_size(kind):
    correlation, rng = 0.7, np.random.default_rng(2)
    noise = rng.normal(size=(6000, 1100)) * np.sqrt(1 - correlation**2)
    chains = signal.lfilter([1], [1, -correlation], noise)[:, 100:]
    effective_size = 0.05 * 0.95 / np.var((chains < stats.norm.ppf(0.05)).mean(axis=1))
    assert mean_agrees(mass(stats.norm, intervals(chains, 0.95, kind, effective_size)), 0.95)
    assert not mean_agrees(mass(stats.norm, intervals(chains, 0.95, kind)), 0.95)


@jax.jit
def round_trip(marginal, probability):
    return marginal.cdf(marginal.quantile(probability))


@given(probability=st.floats(0.01, 0.99), seed=st.integers(0, 99), share=st.floats(0.4, 1))
def test_the_cdf_inverts_the_quantiles(probability, seed, share):
    draws = Draws(np.random.default_rng(seed).gamma(2, size=500), 500 * share)
    assert round_trip(draws, probability) == pytest.approx(probability, abs=1e-12)
    assert round_trip(gamma_marginal(30.0 + seed), probability) == pytest.approx(
        probability, abs=1e-12
    )


def test_intervals_from_cumulants_match_a_gamma_law():
    law, marginal = stats.gamma(100), gamma_marginal(100.0)
    np.testing.assert_allclose(credible_interval(marginal, 0.9), law.ppf([0.05, 0.95]), rtol=1e-6)
    lower, upper = credible_interval(marginal, 0.9, "hpd")
    assert upper - lower == pytest.approx(shortest(law, 0.9).fun, rel=1e-5)
    assert law.pdf(lower) == pytest.approx(law.pdf(upper), rel=0.02)
    assert credible_interval(marginal, 0.9, "lower") == pytest.approx(
        (law.ppf(0.1), np.inf), rel=1e-6
    )
    assert credible_interval(marginal, 0.9, "upper") == pytest.approx(
        (-np.inf, law.ppf(0.9)), rel=1e-6
    )


def test_a_point_mass_has_a_point_for_its_interval():
    for marginal in (
        Draws(jnp.full(100, 0.1)),
        CornishFisher([jnp.array(0.1)] + [jnp.zeros(())] * 5),
    ):
        assert (marginal.mean, marginal.sd) == (0.1, 0)
        assert (
            credible_interval(marginal, 0.9)
            == credible_interval(marginal, 0.9, "hpd")
            == (0.1, 0.1)
        )
        assert [marginal.cdf(x) for x in (0.0, 0.1, 0.2)] == [0, 0.5, 1]


def test_a_draw_that_is_not_a_number_is_not_hidden():
    marginal = Draws(jnp.arange(100.0).at[7].set(jnp.nan))
    assert np.isnan([marginal.mean, marginal.cdf(50.0), *credible_interval(marginal, 0.5)]).all()
