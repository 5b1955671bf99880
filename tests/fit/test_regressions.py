"""Regressions, beside statsmodels and NumPyro."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpyro import distributions as laws
from scipy import stats

from bvmjax import fit
from bvmjax.samplers.diagnostics import standard_promotion
from tests.checks import agrees
from tests.fit.samples import ROWS, engel, rows_of, skewed, strikes

INCUMBENCY = Path(__file__).parents[3] / "shared" / "data" / "incumbency.csv"
METHODS = ["baseline", "augmented", "frequentist"]


@pytest.fixture(scope="module")
def food():
    return fit.regression(engel(), "foodexp ~ income")


def is_that_of(found, model, inflation=1.0):
    rows = rows_of(found, "frequentist").loc[model.params.index]
    sds = model.bse * inflation
    expected = np.c_[model.params, sds, model.params + stats.norm.ppf(0.975) * sds]
    return rows[["mean", "sd", "upper"]].to_numpy() == pytest.approx(expected, rel=1e-6)


def test_least_squares_is_that_of_statsmodels(food):
    columns = ["method", "quantity", "mean", "sd", "lower", "upper"]
    assert list(food.estimates.columns[:6]) == columns
    assert list(food.estimates["method"].unique()) == METHODS
    model = smf.ols("foodexp ~ income", engel())
    assert is_that_of(food, model.fit(cov_type="HC1"))
    assert not is_that_of(food, model.fit())


def test_the_weibull_fit_is_near_its_likelihood_and_its_estimator_is_a_gamma_model():
    data = strikes()
    found = fit.regression(data, "duration ~ iprod", family="Weibull", scale="1")
    family = sm.families.Gamma(sm.families.links.Log())
    model = smf.glm("duration ~ iprod", data, family=family).fit(cov_type="HC0", tol=1e-12)
    assert is_that_of(found, model, inflation=np.sqrt(62 / 60))

    # The flat prior on this grid is as good as the fit's.
    level, slope, log_shape = np.ix_(*map(np.linspace, (3, -28, -0.6), (4.6, 8, 0.6), [40] * 3))
    shape = np.exp(log_shape)
    scale = np.exp(level) / stats.weibull_min.mean(shape)
    logs = sum(
        stats.weibull_min.logpdf(y, shape, scale=scale * np.exp(slope * x))
        for y, x in data[["duration", "iprod"]].to_numpy()
    )
    weights, ours = np.exp(logs - logs.max()).sum(axis=(0, 2)), rows_of(found, "baseline")
    mean = np.average(slope.ravel(), weights=weights)
    sd = np.sqrt(np.average((slope.ravel() - mean) ** 2, weights=weights))
    error = sd / np.sqrt(found.diagnostics["baseline"]["ess_bulk"])
    assert agrees(ours.loc["iprod", ["mean", "sd"]].astype(float), [mean, sd], error)
    assert not agrees(ours.loc["iprod", "mean"], mean + sd / 2, error)


def test_the_baseline_is_that_of_numpyro():
    data = skewed()
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    scores = stats.norm.ppf((stats.rankdata(x) - 0.5) / ROWS)

    def model():
        beta = numpyro.sample("beta", laws.Normal(jnp.zeros(2), 100.0))
        level = numpyro.sample("level", laws.Normal(0.0, 5.0))
        growth = numpyro.sample("growth", laws.Normal(0.0, 1 / scores.std()))
        nu = 2 + numpyro.sample("excess", laws.LogNormal(np.log(2), 1.0))
        scale = jnp.exp(level + growth * scores)
        numpyro.sample("y", laws.StudentT(nu, beta[0] + beta[1] * x, scale), obs=y)

    kernel = numpyro.infer.NUTS(model, dense_mass=True)
    chain = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=4000, progress_bar=False)
    with standard_promotion():
        chain.run(jax.random.key(0))
    draws = jax.device_get(chain.get_samples())
    theirs = np.c_[draws["beta"], draws["growth"], draws["excess"] + 2]
    found = fit.regression(data, "y ~ x")
    tree = found.baseline_draws["posterior"]
    ours = np.dstack([tree["beta"], tree["log_scale"][..., 1:], tree["nu"]]).reshape(-1, 4)
    sizes = (
        found.diagnostics["baseline"]["ess_bulk"],
        numpyro.diagnostics.effective_sample_size(theirs[None]),
    )
    errors = [theirs.std(axis=0) / np.sqrt(size) for size in sizes]
    assert agrees(ours.mean(axis=0), theirs.mean(axis=0), *errors)
    assert agrees(ours.std(axis=0)[:3], theirs.std(axis=0)[:3], *(x[:3] for x in errors))
    augmented = rows_of(found, "augmented")["mean"]
    assert not agrees(augmented, theirs.mean(axis=0)[:2], *(x[:2] for x in errors))


def test_the_report_tells_skewed_errors_from_symmetric_ones():
    found = fit.regression(skewed(), "y ~ x")
    assert found.log_bayes_factor < -np.log(10)
    assert "strong evidence of misspecification" in found.findings[0]
    rng = np.random.default_rng(0)
    x = rng.standard_normal(ROWS)
    plain = fit.regression((x, x + rng.standard_t(4, ROWS)))
    assert "misspecification" not in str(plain)
    assert "curve" not in str(plain)
    assert "residuals curve" in str(fit.regression((x, x + x**2 + rng.standard_t(4, ROWS))))


def test_the_bayes_factor_is_savage_and_dickeys(food):
    delta = food.draws["posterior"]["delta"].to_numpy().reshape(-1, 2)
    near = np.sum(delta**2, axis=1) < 0.15**2
    ratio = near.mean() / stats.chi2.cdf(0.15**2, 2)
    assert agrees(food.log_bayes_factor, np.log(ratio), near.sum() ** -0.5)
    assert near.sum() > 25


@pytest.mark.parametrize(("of_x", "of_y"), [(1e-6, 1e6), (1e6, 1e-6)])
def test_units_change_the_answer_only_as_they_should(food, of_x, of_y):
    data = engel()
    moved = {"income": of_x * data["income"], "foodexp": of_y * (data["foodexp"] + 500)}
    found = fit.regression(moved, "foodexp ~ income")
    for method in METHODS:
        before, after = (rows_of(each, method) for each in (food, found))
        for column in ("mean", "sd", "lower", "upper"):
            back = after[column] / [of_y, of_y / of_x] - [500 * (column != "sd"), 0]
            assert (np.abs(back - before[column]) < 1e-3 * before["sd"]).all()
    assert found.log_bayes_factor == pytest.approx(food.log_bayes_factor, abs=1e-3)


def test_shifting_a_regressor_leaves_its_slope(food):
    found = fit.regression(engel().eval("income = income + 1e6"), "foodexp ~ income")
    before, after = (rows_of(each, "augmented").loc["income"] for each in (food, found))
    assert abs(after["lower"] - before["lower"]) < 1e-3 * before["sd"]


def test_predictions_keep_their_rows_and_hold_new_responses():
    found, fresh = fit.regression(skewed(), "y ~ x"), skewed(seed=1)
    table = found.predict({"x": [2.0, None, 0.0]}).set_index(["method", "row"])
    for method in METHODS:
        rows = rows_of(found, method)
        assert table.loc[(method, 1), "mean"] == pytest.approx(rows["mean"] @ [1, 2])
        assert table.loc[(method, 2)].isna().all()
        assert table.loc[(method, 3), "upper"] == pytest.approx(rows.loc["Intercept", "upper"])
    ranges = found.predict(fresh).query("method == 'augmented'").reset_index()
    inside = fresh["y"].between(ranges["prediction_lower"], ranges["prediction_upper"])
    assert agrees(inside.mean(), 0.95, np.sqrt(0.95 * 0.05 / ROWS))
    assert fresh["y"].between(ranges["lower"], ranges["upper"]).mean() < 0.5


def test_the_check_finds_that_only_the_baseline_fails_under_skewed_errors():
    found = fit.regression(skewed(), "y ~ x")
    table = found.check(30, progress=False)
    coverage = table.groupby(["method", "scenario"])["coverage"].mean()
    error = np.sqrt(0.95 * 0.05 / 30)
    assert set(table["scenario"]) == {"fitted", "skewed", "heteroskedastic", "both"}
    assert agrees([*coverage["augmented"], coverage["baseline", "fitted"]], 0.95, error)
    assert not agrees(coverage["baseline", "skewed"], 0.95, error)
    assert "augmented 95% intervals covered" in str(found)


@pytest.mark.skipif(not INCUMBENCY.exists(), reason="the data are not beside the checkout")
def test_the_incumbency_data():
    data = pd.read_csv(INCUMBENCY)
    formula = "y ~ lagy + prvwinpty + deminc + repinc + C(year)"
    found = fit.regression(INCUMBENCY, formula)
    assert found.converged
    assert is_that_of(found, smf.ols(formula, data).fit(cov_type="HC1"))
    rows = rows_of(found, "augmented")
    assert list(rows["protected"]) == ["year" not in name for name in rows.index]
