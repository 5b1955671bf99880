"""`bvmjax fit`, and the folder that it writes."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bvmjax import StudyError, cli, fit
from bvmjax.fit import coverage, folder
from bvmjax.fit.settings import Settings
from tests.fit.samples import ROWS, el_nino, engel, skewed

HISTOGRAM = "density engel.csv --column income --support -1e3 6e3 --prior histogram --out out"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engel().to_csv("engel.csv", index=False, sep=";", decimal=",")


@pytest.fixture
def program(monkeypatch, capsys):
    def run(command):
        monkeypatch.setattr(sys, "argv", ["bvmjax", "fit", *command.split()])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return end.value.code, *capsys.readouterr()

    return run


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_a_regression_writes_what_python_gives(program):
    Path("new.csv").write_text("Income\n500\n")
    options = "--formula foodexp~income --predict new.csv --check --replications 2 --out out"
    status, printed, _ = program(f"regression engel.csv {options}")
    assert status == 0
    assert set(contents()) == set(folder.FILES)
    assert printed == Path("out/report.txt").read_text(encoding="utf-8")
    expected = fit.regression(engel(), "foodexp ~ income").estimates
    pd.testing.assert_frame_equal(pd.read_csv("out/estimates.csv"), expected)

    # ArviZ announces its next version when it is imported.
    with warnings.catch_warnings(action="ignore"):
        import arviz

        table = arviz.summary(arviz.from_netcdf("out/draws.nc"), round_to="none")
    assert table.loc["beta[income]", "mean"] == pytest.approx(expected["mean"][3])
    assert table["r_hat"].max() < 1.01


def test_a_series_is_fitted_and_checked(program):
    pd.DataFrame({"sea level": 0, "t": el_nino()}).to_excel("sea.xlsx")
    status, printed, _ = program("autoregression sea.xlsx --column T --replications 3 --out out")
    assert status == 0
    assert "Coverage on 3 simulated" in printed
    assert list(pd.read_csv("out/check.csv")["quantity"]) == list(
        pd.read_csv("out/estimates.csv")["quantity"]
    )


def test_a_fit_that_does_not_converge_says_so_and_fails(program):
    table = skewed()
    table.loc[: 0.9 * ROWS, "y"] = 0.0
    table.to_csv("zeros.csv")
    status, printed, errors = program("regression zeros.csv --formula y~x --out out --check")
    assert status == 1
    assert "DID NOT CONVERGE" in printed
    assert "did not converge" in errors
    assert not json.loads(Path("out/fit.json").read_text())["converged"]
    assert not pd.read_csv("out/estimates.csv")["converged"].all()


def test_python_warns_of_a_fit_that_cannot_be_used():
    options = {"prior": "histogram", "functionals": lambda density: density.mean() / 0}
    with pytest.warns(fit.ConvergenceWarning, match="not finite"):
        assert not fit.density(engel(), "income", support=(0, 6000), **options).converged


def test_a_folder_is_replaced_only_when_asked_and_keeps_other_files(program):
    assert program(f"{HISTOGRAM} --replications 2")[0] == 0
    Path("out/notes.txt").write_text("mine")
    before = contents()
    for options in ("", "--overwrite --functional cdf(9000)"):
        assert program(f"{HISTOGRAM} {options}")[0] == 2
        assert contents() == before
    assert program(f"{HISTOGRAM} --overwrite --seed 2")[0] == 0
    assert set(before) - set(contents()) == {"check.csv"}
    assert contents()["estimates.csv"] != before["estimates.csv"]


def test_results_never_replace_files_that_no_fit_wrote():
    Path("engel.csv").rename("curve.csv")
    with pytest.raises(StudyError, match="would replace this input"):
        folder.check(Path(), overwrite=True, inputs=[Path("curve.csv")])
    with pytest.raises(StudyError, match="was not written by a fit"):
        folder.check(Path(), overwrite=True)


def test_bad_input_ends_with_a_short_message_and_writes_nothing(program):
    status, _, errors = program(HISTOGRAM.replace("income", "incme"))
    assert status == 2
    assert errors.startswith("error: engel.csv: unknown column 'incme'; did you mean 'income'?")
    assert not Path("out").exists()


def test_names_stay_text():
    name = r"=$\wrong$ [bold]"
    found = fit.regression(skewed().rename(columns={"x": name}))
    found.save("out")
    assert pd.read_csv("out/estimates.csv")["quantity"][1] == f"'{name}"
    assert name in str(found)


def test_a_check_counts_failed_replications():
    outcomes = iter([[0, 1, -1, 1], None, [np.nan] * 4, [0, 1, -1, 1]])

    def trial(rng):
        if (row := next(outcomes)) is None:
            raise np.linalg.LinAlgError
        return coverage.Trial({"method": np.array([row], float)})

    scenarios = {"fitted": coverage.Scenario(["quantity"], np.zeros(1), trial)}
    row = coverage.study(scenarios, Settings.of(replications=4), progress=False).iloc[0]
    assert (row["replications"], row["failed"], row["coverage"]) == (4, 2, 0.5)
