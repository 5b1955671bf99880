"""Studies with random bins and Gaussian processes, against independent simulations."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bvmjax
from bvmjax.study import grid, size_range, tuning
from tests.checks import agrees, matches, mean_agrees
from tests.oracles import INTEGRANDS, process_prior_draws
from tests.studies import density, histogram, poisson, riemann_liouville, run

slow = pytest.mark.verify
SINE = {"kind": "sine_density", "amplitude": 1}
ROOT = {"root": {"kind": "square_root"}}
BROWNIAN = {"kind": "brownian"}
HAAR = {name: {"kind": "haar_series", "alpha": a} for name, a in [("rough", 0.25), ("smooth", 1)]}


def one(prior, **keys):
    return {"m": {"prior": prior, **keys}}


@pytest.mark.parametrize("sampler", ["auto", pytest.param("exact", marks=slow)])
def test_the_poisson_rows(tmp_path, sampler):
    study = density(n=[1e4, 1e6], replications=3000, methods=one(poisson(), sampler=sampler))
    results = run(study, tmp_path)
    summary, sds = results.summary(), np.array([2.84e-3, 2.83e-4])
    assert not summary.failed.any()
    assert matches(summary, [0.942, 0.950], [-1.1e-4, -4.8e-5], 3000)
    assert not matches(summary, [0.942, 0.950], sds / 5, 3000)
    assert agrees(summary.posterior_sd, sds, summary.posterior_sd_se, rounding=sds / 500)

    sizes = results.size_posterior()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "size_posterior.csv"), sizes)
    np.testing.assert_allclose(sizes.groupby("n").probability.sum(), 1, atol=1e-7)
    means = (sizes["size"] * sizes.probability).groupby(sizes.n).sum()
    np.testing.assert_allclose(means, summary["size"], rtol=1e-6)
    row = results.rows().iloc[-1]
    assert row["size"] == pytest.approx(row.sizes @ row.size_probabilities)


def test_the_haar_rows_and_the_curse_of_adaptation(tmp_path):
    methods = one(poisson(dyadic=True))
    study = density(n=[1e3, 1e5, 1e8], replications=3000, functionals=HAAR, methods=methods)
    summary = run(study, tmp_path).summary()
    coverage = [0.512, 0.200, 0, 0.860, 0.924, 0.942]
    bias = np.array([-0.0852, -0.01434, -1.002e-3, -0.0272, -0.00155, -2.1e-5])
    assert not summary.failed.any()
    np.testing.assert_allclose(summary.true_value[::3], [0.431368, 0.333333], atol=5e-7)
    assert matches(summary, coverage, bias, 3000)
    assert not matches(summary, coverage, 1.1 * bias, 3000)


def test_at_n_1e12_haar_coverage_is_that_of_its_bias(tmp_path):
    alphas = np.array([0.3, 0.45, 0.55, 0.8])
    study = density(
        n=1e12,
        replications=2000,
        functionals={str(a): {"kind": "haar_series", "alpha": a} for a in alphas},
        methods=one(poisson(dyadic=True)),
    )
    summary = run(study, tmp_path).summary()
    assert (summary["size"] == 2048).all()
    assert not summary.failed.any()
    bias = -summary.true_value * 2048 ** -(1 + alphas)
    assert agrees(summary.bias, bias, summary.bias_se)
    shift = bias / summary.posterior_sd
    coverage = stats.norm.cdf(1.96 - shift) - stats.norm.cdf(-1.96 - shift)
    assert agrees(summary.coverage, coverage, np.sqrt(coverage * (1 - coverage) / 2000))
    assert summary.coverage[0] == 0
    assert summary.coverage[3] > 0.92


@slow
def test_all_sizes_at_n_1e9_agree_between_routes_and_share_data_with_a_fixed_size(tmp_path):
    methods = {name: {"prior": poisson(), "sampler": name} for name in ("auto", "exact")}
    methods["fixed"] = {"prior": histogram(1000)}
    results = run(density(n=1e9, replications=400, methods=methods), tmp_path)
    rows = results.rows().pivot(index="replication", columns="method")
    assert not results.summary().failed.any()
    assert agrees(results.summary().coverage, 0.95, np.sqrt(0.95 * 0.05 / 400))
    scores = (rows["mean"].exact - rows["mean"].auto) / rows.sd.auto * np.sqrt(1000)
    assert mean_agrees(scores, 0)
    assert mean_agrees(scores**2, 1)
    assert np.corrcoef(rows["mean"].auto, rows["mean"].fixed)[0, 1] > 0.99


@pytest.mark.parametrize(
    ("truth", "prior", "n"),
    [
        ({"kind": "rough_density", "smoothness": 0.3}, poisson(), 1e4),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (SINE | {"amplitude": 30}, poisson(concentration={"decay": 2}), 300),
                (SINE, poisson(60, concentration=1e-6), 5),
                (SINE, poisson(0.01, concentration=50), 1e6),
                ({"kind": "linear_density", "slope": 0}, poisson(40), 1e7),
                ({"kind": "rough_density", "smoothness": 0.2}, poisson(dyadic=True), 1e6),
            ]
        ),
    ],
)
def test_a_wider_range_would_hold_no_more_mass(tmp_path, monkeypatch, truth, prior, n):
    chosen, largest_size = [], size_range.largest_size

    def doubled(*arguments):
        chosen.append(largest_size(*arguments))
        return 2 * chosen[0]

    monkeypatch.setattr("bvmjax.study.prior_builder.largest_size", doubled)
    study = density(n=n, truth=truth, draws=100, methods=one(prior, sampler="exact"))
    sizes = run(study, tmp_path).size_posterior()
    assert sizes.probability[sizes["size"] >= 0.95 * chosen[0]].sum() < 1e-7
    assert sizes["size"].max() >= chosen[0] / 4


def test_a_folder_that_was_begun_with_other_sizes_is_refused(tmp_path):
    manifest = run(density(), tmp_path).manifest | {"sizes": {"1000": [4]}}
    (partition,) = manifest.pop("partitions")["1000"]
    # Before format 5, a manifest had no partitions.
    for more in {}, {"partitions": {"1000": [partition | {"sizes": [4]}]}}:
        (tmp_path / "manifest.json").write_text(json.dumps(manifest | more))
        with pytest.raises(bvmjax.StudyError, match="other grids or numbers of bins"):
            run(density(), tmp_path, replications=400)


@pytest.mark.parametrize(
    "sampler", ["auto", *(pytest.param(s, marks=slow) for s in ("hmc", "nuts"))]
)
@pytest.mark.parametrize(
    ("prior", "n", "coverage", "bias", "sd"),
    [
        (BROWNIAN, [1e4], 0.943, -3.9e-4, 1.62e-3),
        (riemann_liouville(), [1e4, 1e6], [0.317, 0.940], [3.74e-3, 4.3e-5], [1.55e-3, 1.63e-4]),
    ],
    ids=["brownian", "riemann-liouville"],
)
def test_the_gaussian_process_table(tmp_path, sampler, prior, n, coverage, bias, sd):
    methods = one(prior | {"grid": 256}, sampler=sampler)
    study = density(n=n, replications=1500, truth=SINE, functionals=ROOT, methods=methods)
    summary, sd = run(study, tmp_path).summary(), np.array(sd)
    print(summary.to_string())
    assert set(summary.sampler) == {"independence" if sampler == "auto" else sampler}
    assert not summary.failed.any()
    assert summary.true_value[0] == pytest.approx(0.945154, abs=5e-7)
    assert matches(summary, coverage, bias, 1500)
    assert not matches(summary, coverage, bias + sd / 3, 1500)
    # The table's three digits, and its own error, which is about as large as ours.
    assert agrees(summary.posterior_sd, sd, 2**0.5 * summary.posterior_sd_se, rounding=sd / 300)


def test_a_matern_study_matches_weighted_draws_from_its_prior(tmp_path):
    n, cells, replications, rng = 25, 12, 1000, np.random.default_rng(0)
    prior = {"kind": "matern", "nu": 0.5, "length_scale": 0.4, "scale": 0.8, "grid": cells}
    truth = {"kind": "linear_density", "slope": -1.8}
    study = density(
        n=n, replications=replications, truth=truth, functionals=ROOT, methods=one(prior)
    )
    summary = run(study, tmp_path).summary()

    x = (np.arange(cells) + 0.5) / cells
    logs = process_prior_draws(rng, 0.64 * np.exp(-np.abs(x[:, None] - x) / 0.4), 30_000)
    values = INTEGRANDS["root"](cells * np.exp(logs)).mean(axis=1)
    counts = rng.multinomial(n, (1 - 1.8 * (x - 0.5)) / cells, replications)
    weights = special.softmax(counts @ logs.T, axis=1)
    true_value = (1.9**1.5 - 0.1**1.5) / 2.7
    coverage = np.mean(np.abs(weights @ (values < true_value) - 0.5) < 0.475)
    bias = np.mean(weights @ values) - true_value
    assert not summary.failed.any()
    assert matches(summary, coverage, bias, replications)
    assert not matches(summary, coverage, bias + 0.01, replications)


def paired_differences(rows, method, reference):
    """In posterior standard deviations, for the mean, the sd and both ends of the interval."""
    columns = ["mean", "sd", "lower_0.95", "upper_0.95"]
    ours, theirs = (each[columns].to_numpy() for each in (rows[rows.method == method], reference))
    return (ours - theirs) / reference[["sd"]].to_numpy()


@pytest.mark.parametrize(
    ("prior", "replications"),
    [
        (riemann_liouville(grid=32), 64),
        pytest.param(riemann_liouville(grid=256), 200, marks=slow),
        pytest.param(BROWNIAN | {"grid": 128}, 200, marks=slow),
    ],
    ids=["quick", "riemann-liouville", "brownian"],
)
def test_all_samplers_agree_with_long_nuts_runs(tmp_path, prior, replications):
    study = density(n=[50, 1e8], replications=replications, truth=SINE)
    names = ("auto", "independence", "hmc", "nuts")
    methods = {name: {"prior": prior, "sampler": name} for name in names}
    rows = run(study | {"methods": methods}, tmp_path / "all").rows()
    long = run(study | {"methods": one(prior, sampler="nuts"), "draws": 10_000}, tmp_path / "long")
    assert rows.groupby(["method", "n"]).failed.mean().max() < 0.01
    for n, reference in long.rows().groupby("n"):
        for name in names:
            differences = paired_differences(rows[rows.n == n], name, reference)
            print(n, name, differences.mean(axis=0).round(4), stats.sem(differences).round(4))
            assert mean_agrees(differences, 0)
            assert not mean_agrees(differences[:, 0], 0.05)


@slow
def test_on_a_very_skewed_posterior_auto_takes_gradients_and_independence_stays_right(tmp_path):
    prior = {"kind": "squared_exponential", "length_scale": 0.1, "scale": 3, "grid": 64}
    methods = {name: {"prior": prior, "sampler": name} for name in ("auto", "independence", "nuts")}
    study = density(n=50, replications=200, truth=SINE, functionals=ROOT, methods=methods)
    rows = run(study, tmp_path).rows()
    assert set(rows.first_sampler[rows.method == "auto"]) == {"hmc"}
    assert rows.groupby("method").failed.mean().max() < 0.01
    for name in "auto", "independence":
        assert mean_agrees(paired_differences(rows, name, rows[rows.method == "nuts"]), 0)


def test_auto_ends_on_nuts_where_the_cheaper_chain_keeps_failing(tmp_path, monkeypatch):
    ladder = tuning.Pilot.ladder

    def spoiled(pilot):
        routes, failures = ladder(pilot)
        hopeless = [dataclasses.replace(route, heaviness=50.0) for route in routes[:2]]
        return hopeless + routes[2:], failures

    study = density(n=50, replications=8, truth=SINE, methods=one(riemann_liouville(grid=32)))
    usual = run(study, tmp_path / "usual").rows()
    monkeypatch.setattr(tuning.Pilot, "ladder", spoiled)
    rows = run(study, tmp_path / "spoiled").rows()
    assert set(zip(rows.first_sampler, rows.sampler, rows.attempts, rows.failed, strict=True)) == {
        ("independence", "nuts", 3, False)
    }
    assert agrees(rows["mean"], usual["mean"], usual.sd * np.sqrt(2 / 400))


@pytest.mark.parametrize(
    ("truth", "functional", "prior", "n"),
    [
        (SINE, "negative_entropy", riemann_liouville(), 1e4),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (SINE, "negative_entropy", BROWNIAN, 1e4),
                (SINE, "negative_entropy", riemann_liouville(), 1e6),
                (SINE, "square_root", riemann_liouville(0.25), 50),
                (
                    {"kind": "rough_density", "smoothness": 0.5},
                    "square_root",
                    riemann_liouville(),
                    1e4,
                ),
                (
                    {"kind": "linear_density", "slope": 2},
                    "square_root",
                    riemann_liouville(2.5),
                    1e4,
                ),
            ]
        ),
    ],
)
def test_a_finer_grid_than_the_default_changes_next_to_nothing(
    tmp_path, truth, functional, prior, n
):
    study = density(n=n, replications=120, truth=truth, functionals={"f": {"kind": functional}})
    size = run(study | {"methods": one(prior)}, tmp_path / "default").manifest["sizes"]
    ((size,),) = size.values()
    grids = {"default": {}, "fine": {"grid": 4 * size}, "coarse": {"grid": size // 16}}
    methods = {name: {"prior": prior | keys} for name, keys in grids.items()}
    rows = run(study | {"methods": methods}, tmp_path / "paired").rows()
    fine, coarse = (
        paired_differences(rows, name, rows[rows.method == "fine"])[:, :2]
        for name in ("default", "coarse")
    )
    print(size, fine.mean(axis=0), stats.sem(fine))
    assert agrees(fine.mean(axis=0), 0, stats.sem(fine), rounding=grid.AIM)
    assert not agrees(coarse.mean(axis=0), 0, stats.sem(coarse), rounding=grid.AIM)


@pytest.mark.parametrize("alpha", [0.25, 0.5])
def test_a_grid_is_not_passed_because_the_cells_that_judge_it_are_too_coarse_as_well(
    tmp_path, alpha
):
    """At this n, the posterior's roughness lies far beyond 16,384 cells, and biases the entropy."""
    with pytest.raises(bvmjax.StudyError, match="even 4096 cells"):
        run(density(n=1e12, methods=one(riemann_liouville(alpha))), tmp_path)


def test_a_covariance_may_be_a_function_and_its_chains_resume_to_the_same_bits(tmp_path):
    def same_process(x, y):
        return np.exp(-((x - y) ** 2) / 0.18)

    priors = {
        "named": {"kind": "squared_exponential", "length_scale": 0.3, "grid": 32},
        "passed": {"kind": "gaussian_process", "covariance": same_process, "grid": 32},
    }
    study = density(methods={name: {"prior": prior} for name, prior in priors.items()})
    results = run(study, tmp_path, replications=30)
    assert results.manifest["study"]["methods"]["passed"]["prior"]["covariance"].endswith("process")
    rows = results.rows()
    differences = paired_differences(rows, "passed", rows[rows.method == "named"])
    assert agrees(differences[:, 0], 0, np.sqrt(2 / 400))

    min((tmp_path / "rows").iterdir()).unlink()
    resumed = run(study, tmp_path, replications=30).rows()
    pd.testing.assert_frame_equal(resumed, rows, check_exact=True)
