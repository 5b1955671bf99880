"""Studies of the user's own model, truth, prior and functional."""

import shutil
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bvmjax
from bvmjax import core, models, priors, samplers, truths
from tests.checks import agrees, mean_agrees
from tests.custom import OPAQUE_DENSITY, Blurred, Weibull, weibull_information
from tests.studies import density, histogram, poisson, run, sieve, snapshot, white_noise

CONFIGS = Path(__file__).parents[2] / "configs"


def python(target, **keys):
    return {"kind": "python", "target": target, **keys}


def integral(integrand, **keys):
    return {"kind": "integral", "integrand": integrand, **keys}


class Location(models.AbstractIndependent):
    """It has fields that cannot be traced, and a dictionary as its parameter."""

    name: str = "mean"
    columns: int = 2

    def draw(self, key, parameter):
        return parameter[self.name] + jax.random.normal(key, (self.columns,))

    def log_density(self, parameter, y):
        return -jnp.sum((y - parameter[self.name]) ** 2) / 2


class Tight(core.AbstractFixedPrior):
    sd: float
    size = dimension = 1

    def sample(self, key):
        return self.decode(jax.random.normal(key, (1,)))

    def log_density(self, position):
        return -jnp.sum(position**2) / 2

    def decode(self, position):
        return {"mean": self.sd * position[0]}


def tight_prior(n, Strength):
    return Tight((Strength * n) ** -0.5)


def location_study(**changes):
    parts = {
        "n": 50,
        "model": Location(),
        "truth": lambda: {"mean": 0.4},
        "functionals": {"mean": lambda parameter: parameter["mean"]},
        "methods": {"m": {"prior": python(tight_prior, Strength=1)}},
    }
    return white_noise(**parts | changes)


def test_a_whole_new_model_has_the_closed_form_summary(tmp_path):
    row = run(location_study(replications=1500), tmp_path).summary().iloc[0]
    bias, sampling_sd, posterior_sd = -0.4 / 3, 0.2 / 3, 150**-0.5
    ends = stats.norm.ppf([0.025, 0.975]) * posterior_sd
    (coverage,) = np.diff(stats.norm(bias, sampling_sd).cdf(ends))
    assert (row.failed, row.sampler) == (0, "independence")
    assert row.efficient_variance == pytest.approx(0.5)
    assert row.predicted_coverage == pytest.approx(coverage, rel=1e-6)
    assert agrees(row.coverage, coverage, row.coverage_se)
    assert not agrees(row.coverage, 0.95, row.coverage_se)
    square = 2 * (bias**2 + sampling_sd**2 + posterior_sd**2)
    assert agrees(row.contraction, square**0.5, row.contraction_se)
    assert row.shortfall_bias > 0.2 > 0 > row.shortfall_spread


def test_a_new_model_can_be_calibrated(tmp_path):
    study = location_study(n=5, methods={"m": {"prior": Tight(1.0), "sampler": "independence"}})
    assert bvmjax.calibrate(study, tmp_path, progress=False).passed.all()


def test_the_shipped_model_takes_under_40_lines_and_has_its_efficient_variance():
    texts = [(CONFIGS / f"own_model.{suffix}").read_text() for suffix in ("py", "toml")]
    assert "".join(texts).count("\n") < 40
    power = 0.5**0.7
    gradient = np.exp(-power) * power * np.array([0.7, -np.log(power)])
    variance = gradient @ np.linalg.solve(weibull_information(0.7), gradient)
    predictions = bvmjax.explain(CONFIGS / "own_model.toml").predictions
    np.testing.assert_allclose(predictions.efficient_variance, variance, rtol=0.01)


def test_a_users_sequence_model_is_not_taken_for_white_noise(tmp_path):
    study = white_noise(
        model=Blurred(1.0),
        functionals={"line": {"kind": "linear_sequence", "decay": 2}},
        methods={"m": {"prior": sieve(decay=1.5, size=6)}},
        replications=600,
    )
    row, k = run(study, tmp_path).summary().iloc[0], np.arange(1.0, 7)
    w = 1 / (1 + k**5 / 1000)
    bias = w @ k**-2.9 - special.zeta(2.9)
    assert row.sampler == "independence"
    assert agrees(row.bias, bias, row.bias_se)
    assert not agrees(row.bias, 0, row.bias_se)
    assert row.efficient_variance == pytest.approx(np.sum(k**-2))
    # The centre of the expansion comes from 4,096 data sets.
    assert agrees(row.predicted_bias, bias, row.empirical_sd / 64)


def test_users_twins_of_our_objects_give_the_same_rows(tmp_path):
    ours = density(
        n=1e5, methods={"a": {"prior": histogram(8)}, "b": {"prior": poisson(dyadic=True)}}
    )
    twins = ours | {
        "truth": python(lambda x, Offset: Offset + 2 * x, Offset=1),
        "functionals": {"entropy": integral(lambda f, x: f * jnp.log(f))},
        "methods": ours["methods"] | {"a": {"prior": priors.Histogram(8)}},
    }
    expected = run(ours, tmp_path / "ours").summary()
    pd.testing.assert_frame_equal(run(twins, tmp_path / "twins").summary(), expected, atol=1e-9)

    opaque = ours | {"model": OPAQUE_DENSITY, "methods": {"a": ours["methods"]["a"]}}
    row = run(opaque, tmp_path / "opaque").summary().iloc[0]
    assert row.sampler == "analytic"
    assert agrees(row.bias, expected.bias[0], row.bias_se, row.bias_se)


def test_a_plain_function_may_read_the_coefficients_and_be_recentred(tmp_path):
    methods = {"m": {"prior": sieve(size=30), "correction": "recentre", "sampler": "exact"}}
    functionals = {"ours": {"kind": "squared_norm"}, "mine": lambda f: jnp.sum(f.values**2)}
    study = white_noise(truth={"kind": "power_sequence", "decay": 1}, functionals=functionals)
    summary = run(study | {"methods": methods}, tmp_path).summary()
    for column in "true_value", "bias", "coverage", "efficient_variance", "predicted_coverage":
        assert summary[column][1] == pytest.approx(summary[column][0], rel=1e-6)


@pytest.mark.parametrize("sampler", ["analytic", "exact"])
def test_an_integrand_in_x_is_integrated_within_the_bins(tmp_path, sampler):
    functionals = {
        "ours": {"kind": "moment", "order": 0.5},
        "mine": integral(lambda f, x: f * jnp.sqrt(x)),
        "midpoints": integral(lambda f, x: f * jnp.sqrt(x), nodes=1),
    }
    methods = {"m": {"prior": histogram(3), "sampler": sampler}}
    rows = run(density(n=1e4, functionals=functionals, methods=methods), tmp_path).rows()
    ours, mine, midpoints = (
        rows[rows.functional == name]["mean"].to_numpy() for name in functionals
    )
    assert np.abs(mine - ours).max() < 0.01 * rows.sd[0] < np.abs(midpoints - ours).min() / 50


class Normals(core.AbstractFixedPrior):
    """The Gaussian sieve of decay 1/4, as a user would write it."""

    size: int = eqx.field(static=True)
    dimension = property(lambda self: self.size)

    def sample(self, key):
        return self.decode(jax.random.normal(key, (self.size,)))

    def log_density(self, position):
        return -jnp.sum(position**2) / 2

    def decode(self, position):
        return core.Coefficients(position * core.PowerLaw(0.25).head(self.size))


def test_a_users_prior_on_many_independent_coefficients_needs_no_matrix(tmp_path):
    methods = {"ours": {"prior": sieve(size=5000)}, "mine": {"prior": Normals(5000)}}
    methods["mine"]["sampler"] = "hmc"
    results = run(white_noise(n=1e5, replications=8, methods=methods), tmp_path)
    ours, mine = (rows for _, rows in results.rows().groupby("method", sort=False))
    assert not mine.failed.any()
    assert agrees(mine["mean"], ours["mean"].to_numpy(), mine.sd / np.sqrt(mine.ess_bulk))
    assert np.ptp(results.summary().predicted_bias) < 1e-3 * ours.sd.mean()


class Contaminated(core.AbstractTruth):
    """It lies outside the model, and has no parameter."""

    def experiment(self, n, sizes):
        return models.WhiteNoise().experiment(core.PowerLaw(1.0, 1.1), n, sizes)

    def true_value(self, functional):
        return functional(core.PowerLaw(1.0)), jnp.zeros(())


def test_a_truth_with_no_parameter_runs_without_the_theory(tmp_path):
    study = white_noise(
        truth=Contaminated, functionals={"first": {"kind": "coefficient", "index": 0}}
    )
    row = run(study, tmp_path).summary().iloc[0]
    assert agrees(row.bias, 1.1 / 1.001 - 1, row.bias_se)
    assert row.shortfall_bias > 0.5
    assert np.isnan(row.efficient_variance)
    assert "has no `parameter`" in bvmjax.explain(study).predictions.note[0]


MODULE = """
import jax.numpy as jnp
from neighbour import POWER

def integrand(f, x):
    return jnp.minimum(f, 50.0) ** POWER
"""
STUDY = """
seed = 1
replications = 20
n = 100
theory_replications = 0
model.kind = "density"
truth = { kind = "linear_density", slope = 1 }
functionals.mine = { kind = "integral", integrand = "mine:integrand" }
methods.m = { prior = { kind = "histogram", size = 3 }, sampler = "exact" }
"""


def test_a_changed_module_is_noticed_on_resume(tmp_path):
    files = {"mine.py": MODULE, "neighbour.py": "POWER = 2\n", "study.toml": STUDY}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    run(tmp_path / "study.toml", out := tmp_path / "out")
    before = snapshot(out)
    for name, old, new in ("mine", "50.0", "60.0"), ("neighbour", "2", "3.0"):
        (path := tmp_path / f"{name}.py").write_text(files[path.name].replace(old, new))
        with pytest.raises(bvmjax.StudyError, match=f"your module '{name}' has changed"):
            run(tmp_path / "study.toml", out, replications=30)
        path.write_bytes(files[path.name].replace("\n", "\r\n").encode())
    assert {k: v for k, v in snapshot(out).items() if k.name != ".lock"}.items() <= before.items()
    assert run(tmp_path / "study.toml", out, replications=30).missing == 0
    assert "neighbour" not in sys.modules

    shutil.move(out, tmp_path / "elsewhere")
    (tmp_path / "mine.py").unlink()
    assert bvmjax.Results(tmp_path / "elsewhere").summary().replications[0] == 30


def test_a_changed_object_is_noticed_on_resume(tmp_path):
    def study(decay):
        prior = priors.GaussianSieve(decay, 5)
        return white_noise(replications=9, theory_replications=0, methods={"m": {"prior": prior}})

    run(study(0.3), tmp_path)
    with pytest.raises(bvmjax.StudyError, match="give other values for method 'm'"):
        run(study(0.31), tmp_path)
    assert run(study(0.3), tmp_path, replications=12).missing == 0


def branching(f):
    return f.values[0] if f.values[0] > 0 else 0.0


def own(prior, **keys):
    return {"methods": {"m": {"prior": prior, **keys}}}


MISTAKES = [
    (lambda: white_noise(model=python("absent:Model")), "model: cannot load absent:Model"),
    (lambda: white_noise(model=python("math:absent")), "math defines no absent"),
    (lambda: white_noise(model={"kind": "python"}), "model.target: is missing"),
    (lambda: white_noise(model=Tight(1.0)), "gives a Tight; it must be a core.AbstractModel"),
    (lambda: white_noise(model=python(Blurred, decy=1)), "cannot make .*Blurred.*decy"),
    (lambda: white_noise(model=python(Blurred(), decay=1)), "already made; remove decay"),
    (lambda: white_noise(truth=jnp.ones(3)), "truth: .*must be a core.AbstractSequence"),
    (lambda: density(truth=lambda x: x - 0.5), "truth: .*nowhere negative"),
    (lambda: density(truth=core.StepDensity(jnp.ones(2))), "add up to 1"),
    (
        lambda: density(functionals={"f": lambda f: f(jnp.ones(2))}),
        r"functionals.f: .*shape \(2,\)",
    ),
    (lambda: white_noise(functionals={"f": branching}), "test_user_objects.py, line"),
    (lambda: density(functionals={"f": integral(lambda f: f)}), "functionals.f: .*argument"),
    (lambda: density(functionals={"f": integral(lambda f, x: jnp.log(-f))}), "not a number"),
    (
        lambda: density(functionals={"f": integral(lambda f, x: jnp.where(x < 0.25, f, 0))}),
        "too rough in x",
    ),
    (lambda: white_noise(functionals={"f": integral(jnp.hypot)}), "does not fit the model"),
    (lambda: white_noise(**own(Tight(1.0))), "methods.m: .*log-likelihood cannot be evaluated"),
    (lambda: location_study(**own(Tight(1.0), sampler="exact")), "needs a conjugate prior"),
    (
        lambda: density(
            functionals={"f": lambda f: jnp.var(f.weights * len(f.weights))}, **own(poisson())
        ),
        "changes when zeros pad",
    ),
    (lambda: location_study(n=1e9), "n must be at most 1e8"),
    (
        lambda: white_noise(model=Weibull(), truth=core.Coefficients(jnp.ones(2))),
        "methods.plain: .*too many values",
    ),
    (
        lambda: density(
            functionals={"f": lambda f: f.moment(1.0) ** 2}, **own(histogram(3), sampler="analytic")
        ),
        "'analytic' knows no cumulants of one of the functionals",
    ),
    (
        lambda: white_noise(
            functionals={"f": lambda f: f.inner(f) ** 2}, **own(sieve(), correction="recentre")
        ),
        "linear or quadratic",
    ),
]


@pytest.mark.parametrize(("study", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_in_a_users_object_is_named_and_nothing_is_written(tmp_path, study, message):
    with pytest.raises(bvmjax.StudyError, match=message):
        run(study(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def tree():
    with jax.enable_x64(True):
        counts = core.Counts(jnp.array([30.0, 10.0, 20.0]))
        draw = eqx.filter_jit(samplers.Independence(2000, thinning=2).sample)
        sample = draw(jax.random.key(0), models.Density(), priors.Histogram(3), counts)
    return bvmjax.to_datatree(sample, {"first": lambda f: f.weights[0]})


def test_draws_become_a_tree_of_chains(tree):
    weights = tree["posterior"]["weights"]
    assert weights.sizes == {"chain": 2, "draw": 1000, "weights_dim_0": 3}
    np.testing.assert_array_equal(tree["posterior"]["first"], weights[..., 0])
    attributes, law = tree["posterior"].attrs, stats.dirichlet([31, 11, 21])
    assert attributes["reliable"] == 1
    errors = np.sqrt(law.var() / attributes["ess_bulk"])
    assert agrees(weights.mean(["chain", "draw"]), law.mean(), errors)
    assert not agrees(weights.mean(["chain", "draw"]), law.mean()[::-1], errors)


def test_arviz_reads_the_tree(tree):
    import arviz

    table = arviz.summary(tree, round_to="none")
    assert list(table.index) == ["weights[0]", "weights[1]", "weights[2]", "first"]
    assert table.loc["first", "mean"] == pytest.approx(tree["posterior"]["first"].mean().item())
    assert table["r_hat"].max() < 1.01


def test_draws_under_a_random_size_have_its_posterior():
    prior = priors.RandomSize(priors.Histograms(), priors.SizeWeights([1, 1, 1]), 3)
    model, truth = models.Density(), truths.LinearDensity(1.0)
    counts = model.reduce(truth.experiment(40, prior.sizes).simulate(jax.random.key(1)), 1, 2, 3)
    sample = eqx.filter_jit(samplers.Exact(4000).sample)(jax.random.key(2), model, prior, counts)
    bins = bvmjax.to_datatree(sample)["posterior"]["bins"].to_numpy()[0]
    assert mean_agrees(bins[:, None] == [1, 2, 3], np.asarray(prior.size_posterior(counts)))
    assert not mean_agrees(bins[:, None] == [1, 2, 3], 1 / 3)
    with pytest.raises(ValueError, match="already use the name 'bins'"):
        bvmjax.to_datatree(sample, {"bins": lambda f: f.bins})
    with pytest.raises(TypeError, match="makes no draws"):
        samplers.Analytic().sample(jax.random.key(2), model, prior, counts)
