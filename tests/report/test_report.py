"""The report: its numbers, its files, and that names stay text in each of them."""

import html.parser
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

import bvmjax
from bvmjax.report import markup, plots
from bvmjax.report.findings import Findings
from tests.programs import program
from tests.report.hostile import FUNCTIONAL, METHODS, hostile_study
from tests.studies import chunk_files, run, sieve, snapshot, white_noise

STORED = Path(__file__).parents[1] / "study"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run(hostile_study(), tmp_path_factory.mktemp("study"))


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_command_writes_the_page_and_every_format_with_names_as_text(results, tmp_path):
    before = snapshot(results.folder)
    ran = program(["report", results.folder, "--out", tmp_path, "--n", "1e3"])
    assert (ran.returncode, ran.stderr) == (0, "")
    assert snapshot(results.folder) == before
    page = Parsed((tmp_path / "index.html").read_text(encoding="utf-8"))
    assert set(METHODS) <= set(page.texts)
    assert not page.tags & {"script", "b", "i"}
    assert f"Coverage of 95% intervals for {FUNCTIONAL}" in page.texts

    kinds = {path.name.partition("-")[0] for path in tmp_path.glob("figures/*.pdf")}
    assert kinds == set(plots.__all__) - {"sizes"}
    assert len(list(tmp_path.glob("figures/*.png"))) == 3 + 3 * len(METHODS)
    assert len(list(tmp_path.glob("tables/*"))) == 4 * 3
    (csv,) = tmp_path.glob("tables/differences-*.csv")
    assert set(pd.read_csv(csv).baseline) == {"'" + METHODS[0]}
    rendered = MarkdownIt().enable("table").render(csv.with_suffix(".md").read_text("utf-8"))
    assert set(METHODS) <= set(Parsed(rendered).texts)


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_any_text_survives_markdown_and_html(text):
    table = markup.Table("c", {"name": [text], "x": ["-1"]}, frozenset({"name"}))
    for page in MarkdownIt().enable("table").render(table.markdown()), table.html():
        assert text in Parsed(page).texts


def test_the_measures_are_those_of_morris_white_and_crowther(results, monkeypatch):
    monkeypatch.setattr("bvmjax.study.results._BLOCK", 37)
    performance, rows = results.performance(), results.rows().query("n == 1000")
    first, second = (rows[rows.method == name].set_index("replication") for name in METHODS)
    count, errors = len(second), second["mean"] - second.true_value
    ends = second["lower_0.95"], second["upper_0.95"]
    model_sd = np.sqrt(np.mean(second.sd**2))
    expected = {
        "mse": np.mean(errors**2),
        "mse_se": stats.sem(errors**2),
        "model_sd": model_sd,
        "model_sd_se": np.sqrt(np.var(second.sd**2, ddof=1) / (4 * count * model_sd**2)),
        "model_sd_error": 100 * (model_sd / errors.std() - 1),
        "bias_eliminated_coverage": (second.true_value + errors.mean()).between(*ends).mean(),
        "rejection": np.mean(ends[0] > 0),
    }
    found = performance.measures.query("n == 1000").iloc[1]
    assert found[list(expected)].to_dict() == pytest.approx(expected)
    # Their formula presumes normal estimates, as these nearly are.
    assert found.model_sd_error_se == pytest.approx(
        100 * model_sd / errors.std() / np.sqrt(2 * count), 0.15
    )

    hits = [
        each.true_value.between(each["lower_0.95"], each["upper_0.95"]) * 1.0
        for each in (first, second)
    ]
    gap, paired = hits[1] - hits[0], performance.differences.query("n == 1000").iloc[0]
    assert (paired.coverage, paired.coverage_se) == pytest.approx((gap.mean(), stats.sem(gap)))
    assert paired.bias_se == pytest.approx(stats.sem(second["mean"] - first["mean"]))
    ratio, correlation = first["mean"].var() / errors.var(), first["mean"].corr(errors)
    assert paired.precision_gain == pytest.approx(100 * (ratio - 1))
    normal_theory = 200 * ratio * np.sqrt((1 - correlation**2) / (count - 1))
    assert paired.precision_gain_se == pytest.approx(normal_theory, 0.2)

    curve = performance.curves.query("level == 0.8").coverage
    assert list(curve) == list(results.summary(levels=[0.8]).coverage)


def test_a_short_range_of_n_is_labelled_at_both_ends(results):
    labels = plots.coverage(results).axes[0].get_xticklabels()
    assert [float(label.get_text()) for label in labels] == list(results.study.n)


def test_the_figures_hold_the_studys_numbers(results):
    found, method = Findings(results), METHODS[1]
    summary = found.summary[found.summary.method == method]
    drawn = [list(line.get_ydata()) for line in plots.coverage(found).axes[0].lines]
    assert list(summary.coverage) in drawn
    assert list(summary.predicted_coverage) in drawn

    *posteriors, _ = plots.posteriors(found, method).axes[0].lines
    rows = found.rows[(found.rows.method == method) & (found.rows.n == 1000)]
    assert len(posteriors) == 20
    for line, row in zip(posteriors, rows.itertuples(), strict=False):
        x, density = line.get_data()
        assert np.trapezoid(density, x) == pytest.approx(1, abs=1e-3)
        centre = np.sqrt(1000) * (row.mean - row.efficient_estimate)
        assert np.trapezoid(x * density, x) == pytest.approx(centre, abs=0.01)

    covering, missing = plots.intervals(found, method).axes[0].collections
    assert len(covering.get_segments()) == round(400 * summary.coverage.iloc[-1])
    assert len(covering.get_segments()) + len(missing.get_segments()) == 400
    with pytest.raises(bvmjax.StudyError, match="method: the study has several"):
        plots.calibration(results)
    with pytest.raises(bvmjax.StudyError, match="not random"):
        plots.sizes(results.folder, method)


@pytest.mark.parametrize("version", [2, 4])
def test_a_folder_of_an_earlier_format_has_a_report(version, tmp_path):
    page = bvmjax.write_report(STORED / f"format_{version}", tmp_path)
    assert not [text for text in Parsed(page.read_text("utf-8")).texts if "nan" in text.split()]
    assert bool(list(tmp_path.glob("figures/sizes-*"))) == (version == 2)


def test_an_unfinished_study_says_so_everywhere(tmp_path):
    folder = shutil.copytree(STORED / "format_5", tmp_path / "stored")
    chunk_files(folder)[0].unlink()
    with pytest.warns(UserWarning, match="unfinished: 4 of 24"):
        page = bvmjax.write_report(folder)
    assert "UNFINISHED: 4 of 24" in page.read_text("utf-8")
    assert all("unfinished" in path.read_text("utf-8") for path in folder.glob("report/*/*.tex"))
    (differences,) = folder.glob("report/tables/differences-*.csv")
    assert list(pd.read_csv(differences).replications) == [8]


def test_files_that_are_not_a_reports_are_kept(results, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(bvmjax.StudyError, match="is not from a report"):
        bvmjax.write_report(results, tmp_path)
    with pytest.raises(bvmjax.StudyError, match="n: none is stored for 7"):
        bvmjax.write_report(results, tmp_path / "other", n=7)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_intervals_that_are_one_sided_or_not_finite_are_drawn_and_counted(tmp_path):
    def sometimes(f):
        return jnp.sqrt(f.head(1)[0] - 0.97)

    methods = {kind: {"prior": sieve(size=3), "interval": kind} for kind in ("lower", "hpd")}
    study = white_noise(n=1e4, functionals={"f": sometimes}, methods=methods, draws=100)
    results = run(study, tmp_path, replications=60)
    assert 0 < results.summary().failed[0] < 60
    page = Parsed(bvmjax.write_report(results).read_text("utf-8"))
    assert not [text for text in page.texts if "nan" in text.split()]
    covering, missing = plots.intervals(results, "lower").axes[0].collections
    assert len(covering.get_segments()) == round(60 * results.summary().coverage[0])
    assert len(covering.get_segments()) + len(missing.get_segments()) == 60
