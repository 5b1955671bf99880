import os

import jax
import pytest
from hypothesis import settings

from bvmjax.study import mappings, routing
from bvmjax.study.device import Device

# Test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "float32: runs with JAX's default precision")


@pytest.fixture(autouse=True, scope="session")
def own_compilation_cache(tmp_path_factory):
    """Commands leave the user's cache alone."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def precision(request):
    with jax.enable_x64(request.node.get_closest_marker("float32") is None):
        yield


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    mappings.release_if_crowded()


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(routing, "_MOST_REPLICATIONS_PER_CHUNK", 1)
    monkeypatch.setattr(Device, "batch_size", lambda *_: 50)
