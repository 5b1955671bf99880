"""A kept kernel serves exactly the calls that it was compiled for."""

import equinox as eqx
import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from bvmjax.study import executables

TRACES = []


class Power(eqx.Module):
    base: np.ndarray
    exponent: int = eqx.field(static=True)


def raised(power, factor):
    TRACES.append(None)
    return Power(factor * power.base**power.exponent, 1)


def lowered(power, factor):
    return Power(power.base / factor, 1)


@pytest.fixture
def cache(tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    TRACES.clear()
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()


def in_new_process(function, power, factor, own_code=True):
    executables.release()
    return executables.call(function, power, factor, own_code=own_code).base


def test_other_arrays_reuse_a_kernel_and_nothing_else_does(cache):
    x = np.array([2.0, 3.0])
    assert in_new_process(raised, Power(x, 2), 1.0).tolist() == [4, 9]
    assert in_new_process(raised, Power(x + 1, 2), 1.0).tolist() == [9, 16]
    assert len(TRACES) == 1
    assert in_new_process(raised, Power(x, 3), 1.0).tolist() == [8, 27]
    assert in_new_process(raised, Power(x, 2), 1 + 1e-15).tolist() == (x**2 * (1 + 1e-15)).tolist()
    assert in_new_process(raised, Power(x[:1], 2), 1.0).tolist() == [4]
    assert in_new_process(lowered, Power(x, 2), 1.0).tolist() == [2, 3]
    with jax.enable_x64(False):
        assert in_new_process(raised, Power(x, 2), 1.0).dtype == np.float32


def test_a_change_to_the_source_makes_a_new_kernel(cache, monkeypatch):
    in_new_process(raised, Power(np.ones(2), 2), 1.0)
    monkeypatch.setattr(executables, "_code", lambda: "another checkout")
    assert in_new_process(raised, Power(np.ones(2), 2), 1.0).tolist() == [1, 1]
    # The first one's code must not come back through JAX's cache, as it cannot be saved again.
    assert in_new_process(raised, Power(np.ones(2), 2), 1.0).tolist() == [1, 1]
    assert len(TRACES) == 2


def test_what_may_hold_a_users_code_is_not_kept(cache):
    assert in_new_process(raised, Power(np.ones(2), 2), 3.0, own_code=False).tolist() == [3, 3]
    assert in_new_process(lambda power, _: power, Power(np.ones(2), 2), 3.0).tolist() == [1, 1]
    assert not list(cache.glob("*.kernel"))
