import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bvmjax.study.measures import Tally
from tests.checks import agrees


def tally_of(*blocks):
    tally = Tally()
    for block in blocks:
        tally.add(x=block)
        tally.add_hits(low=block < 1)
        tally.keep(x=block)
    return tally


MEASURES = {
    "mean": lambda tally: tally.mean("x"),
    "sd": lambda tally: tally.standard_deviation("sd", "x"),
    "median": lambda tally: tally.median("median", "x"),
    "proportion": lambda tally: tally.proportion("low"),
}


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
def test_standard_errors_are_the_spread_over_repeated_studies(measure):
    samples = np.random.default_rng(0).gamma(3, size=(1000, 2000))
    estimates, errors = pd.DataFrame([measure(tally_of(sample)) for sample in samples]).values.T
    spread = estimates.std(ddof=1)
    assert agrees(errors.mean(), spread, spread / np.sqrt(2000))
    assert not agrees(1.3 * errors.mean(), spread, spread / np.sqrt(2000))


@given(st.lists(st.integers(0, 300), max_size=6), st.sampled_from([0, 1e6]), st.integers(0, 3))
def test_blocks_give_what_numpy_gives_at_once(cuts, shift, decimals):
    values = shift + np.sort(np.random.default_rng(len(cuts)).gamma(2, size=300)).round(decimals)
    tally, root = tally_of(*np.split(values, sorted(cuts))), np.sqrt(values.size)
    sd, squares = values.std(ddof=1), (values - values.mean()) ** 2
    low, middle, high = np.quantile(values, 0.5 + np.array([-0.5, 0, 0.5]) / root)
    expected = [values.mean(), sd / root, sd, squares.std(ddof=1) / root / (2 * sd)]
    found = [x for measure in MEASURES.values() for x in measure(tally).values()]
    assert found[:7] == pytest.approx([*expected, middle, (high - low) / 2, np.mean(values < 1)])


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("place", [0, 1])
def test_one_value_that_is_not_finite_shows_in_the_mean(odd, place):
    blocks = [np.ones(3), np.ones(3)]
    blocks[place][1] = odd
    np.testing.assert_equal(tally_of(*blocks).average("x"), odd)
