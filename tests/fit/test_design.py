"""Formulas, and data that no regression can use."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bvmjax import StudyError, fit
from bvmjax.fit.design import Design

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": RNG.exponential(size=60),
        "x": RNG.normal(size=60),
        "z": RNG.exponential(size=60),
        "g": list("abc") * 20,
        "year": [2020, 2021] * 30,
    }
)


@pytest.mark.parametrize(
    "formula",
    ["y ~ x + C(g)", "np.log(y) ~ x * g + np.log(z)", "y ~ 0 + g + I(x**2)", "y ~ C(year) + x:z"],
)
def test_the_design_is_that_of_statsmodels(formula):
    design, model = Design(DATA, formula, None), smf.ols(formula, DATA)
    assert design.y == pytest.approx(model.endog)
    assert sorted(design.x.T.round(9).tolist()) == sorted(model.exog.T.round(9).tolist())


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (None, ["Intercept", "x", "log(z)"]),
        ("x, z", ["x", "log(z)"]),
        (["g"], ["g[T.b]", "g[T.c]"]),
        ("G[T.c],intercept", ["Intercept", "g[T.c]"]),
    ],
)
def test_coefficients_of_interest(chosen, expected):
    design = Design(DATA, "y ~ x + log(z) + g", None)
    assert list(np.compress(design.interest(chosen), design.names)) == expected


def test_the_scale_follows_the_regressors_unless_it_is_given():
    names = {scale: Design(DATA, "y ~ x + g", scale).scale_names for scale in (None, "1", "~ z")}
    assert names[None] == ["Intercept", "normal_scores(x)", "C(g)[T.b]", "C(g)[T.c]"]
    assert (names["1"], names["~ z"]) == (["Intercept"], ["Intercept", "z"])


def test_a_name_from_a_file_is_never_evaluated():
    names = {"x": "1 / 0", "z": "log", "year": "class"}
    design = Design(DATA.drop(columns="g").rename(columns=names), "y ~ .", None)
    assert design.names == ["Intercept", *names.values()]
    assert np.array_equal(design.x[:, 1:], DATA[list(names)])


@pytest.mark.parametrize(
    ("data", "formula", "options", "message"),
    [
        (DATA, "y ~ yaer", {}, "unknown column 'yaer'; did you mean 'year'"),
        (DATA, "y ~ log(w)", {}, "unknown column 'w'"),
        (DATA, "y ~ cube(x)", {}, "unknown function 'cube'"),
        (DATA, "y ~ x +", {}, "formula cannot be used"),
        (DATA, "x + z", {}, "one response"),
        (DATA, "y ~ x^2", {}, r"write I\(x\*\*2\)"),
        (DATA, "y ~ log(x)", {}, r"log\(x\) is nan in row"),
        (DATA, "g ~ x", {}, "'g' holds 'a' in row 1"),
        (DATA.assign(w=DATA.x - 2 * DATA.z), "y ~ x + z + w", {}, "w is a linear .* of x, z;"),
        (DATA.assign(x=3.0), "y ~ x", {}, "collinear: x is 3 in every row"),
        (DATA.assign(y=2.0), "y ~ x", {}, "y is 2 in every row"),
        (DATA, "year ~ x", {}, "only two values"),
        (DATA.assign(y=1 + DATA.x), "y ~ x", {}, "fit y exactly"),
        (DATA.assign(g="a"), "y ~ x + g", {}, "only one level"),
        (DATA[:8], "y ~ x", {}, "too few rows .* at least 9"),
        (pd.DataFrame({"y": range(999), "g": range(999)}), "y ~ C(g)", {}, "999 levels"),
        (DATA, "x ~ z", {"family": "weibull"}, "positive response"),
        (DATA, "y ~ x", {"family": "normal"}, "unknown family"),
        (DATA, "y ~ x", {"interest": "z"}, "--interest: unknown coefficient 'z'"),
        (DATA, "y ~ x", {"scale": "y"}, "must not hold the response"),
        (DATA, "y ~ x", {"level": 95}, "level"),
        (DATA, "y ~ x", {"level": 0.999}, "takes at least 20000"),
        (DATA, "y ~ g", {"predict": {"g": ["d"]}}, "levels that the fit did not see"),
        ("absent.csv", "y ~ x", {}, "absent.csv: cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(data, formula, options, message):
    with pytest.raises(StudyError, match=message):
        fit.regression(data, formula, **options)
