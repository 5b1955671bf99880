"""Whole studies against simulations that share no code with bvmjax.

The tables are those of an independent NumPy simulation. The other parameters are checked against
closed forms and against the simulations in this file.
"""

import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.checks import agrees, matches
from tests.oracles import INTEGRANDS
from tests.studies import density, histogram, run, sieve, white_noise

slow = pytest.mark.verify

WHITE_NOISE_METHODS = {
    "plain": {"prior": sieve()},
    "recentred": {"prior": sieve(), "correction": "recentre"},
    "smooth": {"prior": sieve(decay=0.45), "correction": "recentre"},
    "uniform": {"prior": sieve("uniform", 0.45, bound=17), "correction": "recentre"},
}
# For each n: coverage and bias of those methods in 20,000 replications, the posterior sd of the
# first, and the unit of the last digit of the biases.
WHITE_NOISE_TABLE = {
    10**3: ([0.173, 0.938, 0.909, 0.947], [0.2546, -0.0334, -0.0558, -0.0236], 0.0908, 1e-4),
    10**4: ([0, 0.949, 0.920, 0.951], [0.2109, -0.0061, -0.0156, -0.0047], 0.02855, 1e-4),
    10**5: ([0, 0.954, 0.905, 0.954], [0.17255, -0.00115, -0.00588, -0.00091], 0.00897, 1e-5),
}
# For each n: bins, coverage, bias and posterior sd of the negative entropy in 3,000 replications.
HISTOGRAM_TABLE = {
    10**6: (5, 0, -1.811e-3, 2.78e-4),
    10**8: (29, 0.529, -5.35e-5, 2.83e-5),
    10**10: (188, 0.927, -1.19e-6, 2.83e-6),
    10**12: (1309, 0.945, -3.7e-8, 2.83e-7),
}


@pytest.mark.parametrize(
    ("n", "sampler", "replications"),
    [
        (10**3, "auto", 20_000),
        (10**3, "exact", 1500),
        (10**4, "auto", 10_000),
        pytest.param(10**5, "auto", 20_000, marks=slow),
        pytest.param(10**3, "nuts", 200, marks=slow),
    ],
)
def test_the_white_noise_table(tmp_path, n, sampler, replications):
    methods = {name: method | {"sampler": sampler} for name, method in WHITE_NOISE_METHODS.items()}
    summary = run(white_noise(n=n, replications=replications, methods=methods), tmp_path).summary()
    coverage, bias, posterior_sd, bias_unit = WHITE_NOISE_TABLE[n]
    assert set(summary.sampler) == {"analytic" if sampler == "auto" else sampler}
    assert not summary.failed.any()
    assert summary.true_value[0] == pytest.approx(1.88223, abs=5e-6)
    assert matches(summary, coverage, bias, 20_000, bias_unit)
    assert not matches(summary, coverage[::-1], bias[::-1], 20_000, bias_unit)
    if n >= 10**4:
        np.testing.assert_allclose(summary.predicted_coverage, coverage, atol=0.02)
        np.testing.assert_allclose(summary.predicted_coverage, summary.coverage, atol=0.02)
    assert agrees(
        summary.posterior_sd[0],
        posterior_sd,
        summary.posterior_sd_se[0],
        rounding=posterior_sd / 1000,
    )


@pytest.mark.parametrize(
    ("sampler", "replications"),
    [("auto", 20_000), ("exact", 1500), pytest.param("nuts", 100, marks=slow)],
)
def test_the_far_tail_case(tmp_path, sampler, replications):
    methods = {"tight": {"prior": sieve("uniform", 0.45, bound=0.5), "sampler": sampler}}
    summary = run(white_noise(replications=replications, methods=methods), tmp_path).summary()
    assert not summary.failed.any()
    assert matches(summary, 0, -0.9071, 20_000, 1e-4)
    assert not matches(summary, 0, -0.9171, 20_000, 1e-4)


@pytest.mark.parametrize(
    ("n", "sampler", "replications"),
    [
        *((n, "auto", 3000) for n in HISTOGRAM_TABLE),
        (10**8, "exact", 3000),
        pytest.param(10**12, "exact", 1000, marks=slow),
        pytest.param(10**8, "nuts", 500, marks=slow),
    ],
)
def test_the_histogram_table(tmp_path, n, sampler, replications):
    methods = {"rule": {"prior": histogram({"power": 0.5, "log_power": -2}), "sampler": sampler}}
    results = run(density(n=n, replications=replications, methods=methods), tmp_path)
    summary = results.summary()
    bins, coverage, bias, posterior_sd = HISTOGRAM_TABLE[n]
    assert results.manifest["sizes"] == {str(n): [bins]}
    assert summary.true_value[0] == pytest.approx(0.04279164, abs=5e-9)
    assert not summary.failed.any()
    assert matches(summary, coverage, bias, 3000)
    assert summary.predicted_coverage[0] == pytest.approx(coverage, abs=0.02)
    predicted = summary.predicted_coverage[0]
    assert agrees(summary.coverage, predicted, np.sqrt(predicted * (1 - predicted) / replications))
    assert not matches(summary, coverage, bias + posterior_sd / 2, 3000)
    assert agrees(
        summary.posterior_sd, posterior_sd, summary.posterior_sd_se, rounding=posterior_sd / 500
    )


def test_gaussian_sieves_match_closed_forms_at_other_parameters(tmp_path):
    study = white_noise(
        seed=2,
        n=[400, 1e15],
        replications=20_000,
        levels=[0.8],
        truth={"kind": "power_sequence", "decay": 2.2, "scale": -0.7},
        functionals={
            "norm": {"kind": "squared_norm"},
            "line": {"kind": "linear_sequence", "decay": 3},
        },
        methods={"m": {"prior": sieve(decay=2, size=60), "correction": "recentre"}},
    )
    summary = run(study, tmp_path).summary().set_index(["functional", "n"])
    k = np.arange(1.0, 61)
    signal = -0.7 * k**-2.2
    for n in 400, 10**15:
        w = n * k**-4 / (1 + n * k**-4)
        bias = np.sum(w**2 * (signal**2 + 1 / n) + w / n) - 2 * 60 / n - 0.49 * special.zeta(4.4)
        norm, line = summary.loc["norm", n], summary.loc["line", n]
        assert agrees(norm.bias, bias, norm.bias_se)

        bias = (w * signal) @ k**-3 + 0.7 * special.zeta(5.2)
        sampling_sd, posterior_sd = np.sqrt(w**2 @ k**-6 / n), np.sqrt(w @ k**-6 / n)
        half = stats.norm.ppf(0.9) * posterior_sd
        coverage = np.diff(stats.norm(bias, sampling_sd).cdf([-half, half]))
        assert agrees(line.coverage, coverage, line.coverage_se)
        assert not agrees(line.coverage, coverage + 0.03, line.coverage_se)
        assert agrees(line.empirical_sd, sampling_sd, line.empirical_sd_se)
        assert line.length == pytest.approx(2 * half, rel=1e-6)


def coverage_and_bias(draws, true_value):
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1, method="weibull")
    return np.mean((lower <= true_value) & (true_value <= upper)), draws.mean() - true_value


def test_small_histogram_studies_match_a_numpy_simulation(tmp_path):
    n, bins, replications, rng = 60, 12, 2000, np.random.default_rng(0)
    study = density(
        n=n,
        replications=replications,
        truth={"kind": "sine_density", "amplitude": 2},
        functionals={"root": {"kind": "square_root"}, "cube": {"kind": "power", "exponent": 3}},
        methods={"m": {"prior": histogram(bins, concentration={"scale": 3, "decay": 2})}},
    )
    summary = run(study, tmp_path).summary().set_index("functional")

    def f(x):
        return np.exp(2 * np.sin(2 * np.pi * x)) / special.i0(2)

    cells = [integrate.quad(f, j / bins, (j + 1) / bins)[0] for j in range(bins)]
    counts = rng.multinomial(n, cells, replications)
    heights = bins * np.array([rng.dirichlet(row + 3 / bins**2, 199) for row in counts])
    for name in study["functionals"]:
        true_value = integrate.quad(lambda x, name=name: INTEGRANDS[name](f(x)), 0, 1)[0]
        coverage, bias = coverage_and_bias(INTEGRANDS[name](heights).mean(axis=2), true_value)
        assert matches(summary.loc[name], coverage, bias, replications)
        assert not matches(summary.loc[name], coverage, -bias, replications)


@pytest.mark.parametrize(
    ("prior", "law"),
    [(sieve("laplace", 1.2, 6), stats.laplace()), (sieve("student", 1.2, 6, nu=1.5), stats.t(1.5))],
    ids=["laplace", "student"],
)
def test_heavy_tailed_sieves_match_a_simulation_on_a_grid(tmp_path, prior, law):
    n, replications, rng = 40, 2000, np.random.default_rng(1)
    study = white_noise(n=n, replications=replications, methods={"m": {"prior": prior}})
    summary = run(study, tmp_path).summary()
    draws = np.zeros((replications, 199))
    grid = np.linspace(-1.5, 2.5, 1001)
    for k in range(1, 7):
        observed = k**-0.9 + rng.normal(size=(replications, 1)) / np.sqrt(n)
        mass = special.softmax(law.logpdf(grid * k**1.2) - n * (grid - observed) ** 2 / 2, axis=1)
        draws += np.array([rng.choice(grid, 199, p=row) for row in mass]) ** 2
    coverage, bias = coverage_and_bias(draws, special.zeta(1.8))
    assert matches(summary, coverage, bias, replications)
    assert not matches(summary, coverage, 0.8 * bias, replications)


def test_a_functional_that_the_bins_resolve_is_calibrated_at_n_1e15(tmp_path):
    methods = {
        sampler: {"prior": histogram(12), "sampler": sampler, "interval": interval}
        for sampler, interval in [("analytic", "lower"), ("exact", "hpd")]
    }
    study = density(
        n=1e15,
        replications=4000,
        truth={"kind": "rough_density", "smoothness": 0.4},
        functionals={"third": {"kind": "cdf", "at": 1 / 3}},
        methods=methods,
    )
    summary = run(study, tmp_path).summary()
    sd = np.sqrt(summary.true_value * (1 - summary.true_value) / 1e15)
    assert agrees(summary.coverage, 0.95, summary.coverage_se)
    assert agrees(summary.bias, 0, summary.bias_se)
    assert agrees(summary.empirical_sd, sd, summary.empirical_sd_se)
    assert not agrees(summary.empirical_sd, 1.1 * sd, summary.empirical_sd_se)
