"""Section 5 as kernels, against NumPy on a grid and plain simulation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from bvmjax import core, functionals, models, numerics, priors, samplers, theory, truths
from bvmjax.functionals.maps import digits_for
from bvmjax.models.partitions import cell_of, common_edges
from bvmjax.numerics.markov import stationary_means
from tests.checks import agrees, close, follows, mean_agrees

MODEL = models.Autoregression()
stationary_norm = jax.jit(functionals.WeightedNorm())
STEP = 0.02
GRID = np.arange(-14 + STEP / 2, 14, STEP)


def on_grid(f):
    """The stationary masses, the true value, and the influence functions of both weights."""
    kernel = STEP * stats.norm.pdf(GRID[None] - f[:, None])
    law = np.linalg.solve((np.eye(GRID.size) - kernel + 1).T, np.ones(GRID.size))
    value = law @ f**2
    poisson = np.linalg.solve(np.eye(GRID.size) - kernel + law[None], f**2 - value)
    return law, value, 2 * f, 2 * f + (kernel * (GRID[None] - f[:, None])) @ poisson


@eqx.filter_jit
def expansions(truth):
    geometry = MODEL.geometry(truth, 1000, core.Bins(28_000, 14.0))
    norms = [functionals.WeightedNorm(weight, truth) for weight in ("truth", "stationary")]
    return [(truth.true_value(norm)[0], theory.expand(geometry, norm)) for norm in norms]


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (truths.TanhMap(1.0), (0.471209, 1.884835, 2.593052)),
        (truths.TanhMap(1.5), (1.297698, 5.190791, 9.257064)),
        (truths.SineMap(1.0), (0.483251, 1.933003, 2.284571)),
        (truths.TanhMap(-2.5), None),
        (truths.SineMap(3.0), None),
        (lambda y: 0.5 + 2 * y / (1 + y**2), None),
    ],
)
def test_true_values_and_influence_functions_match_the_table_and_a_grid(truth, expected):
    truth = truth if isinstance(truth, core.AbstractMap) else truths.BoundedMap(truth)
    law, value, *influences = on_grid(np.asarray(truth(GRID)))
    found = expansions(truth)
    for (true_value, expansion), influence in zip(found, influences, strict=True):
        assert true_value == close(value, rel=1e-10)
        assert expansion.efficient_variance == close(law @ influence**2, abs=1e-4)
        at_grid = np.asarray(expansion.influence).reshape(-1, 20)[:, 9:11].mean(axis=1)
        np.testing.assert_allclose(at_grid[law > 1e-7], influence[law > 1e-7], atol=1e-4)
    np.testing.assert_allclose(truth.stationary().density(GRID), law / STEP, atol=1e-10)
    if expected:
        variances = [expansion.efficient_variance for _, expansion in found]
        np.testing.assert_allclose([found[0][0], *variances], expected, rtol=0, atol=2e-6)


@given(st.integers(0, 2**32 - 1), st.sampled_from([(3, 3.0), (40, 3.0), (40, 0.5), (9, 12.0)]))
def test_the_stationary_law_of_a_step_function_is_that_of_its_finite_chain(seed, shape):
    size, bound = shape
    heights = np.random.default_rng(seed).uniform(-1, 1, size) * min(bound, 4)
    centres, edges = np.append(heights, 0), np.linspace(-3, 3, size + 1)
    inside = np.diff(stats.norm.cdf(edges - centres[:, None]))
    chain = np.column_stack([inside, 1 - inside.sum(axis=1)])
    weights = np.linalg.solve((np.eye(size + 1) - chain + 1).T, np.ones(size + 1))
    assert stationary_norm(core.StepMap(jnp.asarray(heights), 3.0, bound)) == close(
        weights @ centres**2, rel=1e-7
    )
    padded = jnp.pad(heights, (0, 30), constant_values=bound / 2)
    assert stationary_norm(core.StepMap(padded, 3.0, bound, jnp.array(size, float))) == close(
        weights @ centres**2, rel=1e-7
    )


@pytest.mark.parametrize(
    ("scale", "n", "size", "bound"),
    [
        (1.5, 10**4, 32, 3),
        (2.5, 3000, 20, 3),
        (0.1, 20, 12, 3),
        (0, 10**4, 32, 8),
        (0, 10**6, 100, 3),
        (2.9, 100, 12, 3),
        (2, 10**5, 3, 20),
    ],
)
def test_the_digits_that_a_study_takes_leave_a_negligible_error(scale, n, size, bound):
    truth, prior = truths.TanhMap(scale), priors.Steps(size, bound, 2 * np.log(n) ** 0.5)
    norm = functionals.WeightedNorm(digits=digits_for(n, bound, stationary_norm(truth)))
    experiment = truth.experiment(n, ())

    @jax.jit
    def both(key):
        draws = prior.update(MODEL.reduce(experiment.simulate(key), prior.size)).sample(key, 70)
        exact = jax.vmap(lambda h: stationary_norm(core.StepMap(h, prior.half_width, 50)), 1)
        return norm.restrict(prior.sample(key)).over_draws(draws), exact(draws.heights)

    fast, exact = both(jax.random.key(0))
    assert np.abs(fast - exact).max() < 0.003 * exact.std()


def test_nodes_that_the_chain_never_reaches_leave_no_small_pivot_in_float32():
    heights = np.random.default_rng(0).uniform(-0.2, 0.2, (40, 20_000))
    draws = core.StepMap(jnp.asarray(heights), 6.0, 3.0)
    norms = (functionals.WeightedNorm(digits=digits).restrict(draws) for digits in (4, 13))
    rough, fine = (eqx.filter_jit(norm.over_draws)(draws) for norm in norms)
    np.testing.assert_allclose(rough, fine, rtol=0, atol=2e-5)

    # No state leads to the first, and the others have the weights 1/3 and 2/3.
    matrix = jnp.array([[0, 0.5, 0.5], [0, 0.5, 0.5], [0, 0.25, 0.75]], jnp.float32)
    mean = stationary_means(matrix[..., None], jnp.array([9, 3, 6], jnp.float32))
    np.testing.assert_allclose(mean, [5], rtol=1e-6)


def test_bins_that_the_chain_cannot_leave_or_reach_do_not_spoil_its_law():
    norm = functionals.WeightedNorm()
    assert norm(core.StepMap(jnp.array([0.5, 0.5, 0.5]), 200.0, 3.0)) == close(0.25)
    assert np.isnan(norm(core.StepMap(jnp.full(40, 2.0), 5.0, 1.0)))


def test_wells_keep_their_weights_until_rounding_would_decide_them():
    halves = eqx.filter_jit(lambda f: f.stationary().masses(jnp.array([-50.0, 0.0, 50.0])))
    np.testing.assert_allclose(halves(truths.TanhMap(5.5)), 0.5, rtol=1e-5)
    assert np.isnan(halves(truths.TanhMap(8.0))).all()


def test_the_stationary_density_has_its_derivative_in_f():
    def density(scale):
        return truths.TanhMap(scale, bound=2.0).stationary().density(jnp.array(0.99))

    above, below = (on_grid(scale * np.tanh(GRID))[0][749] / STEP for scale in (1.5001, 1.4999))
    assert jax.jit(jax.grad(density))(1.5) == close((above - below) / 2e-4, rel=1e-6)


def test_chains_start_from_the_stationary_law_or_where_they_are_told():
    truth, keys = truths.TanhMap(1.5), jax.random.split(jax.random.key(0), 4000)
    law, *_ = on_grid(1.5 * np.tanh(GRID))

    def cdf(y):
        return np.interp(y, GRID + STEP / 2, np.cumsum(law))

    def paths(model):
        experiment = model.experiment(truth, 3, ())
        return jax.jit(jax.vmap(lambda key: experiment.simulate(key).series().values))(keys)

    stationary, started = paths(MODEL), paths(models.Autoregression(start=40.0))
    assert follows(stationary[:, 0], cdf)
    assert follows(stationary[:, 3], cdf)
    assert (started[:, 0] == 40).all()
    assert not follows(started[:, 3], cdf)
    assert follows((started[:, 1:] - truth(started[:, :-1])).ravel(), stats.norm.cdf)


@pytest.mark.parametrize("sizes", [(7,), (2, 4, 16), (1, 2, 3, 5, 12)])
def test_statistics_that_are_gathered_on_the_way_are_those_of_the_whole_series(sizes):
    chain = truths.SineMap(2.0).experiment(1234, ()).simulate(jax.random.key(1))
    bins, y = [core.Bins(size, 2.5) for size in sizes], np.asarray(chain.series().values)
    assert y.size == 1235
    assert follows(y[1:] - 2 * np.sin(y[:-1]), stats.norm.cdf)
    visits, sums = (
        np.concatenate([np.histogram(y[:-1], k, (-2.5, 2.5), weights=w)[0] for k in sizes])
        for w in (None, y[1:])
    )
    assert visits[: sizes[0]].sum() < 1234
    for data in chain, chain.series():
        statistic = eqx.filter_jit(MODEL.reduce)(data, *bins)
        np.testing.assert_array_equal(statistic.precision, visits)
        np.testing.assert_allclose(statistic.shift, sums, atol=1e-6)


@given(st.sets(st.integers(1, 40), min_size=1, max_size=5))
def test_a_point_falls_in_the_cell_that_a_search_finds(sizes):
    edges = common_edges(sizes)
    x = np.concatenate([edges[:-1] + 1e-12, edges[1:] - 1e-12])
    found = jax.jit(cell_of, static_argnums=1)(jnp.asarray(x), tuple(sizes))
    np.testing.assert_array_equal(found, np.searchsorted(edges, x, "right") - 1)


def test_memory_does_not_grow_with_n():
    def allotted(n):
        experiment = truths.TanhMap(1.0).experiment(n, ())
        gather = jax.jit(lambda key: MODEL.reduce(experiment.simulate(key), core.Bins(64, 6.0)))
        return gather.lower(jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes

    assert allotted(10**9) <= allotted(10**4) < 10**5


def test_the_lan_expansion_and_the_centring_are_the_sums_of_section_5():
    n, bins = 2000, core.Bins(30, 6.0)
    f0 = truths.TanhMap(1.5).project(bins)
    law, *_ = on_grid(1.5 * np.tanh(GRID))
    cells = np.floor((GRID + 6) / 0.4)
    inside = (cells >= 0) & (cells < 30)
    sums = (
        np.bincount(cells[inside].astype(int), (law * g)[inside]) for g in (1.5 * np.tanh(GRID), 1)
    )
    np.testing.assert_allclose(f0.heights, np.divide(*sums), atol=1e-4)

    chain = MODEL.experiment(f0, n, [bins]).simulate(jax.random.key(2))
    y, statistic, geometry = chain.series().values, MODEL.reduce(chain, bins), MODEL.geometry(f0, n)
    h = jnp.asarray(np.random.default_rng(0).normal(size=30)) / n**0.5
    along, noise = geometry.point(h)(y[:-1]) - f0(y[:-1]), y[1:] - f0(y[:-1])
    assert geometry.process(h, statistic) == close(along @ noise / n**0.5, abs=1e-8)
    remainder = (n * geometry.norm(h) ** 2 - along @ along) / 2
    assert geometry.remainder(geometry.point(h), statistic) == close(remainder, abs=1e-8)
    expansion = theory.expand(geometry, functionals.WeightedNorm("truth", f0))
    centring = expansion.value + 2 * noise @ f0(y[:-1]) / n
    assert expansion.centring(statistic) == close(centring, abs=1e-8)
    np.testing.assert_allclose(
        expansion.influence_at((y[:-1], y[1:])), 2 * f0(y[:-1]) * noise, atol=1e-8
    )


def test_the_norms_of_two_maps_match_quadrature():
    f, g = truths.SineMap(1.0), core.StepMap(jnp.array([-1.0, 0.2, 0.7]), 3.0, 1.0)

    def cube(y):
        gap = np.sin(y) - ([-1.0, 0.2, 0.7][int((y + 3) // 2)] if abs(y) < 3 else 0)
        return abs(gap) ** 3 * (stats.norm.pdf(y - 2) + stats.norm.pdf(y + 2)) / 2

    expected = integrate.quad(cube, -12, 12, points=[-3, -1, 1, 3], limit=200)[0] ** (1 / 3)
    assert theory.envelope_distance(f, g, 2.0, 3) == close(expected, rel=1e-7)
    law, gap = on_grid(np.sin(GRID))[0], np.abs(np.sin(GRID) - g(GRID))
    hellinger = np.sqrt(law @ (2 - 2 * np.exp(-(gap**2) / 8)))
    expected = [hellinger, law @ gap, np.sqrt(law @ gap**2), 0.2 + np.sin(1), law @ gap**2 / 2]
    np.testing.assert_allclose(theory.distances(f, g), expected, rtol=1e-3)


@pytest.mark.parametrize("bound", [0.3, 1.4, 3.0])
def test_the_evidence_of_each_size_matches_brute_force_integration(bound):
    y = np.asarray(
        truths.TanhMap(1.5).experiment(12, ()).simulate(jax.random.key(3)).series().values
    )
    prior = priors.RandomSize(priors.StepFamily(bound, 2.5), priors.SizeWeights([1, 2, 3]), 3)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    evidence = []
    for k in 1, 2, 3:
        heights = np.stack(np.meshgrid(*k * [bound * nodes], indexing="ij"), axis=-1)
        member = np.floor((y[:-1] + 2.5) / 5 * k) == np.arange(k)[:, None]
        likelihood = np.exp(-np.sum((y[1:] - heights @ member) ** 2, axis=-1) / 2)
        for _ in range(k):
            likelihood = likelihood @ weights / 2
        evidence.append(k * likelihood)
    found = prior.size_posterior(MODEL.reduce(models.Series(jnp.asarray(y)), *prior.sizes))
    np.testing.assert_allclose(found, evidence / np.sum(evidence), rtol=1e-6)


@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e3))
def test_the_mass_of_a_truncated_normal_is_right_in_any_tail(mean, sd):
    law = numerics.TruncatedNormal(*(jnp.array([x]) for x in (mean, sd, -1.0, 1.0)))
    near, far = (special.log_ndtr((end - abs(mean)) / sd) for end in (1, -1))
    assert law.log_mass()[0] == close(near + np.log(-np.expm1(far - near)), rel=1e-7, abs=1e-6)


# No visit, one, and a mean at the bound and far beyond it.
VISITS, MEANS = np.array([0.0, 1, 400, 400, 1e6]), np.array([0, -0.4, 0.3, 1.5, -1.6])


def awkward_statistic():
    return core.GaussianCoordinates(jnp.asarray(VISITS), jnp.asarray(VISITS * MEANS))


def test_heights_are_right_with_no_visit_and_at_the_bound():
    draw = eqx.filter_jit(samplers.Exact(5000).sample)
    heights = draw(jax.random.key(0), MODEL, priors.Steps(5, 1.5, 4.0), awkward_statistic())
    first, *rest = heights.parameters.heights
    assert follows(first, stats.uniform(-1.5, 3).cdf)
    for each, mean, sd in zip(rest, MEANS[1:], VISITS[1:] ** -0.5, strict=True):
        assert follows(each, stats.truncnorm((-1.5 - mean) / sd, (1.5 - mean) / sd, mean, sd).cdf)
    assert not follows(rest[0], stats.norm(-0.4).cdf)


def test_another_height_density_has_the_posterior_of_weighted_uniform_draws():
    def density(height):
        return jnp.exp(-((height - 1) ** 2))

    norms, statistic = [functionals.WeightedNorm()], awkward_statistic()
    draws = samplers.Exact(50_000).sample(
        jax.random.key(0), MODEL, priors.Steps(5, 1.5, 4.0), statistic
    )
    values = jax.jit(jax.vmap(norms[0], -1))(draws.parameters)
    weights = np.prod(density(draws.parameters.heights), axis=0)
    weights /= weights.sum()
    error = np.sqrt(weights**2 @ (values - weights @ values) ** 2)

    prior = priors.GeneralSteps(5, 1.5, 4.0, density)
    run = jax.vmap(
        lambda key: samplers.Nuts()(key, MODEL, prior, statistic, norms)[0].marginal.mean
    )
    means = jax.jit(run)(jax.random.split(jax.random.key(1), 16))
    assert agrees(means.mean(), weights @ values, error, stats.sem(means))
    assert not agrees(means.mean(), values.mean(), error, stats.sem(means))
    heights = jax.vmap(lambda key: prior.sample(key).heights)(
        jax.random.split(jax.random.key(2), 500)
    )
    assert follows(heights.ravel(), stats.truncnorm(-2.5 * 2**0.5, 0.5 * 2**0.5, 1, 0.5**0.5).cdf)


def test_the_truth_weighted_norm_has_the_same_posterior_from_cumulants_and_draws():
    norms = [functionals.WeightedNorm("truth", truths.TanhMap(1.5))]
    prior = priors.RandomSize(priors.StepFamily(3.0, 6.0), priors.Poisson(20.0), 60)
    data = truths.TanhMap(1.5).experiment(5000, ()).simulate(jax.random.key(0))
    arguments = MODEL, prior, eqx.filter_jit(MODEL.reduce)(data, *prior.sizes), norms
    (analytic,) = eqx.filter_jit(samplers.Analytic())(jax.random.key(1), *arguments)
    (exact,) = eqx.filter_jit(samplers.Exact(20_000))(jax.random.key(1), *arguments)
    assert analytic.reliable
    assert follows(exact.marginal.ordered, jax.vmap(analytic.marginal.cdf))
    assert not follows(
        exact.marginal.ordered + 0.1 * exact.marginal.sd, jax.vmap(analytic.marginal.cdf)
    )


def test_condition_5_3_matches_its_closed_form_and_brute_force():
    n, truth, norm = 10**4, truths.TanhMap(1.5), functionals.WeightedNorm()
    conditions = eqx.filter_jit(theory.step_conditions)
    gaussian = priors.GeneralSteps(4, 3.0, 4.0, lambda height: jnp.exp(-(height**2) / 2))
    found = conditions(gaussian, truth, norm, n, radius=0.5)
    # The log ratio is linear in the heights, so its extremes are those of an ellipsoid.
    omega = np.asarray(truth.project(gaussian.size).heights)
    edges, steps = np.linspace(-4, 4, 5), omega / 100
    weights = np.diff(stats.norm.cdf(edges - 3) + stats.norm.cdf(edges + 3)) / 2
    reach = 0.5 * (np.log(n) / n) ** (1 / 3) * np.sqrt(np.sum(steps**2 / weights))
    centre = steps @ omega - steps @ steps / 2
    assert found["ratio_in_ball"] == close(np.expm1(centre + reach), rel=1e-4)
    assert found["posterior_ratio"] == close(np.expm1(centre), rel=0.01)
    assert found["bound_margin"] == close(1.5, abs=1e-8)
    law, *_ = on_grid(1.5 * np.tanh(GRID))
    assert found["outside_bins"] == close(100 * law[np.abs(GRID) > 4].sum(), rel=1e-3)

    # Under the uniform prior only the bins with no visit lose mass: 1.5 / 100 of a range of 6.
    wide = conditions(priors.Steps(5, 3.0, 20.0), truth, norm, n)
    assert wide["ratio_in_ball"] == 1
    assert wide["posterior_ratio"] == close(1 - (1 - 1.5 / 600) ** 2, rel=0.01)
    assert conditions(priors.Steps(4, 3.0, 4.0), truth, norm, n)["ratio_in_ball"] < 1e-6


def test_simulation_based_calibration_passes_with_a_random_size():
    prior = priors.RandomSize(priors.StepFamily(2.0, 3.0), priors.SizeWeights([1] * 6), 6)

    def below(key):
        study = samplers.Exact(200), models.Autoregression(start=0.0), prior, 40
        return samplers.calibrate(key, *study, [functionals.WeightedNorm()])[0][0]

    probabilities = jax.jit(jax.vmap(below))(jax.random.split(jax.random.key(0), 1500))
    assert mean_agrees(probabilities, 0.5)
    assert mean_agrees((probabilities - 0.5) ** 2, 1 / 12)
    assert not mean_agrees((probabilities**0.8 - 0.5), 0)
