"""Autoregressions with their own location and scale."""

import jax.numpy as jnp
import numpy as np
import pytest
from statsmodels.tsa.ar_model import AutoReg

from bvmjax import StudyError, fit
from bvmjax.core import StepMap
from bvmjax.fit import maps
from bvmjax.functionals import WeightedNorm
from experiments import fit_coverage
from experiments.fit_truths import MAPS
from tests.checks import agrees
from tests.fit.samples import el_nino, rows_of

RNG = np.random.default_rng(0)
LINEAR, BENT = (MAPS[name].sample(RNG, 3000) for name in ("0.5 y", "1.5 tanh y"))


def test_a_linear_series_gives_the_closed_forms_of_least_squares():
    y = 40 + 3 * LINEAR
    rows, model = rows_of(fit.autoregression(y), "spline"), AutoReg(y, 1).fit()
    (constant, slope), variance = model.params, model.sigma2
    norm = slope**2 / (1 - slope**2)
    expected = [norm * variance, norm, constant / (1 - slope), np.sqrt(variance)]
    assert (np.abs(rows["mean"] - expected) < 0.25 * rows["sd"]).all()
    assert rows.loc["mean", "sd"] == pytest.approx(np.sqrt(variance / 3000) / (1 - slope), rel=0.1)


def test_the_norm_is_that_of_the_studies():
    mean = maps.sample(np.random.default_rng(0), BENT, 400).average()
    _, standardised, centre, sd = maps.quantities(mean)[0]
    heights = (mean(centre + sd * (np.arange(4000) - 1999.5) / 200)[0] - centre) / sd
    theirs = WeightedNorm()(StepMap(jnp.asarray(heights), 10.0, 3.0))
    assert standardised == pytest.approx(float(theirs), rel=1e-5)


def test_the_curve_follows_a_bent_map():
    curve = fit.autoregression(5 + 2 * BENT).tables["curve"]
    inner = curve[np.abs(curve["at"] - 5) < 6]
    assert agrees(inner["mean"], 5 + 3 * np.tanh((inner["at"] - 5) / 2), inner["sd"])
    assert not agrees(
        inner["mean"],
        np.poly1d(np.polyfit(inner["at"], inner["mean"], 1))(inner["at"]),
        inner["sd"],
    )


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_change_the_answer_only_as_they_should(unit):
    before, after = (fit.autoregression(y).estimates for y in (el_nino(), unit * (el_nino() + 25)))
    for column in ("mean", "lower", "upper"):
        back = after[column] / [unit**2, 1, unit, unit] - [0, 0, 25, 0]
        assert (np.abs(back - before[column]) < 1e-3 * before["sd"]).all()


def test_intervals_cover_another_truth_and_the_fitted_one():
    error = np.sqrt(0.95 * 0.05 / 40)
    assert agrees(
        fit_coverage.coverage("autoregression", "threshold", 300, 40)["coverage"], 0.95, error
    )
    assert agrees(fit.autoregression(BENT).check(40, progress=False)["coverage"], 0.95, error)
    halves = fit.autoregression(BENT, level=0.5).check(40, progress=False)
    assert not agrees(halves["coverage"], 0.95, error)


def test_heavy_tails_widen_the_interval_of_the_noise():
    noise = np.random.default_rng(0).laplace(size=3000) / np.sqrt(2)
    sd = rows_of(fit.autoregression(noise), "spline").loc["noise_sd", "sd"]
    assert sd == pytest.approx(np.sqrt(5 / 4 / 3000), rel=0.2)


@pytest.mark.parametrize(
    ("y", "finding"),
    [
        (LINEAR + np.resize([1, 1, -1, -1], 3000), "value before last"),
        (LINEAR + np.linspace(0, 1, 3000), "drift with time"),
        (np.exp(LINEAR / 2), "size of the noise"),
    ],
    ids=["season", "trend", "growing noise"],
)
def test_a_series_outside_the_model_is_flagged(y, finding):
    assert finding in " ".join(fit.autoregression(y).findings)
    assert fit.autoregression(LINEAR).findings == []


def test_missing_values_at_the_ends_are_counted():
    found = fit.autoregression(np.r_[np.nan, LINEAR, np.nan])
    assert "2 left out for missing values" in found.title
    assert found.estimates.equals(fit.autoregression(LINEAR).estimates)


def test_a_blank_row_in_a_single_column_may_be_a_gap(tmp_path):
    lines = list(map(str, LINEAR))
    (path := tmp_path / "y.csv").write_text("\n".join(["y", *lines[:9], "", *lines[9:], "", ""]))
    with pytest.raises(StudyError, match=r"row 11 is blank.*--skip-blank-rows"):
        fit.autoregression(path)
    found = fit.autoregression(fit.DataFile(path, skip_blank_rows=True))
    assert found.estimates.equals(fit.autoregression(LINEAR).estimates)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.r_[LINEAR[:50], np.nan, LINEAR[50:]], "no value in row 51"),
        (LINEAR[:29], "too few rows"),
        (np.full(50, np.nan), "too few rows"),
        (np.ones(50), "is 1 in every row"),
        (np.sign(LINEAR), "only 2 different values"),
        (np.arange(3000) + LINEAR, "random walk or a trend"),
        (np.resize(np.arange(11) * 2 % 11, 90), "too little noise"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(y, message):
    with pytest.raises(StudyError, match=message):
        fit.autoregression(y)
