"""Compiled kernels, kept in the folder of JAX's cache under names that are known before tracing.

JAX finds its own entries by the traced program, and tracing a chain takes seconds.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import os
import pickle
import threading
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable

from bvmjax.numerics.compiling import Frozen, compiler_options, default_platform
from bvmjax.study import process

_TRACED_LIBRARIES = ("jax", "jaxlib", "blackjax", "equinox", "numpy", "scipy")
_CHECKSUM_BYTES = 32
# Threads that need one kernel wait for its compilation, then find it.
_LOCKS: dict[Hashable, threading.Lock] = {}
_LOADED: dict[Path, jax.stages.Compiled] = {}


def release() -> None:
    """Drop all compiled code that this process holds."""
    _LOADED.clear()
    jax.clear_caches()


@functools.cache
def _code() -> str:
    """A digest of all that is traced. A checkout can change while its version stays."""
    digest = hashlib.sha256(repr(list(map(importlib.metadata.version, _TRACED_LIBRARIES))).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest() + process.processor()


def _place(function: Callable, arguments: tuple, devices: list, options: dict) -> Path | None:
    """None where JAX's cache is off, or is not a local folder."""
    settings = jax.config.values
    folder = settings["jax_compilation_cache_dir"]
    if not (folder and settings["jax_enable_compilation_cache"]) or "://" in folder:
        return None
    leaves, structure = jax.tree.flatten(arguments)
    hardware = [(each.id, each.device_kind, each.client.platform_version) for each in devices]
    context = [_code(), hardware, default_platform(), options, os.environ.get("XLA_FLAGS")]
    context += [settings, list(map(jax.typeof, leaves))]
    # Unlike its repr, the pickle of a structure leaves nothing out. `fast` makes it repeatable.
    pickler = pickle.Pickler(described := io.BytesIO())
    pickler.fast = True
    try:
        pickler.dump((repr(context), structure))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    digest = hashlib.sha256(described.getvalue()).hexdigest()
    return Path(folder) / f"{function.__name__}-{digest}.kernel"


@functools.cache
def _link_lapack() -> None:
    """JAX does so when it first lowers a call to it, which a loaded kernel skips."""
    jax.jit(jnp.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def _load(path: Path, arguments: tuple, devices: list) -> jax.stages.Compiled | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(content := stored[_CHECKSUM_BYTES:]).digest() != stored[:_CHECKSUM_BYTES]:
        return None
    code, example = pickle.loads(content)
    _link_lapack()
    trees = jax.tree.structure((arguments, {})), jax.tree.structure(example)
    return serialize_executable.deserialize_and_load(code, *trees, devices[0].client, devices)


def _make(path: Path, function: Callable, arguments: tuple, options: dict) -> jax.stages.Compiled:
    # What comes out of JAX's cache breaks when it is saved again, so a new name avoids it.
    fresh: Any = functools.partial(function)
    fresh.__name__ = name = f"{function.__name__}_{uuid.uuid4().hex}"
    executable = jax.jit(fresh, compiler_options=options).lower(*arguments).compile()
    code, _, results = serialize_executable.serialize(executable)
    # A module survives pickling, and its bare structure does not.
    content = pickle.dumps((code, results.unflatten(range(results.num_leaves))))
    with contextlib.suppress(OSError):
        for entry in path.parent.glob(f"jit_{name}-*"):
            entry.unlink()
        (partial := path.with_name(name)).write_bytes(hashlib.sha256(content).digest() + content)
        partial.replace(path)
    return executable


@functools.cache
def _jitted(function: Callable, **options: int | str) -> jax.stages.Wrapped:
    return jax.jit(function, compiler_options=options)


def compiled(
    function: Callable, arguments: tuple, own_code: bool, devices: Any = None, level: int = 2
) -> jax.stages.Compiled:
    """For arguments like these. It is kept for later runs if they hold only bvmjax's `own_code`.

    The function may depend on nothing but them and the `devices`, by default this thread's one.
    """
    devices = list(jax.device_put(np.zeros(())).devices() if devices is None else devices)
    options = compiler_options(devices[0].platform, level)
    leaves, structure = jax.tree.flatten(arguments)
    with _LOCKS.setdefault((structure, tuple(map(np.shape, leaves))), threading.Lock()):
        if not (own_code and (path := _place(function, arguments, devices, options))):
            return _jitted(function, **options).lower(*arguments).compile()
        found = _LOADED.get(path) or _load(path, arguments, devices)
        _LOADED[path] = executable = found or _make(path, function, arguments, options)
        return executable


def _thawed(frozen: Frozen) -> Any:
    function, arguments = frozen.thaw()
    return function(*arguments)


def call(function: Callable, *arguments: Any, own_code: bool, level: int = 1) -> Any:
    """Through `compiled`, for work that is done once. Only arrays are traced."""
    frozen = Frozen((function, arguments))
    return compiled(_thawed, (frozen,), own_code, level=level)(frozen)
