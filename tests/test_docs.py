"""The manual's examples run, and its reference is complete."""

import contextlib
import re
import tomllib
from pathlib import Path

import pytest

import bvmjax
from bvmjax.samplers.diagnostics import standard_promotion
from bvmjax.study import calibration, explanation, kinds, layout, performance, summary
from experiments import api_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.stem
    )


@pages_with("toml")
def test_study_files_are_valid(page):
    for block in blocks(page, "toml"):
        assert bvmjax.load_study(tomllib.loads(block)).methods


@pytest.mark.float32
@pages_with("python")
def test_python_examples_run_and_print(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # BlackJAX and optax, which this page calls, mix integers and floats.
    with standard_promotion() if page.stem == "theory" else contextlib.nullcontext():
        exec("\n".join(blocks(page, "python")), {})
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed


def test_every_kind_and_column_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = [name for slot in kinds.KINDS.values() for name in slot]
    names += [name for name in summary.COLUMNS + summary.SIZE_COLUMNS if not name.endswith("_se")]
    names += calibration.COLUMNS + explanation.PREDICTION_COLUMNS + explanation.CONDITION_COLUMNS
    names += performance.MEASURES + performance.DIFFERENCES + performance.HEALTH
    names += list(explanation.QUANTITIES)
    names += layout.row_schema((0.95,)).names
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_api_reference_is_that_of_the_docstrings():
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == api_reference.reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
