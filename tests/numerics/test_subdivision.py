import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bvmjax.models import Density
from bvmjax.numerics.subdivision import Subdivision
from bvmjax.truths import SineDensity
from tests.checks import SIGNIFICANCE, follows_discrete, mean_agrees

KEYS = jax.random.split(jax.random.key(0), 20_000)


@settings(max_examples=8)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=6), st.sampled_from([1, 1000, 10**15]))
def test_groups_keep_their_totals_and_empty_cells_stay_empty(lengths, total):
    firsts = np.cumsum([0, *lengths[:-1]])
    weights = np.random.default_rng(0).choice([0, 1e-9, 1.0], sum(lengths))
    weights[firsts] = 0.5
    totals = np.full(len(lengths), float(total))
    counts = np.asarray(jax.jit(Subdivision(weights, firsts).__call__)(KEYS[0], totals))
    assert list(np.add.reduceat(counts, firsts)) == list(totals)
    assert (counts >= 0).all()
    assert not counts[weights == 0].any()


@pytest.mark.parametrize("n", [300, 10**12])
def test_counts_drawn_in_stages_are_multinomial_and_add_up(n):
    truth, sizes = SineDensity(1.0), [4]
    stages = [truth.experiment(n, sizes)]
    for size in 6, 25:
        sizes = [*sizes, size]
        stages.append(truth.experiment(n, sizes).given(stages[-1]))
    coarse, middle, fine = (jax.jit(jax.vmap(each.simulate))(KEYS) for each in stages)
    for earlier, size in (coarse, 4), (middle, 6):
        totals = (jax.vmap(lambda x, k=size: Density().reduce(x, k))(x) for x in (earlier, fine))
        np.testing.assert_array_equal(*(each.counts for each in totals))

    counts, masses = np.asarray(fine.counts), np.asarray(stages[-1].probabilities)
    assert follows_discrete(counts[:, 3], stats.binom(n, masses[3]))
    assert not follows_discrete(counts[:, 3], stats.binom(n, 1.05 * masses[3]))
    scores = (counts - n * masses) / np.sqrt(n * masses)
    products = (scores[:, :, None] * scores[:, None, :]).reshape(len(scores), -1)
    covariance = np.eye(masses.size) - np.sqrt(np.outer(masses, masses))
    z = (products.mean(axis=0) - covariance.ravel()) / stats.sem(products)
    assert np.abs(z).max() < stats.norm.isf(SIGNIFICANCE / 2 / z.size)
    assert mean_agrees((scores**2).sum(axis=1), masses.size - 1)
    assert not mean_agrees((scores**2).sum(axis=1), masses.size)
