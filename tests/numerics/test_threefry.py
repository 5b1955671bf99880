import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bvmjax.numerics.threefry import unrolled

USES = {
    "split": lambda key: jax.random.key_data(jax.random.split(key, (3, 2))),
    "fold_in": lambda key: jax.random.key_data(jax.random.fold_in(key, np.uint32(2**32 - 1))),
    "bytes": lambda key: jax.random.bits(key, (5,), np.uint8),
    "words": lambda key: jax.random.bits(key, (3, 37), np.uint32),
    "long words": lambda key: jax.random.bits(key, (37, 3), np.uint64),
    "nothing": lambda key: jax.random.bits(key, (0,), np.uint32),
    "batched": lambda key: jax.vmap(jax.random.uniform)(jax.random.split(key)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@given(seed=st.integers(0, 2**63 - 2))
def test_the_stream_is_jaxs_own(use, seed):
    key = jax.random.key(seed)
    np.testing.assert_array_equal(use(unrolled(key)), use(key), strict=True)
