import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bvmjax.numerics import folding


@jax.jit
def sums_and_slopes(x):
    totals = (lambda x: folding.log(1 + x**2).sum(), lambda x: folding.log_tilt(x).sum())
    return [jax.value_and_grad(total)(x) for total in totals]


@given(st.lists(st.floats(-300, 300), min_size=9, max_size=9), st.sampled_from([1, 8, 9]))
def test_the_sums_and_their_slopes_are_those_of_single_logarithms(values, size):
    x = np.array(values[:size])
    (logs, log_slopes), (tilts, tilt_slopes) = jax.device_get(sums_and_slopes(x))
    assert logs == pytest.approx(np.log1p(x**2).sum(), abs=1e-12)
    assert log_slopes == pytest.approx(2 * x / (1 + x**2), abs=1e-12)
    assert tilts == pytest.approx(np.sum(np.log(2) + special.log_expit(2 * x)), abs=1e-11)
    assert tilt_slopes == pytest.approx(2 * special.expit(-2 * x), abs=1e-12)


def test_the_tilt_is_smooth_at_zero():
    curvature = jax.hessian(lambda x: folding.log_tilt(x).sum())(np.zeros(5))
    np.testing.assert_allclose(curvature, -np.eye(5))
