import dataclasses
import json
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import bvmjax
from bvmjax.study import mappings
from bvmjax.study.device import Device
from tests.studies import chunk_files, density, histogram, run, sieve, snapshot, white_noise


@pytest.mark.float32
def test_a_run_stores_rows_a_summary_and_a_manifest_and_changes_no_setting(tmp_path):
    results = run(white_noise(), tmp_path)
    assert not jax.config.jax_enable_x64
    rows = pd.read_parquet(tmp_path / "rows")
    pd.testing.assert_frame_equal(rows, results.rows())
    assert list(rows.replication) == list(range(300))
    stored = pd.read_csv(tmp_path / "summary.csv")
    pd.testing.assert_frame_equal(stored, results.summary())
    assert stored.ess_tail.isna().all()
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["precision"]) == (5, "float64")
    assert manifest["study"]["methods"]["plain"]["sampler"] == "auto"
    assert manifest["versions"]["jax"] == jax.__version__
    assert manifest["device"]["platform"] == jax.default_backend()
    assert set(manifest["timings"]) == {"compile_seconds", "run_seconds"}


def test_resuming_computes_only_what_is_missing_and_gives_the_same_bits(tmp_path, small_chunks):
    whole = run(white_noise(), tmp_path).rows()
    files = chunk_files(tmp_path)
    assert len(files) > 3
    files[1].unlink()
    files[-1].unlink()
    kept = snapshot(tmp_path / "rows")
    with pytest.warns(UserWarning, match=r"unfinished: \d+ of 300"):
        assert bvmjax.Results(tmp_path).summary().replications[0] < 300
    pd.testing.assert_frame_equal(run(white_noise(), tmp_path).rows(), whole, check_exact=True)
    assert kept.items() <= snapshot(tmp_path / "rows").items()


def test_more_replications_extend_a_study_and_fewer_are_refused(tmp_path):
    first = run(white_noise(), tmp_path).rows()
    extended = run(white_noise(), tmp_path, replications=450).rows()
    pd.testing.assert_frame_equal(extended[:300], first, check_exact=True)
    assert extended["mean"].nunique() == 450
    with pytest.raises(bvmjax.StudyError, match="with 450 replications"):
        run(white_noise(), tmp_path)


def test_a_folder_with_a_different_study_is_refused_and_untouched(tmp_path):
    run(white_noise(), tmp_path)
    before = snapshot(tmp_path)
    for other, difference in [
        (white_noise(seed=2), "seed is 1 there and 2 now"),
        (white_noise(methods={"plain": {"prior": sieve(decay=0.3)}}), "plain.prior.decay is 0.25"),
        (white_noise(methods={"other": {"prior": sieve()}}), "methods.plain is only in the stored"),
        (white_noise(n=[2000]), r"n is \[1000\] there and \[2000\] now"),
        (white_noise(levels=[0.9, 0.95]), "levels is"),
    ]:
        with pytest.raises(bvmjax.StudyError, match=f"different study.*{difference}"):
            run(other, tmp_path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["summary.csv", "manifest.json", "rows"])
def test_someone_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(bvmjax.StudyError, match="use another folder"):
        run(white_noise(), tmp_path)
    assert snapshot(tmp_path) == before


def test_methods_share_data_whatever_their_sizes_and_company(tmp_path):
    first_coefficient = {"first": {"kind": "linear_sequence", "decay": 60}}
    methods = {"short": {"prior": sieve(size=2)}, "long": {"prior": sieve()}}
    both = run(
        white_noise(functionals=first_coefficient, methods=methods), tmp_path / "both"
    ).rows()
    del methods["long"]
    alone = run(
        white_noise(functionals=first_coefficient, methods=methods), tmp_path / "one"
    ).rows()
    np.testing.assert_allclose(both["mean"], np.tile(alone["mean"], 2), rtol=1e-12)


def test_seeds_and_sample_sizes_have_data_of_their_own(tmp_path):
    def noise(seed):
        study = white_noise(
            seed=seed, n=[1000, 1000 + 2**32], methods={"m": {"prior": sieve(size=144)}}
        )
        return run(study, tmp_path / str(seed)).rows()["mean"].to_numpy().reshape(2, -1)

    correlations = np.corrcoef(np.concatenate([noise(1), noise(1 + 2**32)]))
    assert np.abs(correlations - np.eye(4)).max() < 4 / np.sqrt(300)


@pytest.mark.parametrize("sampler", ["analytic", "exact"])
def test_batch_size_changes_results_by_rounding_at_most(tmp_path, monkeypatch, sampler):
    study = density(methods={"m": {"prior": histogram(5), "sampler": sampler}})
    usual = run(study, tmp_path / "usual").rows()
    monkeypatch.setattr(Device, "batch_size", lambda *_: 7)
    pd.testing.assert_frame_equal(run(study, tmp_path / "other").rows(), usual, rtol=1e-6)


def test_cells_of_one_shape_share_one_compilation(tmp_path, caplog, small_chunks):
    methods = {
        "plain": {"prior": sieve(size=11)},
        "other": {"prior": sieve(decay=0.4, size=11), "correction": "recentre"},
    }
    logged = jax.config.jax_log_compiles
    jax.config.update("jax_log_compiles", True)
    try:
        run(white_noise(n=[1e4, 1e6], replications=700, methods=methods), tmp_path)
    finally:
        jax.config.update("jax_log_compiles", logged)
    assert sum("XLA compilation of jit(replicate_batches)" in text for text in caplog.messages) == 1


def test_auto_falls_back_to_draws_on_the_same_data_where_it_must(tmp_path):
    methods = {
        name: {"prior": histogram(5), "sampler": name} for name in ("auto", "analytic", "exact")
    }
    results = run(density(n=[30, 1000], methods=methods), tmp_path)
    rows = {key: group.reset_index() for key, group in results.rows().groupby(["method", "n"])}
    auto, analytic, exact = (rows[name, 1000] for name in methods)
    assert 0 < analytic.failed.sum() < 150
    assert not auto.failed.any()
    assert (auto.sampler == np.where(analytic.cdf_error < 0.001, "analytic", "exact")).all()
    assert (auto["mean"] == np.where(analytic.failed, exact["mean"], analytic["mean"])).all()
    assert (auto.cdf_error.isna() == analytic.failed).all()

    summary = results.summary().set_index(["method", "n"]).sort_index()
    assert list(summary.sampler["auto"]) == ["exact", "analytic"]
    assert list(summary.ess_tail["auto"].isna()) == [False, True]
    assert list(summary.retried["auto"]) == [0, analytic.failed.sum()]
    assert list(summary.failed["analytic"]) == [300, analytic.failed.sum()]


def test_nuts_keeps_diagnostics_and_gives_poor_chains_more_work(tmp_path):
    methods = {name: {"prior": sieve(size=3), "sampler": name} for name in ("nuts", "analytic")}
    rows = run(white_noise(replications=100, methods=methods), tmp_path).rows()
    nuts, analytic = (rows[rows.method == name].reset_index() for name in methods)
    assert not nuts.failed.any()
    assert 0 < (nuts.attempts > 1).sum() < 50
    assert ((nuts.ess_tail >= 400) & (nuts.r_hat < 1.01) & (nuts.divergences == 0)).all()
    scores = (nuts["mean"] - analytic["mean"]) / analytic.sd * np.sqrt(nuts.ess_bulk)
    assert np.abs(scores).max() < 5


def test_results_that_are_not_finite_are_counted_and_kept(tmp_path):
    study = density(
        n=8,
        functionals={"f": {"kind": "power", "exponent": -2}},
        methods={"m": {"prior": histogram(5, concentration=1e-9), "sampler": "exact"}},
    )
    results = run(study, tmp_path)
    rows, summary = results.rows(), results.summary().iloc[0]
    assert summary.replications == 300
    assert 0 < summary.failed == (~np.isfinite(rows["mean"])).sum() < 300
    assert summary.coverage <= 1 - summary.failed / 300
    assert not np.isfinite(summary.bias)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on mappings is Linux's")
def test_many_cells_run_in_waves_between_which_compiled_code_is_dropped(tmp_path, monkeypatch):
    study = white_noise(n=[1e4, 2e4, 3e4], methods={"m": {"prior": sieve(size=40)}})
    at_once, cleared = run(study, tmp_path / "at_once").rows(), []
    monkeypatch.setattr(mappings, "_MOST_PER_WAVE", 6000)
    monkeypatch.setattr(mappings, "_MOST_KEPT", 0)
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    pd.testing.assert_frame_equal(run(study, tmp_path / "waves").rows(), at_once, check_exact=True)
    # Once for each n of the plan, and once for each wave.
    assert len(cleared) == 3 + 2


def test_a_gpu_batch_fills_half_of_its_memory():
    card = Device("gpu", "a card", memory=8 * 10**9, cores=1)
    cost = bvmjax.samplers.Cost(bytes=10**6, nanoseconds=1.0)
    assert card.batch_size(cost) == 4000
    assert dataclasses.replace(card, memory=10**6).batch_size(cost) == 1
