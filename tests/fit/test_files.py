"""A file as people save it gives the numbers of a clean one, or a message that names the cause."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bvmjax import StudyError
from bvmjax.fit import DataFile, columns, files
from bvmjax.fit.design import Design

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "Größe in cm": RNG.normal(1700, 100, 30).round(2),
        "dépense": RNG.normal(0, 3, 30).round(4),
        "group": list("abc") * 10,
    }
)
FORMULA, CLEAN = "dépense ~ Größe in cm + group", TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")
LINES = CLEAN.splitlines(keepends=True)
FORMS = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + "".join(LINES[:9]) + "\n,,\n" + "".join(LINES[9:]) + " \n\n",
    "title": "Dépense of households, 2020\n\n" + CLEAN,
    "all at once": ("\ufeffSurvey;;\n;;\n" + GERMAN + ";;\n").replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": LINES[0].title() + "".join(LINES[1:]),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "row labels": TABLE.to_csv(),
    "thousands": TABLE.assign(**{"Größe in cm": TABLE["Größe in cm"].map("{:,}".format)}).to_csv(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def is_the_table(data):
    design = Design(data, FORMULA, None)
    expected = np.c_[np.ones(30), TABLE["Größe in cm"], np.tile(np.eye(3)[:, 1:], (10, 1))]
    return np.array_equal(design.x, expected) and np.array_equal(design.y, TABLE["dépense"])


def with_cell(row, text):
    table = TABLE.astype(object)
    table.loc[row - 2, "Größe in cm"] = text
    return table.to_csv(index=False)


@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_gives_the_clean_numbers(form, saved):
    assert is_the_table(saved(FORMS[form]))


def test_other_sources_give_the_clean_numbers(tmp_path):
    TABLE.to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="about")
        pd.DataFrame([["A title"]]).to_excel(book, sheet_name="data", header=False, index=False)
        TABLE.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    for data in (tmp_path / "data.parquet", tmp_path / "data.XLSX", TABLE, dict(TABLE)):
        assert is_the_table(data)
    assert not is_the_table(TABLE[::-1])


def test_two_sheets_that_could_serve_need_a_choice(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        TABLE[::-1].to_excel(book, sheet_name="old")
        TABLE.to_excel(book, sheet_name="new")
    with pytest.raises(StudyError, match="--sheet"):
        is_the_table(path)
    assert is_the_table(DataFile(path, sheet="new"))


def test_an_encoding_that_is_not_unicode_must_be_named(saved):
    path = saved(CLEAN.encode("cp1252"))
    with pytest.raises(StudyError, match="--encoding cp1252"):
        is_the_table(path)
    assert is_the_table(DataFile(path, encoding="cp1252"))


def one_column(data):
    return columns.one_of_numbers(files.read(data, files.one_column("y"))).frame["y"].tolist()


def test_a_mark_that_could_mean_either_needs_a_choice(saved):
    path = saved("x;y\n1;1.234\n2;12.500\n")
    with pytest.raises(StudyError, match=r"'1.234' in row 2.*--decimal"):
        one_column(path)
    assert one_column(DataFile(path, decimal=",")) == [1234, 12500]
    assert one_column(DataFile(path, decimal=".")) == [1.234, 12.5]


@given(
    st.lists(st.floats(-1e90, 1e90), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
)
def test_numbers_come_back_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.mktemp("numbers") / "data.txt"
    table = pd.DataFrame({"x": "a", "y": [0.5, *values]})
    table.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    assert one_column(path) == [0.5, *values]


@pytest.mark.parametrize("text", ["", "NA", "n/a", ".", "NaN"])
def test_missing_values_are_counted(text, saved):
    design = Design(saved(with_cell(5, text)), FORMULA, None)
    assert np.array_equal(design.y, TABLE["dépense"].drop(3))
    assert "29 of 30 rows; 1 left out for missing values (1 in Größe" in design.values.account


@pytest.mark.parametrize("save", ["to_csv", "to_excel", "to_parquet"])
def test_a_numeric_code_for_missing_values_works_in_every_kind_of_file(save, tmp_path):
    path = tmp_path / {"to_csv": "a.csv", "to_excel": "a.xlsx", "to_parquet": "a.parquet"}[save]
    getattr(pd.DataFrame({"y": [1.5, -999.0, 2.0]}), save)(path)
    assert np.isnan(one_column(DataFile(path, missing=["-999"]))).tolist() == [False, True, False]
    assert one_column(path) == [1.5, -999, 2]


def test_a_stray_word_makes_no_factor(saved):
    path = saved(with_cell(7, "unknown"))
    with pytest.raises(StudyError, match=r"'Größe in cm' holds 'unknown' in row 7.*--missing"):
        is_the_table(path)
    assert len(Design(DataFile(path, missing=["unknown"]), FORMULA, None).y) == 29


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (LINES[0], "too few rows"),
        (CLEAN + "1,2,a,4\n", "row 32 has 4 cells"),
        (CLEAN + '"1,2,a\n', "stray quotation mark"),
        (CLEAN + "Total,5,\n", "row 32 is labelled as a total"),
        (CLEAN.replace("group", "dépense"), "2 columns have the name"),
        (CLEAN.replace(",a\n", ",B\n"), "both 'B' and 'b'"),
        (CLEAN.replace(",a\n", ",a.\n", 1), "both 'a.' and 'a'"),
        (with_cell(3, "inf"), "'inf' in row 3"),
        (with_cell(3, "1e200"), "under 1e100"),
        (TABLE.assign(group=["1 kg", "2 kg"] * 15).to_csv(), "no plain number"),
    ],
    ids=lambda value: value if 0 < len(value) < 32 else "",
)
def test_a_broken_file_is_refused_with_its_cause(content, message, saved):
    with pytest.raises(ValueError, match=message):
        is_the_table(saved(content))


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name, saved):
    with pytest.raises(StudyError, match="cannot be read as"):
        is_the_table(saved(CLEAN, name))
