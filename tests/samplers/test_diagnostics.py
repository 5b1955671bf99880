import arviz
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from bvmjax.samplers.diagnostics import measure


def chains(seed, correlation, shape=(2, 500)):
    return signal.lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape))


@given(seed=st.integers(0, 1000), correlation=st.floats(-0.8, 0.8), digits=st.sampled_from([0, 9]))
def test_the_measures_are_arvizs_with_and_without_ties(seed, correlation, digits):
    x = chains(seed, correlation).round(digits)
    ours = jax.device_get(measure(x))
    tails = [arviz.ess(side * x, method="quantile", prob=0.05) for side in (-1, 1)]
    assert ours["ess_tail"] == pytest.approx(min(tails), rel=1e-9)
    assert ours["ess_bulk"] == pytest.approx(arviz.ess(x, method="bulk"), rel=1e-9)
    assert ours["r_hat"] == pytest.approx(arviz.rhat(x), rel=1e-9)


def test_an_odd_draw_at_the_end_is_left_out():
    x = chains(1, 0.5, (4, 251))
    assert measure(x) == measure(x[:, :250])


def test_chains_that_disagree_stand_still_or_are_not_numbers_fail():
    x = chains(2, 0)
    assert measure(x)["r_hat"] < 1.01
    assert measure(x + np.array([[0], [1]]))["r_hat"] > 1.1
    assert measure(x * np.array([[1], [3]]))["r_hat"] > 1.1
    assert measure(0 * x + np.array([[0], [1]]))["ess_tail"] == 0
    x[1, 7] = np.nan
    assert np.isnan(list(measure(x).values())).all()
