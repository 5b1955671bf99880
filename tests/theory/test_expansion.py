"""Geometries and automatic expansions, against closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bvmjax import core, functionals, models, theory, truths
from tests.checks import agrees, close, mean_agrees
from tests.custom import Blurred, PoissonRegression, Weibull, weibull_information

DENSITY, WHITE_NOISE = models.Density(), models.WhiteNoise()
SEEDS = st.integers(0, 2**32 - 1)


def histogram(seed, size=12):
    return core.StepDensity(jnp.asarray(np.random.default_rng(seed).dirichlet(np.full(size, 5.0))))


def signal(seed, size=9):
    return core.Coefficients(jnp.asarray(np.random.default_rng(seed).normal(size=size)))


# Each gives the influence function from x and f0(x), up to a constant.
EXAMPLES = {
    "4.1": (functionals.Moment(2.0), lambda x, f: x**2),
    "4.1, cdf": (functionals.Cdf(0.25), lambda x, f: 1.0 * (x < 0.25)),
    "4.2": (functionals.NegativeEntropy(), lambda x, f: np.log(f)),
    "4.3": (functionals.SquareRoot(), lambda x, f: f**-0.5 / 2),
    "4.4": (functionals.Power(3), lambda x, f: 3 * f**2),
    "integral": (functionals.Integral(lambda f, x: x * f**2), lambda x, f: 2 * x * f),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_influence_functions_of_a_smooth_density_are_the_closed_forms(example):
    functional, closed_form = EXAMPLES[example]
    x = (np.arange(2**15) + 0.5) / 2**15
    f = 0.5 + x
    geometry = DENSITY.geometry(truths.LinearDensity(1.0), 100, x.size)
    expansion = theory.expand(geometry, functional)
    expected = closed_form(x, f) - np.mean(f * closed_form(x, f))
    np.testing.assert_allclose(expansion.influence, expected, rtol=0, atol=1e-8)
    np.testing.assert_allclose(expansion.influence_at(x[::999]), expected[::999], rtol=0, atol=1e-8)
    assert expansion.efficient_variance == close(np.mean(f * expected**2), abs=1e-8)


@given(SEEDS)
def test_the_remainders_of_examples_4_1_to_4_4_are_the_closed_forms(seed):
    centre, other = histogram(seed), histogram(seed + 1, size=4)
    f0, f = 12 * np.asarray(centre.weights), 4 * np.repeat(other.weights, 3)
    geometry = DENSITY.geometry(centre, 100)
    for functional, terms in [
        (functionals.Moment(1.0), 0 * f),
        (functionals.NegativeEntropy(), f * np.log(f / f0)),
        (functionals.SquareRoot(), -((np.sqrt(f0) - np.sqrt(f)) ** 2) / (2 * np.sqrt(f0))),
        (functionals.Power(3), (f - f0) ** 3 + 3 * f0 * (f - f0) ** 2),
    ]:
        expansion = theory.expand(geometry, functional)
        tilde, b = expansion.density_remainders(other)
        assert tilde == close(terms.mean(), abs=1e-12)
        influence = np.asarray(expansion.influence)
        expected = np.mean(((f - f0) / f0 - np.log(f / f0)) * influence * f0)
        assert b == close(expected, abs=1e-12)
        assert expansion.remainder(other) == close(tilde + b, abs=1e-12)


@given(SEEDS)
def test_the_squared_norm_has_the_expansion_of_section_3(seed):
    centre, other = signal(seed), signal(seed + 1)
    geometry = WHITE_NOISE.geometry(centre, 50)
    first, second = (theory.expand(geometry, functionals.SquaredNorm(), order) for order in (1, 2))
    np.testing.assert_allclose(second.influence, 2 * centre.values, rtol=1e-14)
    np.testing.assert_allclose(second.second_order(other.values), 2 * other.values, rtol=1e-14)
    assert second.remainder(other) == close(0, abs=1e-12)
    assert first.remainder(other) == close(np.sum((other.values - centre.values) ** 2))

    noise = np.random.default_rng(seed).normal(size=9)
    y = centre.values + noise / 50**0.5
    statistic = core.GaussianCoordinates(jnp.full(9, 50.0), 50 * y)
    np.testing.assert_allclose(geometry.noise(statistic), noise, atol=1e-12)
    assert geometry.process(other.values, statistic) == close(other.values @ noise)
    assert geometry.remainder(other, statistic) == close(0, abs=1e-10)
    assert second.centring(statistic) == close(y @ y)
    assert second.local_variance(statistic) == close(np.sum((centre.values + y) ** 2))
    assert first.local_variance(statistic) == first.efficient_variance


@pytest.mark.parametrize("n", [40, 10**15])
def test_the_lan_expansion_of_a_density_is_4_1(n):
    centre = histogram(1)
    p, rng = np.asarray(centre.weights), np.random.default_rng(2)
    geometry, local = DENSITY.geometry(centre, n), rng.normal(size=12)
    counts = core.Counts(jnp.asarray(rng.multinomial(n, p), float))
    centred = local - p @ local
    assert geometry.norm(local) == close(np.sqrt(p @ centred**2))
    empirical = (np.asarray(counts.counts) - n * p) @ centred / n**0.5
    assert geometry.process(local, counts) == close(empirical, abs=1e-6)
    assert geometry.inner(geometry.noise(counts), local) == close(empirical, abs=1e-6)
    # R_n is minus n times the cumulants of h from the third on.
    step = centred / n**0.5
    expected = p @ centred**2 / 2 - n * np.log1p(p @ (special.expm1(step) - step))
    remainder = geometry.remainder(geometry.point(local / n**0.5), counts)
    assert remainder == close(expected, abs=1e-6)
    assert abs(remainder) < 1 / n**0.5 + 1e-6


def gini(density):
    cumulative = jnp.cumsum(density.weights) - density.weights / 2
    return jnp.mean(cumulative * (1 - cumulative)) / density.moment(1.0)


def softened_peak(sequence):
    return jax.nn.logsumexp(sequence.values) * jnp.tanh(sequence.values[0])


@given(SEEDS)
@pytest.mark.parametrize(
    ("model", "make", "functional"),
    [(DENSITY, histogram, gini), (WHITE_NOISE, signal, softened_peak)],
)
def test_functionals_with_no_closed_form_match_finite_differences(model, make, functional, seed):
    geometry = model.geometry(make(seed), 100)
    expansion = theory.expand(geometry, functional, order=2)
    g, h = np.random.default_rng(seed).normal(size=(2, geometry.origin.size))

    def at(direction):
        return functional(geometry.point(1e-4 * direction))

    assert geometry.inner(expansion.influence, h) == close((at(h) - at(-h)) / 2e-4, abs=1e-6)
    mixed = (at(g + h) - at(g - h) - at(h - g) + at(-g - h)) / 4e-8
    assert geometry.inner(expansion.second_order(g), h) == close(mixed, abs=1e-4)
    assert geometry.inner(g, expansion.second_order(h)) == close(mixed, abs=1e-4)
    assert abs(expansion.remainder(geometry.point(1e-3 * h))) < 1e-7


def test_a_separated_model_has_the_efficient_information_of_remark_1():
    x = jnp.linspace(0, 2, 30)
    geometry = PoissonRegression(x).geometry(core.Coefficients(jnp.array([0.2, 0.5])), 30)
    means = np.exp(0.2 + 0.5 * x)
    gamma, information = theory.separate(geometry, 1)
    assert gamma == close([means @ x / means.sum()], rel=1e-10)
    assert information == close(np.mean(means * (x - gamma[0]) ** 2), rel=1e-10)
    slope = theory.expand(geometry, functionals.Coefficient(1))
    np.testing.assert_allclose(slope.influence, np.array([-gamma[0], 1]) / information)


def test_the_simulated_geometry_of_a_users_model_is_its_fisher_information():
    model, truth = Weibull(), core.Coefficients(jnp.log(jnp.array([3.0, 0.7])))
    geometry = model.geometry(truth, 200)
    information = jax.vmap(geometry.metric)(jnp.eye(2))
    # Each entry is the mean of a million curvatures, whose sd is at most 4.
    assert agrees(information, weibull_information(0.7), 4e-3)
    assert not agrees(information, weibull_information(0.75), 4e-3)

    expansion = theory.expand(geometry, functionals.Coefficient(0))
    times = model.experiment(truth, 50_000, ()).simulate(jax.random.key(1)).values
    influence = expansion.influence_at(times)
    assert mean_agrees(influence, 0)
    assert mean_agrees(influence**2, np.linalg.inv(weibull_information(0.7))[0, 0])
    assert not mean_agrees(influence**2, 1 / weibull_information(0.7)[0, 0])


def test_a_functional_that_the_likelihood_does_not_identify_has_no_influence_function():
    class OnlyTheSum(models.AbstractIndependent):
        def draw(self, key, parameter):
            return parameter["a"] + parameter["b"] + jax.random.normal(key)

        def log_density(self, parameter, y):
            return -((y - parameter["a"] - parameter["b"]) ** 2) / 2

    geometry = OnlyTheSum().geometry({"a": jnp.array(1.0), "b": jnp.array(2.0)}, 1000)
    total = theory.expand(geometry, lambda p: (p["a"] + p["b"]) ** 2)
    assert total.efficient_variance == close(36)
    assert np.isnan(theory.expand(geometry, lambda p: p["a"]).efficient_variance)


@pytest.mark.parametrize(
    ("model", "make"),
    [
        (WHITE_NOISE, lambda x: core.Coefficients(x)),
        (DENSITY, lambda x: core.StepDensity(x / x.sum())),
        (Blurred(0.1), lambda x: core.Coefficients(x)),
    ],
    ids=["white noise", "density", "a user's"],
)
def test_an_expansion_takes_memory_linear_in_its_coordinates(model, make):
    def functional(parameter):
        (values,) = jax.tree.leaves(parameter)
        return jnp.log(jnp.sum(values**2 * jnp.roll(values, 1)))

    def expanded(x):
        expansion = theory.expand(model.geometry(make(x), 10**6), functional, order=2)
        return expansion.second_order(expansion.influence), expansion.efficient_variance

    x = jnp.linspace(1, 2, 100_000)
    compiled = jax.jit(expanded).lower(x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200 * x.nbytes
    assert all(np.isfinite(each).all() for each in compiled(x))


def test_a_large_users_model_is_solved_with_no_matrix():
    geometry = Blurred(0.25).geometry(core.PowerLaw(1.0), 1000, 700)
    expansion = theory.expand(geometry, functionals.SquaredNorm())
    np.testing.assert_allclose(expansion.influence, 2 * np.arange(1.0, 701) ** -0.5, rtol=1e-8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DENSITY.geometry(truths.LinearDensity(1.0), 10), "no size of its own"),
        (lambda: DENSITY.geometry(histogram(0), 0), "n must be positive"),
        (lambda: DENSITY.geometry(histogram(0), 9).tangent(histogram(0, 5)), "must divide"),
        (lambda: theory.expand(DENSITY.geometry(histogram(0), 9), gini, 3), "1 or 2"),
        (lambda: theory.separate(DENSITY.geometry(histogram(0), 9), 0), "not free"),
        (lambda: theory.separate(WHITE_NOISE.geometry(signal(0), 9), 9), "between 0 and 8"),
        (
            lambda: theory.expand(WHITE_NOISE.geometry(signal(0), 9), softened_peak, 2).path(
                signal(1), 1.0
            ),
            "needs the statistic",
        ),
    ],
)
def test_a_misuse_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
