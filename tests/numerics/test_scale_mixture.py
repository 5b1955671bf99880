import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bvmjax.numerics.scale_mixture import StudentPosterior


@pytest.mark.parametrize("nu", [1e-3, 0.3, 1.0, 3.0, 20.0, 1e3, 1e6])
def test_the_mixture_matches_the_student_density_to_a_relative_1e_7(nu):
    x = jnp.concatenate([jnp.zeros(1), jnp.geomspace(0.01, 100, 200)])
    # With no noise, the sum of the components' weights is the prior's density at the observation.
    mixture = StudentPosterior(x, jnp.zeros_like(x), jnp.ones_like(x), jnp.float64(nu))
    log_density = mixture._fold(
        lambda total, log_weight, _: jnp.logaddexp(total, log_weight), jnp.full_like(x, -jnp.inf)
    )
    assert np.ptp(np.asarray(log_density) - stats.t.logpdf(x, nu)) < 1e-7
    assert np.ptp(np.asarray(log_density) - stats.t.logpdf(x, 1.01 * nu)) > 1e-7
