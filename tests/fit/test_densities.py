"""Densities in the data's units."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bvmjax import StudyError, fit
from bvmjax.fit import cells, entries, ties
from experiments import fit_coverage
from tests.checks import agrees, follows, mean_agrees
from tests.fit.samples import engel

INCOME = engel()["income"].to_numpy()
SAMPLE = np.random.default_rng(0).beta(2, 5, 300)


def draws_of(found, quantity):
    return found.draws["posterior"]["functional"].sel(quantity=quantity).to_numpy().ravel()


def times_x(f, x):
    return f * jnp.cos(x)


@pytest.mark.parametrize("low", [-2.0, 1000.0])
def test_each_functional_is_scipys_of_the_same_histogram(low):
    shares, masses = np.array([0, 0.1, 0.5, 0.6, 1, 1]), np.array([0.2, 0.4, 0.3, 0.1, 0])
    law = stats.rv_histogram((masses[:-1], edges := low + 5 * shares[:-1]), density=False)
    heights, widths = masses[:-1] / np.diff(edges), np.diff(edges)
    expected = {
        "mean": law.mean(),
        "Variance": law.expect(lambda x: (x - law.mean()) ** 2, points=edges[1:-1]),
        "moment(3)": law.moment(3),
        f"cdf(at={low + 1})": law.cdf(low + 1),
        "quantile(0.7)": law.ppf(0.7),
        "negative_entropy": -law.entropy(),
        "square_root": widths @ np.sqrt(heights),
        "power(exponent=3)": widths @ heights**3,
        f"integral('{__name__}:times_x')": heights @ np.diff(np.sin(edges)),
    }
    support = low, low + 5
    functionals = [entries.functional(entry, support) for entry in expected]
    found = cells.evaluate(functionals, masses[None], shares, support)[0]
    assert found == pytest.approx(list(expected.values()), rel=1e-6)


def test_a_histogram_has_its_beta_posterior():
    options = {"functionals": {"low": "cdf(15)"}, "prior": "histogram(size=4)"}
    found = fit.density(10 + 20 * SAMPLE, support=(10, 30), **options)
    below = np.sum(SAMPLE < 0.25)
    assert follows(draws_of(found, "low"), stats.beta(below + 1, 300 - below + 3).cdf)
    assert not follows(draws_of(found, "low"), stats.beta(below + 8, 300 - below + 3).cdf)


def test_a_random_number_of_bins_has_the_mean_of_its_mixture():
    found = fit.density(SAMPLE, support=(0, 1), prior="histogram(rate=5)", functionals="variance")
    logs, values = [], []
    for k in range(1, 60):
        a = np.histogram(SAMPLE, k, (0, 1))[0] + 1.0
        evidence = 300 * np.log(k) + special.gammaln(a).sum() - special.gammaln([a.sum()])[0]
        logs.append(stats.poisson.logpmf(k, 5) + evidence + special.gammaln(k))
        x = (np.arange(k) + 0.5) / k
        spread = np.average((x - np.average(x, weights=a)) ** 2, weights=a)
        values.append(spread * a.sum() / (a.sum() + 1) + 1 / 12 / k**2)
    assert mean_agrees(draws_of(found, "variance"), special.softmax(logs) @ values)
    assert not mean_agrees(draws_of(found, "variance"), values[2])


def test_a_gaussian_process_on_two_cells_is_a_logistic_model():
    options = {"prior": "brownian(scale=0.3, grid=2)", "functionals": "cdf(0.5)"}
    found = fit.density(SAMPLE, support=(0, 1), **options)
    logit, below = np.linspace(-5, 5, 4001), np.sum(SAMPLE < 0.5)
    share, ours = special.expit(logit), found.estimates.iloc[0]
    likelihood = stats.binom.pmf(below, 300, share)
    expected = np.average(share, weights=likelihood * stats.norm.pdf(logit, 0, 0.3 / np.sqrt(2)))
    error = ours["sd"] / np.sqrt(found.diagnostics["brownian"]["ess_bulk"])
    assert agrees(ours["mean"], expected, error)
    assert not agrees(ours["mean"], below / 300, error)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_change_the_answer_only_as_they_should(unit):
    before = fit.density(INCOME, support=(0, 6000)).estimates
    after = fit.density(unit * (INCOME - 50), support=(-50 * unit, 5950 * unit)).estimates
    for column in ("mean", "lower", "upper"):
        back = after[column] / [unit, unit**2, 1, 1 / unit] + [50, 0, np.log(unit), 0]
        assert (np.abs(back - before[column]) < 1e-3 * before["sd"]).all()


def test_the_default_prior_covers_a_skewed_density_where_a_coarse_histogram_does_not():
    table = fit_coverage.coverage("density", "exponential", 200, 40)
    assert agrees(table["coverage"], 0.95, np.sqrt(0.95 * 0.05 / 40))
    coarse = fit.density(INCOME, support=(0, 6000), prior="histogram(size=4)")
    checked = coarse.check(40, progress=False).set_index(["scenario", "quantity"])["coverage"]
    assert agrees(checked["fitted", "power(2)"], 0.95, np.sqrt(0.95 * 0.05 / 40))
    assert checked["spline", "power(2)"] < 0.5


def test_a_generous_support_changes_nothing():
    tails = np.random.default_rng(0).lognormal(size=INCOME.size)
    near, far = (fit.density(tails, support=(0, high)).estimates for high in (500, 50_000))
    assert near["converged"].all()
    assert (np.abs(far["upper"] - near["upper"]) < 1e-3 * near["sd"]).all()


def test_coarse_rounding_leaves_the_variance_unbiased():
    exact = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    rounded = np.round(exact * 2) / 2
    assert 20**2 * ties.spread(rounded / 20 + 0.5).var() == pytest.approx(1, abs=0.004)
    assert rounded.var() > 1.02


@given(st.lists(st.integers(0, 12), min_size=2, max_size=60).filter(lambda x: len(set(x)) > 1))
def test_spread_values_are_sorted_and_stay_in_the_support(values):
    found = ties.spread(np.array(values) / 12)
    assert found.size == len(values)
    assert (np.diff(np.r_[0, found, 1]) >= 0).all()


def test_a_functional_that_rests_on_an_empty_part_of_the_support_is_flagged():
    options = {"support": (0, 9000), "prior": "histogram"}
    assert "holds no data" in str(fit.density(INCOME, functionals="square_root", **options))
    assert "holds no data" not in str(fit.density(INCOME, **options))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.r_[SAMPLE, 1.5], {}, "is 1.5 in row 301, outside the support"),
        (SAMPLE[:19], {}, "too few rows"),
        (SAMPLE * 0, {}, "is 0 in every row"),
        (SAMPLE.round(1), {}, "different values"),
        (SAMPLE.clip(0.1), {}, "which no density gives"),
        (SAMPLE * 1e-9, {}, "a millionth of the support"),
        ({"a": SAMPLE, "b": SAMPLE}, {}, "has 2 columns; name one"),
        ({"a": SAMPLE}, {"column": "c"}, "unknown column 'c'"),
        (SAMPLE, {"support": (1, 0)}, "the lower first"),
        (SAMPLE, {"support": (0, np.inf)}, "two finite numbers"),
        (SAMPLE, {"functionals": "entropy"}, "did you mean 'negative_entropy'"),
        (SAMPLE, {"functionals": "cdf(2)"}, "inside the support"),
        (SAMPLE, {"functionals": "cdf"}, "at: is missing"),
        (SAMPLE, {"prior": "histogram(size=1e6)"}, "from 2 to 1024"),
        (SAMPLE, {"prior": "matern(nu=0, length_scale=1)"}, "nu must be positive"),
        (SAMPLE, {"prior": "print('x') or 1"}, "must be a name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(data, options, message):
    with pytest.raises(StudyError, match=message):
        fit.density(data, **{"support": (0, 1)} | options)
