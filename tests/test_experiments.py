"""The benchmark's peers answer the same question as the studies that they are timed beside."""

import numpy as np
import pytest

from experiments import peers, workloads
from tests.checks import agrees


@pytest.mark.parametrize(
    ("study", "peer", "parameters"),
    [
        (workloads.squared_norm(200), peers.gaussian_draws, {}),
        (workloads.squared_norm(200), peers.gaussian_cumulants, {}),
        (workloads.squared_norm(200, "uniform_sieve", bound=1), peers.uniform_draws, {"bound": 1}),
        (workloads.entropy(200, 8, "exact"), peers.dirichlet_draws, {"bins": 8}),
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
