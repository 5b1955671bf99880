import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

from bvmjax import models, truths
from bvmjax.core import Coefficients, Counts, StepDensity
from tests.checks import follows, mean_agrees


@pytest.mark.parametrize("n", [10, 10**15])
def test_white_noise_is_the_signal_plus_noise_of_variance_1_over_n(n):
    data = truths.PowerSequence(0.7, 2.0).experiment(n, [50_000]).simulate(jax.random.key(0))
    noise = (data.estimate - 2 * np.arange(1, 50_001) ** -0.7) * np.sqrt(n)
    assert follows(noise, stats.norm.cdf)
    assert not follows(1.1 * noise, stats.norm.cdf)


def test_the_white_noise_likelihood_is_the_normal_density():
    model = models.WhiteNoise()
    data = model.reduce(
        truths.PowerSequence(1.0).experiment(50, [9]).simulate(jax.random.key(1)), 3
    )
    f, law = np.array([1.0, 0.2, -0.1]), stats.norm(np.asarray(data.estimate), 50**-0.5)
    expected = np.sum(law.logpdf(f) - law.logpdf(law.mean()))
    assert model.log_likelihood(Coefficients(jnp.asarray(f)), data) == pytest.approx(expected)


def test_histograms_of_different_sizes_see_one_sample():
    experiment = truths.LinearDensity(1.0).experiment(1000, [4, 6, 9])

    @jax.jit
    @jax.vmap
    def counts(key):
        data = experiment.simulate(key)
        return [models.Density().reduce(data, size).counts for size in (4, 6, 9)]

    four, six, nine = map(np.asarray, counts(jax.random.split(jax.random.key(2), 4000)))
    np.testing.assert_array_equal(four[:, :2].sum(axis=1), six[:, :3].sum(axis=1))
    np.testing.assert_array_equal(six[:, :2].sum(axis=1), nine[:, :3].sum(axis=1))
    assert mean_agrees(nine, 1000 * (0.5 + (np.arange(9) + 0.5) / 9) / 9)
    assert not mean_agrees(nine, 1000 / 9)


def test_counts_are_not_reduced_to_bins_that_they_do_not_determine():
    with pytest.raises(ValueError, match="do not determine"):
        models.Density().reduce(models.BinnedSample(jnp.ones(4), (4,)), 3)


@pytest.mark.parametrize("n", [10**2, 10**15])
def test_the_density_likelihood_keeps_its_digits_and_ignores_empty_bins(n):
    counts = np.array([0.25, 0.0, 0.75]) * n
    shift = round(2**50 / np.sqrt(n)) / 2**50
    weights = np.array([0.25 + shift, 0.0, 0.75 - shift])
    with mpmath.workdps(50):
        exact = sum(counts[j] * mpmath.log(mpmath.mpf(weights[j]) * n / counts[j]) for j in (0, 2))
    value, gradient = jax.value_and_grad(models.Density().log_likelihood)(
        StepDensity(jnp.asarray(weights)), Counts(jnp.asarray(counts))
    )
    assert value == pytest.approx(float(exact), abs=1e-6)
    assert np.isfinite(gradient.weights).all()
