"""The columns that explain a coverage, against simulations that share no code with bvmjax."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bvmjax
from bvmjax.study import layout, shortfall
from bvmjax.study.measures import Tally
from bvmjax.study.resolutions import extrapolate
from tests.checks import agrees, follows, mean_agrees
from tests.studies import density, histogram, poisson, riemann_liouville, run, sieve, white_noise

X = np.linspace(-6, 6, 2401)


def variances(study):
    return list(bvmjax.explain(study).predictions.efficient_variance)


def test_efficient_variances_are_the_reference_values_and_closed_forms():
    haar = 1 / (4 * (1 - 2**-1.25))
    cases = [
        ({"kind": "negative_entropy"}, 0.08027280),
        ({"kind": "square_root"}, 0.00544868),
        ({"kind": "power", "exponent": 3}, 3),
        ({"kind": "cdf", "at": 1 / 3}, 2 / 9 * 7 / 9),
        ({"kind": "moment", "order": -0.4}, 0.5 / 0.2 + 1 / 1.2 - (0.5 / 0.6 + 1 / 1.6) ** 2),
        ({"kind": "haar_series", "alpha": 0.25}, 1 / (1 - 2**-0.5) - haar**2),
        ({"kind": "moment", "order": -0.6}, np.nan),
    ]
    found = variances(density(functionals={str(i): entry for i, (entry, _) in enumerate(cases)}))
    expected = [variance for _, variance in cases]
    np.testing.assert_allclose(found[:4], expected[:4], rtol=0, atol=6e-9)
    np.testing.assert_allclose(found[4:], expected[4:], rtol=1e-4)

    functionals = {"a": {"kind": "squared_norm"}, "b": {"kind": "linear_sequence", "decay": 0.55}}
    expected = [4 * special.zeta(1.8), special.zeta(1.1)]
    np.testing.assert_allclose(variances(white_noise(functionals=functionals)), expected, rtol=1e-4)


def test_the_theory_holds_where_a_density_underflows_or_a_signal_has_no_norm():
    root = {"root": {"kind": "square_root"}}
    peak = density(truth={"kind": "sine_density", "amplitude": 300}, functionals=root)
    assert variances(peak) == pytest.approx([(1 - special.i0e(150) ** 2 / special.i0e(300)) / 4])
    line = {"line": {"kind": "linear_sequence", "decay": 1}}
    wide = white_noise(truth={"kind": "power_sequence", "decay": 0.4}, functionals=line)
    assert variances(wide) == pytest.approx([special.zeta(2)])
    assert variances(density(truth={"kind": "linear_density", "slope": 0})) == [0]


@given(st.floats(-5, 5), st.floats(0.1, 3), st.floats(0.1, 0.95))
def test_a_geometric_series_is_extrapolated_to_its_sum(limit, size, ratio):
    found, error = extrapolate([limit - size * ratio**rung for rung in range(4)])
    assert found == pytest.approx(limit, abs=1e-8)
    assert error < 1e-7
    assert extrapolate([size / ratio**rung for rung in range(4)])[1] > size / 10


@pytest.mark.parametrize("size", [20, 144, 400])
def test_white_noise_columns_match_a_numpy_simulation(tmp_path, size):
    n, count, rng = 1000, 4000, np.random.default_rng(0)
    methods = {"m": {"prior": sieve(decay=0.45, size=size), "correction": "recentre"}}
    row = (
        run(white_noise(replications=2000, theory_replications=2000, methods=methods), tmp_path)
        .summary()
        .iloc[0]
    )

    k = np.arange(1.0, 401)
    y = k**-0.9 + rng.normal(size=(count, 400)) / n**0.5
    estimate = np.sum(y[:, :144] ** 2 - 1 / n, axis=1)
    w = np.where(k <= size, 1 / (1 + k**0.9 / n), 0)
    mean, variance = w * y, w / n
    centre = np.sum(mean**2 + variance, axis=1) - 2 * size / n - estimate
    sd = np.sqrt(np.sum(4 * mean**2 * variance + 2 * variance**2, axis=1))
    skew = np.sum(24 * mean**2 * variance**2 + 8 * variance**3, axis=1) / sd**3
    points = X[None, ::8] * 0.087
    z = (points - centre[:, None]) / sd[:, None]
    posterior = stats.norm.cdf(z) - stats.norm.pdf(z) * skew[:, None] / 6 * (z**2 - 1)
    limit = stats.norm.cdf(points, 0, np.sqrt(4 * special.zeta(1.8) / n))
    distances = np.abs(posterior - limit).max(axis=1)
    errors = row.bvm_distance_se, stats.sem(distances)
    assert agrees(row.bvm_distance, distances.mean(), *errors, rounding=0.005 * row.bvm_distance)
    assert not agrees(row.bvm_distance, 1.1 * distances.mean(), *errors)
    assert row.bvm_floor == row.lipschitz_floor == 0

    square = np.sum((1 - w) ** 2 * k**-1.8 + (w**2 + w) / n) + special.zeta(1.8, 401)
    assert agrees(row.contraction, square**0.5, row.contraction_se)
    assert not agrees(row.contraction, 1.01 * square**0.5, row.contraction_se)


@pytest.mark.parametrize("sampler", ["analytic", "exact", "independence", "hmc"])
def test_density_columns_match_a_simulation_of_single_observations(tmp_path, sampler):
    n, count, rng = 600, 3000, np.random.default_rng(1)
    study = density(
        n=n,
        replications=1000,
        functionals={"mean": {"kind": "moment", "order": 1}},
        methods={"m": {"prior": histogram(3), "sampler": sampler}},
    )
    results = run(study, tmp_path)
    row, rows = results.summary().iloc[0], results.rows()

    x = np.sqrt(0.25 + 2 * rng.random((count, n))) - 0.5
    shapes = 1 + np.stack([np.sum(np.floor(3 * x) == j, axis=1) for j in range(3)], axis=1)
    draws = rng.gamma(shapes[:, None], size=(count, 1000, 3))
    draws /= draws.sum(axis=2, keepdims=True)
    gaps = draws @ [1 / 6, 1 / 2, 5 / 6] - x.mean(axis=1, keepdims=True)
    assert mean_agrees(rows.efficient_estimate, 7 / 12)
    assert mean_agrees(n * (rows.efficient_estimate - 7 / 12) ** 2, 11 / 144)
    differences = rows["mean"] - rows.efficient_estimate, gaps.mean(axis=1)
    assert stats.ks_2samp(*differences).pvalue > 1e-4

    if sampler == "exact":
        limit = stats.norm(0, (11 / 144 / n) ** 0.5).cdf
        distances = stats.ks_1samp(gaps, limit, axis=1, method="asymp").statistic
        assert agrees(row.bvm_distance, distances.mean(), row.bvm_distance_se, stats.sem(distances))
    fine = (np.arange(300) + 0.5) / 300
    logs = np.log(np.repeat(draws[:, 0], 100, axis=1) / (fine + 0.5))
    squares = (logs - (logs @ (fine + 0.5) / 300)[:, None]) ** 2 @ (fine + 0.5) / 300
    errors = 2 * row.contraction * row.contraction_se, stats.sem(squares)
    assert agrees(row.contraction**2, squares.mean(), *errors)
    assert not agrees(row.contraction**2, 1.15 * squares.mean(), *errors)


def test_a_rare_event_within_a_bin_keeps_its_own_law(tmp_path):
    functionals = {"tail": {"kind": "cdf", "at": 1 / 64}}
    study = density(n=100, replications=2000, theory_replications=2000, functionals=functionals)
    study["methods"]["plain"] = {"prior": histogram(4), "sampler": "exact"}
    rows = run(study, tmp_path).rows()
    counts, law = 100 * rows.efficient_estimate, stats.binom(100, rows.true_value[0])
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    assert mean_agrees(counts.round() == 0, law.pmf(0))
    assert mean_agrees(counts, law.mean())


def test_draws_from_the_limit_itself_are_at_the_noise_floor(tmp_path):
    functionals = {"half": {"kind": "cdf", "at": 0.5}}
    methods = {name: {"prior": histogram(8), "sampler": name} for name in ("analytic", "exact")}
    study = density(
        n=1e15,
        replications=1500,
        theory_replications=1500,
        draws=400,
        functionals=functionals,
        methods=methods,
    )
    results = run(study, tmp_path)
    analytic, exact = results.summary().itertuples()
    assert analytic.bvm_distance < 1e-4
    assert agrees(exact.bvm_distance, exact.bvm_floor, exact.bvm_distance_se)
    assert not agrees(exact.bvm_distance, 1.1 * exact.bvm_floor, exact.bvm_distance_se)
    # The floor is itself a mean of 512 distances.
    errors = exact.lipschitz_distance_se * np.array([1, (1500 / 512) ** 0.5])
    assert agrees(exact.lipschitz_distance, exact.lipschitz_floor, *errors)
    assert not agrees(exact.lipschitz_distance, 1.2 * exact.lipschitz_floor, *errors)
    first, second = (rows.efficient_estimate for _, rows in results.rows().groupby("method"))
    np.testing.assert_allclose(first, second, rtol=1e-15)
    assert follows((first - 0.375) * (1e15 / (0.375 * 0.625)) ** 0.5, stats.norm.cdf)


def test_a_random_size_mixes_the_contractions_of_its_sizes(tmp_path):
    methods = {str(k): {"prior": histogram(k), "sampler": "exact"} for k in (2, 3)}
    methods["mixed"] = {"prior": {"kind": "histogram", "weights": [0, 1, 1]}, "sampler": "exact"}
    rows = run(
        density(n=300, replications=2000, theory_replications=2000, draws=50, methods=methods),
        tmp_path,
    ).rows()
    two, three, mixed = (rows[rows.method == name].reset_index() for name in methods)
    share = mixed["size"] - 2
    expected = (1 - share) * two.squared_error + share * three.squared_error
    assert mean_agrees(mixed.squared_error - expected, 0)
    assert not mean_agrees(mixed.squared_error - two.squared_error, 0)


def test_predictions_for_random_sizes_and_processes_are_the_reference_values():
    functionals = {str(alpha): {"kind": "haar_series", "alpha": alpha} for alpha in (0.25, 1)}
    study = density(
        n=[1e3, 1e8], functionals=functionals, methods={"m": {"prior": poisson(dyadic=True)}}
    )
    predictions, conditions = bvmjax.explain(study)
    np.testing.assert_allclose(predictions.predicted_coverage[2:], [0, 0.942], atol=0.02)
    assert np.isnan(predictions.predicted_coverage[0])
    assert "number of bins" in predictions.note[0]
    late = conditions[conditions.n == 1e8].set_index(["quantity", "functional"]).value
    assert late["fewest_bins", ""] == late["most_bins", ""] == 128
    assert late["no_bias", "0.25"] == pytest.approx(1e4 * 1.002e-3, rel=1e-3)

    study = density(
        n=1e4,
        truth={"kind": "sine_density", "amplitude": 1},
        functionals={"root": {"kind": "square_root"}},
        methods={"m": {"prior": riemann_liouville(grid=256)}},
    )
    predictions, conditions = bvmjax.explain(study)
    row, rates = predictions.iloc[0], conditions.set_index("quantity").value
    assert row.efficient_variance == pytest.approx(0.026671, abs=5e-7)
    assert agrees(row.predicted_coverage, 0.317, (0.317 * 0.683 / 1500) ** 0.5)
    assert agrees(row.predicted_bias, 3.74e-3, 1.5e-3 / 1500**0.5)
    assert row.predicted_posterior_sd == pytest.approx(1.55e-3, abs=5e-6)
    assert rates.small_ball + rates.decentring == pytest.approx(1e4 * rates.epsilon**2, rel=0.02)
    assert rates.rate_product == pytest.approx(100 * rates.epsilon * rates.zeta)


def test_no_prediction_is_made_where_bins_are_nearly_empty():
    (row,) = bvmjax.explain(density(n=100, methods={"m": {"prior": histogram(500)}}))[
        0
    ].itertuples()
    assert np.isnan(row.predicted_coverage)
    assert "too few observations" in row.note


@pytest.mark.parametrize("interval", ["equal_tailed", "lower", "upper"])
@pytest.mark.parametrize("cause", [*shortfall.CAUSES, "few draws"])
def test_a_shortfall_is_put_down_to_its_cause(cause, interval):
    count, rng, level = 200_000, np.random.default_rng(0), 0.8
    errors, sd, failed = rng.normal(size=count), 1.0, np.zeros(count, bool)
    ess, (below, above) = np.nan, shortfall.normal_theory.tail_masses(level, interval)
    if cause == "shortfall_bias":
        errors += -1 if interval == "upper" else 1
    elif cause == "shortfall_spread":
        sd = 0.6
    elif cause == "shortfall_non_normality":
        errors = rng.choice([-1.0, 1.0], count)
    elif cause == "shortfall_sampler":
        failed = rng.random(count) < 0.1
    else:
        # Noisy ends are unbiased only if the posterior is calibrated.
        sd, ess = 2.0, 9.0
        below, above = (rng.beta(10 * p, 10 - 10 * p, count) if p else 0 for p in (below, above))
    covered = (errors + sd * special.ndtri(below) <= 0) & (errors >= sd * special.ndtri(above))
    covered &= ~failed
    shortfall.gather(tally := Tally(), failed, errors, np.full(count, sd), np.full(count, ess))
    parts = shortfall.split(tally, covered.mean(), covered.sum(), level, interval)
    assert sum(parts.values()) == pytest.approx(level - covered.mean())
    if cause == "few draws":
        assert parts.pop("shortfall_sampler") > 0.015
        cause = "shortfall_spread"
    assert abs(parts.pop(cause)) > 0.05
    assert agrees(list(parts.values()), 0, 0.5 / count**0.5)


def test_only_the_first_replications_are_examined_and_no_other_column_changes(tmp_path):
    some, none = (
        run(white_noise(replications=600, theory_replications=count), tmp_path / str(count))
        for count in (250, 0)
    )
    assert list(some.rows().bvm_distance.notna()) == [True] * 250 + [False] * 350
    assert none.summary()[["efficient_variance", "bvm_distance"]].isna().all(axis=None)
    examined = layout.THEORY_COLUMNS + layout.TABLE_COLUMNS
    frames = (each.rows().drop(columns=examined) for each in (some, none))
    pd.testing.assert_frame_equal(*frames, rtol=1e-12)


def test_a_run_stored_in_format_1_gets_its_predictions_when_it_is_run_again(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored")
    before = bvmjax.Results(stored)
    old_rows, old_summary = before.rows(), before.summary()
    assert old_summary.efficient_variance.isna().all()
    assert old_summary.shortfall_bias.notna().all()
    after = run(before.study, stored)
    pd.testing.assert_frame_equal(after.rows(), old_rows)
    assert after.summary().efficient_variance.notna().all()
