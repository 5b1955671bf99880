"""Many replications in one compiled call, sharded over the devices."""

import functools
import logging
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray, UInt32

from bvmjax.core import AbstractStatistic
from bvmjax.numerics.compiling import Frozen
from bvmjax.numerics.threefry import unrolled
from bvmjax.samplers import AbstractChain, AbstractSampler
from bvmjax.study import executables
from bvmjax.study.device import AXIS, Device, is_out_of_memory
from bvmjax.study.replicate import Cell, replicate

_log = logging.getLogger("bvmjax")
_LEAST_REPLICATIONS_PER_CALL = 2048
# No limit on a batch is lower, so that small studies, pilots and retries share a shape on a CPU.
_SMALL_BATCH = 256
_RETRIES_PER_BATCH = 16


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


def _fastest(key: PRNGKeyArray, cell: Cell, platform: str) -> PRNGKeyArray:
    return unrolled(key) if platform == "cpu" and cell.own_code else key


def simulate_statistics(
    key: PRNGKeyArray, cell: Cell, count: int, platform: str
) -> AbstractStatistic:
    """The statistics of `count` data sets, stacked on a first axis."""
    keys = jax.random.split(_fastest(key, cell, platform), count)
    return jax.lax.map(lambda each: cell.tempered(cell.simulate(each).statistic), keys)


@functools.cache
def _sharded(mesh: Mesh) -> Callable:
    """For indices with the axes (step, device, batch). Devices exchange nothing."""
    shared, split = PartitionSpec(), PartitionSpec(None, AXIS)

    @functools.wraps(replicate_batches)
    def on_one_device(
        key: PRNGKeyArray,
        frozen: Frozen,
        sampler: AbstractSampler,
        indices: Array,
        used_steps: Array,
    ) -> dict[str, Array]:
        cell = frozen.thaw()
        key = _fastest(key, cell, mesh.devices[0].platform)
        # The devices' batches end up side by side. Reshaping them would cost a copy.
        return replicate_batches(key, cell, sampler, indices[:, 0], used_steps[0])

    specs = (shared, shared, shared, split, PartitionSpec(AXIS))
    return jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)


class Kernel:
    """One route for one cell, compiled on first use, for up to about `most` replications.

    A chain's `pilot` and its `retry` have one smaller batch, as each copy that pads it is costly.
    """

    def __init__(
        self,
        cell: Cell,
        sampler: AbstractSampler,
        device: Device,
        most: int,
        pilot: bool = False,
        retry: bool = False,
    ) -> None:
        self._cell, self.sampler, self._mesh = cell, sampler, device.mesh
        self._examiner = None if pilot else cell.examiner
        self.cost = cell.cost(sampler)
        fitting, wanted = device.batch_size(self.cost), math.ceil(most / device.count)
        # Equal batches, so that the last one is not mostly padding.
        wanted = math.ceil(wanted / math.ceil(wanted / fitting)) if wanted else 1
        if (pilot or retry) and isinstance(sampler, AbstractChain):
            wanted //= _RETRIES_PER_BATCH
        batch = min(fitting, max(wanted, _SMALL_BATCH))
        steps = 1 if cell.keeps_draws else math.ceil(_LEAST_REPLICATIONS_PER_CALL / batch)
        self._shape = (steps, device.count, batch)
        self._compiled: dict[tuple[int, ...], jax.stages.Compiled] = {}
        self._shrinking = threading.Lock()

    @property
    def batch_size(self) -> int:
        """How many replications one device vectorises over."""
        return self._shape[2]

    @functools.cached_property
    def _constants(self) -> tuple[Frozen, AbstractSampler]:
        everywhere = NamedSharding(self._mesh, PartitionSpec())
        return jax.device_put((Frozen(self._cell), self.sampler), everywhere)

    def compiled(self, key: PRNGKeyArray) -> jax.stages.Compiled:
        """The executable."""
        return self._within_memory(lambda shape: self._executable(key, shape))

    def __call__(self, key: PRNGKeyArray, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The results of these replications, which lie along the first axis."""
        parts = []
        while indices.size:
            parts.append(self._within_memory(functools.partial(self._call, key, indices)))
            indices = indices[len(parts[-1]["mean"]) :]
        return jax.tree.map(lambda *values: np.concatenate(values), *parts)

    def _within_memory[Outcome](self, work: Callable[[tuple[int, int, int]], Outcome]) -> Outcome:
        """Do the work in the present shape, which is halved for good whenever memory runs out."""
        while True:
            steps, devices, batch = shape = self._shape
            try:
                return work(shape)
            except Exception as error:
                if not is_out_of_memory(error) or steps * batch == 1:
                    raise
            with self._shrinking:
                # Another thread may have met the same shortage.
                if self._shape == shape:
                    self._shape = (steps, devices, batch // 2) if batch > 1 else (1, devices, 1)
                    _log.warning("Out of memory; going on in batches of %d", self.batch_size)

    def _executable(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> jax.stages.Compiled:
        if shape not in self._compiled:
            blank = np.zeros(shape, np.uint32), np.zeros(shape[1], np.int32)
            self._compiled[shape] = executables.compiled(
                _sharded(self._mesh),
                (key, *self._constants, *blank),
                self._cell.own_code,
                self._mesh.devices,
            )
        return self._compiled[shape]

    def _call(
        self, key: PRNGKeyArray, indices: np.ndarray, shape: tuple[int, int, int]
    ) -> dict[str, np.ndarray]:
        """For as many of the indices as the shape holds. Batches go to the devices in turn."""
        _, devices, batch = shape
        indices = indices[: math.prod(shape)]
        padded = np.pad(indices.astype(np.uint32), (0, math.prod(shape) - indices.size), "edge")
        batches = math.ceil(indices.size / batch)
        used_steps = (batches - np.arange(devices, dtype=np.int32) + devices - 1) // devices
        executable = self._executable(key, shape)
        results = executable(key, *self._constants, padded.reshape(shape), used_steps)

        def fetch(values: Any) -> np.ndarray:
            return np.asarray(values).reshape(padded.size, *values.shape[2:])[: indices.size]

        tables = results.pop("table", None)
        fetched = {name: fetch(values) for name, values in jax.device_get(results).items()}
        if self._examiner is None:
            return fetched
        return self._examiner.complete(fetched, indices, lambda: fetch(tables))
