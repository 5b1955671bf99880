"""The report in a real browser, and its tables in a real LaTeX."""

import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

import bvmjax
from tests.report.hostile import METHODS, hostile_study
from tests.studies import run

pytestmark = pytest.mark.rendering


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return bvmjax.write_report(run(hostile_study(), tmp_path_factory.mktemp("study")))


def located(name, package):
    return shutil.which(name) or pytest.fail(f"{name} is missing; install {package}")


@pytest.mark.parametrize("width", [360, 1280], ids=["phone", "desktop"])
def test_the_page_loads_nothing_logs_nothing_and_fits_the_screen(report, width):
    requests, complaints = [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=located("chromium", "chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda what: complaints.append(what))
        page.goto(report.as_uri())
        widths = page.evaluate("[...document.images].map(i => i.naturalWidth && i.width)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(name in page.inner_text("main") for name in METHODS)
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert not complaints
    assert len(widths) == 9
    assert min(widths) >= 320


def test_the_latex_tables_compile_and_show_the_names(report, tmp_path):
    tables = "\n\n".join(rf"\input{{{path}}}" for path in report.parent.glob("tables/*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm"
    (tmp_path / "t.tex").write_text(rf"{preamble}\begin{{document}}{tables}\end{{document}}")
    command = [located("pdflatex", "texlive-latex-recommended"), "-halt-on-error", "t.tex"]
    ran = subprocess.run(
        command, cwd=tmp_path, input="", capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0, ran.stdout
    text = subprocess.check_output(
        [located("pdftotext", "poppler-utils"), "t.pdf", "-"], cwd=tmp_path
    )
    assert b"=<script>alert(1)</script> &" in text
    assert rb"\input{x} 5%" in text
