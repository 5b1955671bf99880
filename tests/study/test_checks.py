"""Mistakes are refused, with their place and their mend, before anything is written."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bvmjax
from bvmjax.study.rules import SizeRule
from tests.studies import (
    autoregression,
    density,
    histogram,
    poisson,
    riemann_liouville,
    run,
    sieve,
    steps,
    white_noise,
)


def method(prior, **keys):
    return {"methods": {"m": {"prior": prior, **keys}}}


def functional(kind, **keys):
    return {"functionals": {"f": {"kind": kind, **keys}}}


def truth(kind, **keys):
    return {"truth": {"kind": kind, **keys}}


MISTAKES = [
    (white_noise(replicatons=5), "unknown key 'replicatons'; did you mean 'replications'"),
    (
        white_noise(**method(sieve("gausian"))),
        "methods.m.prior: unknown kind.*mean 'gaussian_sieve'",
    ),
    (
        white_noise(**method(sieve(size={"pwer": 1}))),
        "prior.size: unknown key 'pwer'.*mean 'power'",
    ),
    (white_noise(**method(sieve(), sampler="nut")), "methods.m.sampler: .*mean 'nuts'"),
    (white_noise(**method(sieve(), correction="recenter")), "mean 'recentre'"),
    (white_noise(**method(sieve("uniform"))), "methods.m.prior.bound: is missing"),
    (white_noise(model="white_noise"), 'model: must be a table, such as { kind = "white_noise" }'),
    (white_noise(truth={"decay": 1}), "truth: needs the key 'kind'"),
    (white_noise(methods={}), "methods: needs at least one entry"),
    (white_noise(methods={"a\nb": {"prior": sieve()}}), "control characters"),
    (white_noise(**method(histogram(4))), "histogram does not fit the model white_noise.*gaussian"),
    (density(**functional("squared_norm")), "functionals.f: squared_norm does not fit"),
    (density(**truth("power_sequence", decay=1)), "truth: power_sequence does not fit"),
    (density(**method(histogram(4), correction="recentre")), "white_noise only"),
    (white_noise(n=[1e16]), "n: must be less than or equal to 1000000000000000"),
    (white_noise(n=[10.5]), "n: must be a whole number, but is 10.5"),
    (white_noise(n=[math.inf]), "n: must be a whole number"),
    (white_noise(n=[100, 1e2]), "n: lists a value twice"),
    (white_noise(n=1), "log n, which is 0 at n = 1"),
    (white_noise(seed=True), "seed: must be a whole number"),
    (white_noise(levels=[95]), "levels: .*write 0.95"),
    (white_noise(levels=[0.999]), "draws: 1000 are too few.*draws = 1999"),
    (white_noise(draws=60, levels=0.5, **method(sieve(), sampler="nuts")), "draws: .*100 draws"),
    (white_noise(**method(sieve(size=0))), "prior.size: must be greater than or equal to 1"),
    (white_noise(**method(sieve(decay=math.nan))), "prior.decay: must be a finite number"),
    (white_noise(**method(sieve(decay=400))), "methods.m.prior: decay 400"),
    (white_noise(**method(sieve("uniform", bound=0))), "methods.m.prior: bound must be positive"),
    (white_noise(**method(sieve("student", nu=-1))), "methods.m.prior: nu must be between"),
    (density(**method(histogram(4, concentration=0))), "concentration: must be greater than 0"),
    (density(**method(histogram({"power": 0.5, "log_power": -2}))), "at n = 1000.*from n = 5504"),
    (density(**method(histogram({"scale": 0.5}))), "no larger n helps"),
    (density(**truth("linear_density", slope=2.5)), "truth: slope 2.5 makes the density negative"),
    (density(**functional("cdf", at=1.5)), "functionals.f: at must lie strictly between"),
    (density(**functional("moment", order=-1)), "functionals.f: .*infinite"),
    (white_noise(**truth("power_sequence", decay=0.5)), "norm: the true value is infinite"),
    (white_noise(**functional("linear_sequence", decay=0.1)), "f: the true value is infinite"),
    (
        density(**truth("linear_density", slope=2), **functional("power", exponent=-1)),
        "functionals.f: the true value is infinite",
    ),
    (white_noise(**truth("power_sequence", decay=1, scale=1e12)), "truth: .*lower its scale"),
    (white_noise(n=1e15), "methods.plain.prior: size: .*the limit is 1e9.*lower n"),
    (density(**method(histogram(1e9))), "methods.m?.*too large for memory.*lower n"),
    (white_noise(draws=1e9, **method(sieve(), sampler="nuts")), "too large for memory"),
    (density(**method({"kind": "histogram"})), "exactly one of the keys size, rate and weights"),
    (density(**method(histogram(4, rate=5))), "exactly one of the keys"),
    (density(**method(histogram(4, dyadic=True))), "dyadic is for a random size"),
    (density(**method(poisson(0))), "prior.rate: must be greater than 0"),
    (density(**method(poisson(dyadic="yes"))), "prior.dyadic: must be true or false"),
    (density(**method(poisson(), sampler="nuts")), "'nuts' needs a fixed size; use one of auto"),
    (density(**method({"kind": "histogram", "weights": [0, 0]})), "weights must be positive"),
    (density(**method({"kind": "histogram", "weights": [1] * 30, "dyadic": True})), "give fewer"),
    (density(n=1e15, **method(poisson())), "more than 4096 bins.*dyadic = true"),
    (density(**method(poisson(1e5))), "more than 4096 bins.*the rate"),
    (density(**functional("haar_series", alpha=0)), "functionals.f: alpha must be positive"),
    (density(**method(riemann_liouville(0))), "methods.m.prior: alpha must be positive"),
    (density(**method(riemann_liouville(grid=1e6))), "grid must be between 2 and 4096"),
    (density(**method(riemann_liouville(), sampler="exact")), "needs a conjugate prior"),
    (density(n=1e9, **method(riemann_liouville(0.2))), "grid: .*even 4096 cells.*set grid"),
    (density(**method({"kind": "brownian", "scale": 0})), "scale must be between"),
    (density(levels=0.998, **method({"kind": "brownian"})), "draws = 2499"),
    (density(**method({"kind": "gaussian_process", "covariance": "min"})), '"module:name"'),
    (
        density(**method({"kind": "gaussian_process", "covariance": "absent:f"})),
        "covariance: cannot load absent:f.*beside the study file",
    ),
    (
        density(**method({"kind": "gaussian_process", "covariance": "numpy:hypot"})),
        "not positive semidefinite",
    ),
    (autoregression(n=1), "methods.plain.prior: .*0 at n = 1"),
    (autoregression(**truth("tanh_map", scale=6)), "truth: its chain stays in one region"),
    (autoregression(n=1e10), "n: .*n must be at most 1e9"),
    (autoregression(**truth("tanh_map", scale=80)), "truth: scale must be at most 50"),
    (autoregression(**truth("python", target=lambda y: y)), "truth: .*at most 50 in size"),
    (autoregression(**functional("weighted_norm", weight="true")), "did you mean 'truth'"),
    (autoregression(**method(steps(size=4, bound=0))), "prior: bound must be between"),
    (autoregression(**method(steps(size=4, width=0))), "prior.width: must be greater than 0"),
    (autoregression(**method(steps(rate=4, height_density=abs))), "needs a fixed size"),
    (autoregression(**method(steps(size=4, height_density=lambda h: h))), "finite and positive"),
    (
        autoregression(**method(steps(size=4), sampler="analytic")),
        "knows no cumulants.*auto, exact",
    ),
    (autoregression(**method(histogram(4))), "histogram does not fit the model autoregression"),
]


@pytest.mark.parametrize(("study", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, study, message):
    with pytest.raises(bvmjax.StudyError, match=message):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_all_mistakes_in_keys_are_reported_at_once():
    with pytest.raises(bvmjax.StudyError) as caught:
        bvmjax.load_study(white_noise(seed=-1, draws="many"))
    assert [line.split(":")[0] for line in str(caught.value).splitlines()] == ["seed", "draws"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = \n", "is not valid TOML.*line 1"),
        ("seed = 1".encode("utf-16"), "is not UTF-8"),
        (b"#" * (2**20 + 1), "is larger than 1 MiB"),
        (b"", "seed: is missing"),
    ],
    ids=["syntax", "encoding", "size", "empty"],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(bvmjax.StudyError, match=f"study.toml: {message}"):
        bvmjax.load_study(tmp_path / "study.toml")


def test_a_file_as_people_save_it_is_the_same_study(tmp_path):
    lines = [
        "Seed = 1.0  ",
        "",
        "REPLICATIONS = 3e2",
        "N = 1_000",
        'Model = { Kind = "Density" }',
        'truth = { kind = "linear_density", slope = 1.0 }',
        "functionals.entropy.kind = 'negative_entropy'",
        "[Methods.plain]",
        'prior = { kind = "histogram", size = 5, concentration = 1 }',
        'sampler = "AUTO"',
    ]
    (tmp_path / "study.toml").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    assert bvmjax.load_study(tmp_path / "study.toml") == bvmjax.load_study(density())


def test_numpy_numbers_are_numbers():
    study = density(
        n=np.array([1000]), seed=np.int64(1), **truth("linear_density", slope=np.int64(1))
    )
    assert bvmjax.load_study(study) == bvmjax.load_study(density())


def test_a_size_that_is_a_whole_number_is_not_rounded_down():
    assert SizeRule(power=1 / 3).at(10**6) == 100
    assert SizeRule(scale=0.29, power=1).at(100) == 29


@given(power=st.floats(0.3, 1), log_power=st.floats(-3, 0), scale=st.floats(1e-3, 1))
def test_the_n_from_which_a_rule_works_is_the_first(power, log_power, scale):
    rule = SizeRule(scale=scale, power=power, log_power=log_power)

    def size(n):
        return scale * n**power * math.log(n) ** log_power

    try:
        assert rule.at(20) >= 1
    except ValueError as error:
        if "no larger n" in str(error):
            assert size(10**15) < 1
        else:
            first = int(str(error).split("from n = ")[1].split(",")[0])
            assert rule.at(first) == 1
            assert size(first - 1) < 1
