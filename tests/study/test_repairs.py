"""The repairs, each beside a closed form or a brute-force computation."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bvmjax
from bvmjax import core, functionals, models, priors, samplers, theory, truths
from tests.checks import SIGNIFICANCE, agrees, mean_agrees
from tests.studies import autoregression, density, histogram, run, sieve, steps, white_noise

KEY = jax.random.key(9)


def same_law(first, second):
    return stats.ks_2samp(np.asarray(first), np.asarray(second)).pvalue > SIGNIFICANCE


def is_nominal(row):
    return agrees(row.coverage, 0.95, np.sqrt(0.95 * 0.05 / row.replications))


def test_tempered_rescaled_and_one_step_intervals_are_those_of_the_closed_form(tmp_path):
    n, size, power, plain = 200, 30, 0.3, {"prior": sieve(decay=0.8, size=30)}
    methods = {
        "tempered": plain | {"tempering": power},
        "rescaled": plain | {"tempering": power, "correction": "rescale"},
        "one step": plain | {"correction": "one_step"},
    }
    linear = {"psi": {"kind": "linear_sequence", "decay": 0.7}}
    results = run(
        white_noise(n=n, functionals=linear, methods=methods, replications=8000), tmp_path
    )
    summary, rows = results.summary().set_index("method"), results.rows().set_index("replication")

    k, z = np.arange(1, size + 1), stats.norm.ppf(0.975)
    slopes, signal = k**-0.7, k**-results.study.truth.decay
    weights = power * n / (power * n + k**1.6)
    sd = np.sqrt(np.sum(slopes**2 * weights / (power * n)))
    y = bvmjax.replay(tmp_path, 5, method="tempered").data.y
    bias = slopes * weights @ signal - summary.true_value.iloc[0]
    spread = np.linalg.norm(slopes * weights) / n**0.5
    for name, width in ("tempered", z * sd), ("rescaled", z * sd * power**0.5):
        ends = rows[rows.method == name].loc[5, ["lower_0.95", "upper_0.95"]]
        assert list(ends) == pytest.approx(slopes * weights @ y + np.array([-1, 1]) * width, 1e-9)
        exact = np.diff(stats.norm.cdf([-width, width], bias, spread))[0]
        assert agrees(summary.coverage[name], exact, summary.coverage_se[name])
        assert summary.predicted_coverage[name] == pytest.approx(exact)
    assert not is_nominal(summary.loc["rescaled"])

    # The correction takes in the coefficients that the prior leaves out.
    corrected = summary.loc["one step"]
    assert corrected.posterior_sd == pytest.approx(np.sqrt(special.zeta(1.4) / n), 1e-4)
    assert is_nominal(corrected)
    assert agrees(corrected.bias, 0, corrected.bias_se)
    assert corrected.bvm_distance < 1e-3
    assert corrected.efficient_length == pytest.approx(corrected.length)
    assert agrees(corrected.efficient_coverage, 0.95, corrected.efficient_coverage_se)


def test_one_step_repairs_proposition_2(tmp_path):
    prior = {"kind": "histogram", "rate": 5, "dyadic": True}
    methods = {"plain": {"prior": prior}, "repaired": {"prior": prior, "correction": "one_step"}}
    rough = {"rough": {"kind": "haar_series", "alpha": 0.25}}
    study = density(n=1e5, functionals=rough, methods=methods, replications=6000)
    plain, repaired = (row for _, row in run(study, tmp_path).summary().iterrows())
    assert agrees(plain.coverage, 0.200, np.sqrt(0.16 / 3000 + 0.16 / 6000))
    assert is_nominal(repaired)
    assert repaired.failed == 0
    variance = repaired.efficient_variance
    assert repaired.posterior_sd == pytest.approx(np.sqrt(variance / 1e5), 1e-3)
    assert agrees(repaired.empirical_sd, repaired.posterior_sd, repaired.empirical_sd_se)


def test_for_a_linear_functional_it_is_the_bootstrap_of_single_observations(tmp_path):
    n, count, rng = 25, 4000, np.random.default_rng(0)
    methods = {"m": {"prior": histogram(2), "correction": "one_step"}}
    square = {"square": {"kind": "moment", "order": 2}}
    study = density(n=n, functionals=square, methods=methods, theory_replications=0)
    rows = run(study, tmp_path, replications=count).rows()

    values = (np.sqrt(0.25 + 2 * rng.random((count, n))) - 0.5) ** 2
    draws = values @ rng.dirichlet(np.ones(n), 4000).T
    assert same_law(rows["mean"], values.mean(axis=1))
    assert same_law(rows.sd, values.std(axis=1) / np.sqrt(n + 1))
    assert same_law(rows["upper_0.95"], np.quantile(draws, 0.975, axis=1))
    assert not same_law(rows.sd, values.std(axis=1, ddof=1) / np.sqrt(n))


def weighted_square(f, x):
    return x * f**2


@pytest.mark.parametrize(
    ("prior", "sampler"),
    [
        (priors.Histogram(3), samplers.Exact(4000)),
        (priors.Histogram(3), samplers.Independence(4000, thinning=4)),
        (
            priors.RandomSize(priors.Histograms(), priors.SizeWeights([0, 1, 0.5]), 3),
            samplers.Exact(4000),
        ),
    ],
    ids=["exact", "chain", "random size"],
)
def test_for_a_density_the_draws_are_those_of_the_definition(prior, sampler):
    prior = jax.tree.map(lambda x: jnp.asarray(x, float), prior)
    rng, model, finer = np.random.default_rng(1), models.Density(), (128, 192)
    x = rng.beta(1.3, 1, 40)
    counts, _ = np.histogram(x, models.partitions.common_edges(finer))
    data = models.BinnedSample(jnp.asarray(counts, float), finer)
    statistic, psi = model.reduce(data, *prior.sizes), core.Integral(weighted_square, 1)
    corrected = theory.one_step(model, prior, psi, data, refinement=64)
    ours, plain = jax.jit(lambda: sampler(KEY, model, prior, statistic, [corrected, psi]))()

    def by_hand(size):
        bins = np.floor(x * size).astype(int)
        f = size * rng.dirichlet(1 + np.bincount(bins, minlength=size))
        value = np.mean((np.arange(size) + 0.5) / size * f**2)
        return value + rng.dirichlet(np.ones(x.size)) @ (2 * x * f[bins] - 2 * value)

    chances = prior.size_posterior(statistic) if len(prior.sizes) > 1 else [1.0]
    theirs = list(map(by_hand, rng.choice(prior.sizes, 8000, p=np.asarray(chances))))
    assert same_law(ours.marginal.draws, theirs)
    assert not same_law(plain.marginal.draws, theirs)


def test_in_white_noise_the_draws_are_those_of_the_definition():
    rng, n, model, prior = (
        np.random.default_rng(2),
        20.0,
        models.WhiteNoise(),
        priors.GaussianSieve(1.0, 3),
    )
    y = rng.normal(0.6, 0.3, 6)
    data = core.GaussianCoordinates(jnp.full(6, n), jnp.asarray(n * y))

    def neighbours(f):
        return jnp.sum(f.head(7)[1:] * f.head(6))

    corrected = theory.one_step(model, prior, neighbours, data, refinement=2)
    statistic, sampler = model.reduce(data, 3), samplers.Exact(4000)
    ours, plain = jax.jit(lambda: sampler(KEY, model, prior, statistic, [corrected, neighbours]))()
    weights = n / (n + np.arange(1, 4) ** 2)
    f = np.pad(rng.normal(weights * y[:3], np.sqrt(weights / n), (8000, 3)), ((0, 0), (1, 4)))
    slopes, f = f[:, :-2] + f[:, 2:], f[:, 1:-1]
    noisy = y + rng.normal(size=f.shape) / n**0.5
    theirs = np.sum(f[:, 1:] * f[:, :-1], axis=1) + np.sum(slopes * (noisy - f), axis=1)
    assert same_law(ours.marginal.draws, theirs)
    assert not same_law(plain.marginal.draws, theirs)


def test_a_study_refines_its_counts_for_an_influence_function_that_varies_within_bins(tmp_path):
    methods = {name: {"prior": histogram(8), "correction": name} for name in ("none", "one_step")}
    psi = {"psi": {"kind": "integral", "integrand": weighted_square}}
    study = density(n=1e6, functionals=psi, methods=methods, draws=200, theory_replications=0)
    results = run(study, tmp_path, replications=100)
    plain, corrected = (row for _, row in results.summary().iterrows())
    # What is left is the second-order term, the integral of x (f0 - its histogram)^2.
    assert agrees(corrected.bias, -1 / (24 * 64), corrected.bias_se)
    assert not agrees(plain.bias, -1 / (24 * 64), plain.bias_se)
    assert (
        results.rows()
        .pivot(index="replication", columns="method", values="mean")
        .corr()
        .min(axis=None)
        > 0.9
    )


class Poisson(models.AbstractIndependent):
    def draw(self, key, parameter):
        return jax.random.poisson(key, jnp.exp(parameter.values[0])).astype(float)

    def log_density(self, parameter, observation):
        return observation * parameter.values[0] - jnp.exp(parameter.values[0])


def test_in_a_users_model_tempering_and_one_step_match_a_grid_and_the_bootstrap():
    rng, model, prior = np.random.default_rng(3), Poisson(), priors.GaussianSieve(0.0, 1)
    y = rng.negative_binomial(1, 0.2, 60).astype(float)
    data = core.Observations(jnp.asarray(y))

    def rate(f):
        return jnp.exp(f.values[0])

    given = samplers.temper(model, data, 0.1), [rate, theory.one_step(model, prior, rate, data)]
    sampler = samplers.Independence(4000, thinning=4)
    tempered, corrected = jax.jit(lambda: sampler(KEY, model, prior, *given))()
    grid = np.linspace(-2, 4, 6001)
    for power, agree in (0.1, True), (0.2, False):
        chances = special.softmax(power * (y.sum() * grid - y.size * np.exp(grid)) - grid**2 / 2)
        assert same_law(tempered.marginal.draws, np.exp(rng.choice(grid, 8000, p=chances))) == agree
    assert same_law(corrected.marginal.draws, rng.dirichlet(np.ones(60), 8000) @ y)


def test_in_a_regression_one_step_is_centred_on_least_squares_and_rescale_undoes_tempering(
    tmp_path,
):
    plain = {"prior": {"kind": "muller_norets"}}
    study = {
        "seed": 1,
        "replications": 40,
        "n": 400,
        "draws": 400,
        "theory_replications": 0,
        "model": {"kind": "student_t_location", "nu": 4},
        "truth": {"kind": "skew_t_location", "nu": 4, "local_skew": 10},
        "functionals": {"mean": {"kind": "coefficient", "index": 0}},
        "methods": {
            "plain": plain,
            "one step": plain | {"correction": "one_step"},
            "rescaled": plain | {"tempering": 0.25, "correction": "rescale"},
        },
    }
    by_method = dict(list(run(study, tmp_path).rows().groupby("method")))
    plain, corrected, rescaled = (by_method[name].reset_index() for name in study["methods"])
    assert mean_agrees(corrected["mean"] - corrected.estimate, 0)
    assert not mean_agrees(plain["mean"] - plain.estimate, 0)
    assert mean_agrees(corrected.sd / corrected.estimate_se, 1)
    assert mean_agrees(rescaled.sd / plain.sd, 1)


@given(st.floats(0.01, 0.99), st.integers(0, 2**32 - 1))
def test_the_tempered_evidence_is_the_ratio_of_beta_functions(power, seed):
    x, sizes = np.random.default_rng(seed).beta(2, 1, 30), range(1, 9)
    counts = [np.bincount((x * k).astype(int), minlength=k) for k in sizes]
    prior = priors.RandomSize(priors.Histograms(0.5), priors.SizeWeights([1] * 8), 8)
    statistic = core.Counts(jnp.asarray(np.concatenate(counts), float))
    logs = [
        power * 30 * np.log(k)
        + np.sum(special.gammaln(0.5 + power * each) - special.gammaln(0.5))
        + (special.gammaln(k / 2) - special.gammaln(k / 2 + power * 30))
        for k, each in zip(sizes, counts, strict=True)
    ]
    found = prior.size_posterior(samplers.temper(models.Density(), statistic, power))
    np.testing.assert_allclose(found, special.softmax(logs), rtol=1e-8)


def test_a_mixture_and_draws_are_rescaled_about_their_mean():
    model, prior = models.Density(), priors.RandomSize(priors.Histograms(), priors.Poisson(5), 16)
    data = truths.LinearDensity(1.0).experiment(2000, prior.sizes).simulate(KEY)
    statistic, levels = model.reduce(data, *prior.sizes), jnp.array([0.02, 0.6])
    for sampler in samplers.Analytic(), samplers.Exact(200):
        (found,) = jax.jit(sampler.__call__)(
            KEY, model, prior, statistic, [functionals.Moment(1.0)]
        )
        law, shrunk = found.marginal, samplers.rescale(found.marginal, 0.25)
        gaps = [each.quantile(levels) - law.mean for each in (law, shrunk)]
        np.testing.assert_allclose(gaps[1], gaps[0] / 2, rtol=1e-5)
        assert (shrunk.mean, shrunk.sd) == (law.mean, law.sd / 2)


@pytest.mark.parametrize(
    ("study", "method"),
    [
        (white_noise(n=1e4), {"prior": sieve(), "correction": "recentre"}),
        (density(n=1e6), {"prior": histogram(100)}),
        (density(n=1e5), {"prior": {"kind": "riemann_liouville", "alpha": 1, "grid": 32}}),
        (
            autoregression(n=4000, functionals={"f": {"kind": "weighted_norm", "weight": "truth"}}),
            {"prior": steps(size=40)},
        ),
    ],
    ids=["white noise", "histogram", "process", "autoregression"],
)
def test_every_model_is_tempered_as_predicted(study, method, tmp_path):
    methods = {"m": method | {"tempering": 0.4}}
    study = study | {"methods": methods, "replications": 200, "theory_replications": 20}
    results = run(study, tmp_path)
    row, (forecast,) = results.summary().iloc[0], results.manifest["theory"]["m"].values()
    ((_, bias, posterior_sd, sampling_sd, _),) = forecast[row.functional]["predictions"]
    assert agrees(row.bias, bias, row.bias_se)
    assert agrees(row.empirical_sd, sampling_sd, row.empirical_sd_se)
    assert row.posterior_sd == pytest.approx(posterior_sd, 0.02)
    assert row.posterior_sd > 1.4 * row.empirical_sd


def test_a_calibration_is_of_the_posterior_without_repairs(tmp_path):
    method = {"prior": sieve(size=40), "tempering": 0.1, "correction": "one_step"}
    tables = [
        bvmjax.calibrate(white_noise(methods={"m": each}), tmp_path / name, progress=False)
        for name, each in [("repaired", method), ("plain", {"prior": method["prior"]})]
    ]
    pd.testing.assert_frame_equal(*tables)


def method(**keys):
    return {"methods": {"m": {"prior": {"kind": "muller_norets"}} | keys}}


REGRESSION = {
    "model": {"kind": "weibull_regression"},
    "truth": {"kind": "weibull_regression", "beta": [1], "shape": 1},
    "functionals": {"b": {"kind": "coefficient", "index": 0}},
}


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (white_noise(**method(prior=sieve(), tempering=0)), "tempering: must be greater"),
        (white_noise(**method(prior=sieve(), tempering=1.5)), "tempering: must be less"),
        (
            autoregression(**method(prior=steps(size=4), correction="one_step")),
            "needs independent observations",
        ),
        (white_noise(**REGRESSION, **method(correction="one_step"), n=2e6), "at most 1e6"),
        (
            white_noise(**REGRESSION, **method(augment=True, sampler="latent", tempering=0.5)),
            "cannot temper",
        ),
        (
            white_noise(
                functionals={"f": {"kind": "linear_sequence", "decay": 0.4}},
                **method(prior=sieve(), correction="one_step"),
            ),
            "efficient variance is finite",
        ),
    ],
)
def test_a_repair_that_cannot_work_is_refused(study, message, tmp_path):
    with pytest.raises(bvmjax.StudyError, match=message):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()
