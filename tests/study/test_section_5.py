"""Whole studies of the autoregression."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bvmjax
from bvmjax.study import size_range
from tests.checks import agrees, matches, mean_agrees
from tests.studies import autoregression, run, steps


def test_the_reference_row_and_the_undercoverage_of_the_theorems_variance(tmp_path):
    results = run(autoregression(n=1e4, replications=1500, theory_replications=1500), tmp_path)
    summary, rows = results.summary(), results.rows()
    assert not summary.failed.any()
    np.testing.assert_allclose(summary.true_value, 1.297698, atol=5e-7)
    np.testing.assert_allclose(summary.efficient_variance, [9.257064, 5.190791], atol=1e-5)
    # With 400 draws, the reference's quantiles cover 0.005 less.
    assert matches(summary, [0.952, 0.951], [0.0062, 0.0058], 1500, 1e-4)
    assert not matches(summary, [0.952, 0.951], [0, 0], 1500, 1e-4)
    assert agrees(summary.posterior_sd, [0.0305, 0.0228], summary.posterior_sd_se, rounding=1e-4)
    np.testing.assert_allclose(summary.predicted_coverage, summary.coverage, atol=0.02)

    stationary = rows[rows.functional == "stationary"]
    errors = stationary.efficient_estimate - stationary.true_value
    assert mean_agrees(errors, 0)
    assert mean_agrees(1e4 * errors**2, 9.257064)
    theorem = np.abs(stationary["mean"] - stationary.true_value) < 1.96 * (5.190791 / 1e4) ** 0.5
    assert mean_agrees(theorem, 0.858)
    assert not mean_agrees(theorem, 0.95)


def test_methods_see_one_chain_whatever_their_bins(tmp_path):
    methods = {
        "fixed": {"prior": steps(size=8)},
        "random": {"prior": steps(weights=[0] * 7 + [1])},
        "narrow": {"prior": steps(size=4, width=2)},
    }
    norm = {"truth": {"kind": "weighted_norm", "weight": "truth"}}
    study = autoregression(n=2000, replications=40, functionals=norm, methods=methods)
    rows = run(study, tmp_path).rows()
    fixed, random, narrow = (rows[rows.method == name].reset_index() for name in methods)
    for column in "mean", "squared_error", "efficient_estimate":
        np.testing.assert_allclose(random[column], fixed[column], rtol=1e-3)
    np.testing.assert_allclose(narrow.efficient_estimate, fixed.efficient_estimate, rtol=1e-12)
    # The map is 0 outside the bins, where 4% of the chain lies.
    assert np.mean(fixed["mean"] - narrow["mean"]) > 0.05


def test_the_contraction_matches_a_numpy_simulation(tmp_path):
    n, count, rng = 400, 1500, np.random.default_rng(0)
    study = autoregression(
        n=n,
        replications=count,
        theory_replications=count,
        model={"kind": "autoregression", "start": 0},
        truth={"kind": "python", "target": lambda y: jnp.cos(y)},
        functionals={"truth": {"kind": "weighted_norm", "weight": "truth"}},
        methods={"m": {"prior": steps(size=4, bound=20, width=2)}},
    )
    row = run(study, tmp_path).summary().iloc[0]
    y = np.zeros((n + 1, count))
    for time in range(n):
        y[time + 1] = np.cos(y[time]) + rng.normal(size=count)

    def members(values):
        return np.floor(2 * values[..., None] / np.sqrt(np.log(n)) + 2) == np.arange(4)

    visits = members(y[:-1]).sum(axis=0)
    means = np.einsum("tr,trk->rk", y[1:], members(y[:-1])) / visits
    heights, points = means + rng.normal(size=means.shape) / visits**0.5, y[20::4].ravel()
    inside, truth = members(points), np.cos(points)
    squares = heights**2 @ inside.mean(axis=0) - 2 * heights @ (truth @ inside) / points.size
    squares += np.mean(truth**2)
    # The points' own error is the third.
    errors = 2 * row.contraction * row.contraction_se, squares.std() / count**0.5, 5e-4
    assert agrees(row.contraction**2, squares.mean(), *errors)
    assert not agrees(row.contraction**2, 1.1 * squares.mean(), *errors)


@pytest.mark.parametrize(
    ("n", "prior"),
    [
        (30, steps(rate=20)),
        (1e4, steps(rate=2, bound=1.2)),
        pytest.param(1e5, steps(rate=5, dyadic=True, bound=1.501), marks=pytest.mark.verify),
        pytest.param(1e4, steps(rate=80, width=1.5, bound=0.2), marks=pytest.mark.verify),
        pytest.param(1e6, steps(rate=20, width=10), marks=pytest.mark.verify),
    ],
)
def test_the_range_of_a_random_size_holds_its_posterior(tmp_path, n, prior):
    study = autoregression(
        n=n, replications=60, draws=100, theory_replications=0, methods={"m": {"prior": prior}}
    )
    results = run(study, tmp_path)
    assert not results.summary().failed.any()
    (sizes,), posterior = results.manifest["sizes"].values(), results.size_posterior()
    assert posterior["size"].max() <= (1 - size_range.GUARD_SHARE) * sizes[-1]
    assert sizes[-1] <= 8 * posterior["size"].max()


def test_another_height_density_goes_through_a_chain(tmp_path):
    flat = steps(size=6, height_density=lambda height: 1 + 0 * height)
    methods = {"exact": {"prior": steps(size=6)}, "nuts": {"prior": flat, "sampler": "nuts"}}
    rows = run(autoregression(n=300, replications=30, methods=methods), tmp_path).rows()
    exact, nuts = (rows[rows.method == name].reset_index() for name in methods)
    assert not nuts.failed.any()
    scores = (nuts["mean"] - exact["mean"]) / exact.sd / np.sqrt(1e-3 + 1 / nuts.ess_bulk)
    assert mean_agrees(scores[::2], 0)
    assert np.abs(scores).max() < 4


def test_explain_shows_condition_5_3():
    study = autoregression(n=1e4, methods={"m": {"prior": steps(rate=20)}})
    predictions, conditions = bvmjax.explain(study)
    np.testing.assert_allclose(predictions.predicted_coverage, 0.95, atol=0.02)
    assert set(conditions.quantity[conditions.equation == "5.3"]) == {
        "ratio_in_ball",
        "posterior_ratio",
    }
    sizes = conditions.set_index("quantity").value
    assert sizes.fewest_bins < 32 < sizes.most_bins


def test_a_study_resumes_to_the_same_bits_and_calibrates(tmp_path):
    study = autoregression(
        n=60, replications=600, draws=100, methods={"m": {"prior": steps(size=5)}}
    )
    run(study, tmp_path / "resumed", replications=250)
    resumed, whole = (run(study, tmp_path / name).rows() for name in ("resumed", "whole"))
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)
    assert bvmjax.calibrate(study, tmp_path / "calibration", progress=False).passed.all()
