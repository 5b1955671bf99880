import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bvmjax import priors
from bvmjax.core import GaussianCoordinates, Quadratic
from tests.checks import follows
from tests.oracles import SIEVE_LOG_DENSITIES, coordinate_posterior

SIEVES = {
    "gaussian": lambda decay, _, size: priors.GaussianSieve(decay, size),
    "uniform": priors.UniformSieve,
    "laplace": lambda decay, _, size: priors.LaplaceSieve(decay, size),
    "student": priors.StudentSieve,
}


@jax.jit
def last_coordinate(prior, observed, n):
    """Draws of the second coefficient, and the cumulants of it and of its square."""
    posterior = prior.update(GaussianCoordinates(jnp.full(2, n), jnp.full(2, n * observed)))
    cumulants = [posterior.coordinates.cumulants(jnp.full(2, 1 - s), s) for s in (0.0, 1.0)]
    return posterior.sample(jax.random.key(0), 40_000).values[1], jnp.array(cumulants)[..., 1]


@pytest.mark.parametrize("family", SIEVES)
@pytest.mark.parametrize(
    ("decay", "parameter", "observed", "n"),
    [
        (0.25, 3.0, 0.1, 30.0),  # The prior and the data both matter.
        (1.0, 0.5, -0.9, 1e4),  # The data lie far outside the prior.
        (5.0, 1.0, 0.7, 25.0),  # A Student posterior with two modes.
        (0.0, 200.0, 0.4, 1e12),
    ],
)
def test_conjugate_updates_are_prior_times_likelihood(family, decay, parameter, observed, n):
    draws, cumulants = last_coordinate(SIEVES[family](decay, parameter, 2), observed, n)
    x, mass = coordinate_posterior(family, parameter, 2**-decay, observed, n, cells=40_000)

    def cdf(points):
        return np.interp(points, x, np.cumsum(mass) - mass / 2)

    assert follows(draws, cdf)
    assert not follows(draws + 0.1 * draws.std(), cdf)
    for values, (mean, variance, third, fourth, *_) in zip(
        (x, x**2), np.asarray(cumulants), strict=True
    ):
        scores = (values - mean) / np.sqrt(variance)
        expected = [0, 1, third / variance**1.5, 3 + fourth / variance**2]
        np.testing.assert_allclose(
            [mass @ scores**r for r in (1, 2, 3, 4)], expected, rtol=1e-4, atol=1e-5
        )


def test_the_gaussian_squared_norm_has_the_cumulants_of_a_noncentral_chi_square():
    n, observed = 40.0, np.array([0.3, -1.0, 0.05])
    posterior = priors.GaussianSieve(0.0, 3).update(
        GaussianCoordinates(jnp.full(3, n), n * observed)
    )
    k, _ = posterior.cumulants(Quadratic(jnp.zeros(3), 1.0))
    law = stats.ncx2(3, n**2 / (n + 1) * observed @ observed, scale=1 / (n + 1))
    np.testing.assert_allclose(
        [k[0], k[1], k[2] / k[1] ** 1.5, k[3] / k[1] ** 2], law.stats("mvsk")
    )


def log_density_of_values(prior, position):
    """The log-density of the decoded values, by the change of variables, and those values."""

    def decode(position):
        return jax.tree.leaves(prior.decode(position))[0]

    jacobian = jax.jacfwd(decode)(position)[: prior.dimension]
    return prior.log_density(position) - jnp.linalg.slogdet(jacobian)[1], decode(position)


def densities_at_random_positions(prior):
    positions = np.random.default_rng(0).normal(size=(5, prior.dimension))
    return map(np.asarray, jax.jit(jax.vmap(log_density_of_values, (None, 0)))(prior, positions))


@pytest.mark.parametrize("family", SIEVES)
def test_unconstrained_coordinates_carry_the_sieve_prior(family):
    ours, values = densities_at_random_positions(SIEVES[family](0.7, 2.5, 3))
    expected = SIEVE_LOG_DENSITIES[family](values * np.arange(1, 4) ** 0.7, 2.5).sum(axis=1)
    assert np.ptp(ours - expected) < 1e-10


@pytest.mark.parametrize("concentration", [0.01, 1.0, 6.0])
def test_unconstrained_coordinates_carry_the_dirichlet_prior(concentration):
    ours, weights = densities_at_random_positions(priors.Histogram(5, concentration))
    assert np.ptp(ours - stats.dirichlet(np.full(5, concentration)).logpdf(weights.T)) < 1e-10


@pytest.mark.parametrize("size", [1024, 1543])
@pytest.mark.parametrize("family", SIEVES)
def test_a_long_sum_of_cumulants_counts_each_coefficient_once(family, size):
    observed, linear = jnp.asarray(np.random.default_rng(size).normal(0, 0.2, (2, size)))
    statistic = GaussianCoordinates(jnp.full(size, 100.0), 100 * observed)
    law = SIEVES[family](0.4, 3.0, size).update(statistic).coordinates
    each = np.array(law.cumulants(linear, 1.0))
    gaps = np.abs(np.array(law.cumulants_of_sum(linear, 1.0)) - each.sum(axis=1))
    # The Student mixture is accurate to 1e-7, and each block sets its own range.
    tolerance = 1e-7 * np.abs(each).sum(axis=1)
    assert (gaps < tolerance).all()
    assert abs(each[1]).min() > tolerance[1]
