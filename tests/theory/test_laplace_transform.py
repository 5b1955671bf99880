"""The paths, the identity (2.13) and the shift (2.14)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bvmjax import core, functionals, models, priors, samplers, theory, truths
from tests.checks import agrees, close

WHITE_NOISE = models.WhiteNoise()


@given(st.integers(0, 2**32 - 1), st.floats(-3, 3), st.sampled_from([3, 1000, 10**6]))
def test_the_white_noise_identity_holds_to_rounding(seed, t, n):
    f0, noise, local = np.random.default_rng(seed).normal(size=(3, 20))
    y, gap = f0 + noise / n**0.5, local / n**0.5
    statistic = core.GaussianCoordinates(jnp.full(20, float(n)), jnp.asarray(n * y))
    geometry = WHITE_NOISE.geometry(core.Coefficients(jnp.asarray(f0)), n)
    expansion = theory.expand(geometry, functionals.SquaredNorm(), order=2)
    f = core.Coefficients(jnp.asarray(f0 + gap))
    moved = expansion.path(f, t, statistic)
    left = WHITE_NOISE.log_likelihood(moved, statistic) - WHITE_NOISE.log_likelihood(f, statistic)
    scaled = n**0.5 * (f.values @ f.values - y @ y)
    right = t * scaled - t**2 / 2 * np.sum((2 * f0 + gap + noise / n**0.5) ** 2)
    assert left == close(right, abs=1e-13 * n**0.5 * 100)

    first_order = theory.expand(geometry, functionals.SquaredNorm()).path(f, t)
    np.testing.assert_allclose(first_order.values, f0 + gap - 2 * t * f0 / n**0.5, atol=1e-14)


def test_the_path_of_a_density_is_that_of_theorem_4_1():
    geometry = models.Density().geometry(truths.SineDensity(1.0), 25, 12)
    expansion = theory.expand(geometry, functionals.SquareRoot())
    coarse = core.StepDensity(jnp.array([0.2, 0.5, 0.3]))
    tilted = np.repeat(coarse.weights, 4) * np.exp(-2.0 * expansion.influence / 5)
    np.testing.assert_allclose(expansion.path(coarse, 2.0).weights, tilted / tilted.sum())


def white_noise_posterior(n, size, draws):
    truth, prior = truths.PowerSequence(0.9), priors.GaussianSieve(0.0, size)
    data_key, draw_key = jax.random.split(jax.random.key(n))
    statistic = truth.experiment(n, [size]).simulate(data_key)
    sample = samplers.Exact(draws).sample(draw_key, WHITE_NOISE, prior, statistic)
    geometry = WHITE_NOISE.geometry(truth.parameter, n, size)
    return theory.expand(geometry, functionals.SquaredNorm(), order=2), sample.parameters, statistic


@pytest.mark.parametrize(("n", "size"), [(10**4, 1085), (10**6, 300)])
def test_the_shift_of_the_squared_norm_is_k_over_root_n(n, size):
    shift = jax.jit(theory.shift)(*white_noise_posterior(n, size, 4000))
    # The prior's own pull is 2 |f0|^2 / sqrt(n).
    assert agrees(shift.value, size / n**0.5, shift.standard_error, rounding=4 / n**0.5)
    assert not agrees(shift.value, 2 * size / n**0.5, shift.standard_error, rounding=4 / n**0.5)


def test_the_standard_error_of_the_shift_is_its_spread():
    expansion, draws, statistic = white_noise_posterior(10**4, 10, 400 * 50)
    groups = jax.tree.map(lambda x: x.reshape(10, 400, 50), draws)
    shifts = jax.vmap(lambda group: theory.shift(expansion, group, statistic), 1)(groups)
    spread = np.std(shifts.value, ddof=1)
    assert agrees(shifts.standard_error.mean(), spread, spread / 800**0.5)
    chain = theory.shift(expansion, draws, statistic, effective_size=5000)
    independent = theory.shift(expansion, draws, statistic)
    assert chain.standard_error == close(2 * independent.standard_error)


def test_both_sides_of_2_13_are_the_laplace_transform_in_white_noise():
    n, t = 10**5, 0.3
    expansion, draws, statistic = white_noise_posterior(n, 200, 20_000)
    left, right, ratio = jax.jit(theory.laplace_identity)(expansion, draws, statistic, t)
    y, variance, s = np.asarray(statistic.estimate), 1 / (n + 1), t * n**0.5
    shrunk = 1 - 2 * s * variance
    exact = np.sum(s * (n * variance * y) ** 2 / shrunk - np.log(shrunk) / 2) - s * y @ y
    assert agrees(left.value, exact, left.standard_error)
    assert agrees(right.value, exact, right.standard_error)
    assert not agrees(ratio.value, exact, ratio.standard_error)


def test_2_13_shows_the_bias_of_too_few_bins():
    n, model, truth = 10**6, models.Density(), truths.LinearDensity(1.0)
    mean = functionals.Moment(1.0)
    data = truth.experiment(n, [512]).simulate(jax.random.key(0))
    data = models.BinnedSample(data.counts, (512,))
    fine, expansion = model.reduce(data, 512), theory.expand(model.geometry(truth, n, 512), mean)
    prior = priors.Histogram(8)
    sample = samplers.Exact(5000).sample(jax.random.key(1), model, prior, model.reduce(data, 8))
    left, right, _ = theory.laplace_identity(expansion, sample.parameters, fine, 1.0)
    # The two sides share their draws, and differ by the theorem's o(1).
    assert left.value == close(right.value, abs=0.002)
    shift = theory.shift(expansion, sample.parameters, fine)
    within_bins = (1 / 12) ** 0.5 / 8
    assert agrees(shift.value, truth.projection_bias(mean, n, 8), within_bins)
    assert not agrees(shift.value, 0, within_bins)
