"""The peers answer the studies' questions, and the papers' claims are judged fairly."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import special

from experiments import effective_sizes, paper, paper_index, peers, posteriors, workloads
from tests.checks import agrees


@pytest.mark.parametrize(
    ("study", "peer", "parameters"),
    [
        (workloads.squared_norm(200), peers.gaussian_draws, {}),
        (workloads.squared_norm(200), peers.gaussian_cumulants, {}),
        (workloads.squared_norm(200, "uniform_sieve", bound=1), peers.uniform_draws, {"bound": 1}),
        (
            workloads.squared_norm(200, "laplace_sieve", size=37),
            peers.laplace_draws,
            {"sieve": (37, 1, 0.25)},
        ),
        (workloads.entropy(200, 8, "exact"), peers.dirichlet_draws, {"bins": 8}),
        (
            workloads.repaired(workloads.squared_norm(200), "rescale", tempering=0.5),
            peers.gaussian_draws,
            {"tempering": 0.5},
        ),
        (
            workloads.repaired(workloads.entropy(200, 64), "one_step"),
            peers.dirichlet_draws,
            {"bins": 64, "one_step": True},
        ),
        (
            workloads.adaptive_entropy(200, rate=12, concentration=0.5),
            peers.random_bins,
            {"sizes": np.arange(1, 45), "rate": 12, "concentration": 0.5},
        ),
        (workloads.weighted_norms(200), peers.random_steps, {"sizes": np.arange(1, 45)}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_peer_agrees_with_its_study(study, peer, parameters):
    ours = workloads.measure(study, 1000, repeats=1)
    mean, lower, upper = peer(np.random.default_rng(0), 200, 1000, **parameters).T
    covered = (lower <= ours["true_value"]) & (ours["true_value"] <= upper)
    assert agrees(covered.mean(), ours["coverage"], np.sqrt(2 * covered.var() / 1000))
    error = ours["empirical_sd"] * np.sqrt(2 / 1000)
    assert agrees(mean.mean() - ours["true_value"], ours["bias"], error)
    assert not agrees(mean.mean() - ours["true_value"], 0, error)


@pytest.mark.parametrize(
    ("hold", "coverage", "biases", "verdict"),
    [
        (True, 0.94, [0, 0], "as claimed"),
        (True, 0.90, [2, 1], "not yet: the bias falls with n"),
        (True, 0.90, [1, 2], "NOT SEEN"),
        (False, 0.90, [1, 2], "as claimed"),
        (False, 0.95, [2, 1], "NOT SEEN"),
    ],
)
def test_a_claim_is_judged_at_the_largest_n(hold, coverage, biases, verdict):
    shared = {"method": "m", "functional": "f", "replications": 4000, "failed": 0}
    shared |= {"coverage_se": 0.004, "posterior_sd": 1.0}
    summary = pd.DataFrame(shared | {"n": [10, 100], "coverage": [0.5, coverage], "bias": biases})
    (claim,) = paper.coverage(summary, hold, "", "m")
    assert claim.verdict == verdict


def test_make_rebuilds_only_the_results_that_are_stale(tmp_path):
    def rebuilt(*options):
        command = ["make", "-n", "paper", f"RESULTS={tmp_path}", *options]
        printed = subprocess.check_output(command, cwd=workloads.CONFIGS.parent, text=True)
        return [name for name in paper_index.RESULTS if f"--out {tmp_path}/{name}" in printed]

    assert rebuilt() == list(paper_index.RESULTS)
    for name in paper_index.RESULTS:
        (tmp_path / name).mkdir()
        for stamp in paper.CLAIMS, ".built-1000":
            (tmp_path / name / stamp).touch()
    assert rebuilt() == []
    assert rebuilt("--what-if=configs/adaptation.toml") == ["proposition-2"]
    assert rebuilt("--what-if=experiments/theorem_5_1.py") == ["theorem-5-1"]
    assert rebuilt("DATASETS=2000") == ["student-t-table", "weibull-table"]


@pytest.mark.parametrize(("size", "expected"), [("conda-size", "default"), ("smoke", "smoke")])
def test_make_takes_only_its_own_sizes_from_the_environment(size, expected, tmp_path):
    def plan(*arguments):
        command = ["make", "--dry-run", "theorem-5-1", f"RESULTS={tmp_path}", *arguments]
        variables = {"PATH": os.environ["PATH"], "SIZE": size}
        return subprocess.run(
            command, cwd=workloads.CONFIGS.parent, env=variables, capture_output=True, text=True
        )

    assert f"--size {expected}" in plan().stdout
    assert "SIZE must be" in plan("SIZE=tiny").stderr


def test_the_peers_coordinates_give_one_prior():
    found = [posteriors.process(name, 10_000) for name in ("cholesky", "eigenvectors", "laplace")]
    covariances = [each.matrix / each.precisions @ each.matrix.T for each in found]
    for each, covariance in zip(found, covariances, strict=True):
        np.testing.assert_allclose(each.offset + each.matrix @ each.means, 0, atol=1e-7)
        np.testing.assert_allclose(covariance, covariances[0], atol=1e-7)
    laplace = found[-1]
    slope = laplace.n * (laplace.probabilities - special.softmax(laplace.offset)) @ laplace.matrix
    np.testing.assert_allclose(slope, -laplace.precisions * laplace.means, atol=1e-7)


def test_a_peer_with_other_posteriors_is_noticed():
    first, second = np.random.default_rng(0).normal(size=(2, 8, 1000))
    assert effective_sizes.median_tail(first[:, None]) == pytest.approx(1000, rel=0.15)
    effective_sizes.check_same_posteriors("same", first, second)
    with pytest.raises(RuntimeError, match="something else"):
        effective_sizes.check_same_posteriors("shifted", first, second + 0.2)
