"""Müller and Norets' models in studies."""

import numpy as np
import pytest
from scipy import special

import bvmjax
from bvmjax import core
from bvmjax.study.device import Device
from bvmjax.study.plan import plan
from tests import semiparametric as own
from tests.checks import agrees, close, matches
from tests.studies import muller_norets, regression, run, sieve, white_noise


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    study = regression(replications=400)
    study["truth"]["local_skew"] = 5
    return run(study, tmp_path_factory.mktemp("skewed"))


def test_augmentation_repairs_the_slope_under_local_skew(skewed):
    """The figures are from an independent NUTS run on 300 data sets."""
    summary = skewed.summary()
    assert matches(summary, [0.09, 0.95], [-0.060, 0.0], 300, bias_unit=0.001)
    assert not matches(summary, [0.95, 0.95], [0.0, 0.0], 300)
    for name, expected, unit in (
        ("estimator_distance", [0.06, 0.016], 0.001),
        ("sd_ratio", [0.62, 1.05], 0.01),
    ):
        error = summary[f"{name}_se"]
        assert agrees(summary[name], expected, error, error * (4 / 3) ** 0.5, rounding=unit / 2)
    assert agrees(summary.estimator_coverage, 0.95, summary.estimator_coverage_se)
    assert agrees(summary.estimator_bias, 0, summary.estimator_bias_se)
    assert (summary.failed <= 4).all()


def test_le_cams_lemma_predicts_it(skewed):
    summary = skewed.summary()
    assert list(summary.efficient_variance) == close([1, 1], rel=1e-4)
    assert agrees(summary.coverage, summary.predicted_coverage, summary.coverage_se)
    assert summary.bvm_distance[0] > 0.6 > 0.3 > summary.bvm_distance[1]


def test_rows_hold_the_estimator_and_the_check_of_specification(skewed, capsys):
    baseline, augmented = (
        rows.reset_index() for _, rows in skewed.rows().groupby("method", sort=False)
    )
    assert list(baseline.estimate) == close(augmented.estimate)
    assert baseline.log_bayes_factor.isna().all()
    assert baseline.delta_mean.isna().all()
    assert augmented.log_bayes_factor_se.median() < 0.05
    # delta takes over the bias that the baseline has.
    deltas = np.stack(augmented.delta_mean)
    assert np.corrcoef(deltas[:, 1], (baseline["mean"] - augmented["mean"]))[0, 1] > 0.9

    summary = skewed.summary()
    assert summary.misspecified[1] == np.mean(augmented.log_bayes_factor < -np.log(10)) > 0.2
    one_sided = skewed.summary([0.8], "upper").estimator_coverage[0]
    assert one_sided == np.mean(baseline.estimate + special.ndtri(0.8) * baseline.estimate_se >= 1)
    bvmjax.print_summary(summary)
    printed = capsys.readouterr().out
    assert "log Bayes factor" in printed
    assert "nan" not in printed


def test_a_study_is_extended_on_the_same_data(skewed, tmp_path):
    study = skewed.study.model_copy(update={"replications": 20})
    run(study, tmp_path)
    extended, whole = run(study, tmp_path, replications=40).rows(), skewed.rows()
    for column in "mean", "estimate", "log_bayes_factor":
        np.testing.assert_array_equal(extended[column], whole[column][whole.replication < 40])


def test_a_users_model_is_augmented_in_its_own_units(tmp_path):
    """The model holds, and the sample mean of a standard log-normal has the variance e - 1."""
    methods = {
        "baseline": {"prior": sieve(decay=0, size=2)},
        "augmented": {"prior": sieve(decay=0, size=2), "augment": True},
    }
    first = {"mean": {"kind": "coefficient", "index": 0}}
    study = white_noise(
        model=own.LogNormal(),
        truth=own.values(0.5, 0.0),
        n=[400],
        functionals=first,
        methods=methods,
        replications=200,
    )
    summary = run(study, tmp_path).summary()
    assert list(summary.efficient_variance) == close([np.e - 1] * 2, rel=1e-4)
    assert agrees(summary.coverage, 0.95, np.sqrt(0.95 * 0.05 / 200))
    assert summary.posterior_sd[0] < summary.posterior_sd[1]
    assert summary.failed.sum() == 0
    assert summary.misspecified[1] < 0.05
    assert summary.estimator_coverage.isna().all()


def routes(**changes):
    (task,) = plan(
        bvmjax.load_study(white_noise(theory_replications=0, **changes)), Device.default()
    ).tasks
    return task


def test_auto_takes_latent_where_there_is_no_constant_and_other_chains_are_refused():
    def study(sampler):
        method = {"prior": sieve(decay=0, size=2), "augment": True, "sampler": sampler}
        return {
            "model": own.LogNormalPair(),
            "truth": own.values(0.0, 0.0),
            "methods": {"m": method},
        }

    assert [route.name for route in routes(**study("auto")).routes] == ["latent"]
    with pytest.raises(bvmjax.StudyError, match=r"methods.m.sampler: 'nuts' needs .* constant"):
        routes(**study("nuts"))


def test_a_model_with_nothing_to_augment_keeps_its_posterior(tmp_path):
    methods = {
        str(augment): {"prior": sieve(decay=0, size=2), "augment": augment}
        for augment in (False, True)
    }
    study = white_noise(
        model=own.NormalRegression(),
        truth=own.values(0.3, 0.5),
        n=[30],
        methods=methods,
        replications=60,
    )
    summary = run(study, tmp_path).summary()
    assert summary.failed.sum() == 0
    assert agrees(*summary.posterior_sd, summary.posterior_sd[0] * np.sqrt(1 / 400 / 60))
    assert agrees(summary.log_bayes_factor[1], 0, summary.log_bayes_factor_se[1])


def with_truth(model="student_t_regression", **keys):
    study = regression(model)
    study["truth"] |= keys
    return study


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            white_noise(methods={"m": {"prior": sieve(), "augment": True}}),
            "m.augment: is for student_t",
        ),
        (regression(methods={"m": muller_norets(sampler="latent")}), "add augment = true"),
        (regression(methods={"m": muller_norets(delta_sd=1)}), "add augment = true"),
        (regression(methods={"m": muller_norets(augment="yes")}), "true or false"),
        (regression(methods={"m": muller_norets(augment=True, delta_sd=0)}), "delta_sd"),
        (regression(methods={"m": muller_norets(sampler="exact")}), "needs a conjugate prior"),
        (regression(methods={"m": {"prior": sieve()}}), "use one of muller_norets"),
        (regression(truth={"kind": "weibull_regression", "beta": [1], "shape": 1}), "does not fit"),
        (regression(truth=own.values(1.0, 1.0)), "must be a core.RegressionParameter"),
        (regression(truth=core.RegressionParameter(np.ones(2), {"nu": 3.0})), "sigma"),
        (
            regression(functionals={"f": {"kind": "coefficient", "index": 2}}),
            "f: index must be below 2",
        ),
        (
            regression() | {"model": {"kind": "student_t_regression", "interest": [2]}},
            "places from 0 to 1",
        ),
        (
            regression() | {"model": {"kind": "student_t_regression", "interest": []}},
            "interest must list",
        ),
        (regression(n=[2, 100]), "n: 2 is too few for 2 coefficients"),
        (regression(n=[1e9]), "at most 1e8"),
        (with_truth(nu=2), "nu must be above 2"),
        (with_truth(sd=0), "sd must be between"),
        (with_truth(beta=[]), "1 to 100 coefficients"),
        (with_truth(beta=1), "must be a list of numbers"),
        (with_truth(beta=[1], local_skew=1), "second regressor"),
        (with_truth("weibull_regression", shape=0.01), "shape must be between"),
        (with_truth("weibull_regression", beta=[1, 200]), "could overflow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_refused_before_anything_is_written(study, message, tmp_path):
    with pytest.raises(bvmjax.StudyError, match=message):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.verify
@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        ("student_t_location", "latent"),
        ("student_t_regression", "auto"),
        ("weibull_regression", "auto"),
    ],
)
def test_calibration(model, sampler, tmp_path):
    prior = {"kind": "muller_norets", "coefficient_sd": 1, "log_sd": 0.3}
    method = {"prior": prior, "augment": True, "delta_sd": 0.3, "sampler": sampler}
    study = regression(model, n=[60], methods={"m": method}, replications=600)
    tests = bvmjax.calibrate(study, tmp_path, progress=False)
    assert tests.passed.all()
    assert (tests.contraction > 0.9).all()
