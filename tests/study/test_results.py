import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bvmjax
from bvmjax.study import layout
from tests.studies import run, sieve, snapshot, white_noise

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "stored")


def test_a_run_stored_in_format_1_opens_whole():
    results = bvmjax.Results(FORMAT_1)
    expected = pd.read_csv(FORMAT_1 / "summary.csv")
    pd.testing.assert_frame_equal(results.summary()[expected.columns], expected)
    assert len(results.rows()) == 3 * 2 * 12


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_stored_in_a_later_format_opens_whole(version):
    results = bvmjax.Results(folder := FORMAT_1.with_name(f"format_{version}"))
    for name, table in ("summary", results.summary()), ("size_posterior", results.size_posterior()):
        expected = pd.read_csv(folder / f"{name}.csv")
        pd.testing.assert_frame_equal(table[expected.columns], expected)
    assert len(results.rows()) == 2 * 2 * 12


def test_a_run_stored_in_format_4_opens_whole():
    results = bvmjax.Results(folder := FORMAT_1.with_name("format_4"))
    expected = pd.read_csv(folder / "summary.csv")
    pd.testing.assert_frame_equal(results.summary()[expected.columns], expected)
    assert [len(each) for each in results.rows().delta_mean.dropna()] == [2] * 12


def test_an_extended_run_in_format_5_opens_whole_and_resumes_on_the_same_data(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format_5"), tmp_path / "stored")
    results, expected = bvmjax.Results(folder), pd.read_csv(folder / "summary.csv")
    pd.testing.assert_frame_equal(results.summary()[expected.columns], expected)
    rows = results.rows()
    assert len(rows) == 2 * 12
    shutil.rmtree(folder / "rows")
    pd.testing.assert_frame_equal(run(results.study, folder).rows(), rows, rtol=1e-6)


def test_a_run_stored_in_format_1_is_extended_on_the_same_data(stored):
    before = bvmjax.Results(stored)
    old_rows = before.rows()
    results = run(before.study, stored, replications=20)
    rows = results.rows()
    assert results.manifest["format_version"] == 5
    pd.testing.assert_frame_equal(rows[rows.replication < 12].reset_index(drop=True), old_rows)
    assert len(pd.read_parquet(stored / "rows")) == len(rows) == 3 * 2 * 20

    again = run(before.study, stored.parent / "again").rows()
    same = old_rows.sampler == "analytic"
    np.testing.assert_allclose(again["mean"][same], old_rows["mean"][same], rtol=1e-6)


def test_a_newer_format_is_refused(stored):
    manifest = json.loads((stored / "manifest.json").read_text())
    (stored / "manifest.json").write_text(json.dumps({"format_version": 99}))
    before = snapshot(stored)
    for use in bvmjax.Results, bvmjax.replay, lambda folder: run(manifest["study"], folder):
        with pytest.raises(bvmjax.StudyError, match=r"has format 99, newer .* upgrade bvmjax"):
            use(stored)
    assert snapshot(stored) == before


@pytest.mark.parametrize("sampler", ["analytic", "exact"])
def test_other_levels_and_sides_need_no_rerun(tmp_path, sampler):
    def study(levels, interval):
        method = {"prior": sieve(size=20), "sampler": sampler, "correction": "recentre"}
        return white_noise(
            replications=1000, levels=levels, methods={"m": method | {"interval": interval}}
        )

    first = run(study([0.6, 0.95], "equal_tailed"), tmp_path / "first")
    for interval in "equal_tailed", "lower", "upper":
        rerun = run(study([0.5, 0.9], interval), tmp_path / interval).summary()
        assert list(first.summary([0.5, 0.9], interval).coverage) == list(rerun.coverage)
        assert np.isinf(rerun.length).all() == (interval != "equal_tailed")
    with pytest.raises(bvmjax.StudyError, match="no stored HPD interval"):
        first.summary(interval="hpd")


def test_a_level_beyond_the_draws_is_refused():
    with pytest.raises(bvmjax.StudyError, match="too few"):
        bvmjax.Results(FORMAT_1).summary([0.9999], "equal_tailed")


def test_names_stay_text(tmp_path, capsys):
    names = ["=1+1", '../[bold]a, "b" :smile:', "-é"]
    results = run(white_noise(methods={name: {"prior": sieve()} for name in names}), tmp_path)
    assert list(results.summary().method) == names
    csv = pd.read_csv(io.StringIO((tmp_path / "summary.csv").read_text(encoding="utf-8")))
    assert list(csv.method) == ["'=1+1", names[1], "'-é"]
    bvmjax.print_summary(results.summary())
    printed = capsys.readouterr().out
    assert all(name in printed for name in names)


def test_an_unfinished_study_is_never_passed_off_as_complete(stored, capsys):
    whole = bvmjax.Results(stored)
    lost, *kept = whole.study.methods
    for chunk in (stored / "rows").glob(layout.cell_prefix(lost, whole.study.n[0]) + "*"):
        chunk.unlink()
    assert whole.gaps().values.tolist() == [[lost, whole.study.n[0], 0, 12]]
    with pytest.warns(UserWarning, match="unfinished: 12 of 36"):
        summary = whole.summary()
    counts = summary.groupby("method")[["replications", "missing"]].max().T.to_dict("list")
    assert counts == {lost: [0, 12]} | {method: [12, 0] for method in kept}
    bvmjax.print_summary(summary)
    printed = capsys.readouterr().out
    assert printed.startswith("UNFINISHED: 12 of 36")
    assert "nan" not in printed


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_summary_does_not_depend_on_its_blocks(version, monkeypatch):
    stored = bvmjax.Results(FORMAT_1.with_name(f"format_{version}"))
    at_once = stored.summary()
    monkeypatch.setattr("bvmjax.study.results._BLOCK", 5)
    pd.testing.assert_frame_equal(stored.summary(), at_once, rtol=1e-9, atol=1e-13)
