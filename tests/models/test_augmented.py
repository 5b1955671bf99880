"""The augmented model is a model, whatever its base and however its constant is found."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from bvmjax import core, models, truths
from bvmjax.samplers.targets import localised
from tests import semiparametric as own
from tests.checks import agrees, close, follows, follows_discrete

X = np.array([1.0, -1.3])
KEY = jax.random.key(0)


@functools.cache
def case(name):
    """An augmented model, theta, and the map from the line to an observation, with its slope."""
    line, half = (np.sinh, np.cosh), (np.exp, np.exp)
    base, theta, maps = {
        "location": (models.StudentTLocation(5.0), truths.SkewTLocation(5.0).parameter, line),
        "student": (
            models.StudentTRegression(),
            truths.SkewTRegression([1, 1], 2.5).parameter,
            line,
        ),
        "weibull": (
            models.WeibullRegression(),
            truths.WeibullRegression([1, 1], 0.5).parameter,
            half,
        ),
        "log-normal": (own.LogNormal(), own.values(0.5, -0.2), half),
    }[name]
    return models.augment(base, theta), theta, maps


def observed(model, y):
    return (X, y) if model.has_regressors else y


@jax.jit
def densities(model, parameter, y):
    return jnp.exp(jax.vmap(lambda each: model.log_density(parameter, observed(model, each)))(y))


def running_mass(name, delta, **changes):
    model, theta, (to_response, slope) = case(name)
    parameter = core.AugmentedParameter(theta, jnp.array(delta)[: len(model.kept)])
    t = np.linspace(-45, 15, 60_001)
    values = densities(dataclasses.replace(model, **changes), parameter, to_response(t)) * slope(t)
    masses = integrate.cumulative_simpson(np.asarray(values), x=t, initial=0)
    return parameter, to_response(t), masses


@pytest.mark.parametrize(
    ("name", "constant"),
    [
        ("location", "symmetry"),
        ("student", "symmetry"),
        ("weibull", "quadrature"),
        ("log-normal", "quadrature"),
    ],
)
@given(delta=st.tuples(st.floats(-0.6, 0.6), st.floats(-0.6, 0.6)))
def test_the_density_integrates_to_one(name, constant, delta):
    assert case(name)[0].constant == constant
    assert running_mass(name, delta)[2][-1] == close(1, abs=2e-6)


def test_without_its_constant_it_does_not_and_a_simulated_one_comes_near():
    # The simulated terms have a standard deviation under 1/2, and there are 2^14 of them.
    for constant in "symmetry", "latent":
        mass = running_mass("log-normal", (6.0, 0.0), constant=constant)[2][-1]
        assert agrees(mass, 1, 0.5 / 128) == (constant == "latent")


@pytest.mark.parametrize("name", ["location", "student", "weibull", "log-normal"])
def test_draws_and_predictive_probabilities_follow_the_density(name):
    model, (parameter, y, masses) = case(name)[0], running_mass(name, (0.7, -0.4))
    row = observed(model, 1.0)
    draws = model.response(
        jax.vmap(lambda k: model.redraw(k, parameter, row))(jax.random.split(KEY, 50_000))
    )
    assert follows(draws, lambda x: np.interp(x, y, masses))
    assert not follows(draws, lambda x: np.interp(x, y, running_mass(name, (0.0, 0.0))[2]))

    places = np.searchsorted(masses.clip(max=0.9995), [0.001, 0.2, 0.5, 0.8, 0.999])
    below = jax.jit(jax.vmap(lambda each: model.cdf(parameter, observed(model, each))))(y[places])
    assert below == close(masses[places], abs=2e-6)
    x = X if model.has_regressors else None
    simulated = model.probability(KEY, parameter, lambda each: each <= y[places[1]], x, 40_000)
    assert agrees(simulated, masses[places[1]], np.sqrt(2 * 0.16 / 40_000))


def test_the_location_model_has_the_score_of_the_slides():
    model, theta, _ = case("location")
    y = np.linspace(-9, 9, 19)
    assert jax.vmap(model.score(theta))(y)[:, 0] == close(6 * y / (3 + y**2) - y)


def around(parameter, scale, count=6):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: x[None] + scale * rng.normal(size=(count, *x.shape)), parameter)


@pytest.mark.parametrize("name", ["location", "student", "weibull"])
def test_the_fast_likelihood_is_the_sum_of_log_densities(name):
    model, theta, _ = case(name)
    centre = core.AugmentedParameter(theta, jnp.array([0.2, -0.15])[: len(model.kept)])
    data, points = model.experiment(centre, 1000, [2]).simulate(KEY), around(centre, 0.03)

    def differences(log_likelihood):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda p: log_likelihood(p, data))))(
            points
        )
        return values - values[0], slopes.delta, slopes.base.coefficients

    summed = differences(functools.partial(models.AbstractIndependent.log_likelihood, model))
    for fast in model, localised(model, centre, data):
        for ours, expected, tolerance in zip(
            differences(fast.log_likelihood), summed, (0.002, 0.02, 0.02), strict=True
        ):
            assert ours == close(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("n", "offset", "unit"), [(2**15, 0, 1), (1000, 2000, 1e-9), (1000, 1e4, 1e9)]
)
def test_float32_costs_no_accuracy_at_the_largest_n_or_in_any_units(n, offset, unit):
    model, theta, _ = case("student")
    x, y = truths.SkewTRegression([1, 1], 2.5).experiment(n, [2]).simulate(KEY).values
    data = core.Observations((x.at[:, 1].add(offset), unit * (y + 1e6)))

    def converted(parameter):
        def moved(beta):
            return unit * jnp.array([beta[0] - offset * beta[1], beta[1]])

        nuisance = parameter.base.nuisance | {"sigma": unit * parameter.base.nuisance["sigma"]}
        beta = moved(parameter.base.coefficients).at[0].add(unit * 1e6)
        return core.AugmentedParameter(
            core.RegressionParameter(beta, nuisance), moved(parameter.delta)
        )

    centre = core.AugmentedParameter(theta, jnp.zeros(2))
    points, fast = (
        jax.vmap(converted)(around(centre, n**-0.5, 32)),
        localised(model, converted(centre), data),
    )
    assert fast.errors.dtype == jnp.float32
    gaps = jax.vmap(lambda p: fast.log_likelihood(p) - model.log_likelihood(p, data))(points)
    assert np.std(gaps) < 0.003


def test_an_influence_function_and_general_quadrature_give_the_shipped_model():
    shipped, theta, _ = case("weibull")
    centre = core.AugmentedParameter(theta, jnp.array([0.3, -0.2]))
    data = shipped.experiment(centre, 64, [2]).simulate(KEY)
    plain = models.augment(own.PlainWeibull(), theta)
    assert plain.constant == "quadrature"
    values = [
        jax.jit(jax.vmap(lambda p, m=m: m.log_likelihood(p, data)))(around(centre, 0.03))
        for m in (plain, shipped)
    ]
    assert np.diff(values[0]) == close(np.diff(values[1]), abs=1e-3)
    with pytest.raises(ValueError, match=r"model.given\(data\)"):
        plain.log_density(centre, (X, 1.0))


def test_a_simulated_variance_scales_an_influence_function_as_its_closed_form_does():
    theta, y = own.values(0.5, 0.0), np.array([0.2, 9.0])
    exact = jax.vmap(models.augment(own.ScoredLogNormal(), theta).score(theta))(y)
    model = models.augment(own.BareLogNormal(), theta)
    # A standard log-normal has the kurtosis 114, and the variance is from 2^23 draws.
    error = np.sqrt(113 / 2**23) * np.abs(y[:, None] / np.exp(0.5) - 1) / (np.e - 1)
    for tried in model, dataclasses.replace(model, anchor=None):
        assert agrees(jax.vmap(tried.score(theta))(y), exact, error) == (tried is model)


def test_regressors_of_interest_are_residualised_throughout():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(80), rng.normal(3, 1, (80, 2)) @ [[1, 0.8], [0, 0.6]]])
    y, beta, nuisance = (
        x @ [1, 2, 3] + rng.standard_t(4, 80),
        np.array([1.1, 2, 2.9]),
        {"nu": 4.0, "sigma": 1.0},
    )
    fit = np.linalg.lstsq(x[:, ::2], x[:, 1])[0]
    residualised, moved = x.copy(), beta.copy()
    residualised[:, 1] -= x[:, ::2] @ fit
    moved[::2] += fit * beta[1]

    theta = core.RegressionParameter(jnp.asarray(beta), nuisance)
    model = models.augment(models.StudentTRegression(interest=[1]), theta)
    errors = y - residualised @ moved
    tilts = 0.4 * residualised[:, 1] * (5 * errors / (4 + errors**2) - errors / 2)
    expected = stats.t.logpdf(errors, 4) + np.log1p(np.tanh(tilts))
    parameter, data = core.AugmentedParameter(theta, jnp.array([0.4])), core.Observations((x, y))
    assert model.log_likelihood(parameter, data) == close(expected.sum())
    assert model.given(data).log_density(parameter, (x[0], y[0])) == close(expected[0])


def test_only_the_scores_own_subspace_is_augmented():
    pair = models.augment(own.NormalAndLogistic(), own.values(0.0, 1.0))
    assert (pair.kept, pair.constant) == ((1,), "symmetry")
    assert agrees(pair.unit, np.pi / 3**0.5, 0.02)

    theta = own.values(1.0, 2.0)
    normal = models.augment(own.NormalRegression(), theta)
    assert normal.kept == ()
    parameter = core.AugmentedParameter(theta, jnp.zeros(0))
    data = normal.experiment(parameter, 50, [2]).simulate(KEY)
    assert normal.log_likelihood(parameter, data) == close(normal.base.log_likelihood(theta, data))

    # s vanishes at the shape 1, but not around it.
    exponential = models.augment(
        models.WeibullRegression(), truths.WeibullRegression([0, 0], 1.0).parameter
    )
    assert (exponential.kept, exponential.constant) == ((0, 1), "quadrature")


def test_counts_are_augmented_too():
    theta = own.values(1.0)
    model, counts = models.augment(own.PoissonMixture(), theta), jnp.arange(60)
    parameter = core.AugmentedParameter(theta, jnp.array([1.5]))
    assert model.constant == "latent"
    base = np.exp(jax.vmap(lambda y: model.base.log_density(theta, y))(counts))
    tilted = base * (1 + np.tanh(np.asarray(jax.vmap(model.tilt(parameter))(counts))))
    draws = model.experiment(parameter, 20_000, [1]).simulate(KEY).values
    for masses, is_right in (tilted, True), (base, False):
        law = stats.rv_discrete(values=(np.arange(60), masses / masses.sum()))
        assert follows_discrete(draws, law) == is_right
    with pytest.raises(TypeError, match="use Latent"):
        model.log_likelihood(parameter, core.Observations(draws))


@pytest.mark.parametrize("name", ["student", "log-normal"])
def test_a_delta_of_another_size_is_refused(name):
    model, theta, _ = case(name)
    data = model.base.experiment(theta, 20, [2]).simulate(KEY)
    for parameter in theta, core.AugmentedParameter(theta, jnp.zeros(3)):
        with pytest.raises(ValueError, match="WithDelta"):
            model.log_likelihood(parameter, data)


def variant(parent=own.LogNormal, **members):
    return type("Variant", (parent,), members)()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (models.WhiteNoise(), {}, "efficient_score"),
        (own.LogNormal(), {"constant": "symmetry"}, "not 1 by symmetry"),
        (own.BareLogNormal(), {"constant": "quadrature"}, "needs the model's `support`"),
        (own.LogNormal(), {"constant": "none"}, "constant must be one of"),
        (variant(efficient_score=own.LogNormal.influence), {}, "name it `influence`"),
        (variant(own.ScoredLogNormal, interest=(1,)), {}, "`interest` points elsewhere"),
        (variant(influence=lambda self, p, y: y), {}, "must have the mean 0"),
        (variant(influence=lambda self, p, y: jnp.log(1 - y)), {}, "not finite"),
        (variant(support=(1, np.inf)), {}, "integral over its `support`|not finite"),
        (variant(interest=(2,)), {}, "places from 0 to 1"),
        (variant(interest=(0, 1)), {}, "interest has 2 entries"),
        (
            variant(
                own.BareLogNormal,
                log_density=lambda self, p, y: own.log_normal(y, p.values[0] + 1, 1.0),
            ),
            {},
            "simulator and log_density differ",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        models.augment(model, own.values(0.5, 0.0), **options)
