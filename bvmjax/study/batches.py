"""Many replications in one compiled call."""

import functools
import math
import threading
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from bvmjax.core import AbstractStatistic
from bvmjax.numerics.compiling import Frozen
from bvmjax.samplers import AbstractSampler
from bvmjax.study.device import Device
from bvmjax.study.replicate import Cell, replicate

_LEAST_REPLICATIONS_PER_CALL = 2048
# No limit on a batch is lower, so that small studies, pilots and retries share a shape on a CPU.
_SMALL_BATCH = 256
# Threads that need one shape wait for its compilation, then find it in JAX's cache.
_COMPILATION_LOCKS: dict[Hashable, threading.Lock] = {}


def replicate_batches(
    key: PRNGKeyArray,
    cell: Cell,
    sampler: AbstractSampler,
    indices: UInt32[Array, "steps batch"],
    used_steps: Array,
) -> dict[str, Array]:
    """Run the replications in the first `used_steps` rows of `indices`, a vmapped row at a time.

    As the number of rows is traced, one compilation serves a pilot, a chunk and a few retries.
    """

    # jit lets the shapes and the loop share one trace.
    @jax.jit
    def run_batch(row: Array) -> dict[str, Array]:
        if row.size == 1:
            # Under vmap a loop copies its state at each step, and compiles more slowly.
            return jax.tree.map(lambda x: x[None], replicate(key, row[0], row[0], cell, sampler))
        return jax.vmap(lambda index: replicate(key, index, row.min(), cell, sampler))(row)

    def store_batch(step: Array, results: dict[str, Array]) -> dict[str, Array]:
        batch = run_batch(indices[step])
        return {name: results[name].at[step].set(batch[name]) for name in results}

    shapes = jax.eval_shape(run_batch, indices[0])
    empty = {name: jnp.zeros((len(indices), *s.shape), s.dtype) for name, s in shapes.items()}
    return jax.lax.fori_loop(0, used_steps, store_batch, empty)


@eqx.filter_jit
def simulate_statistics(key: PRNGKeyArray, cell: Cell, count: int) -> AbstractStatistic:
    """The statistics of `count` data sets, stacked on a first axis."""
    return jax.lax.map(lambda each: cell.simulate(each).statistic, jax.random.split(key, count))


@functools.cache
def _jitted(**compiler_options: int | str) -> jax.stages.Wrapped:
    @functools.wraps(replicate_batches)
    def thawed(key: PRNGKeyArray, cell: Frozen, *rest: Any) -> dict[str, Array]:
        return replicate_batches(key, cell.thaw(), *rest)

    return jax.jit(thawed, compiler_options=compiler_options)


class Kernel:
    """One route for one cell, compiled on first use, for up to about `most` replications."""

    def __init__(
        self, cell: Cell, sampler: AbstractSampler, device: Device, most: int, pilot: bool = False
    ) -> None:
        self._cell, self.sampler = Frozen(cell), sampler
        self._examiner = None if pilot else cell.examiner
        self.cost = cell.cost(sampler)
        self.batch_size = min(device.batch_size(self.cost), max(most, _SMALL_BATCH))
        self._shape = (math.ceil(_LEAST_REPLICATIONS_PER_CALL / self.batch_size), self.batch_size)
        self._function = _jitted(**device.compiler_options())
        self._compiled: jax.stages.Compiled | None = None

    def compiled(self, key: PRNGKeyArray) -> jax.stages.Compiled:
        """The executable."""
        if self._compiled is None:
            arguments = (key, self._cell, self.sampler, np.zeros(self._shape, np.uint32), 0)
            leaves, structure = jax.tree.flatten(arguments)
            shape = (structure, tuple(map(np.shape, leaves)))
            with _COMPILATION_LOCKS.setdefault(shape, threading.Lock()):
                self._compiled = self._function.lower(*arguments).compile()
        return self._compiled

    def __call__(self, key: PRNGKeyArray, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The results of these replications, which lie along the first axis."""
        capacity = math.prod(self._shape)
        parts = [
            self._call(key, indices[i : i + capacity]) for i in range(0, indices.size, capacity)
        ]
        return jax.tree.map(lambda *values: np.concatenate(values), *parts)

    def _call(self, key: PRNGKeyArray, indices: np.ndarray) -> dict[str, np.ndarray]:
        padding = math.prod(self._shape) - indices.size
        padded = np.pad(indices.astype(np.uint32), (0, padding), "edge").reshape(self._shape)
        used_steps = math.ceil(indices.size / self.batch_size)
        results = self.compiled(key)(key, self._cell, self.sampler, padded, used_steps)

        def fetch(values: Array) -> np.ndarray:
            return np.asarray(values).reshape(padded.size, *values.shape[2:])[: indices.size]

        tables = results.pop("table", None)
        fetched = {name: fetch(values) for name, values in jax.device_get(results).items()}
        if self._examiner is None:
            return fetched
        return self._examiner.complete(fetched, indices, lambda: fetch(tables))
