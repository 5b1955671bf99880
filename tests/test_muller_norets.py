"""The scripts that reproduce Müller and Norets' tables and figures."""

import functools
import hashlib
import http.server
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments import (
    density_figures,
    elections,
    incumbency,
    published,
    student_t_table,
    weibull_table,
)
from tests.checks import STANDARD_ERRORS, close

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the incumbency data are not here")


@needs_data
def test_the_incumbency_probabilities_are_the_papers(tmp_path, capsys):
    races = elections.read(DATA / "resistant.rda")
    assert hashlib.sha256((DATA / "resistant.rda").read_bytes()).hexdigest() == elections.SHA256
    assert races.to_numpy() == close(elections.read(DATA / "incumbency.csv").to_numpy())
    assert incumbency.report(races, tmp_path)
    table = pd.read_csv(tmp_path / "table.csv")
    assert len(table) == 15
    assert list(table.ours) == close(table.published, abs=0.15)
    assert list(table.ours[:5]) != close(table.published[5:10], abs=0.15)
    assert "Log Bayes factor" in capsys.readouterr().out
    assert (tmp_path / "posteriors.png").stat().st_size > 10_000


@pytest.fixture
def races():
    numbers = np.random.default_rng(0).integers(100, size=(elections.RACES, 6)) / 4
    return pd.DataFrame(numbers, columns=elections.COLUMNS)


def test_a_csv_file_is_read_as_people_save_it(races, tmp_path):
    path = tmp_path / "races.csv"
    text = races.rename(columns=str.upper).to_csv(
        index=False, sep=";", decimal=",", lineterminator="\r\n"
    )
    path.write_text(
        "House races\r\n\r\n" + text + ";;;;;\r\n\r\n", encoding="utf-8-sig", newline=""
    )
    pd.testing.assert_frame_equal(elections.read(path), races)
    for changed, message in (
        (races.drop(columns="lagy"), "has no column lagy"),
        (races.assign(y="n/k"), "the column y holds 'n/k'"),
        (races[1:], "has 5089 races"),
    ):
        changed.to_csv(path, index=False)
        with pytest.raises(ValueError, match=message):
            elections.read(path)
    with pytest.raises(ValueError, match="cannot be read"):
        elections.read(tmp_path / "absent.csv")


def test_the_download_is_checked_and_kept_and_offline_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "file").write_bytes(b"races")
    checksum = hashlib.sha256(b"races").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file"
        try:
            assert elections.download(tmp_path / "kept", url, checksum).read_bytes() == b"races"
            with pytest.raises(ValueError, match="hash"):
                elections.download(tmp_path / "other", url)
        finally:
            server.shutdown()
    assert elections.download(tmp_path / "kept", url, checksum).exists()
    with pytest.raises(ValueError, match="make incumbency INCUMBENCY="):
        elections.download(tmp_path / "other", url, checksum)


def test_the_density_figures_are_drawn(tmp_path):
    density_figures.draw(tmp_path)
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes.pop("claims.csv") > 0
    assert sizes.keys() == {
        f"{name}_t.{form}" for name in ("skewed", "augmented") for form in ("pdf", "png")
    }
    assert min(sizes.values()) > 5000


def test_a_gap_is_measured_in_the_errors_of_both_tables():
    names = published.MEASURES.values()
    measures = {
        name + suffix: value for name in names for suffix, value in (("", 1.0), ("_se", 0.1))
    }
    cell = {"functional": "b", "failed": 0, "replications": 300}
    summary = pd.DataFrame([{"method": method} | cell | measures for method in published.METHODS])
    table = published.compared({"only": summary}, {("bias", "b"): [(1.0, 0.4)]})
    assert list(table.z.dropna()) == close([0, 3], abs=1e-4)


@pytest.mark.verify
@pytest.mark.parametrize("script", [student_t_table, weibull_table], ids=["student_t", "weibull"])
def test_the_tables_agree_with_the_published_ones(script, tmp_path):
    table = script.table(tmp_path, 1000)
    assert table.z.count() == 2 * sum(map(len, script.PUBLISHED.values()))
    assert table.z.abs().max() < STANDARD_ERRORS
    assert table.failed.max() <= 5
