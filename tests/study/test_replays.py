from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bvmjax
from tests.checks import mean_agrees
from tests.programs import program
from tests.studies import (
    autoregression,
    density,
    histogram,
    run,
    sieve,
    snapshot,
    steps,
    white_noise,
)

CONFIGS = Path(__file__).parents[2] / "configs"


def assert_is_stored(again):
    pd.testing.assert_frame_equal(again.rows, again.stored, rtol=1e-9)


@pytest.fixture(scope="module")
def histograms(tmp_path_factory):
    functionals = {"entropy": {"kind": "negative_entropy"}, "=half": {"kind": "cdf", "at": 0.4}}
    methods = {name: {"prior": histogram(5), "sampler": name} for name in ("auto", "analytic")}
    return run(density(functionals=functionals, methods=methods), tmp_path_factory.mktemp("run"))


def test_a_replay_gives_the_data_draws_and_attempts_behind_a_row(histograms):
    rows, before = histograms.rows(), snapshot(histograms.folder)
    index = rows.replication[rows.attempts > 1].iloc[0]
    again = bvmjax.replay(histograms.folder, index, method="auto")
    assert_is_stored(again)
    assert snapshot(histograms.folder) == before
    attempts = again.diagnostics[["functional", "sampler", "failed"]].values.tolist()
    assert attempts == [
        ["entropy", "analytic", True],
        ["=half", "analytic", False],
        ["entropy", "exact", False],
    ]

    (_, entropy), (_, half) = again.rows.iterrows()
    assert again.data["count"].sum() == 1000
    assert list(again.data.right) == [0.2, 0.4, 0.6, 0.8, 1]
    assert half["mean"] == pytest.approx((again.data["count"][:2].sum() + 2) / 1005)
    draws = again.draws.pivot(index="draw", columns="functional", values="value")
    assert [draws.entropy.mean(), draws.entropy.std()] == pytest.approx(
        [entropy["mean"], entropy.sd]
    )
    assert mean_agrees(draws["=half"], half["mean"])
    assert mean_agrees(again.sample().parameters.weights[:2].sum(axis=0), half["mean"])


def test_the_command_replays_the_first_failure_and_replaces_no_file(histograms, tmp_path):
    rows = histograms.rows()
    command = ["replay", str(histograms.folder), "--method", "analytic", "--out", str(tmp_path)]
    ran = program([*command, "--parameters"])
    assert ran.returncode == 0, ran.stderr
    assert f"replication {rows.replication[rows.failed].min()}\n" in ran.stdout
    assert "unreliable" in ran.stdout
    assert set(pd.read_csv(tmp_path / "draws.csv").functional) == {"entropy", "'=half"}
    assert pd.read_csv(tmp_path / "data.csv")["count"].sum() == 1000
    assert list(pd.read_csv(tmp_path / "diagnostics.csv").failed) == [True, False]
    with xr.open_datatree(tmp_path / "parameters.nc") as tree:
        assert tree.posterior.weights.shape == (1, 1000, 5)
    before = snapshot(tmp_path)
    assert "exists already" in program(command).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"replication": 0}, "method: the study has several; name one of 'auto', 'analytic'"),
        ({"method": "auto"}, "none has failed"),
        ({"method": "auto", "n": 5}, "n: the study has no 5; name one of 1000"),
        ({"method": "auto", "replication": 300}, "must be from 0 to 299"),
        ({"method": "auto", "replication": 0.5}, "must be a whole number"),
        ({"method": "auto", "replication": 0, "study": density(seed=2)}, "different study"),
    ],
)
def test_a_replay_of_nothing_is_refused(histograms, keys, message):
    with pytest.raises(bvmjax.StudyError, match=message):
        bvmjax.replay(histograms.folder, **keys)


def test_white_noise_replays_its_observations_even_before_they_are_stored(tmp_path):
    study = white_noise(n=[500, 1000], methods={"m": {"prior": sieve(size=40)}})
    run(study, tmp_path, shard="0/2")
    again = bvmjax.replay(tmp_path, 299, n=1e3)
    assert again.stored.empty
    precision = 1000 + np.sqrt(again.data.k)
    expected = np.sum((1000 * again.data.y / precision) ** 2 + 1 / precision)
    assert run(study, tmp_path).rows()["mean"].iloc[-1] == pytest.approx(expected, rel=1e-12)


def test_an_autoregression_replays_its_series(tmp_path):
    study = autoregression(n=300, replications=4, theory_replications=0, draws=64)
    study["methods"] = {"m": {"prior": steps(size=4)}}
    del study["functionals"]["stationary"]
    run(study, tmp_path)
    again = bvmjax.replay(tmp_path, 3)
    assert_is_stored(again)
    y = again.data.y.to_numpy()
    assert y.size == 301
    assert mean_agrees((y[1:] - 1.5 * np.tanh(y[:-1])) ** 2, 1)
    assert not mean_agrees((y[1:] + 1.5 * np.tanh(y[:-1])) ** 2, 1)


def test_a_users_chain_is_replayed_only_with_the_study_file(tmp_path):
    source = tmp_path / "study.toml"
    source.write_text((CONFIGS / "own_model.toml").read_text().replace("[20, 500]", "500"))
    (tmp_path / "own_model.py").write_text((CONFIGS / "own_model.py").read_text())
    run(source, tmp_path / "out", replications=8)
    with pytest.raises(bvmjax.StudyError, match="name its file with --study"):
        bvmjax.replay(tmp_path / "out", 5)

    again = bvmjax.replay(tmp_path / "out", 5, study=source)
    (_, row), (_, stored) = *again.rows.iterrows(), *again.stored.iterrows()
    assert abs(row["mean"] - stored["mean"]) < 1e-3 * stored.sd
    assert again.data.shape == (500, 1)
    assert again.draws.groupby("chain").size().to_dict() == {0: 500, 1: 500}
    assert again.draws.value.mean() == pytest.approx(row["mean"])
    assert not again.draws.value.is_monotonic_increasing
