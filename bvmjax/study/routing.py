"""Which route each replication takes, and what it does when that route is not reliable."""

import math

import jax
import numpy as np

from bvmjax.study.batches import Kernel
from bvmjax.study.device import Device
from bvmjax.study.plan import Task

_PILOT_REPLICATIONS = 32
_CHUNK_NANOSECONDS = 5e8
# Enough chunks to share among cores, but not so many that the files become a burden.
_LEAST_CHUNKS, _MOST_CHUNKS = 8, 2000
_MOST_REPLICATIONS_PER_CHUNK = 2**16


class Router:
    """Runs a task. Creating it compiles the first route and, for `auto`, runs the pilot."""

    def __init__(self, task: Task, seed: int, replications: int, device: Device) -> None:
        self.task = task
        most = max(replications, 256)
        self._kernels = [Kernel(task.cell, route, device, most) for route in task.routes]

        # A replication's key depends on the seed, n and its index alone, so methods are paired.
        key = jax.random.key(seed, impl="threefry2x32")
        for word in divmod(task.n, 2**32):
            key = jax.random.fold_in(key, np.uint32(word))
        self._key, pilot_key = jax.random.split(key)

        failures = np.zeros((1, len(task.cell.functionals)), bool)
        if task.first_route_optional:
            failures = self._kernels[0](pilot_key, np.arange(_PILOT_REPLICATIONS))["failed"]
        self._first = (failures.mean(axis=0) > 0.5).astype(int)

        shares = [float(self._first.min() == 0), failures.any(axis=1).mean()]
        self.nanoseconds = 0.0
        for share, kernel in zip(shares, self._kernels, strict=False):
            if share > 0:
                kernel.compiled(self._key)
                self.nanoseconds += share * kernel.cost.nanoseconds / device.speed_up()
        self.chunk_size = self._chunk_size(replications)

    def _chunk_size(self, replications: int) -> int:
        """Whole batches worth about a second, by a cost model: the clock would not repeat."""
        wanted = max(_CHUNK_NANOSECONDS / self.nanoseconds, replications / _MOST_CHUNKS)
        wanted = min(wanted, replications / _LEAST_CHUNKS, _MOST_REPLICATIONS_PER_CHUNK)
        batch = self._kernels[self._first.min()].batch_size
        return batch * math.ceil(wanted / batch)

    def __call__(self, indices: range) -> dict[str, np.ndarray]:
        """Results with the axes (replication, functional), each from the route that it ended on."""
        shape = (len(indices), self._first.size)
        ended_on = np.zeros(shape, int)
        pending = np.ones(shape, bool)
        results: dict[str, np.ndarray] = {}
        for rank, kernel in enumerate(self._kernels):
            wanted = pending & (self._first <= rank)
            retried = wanted.any(axis=1)
            if not retried.any():
                continue
            latest = kernel(self._key, indices.start + np.flatnonzero(retried))
            for name in results:
                results[name][wanted] = np.nan
            for name, values in latest.items():
                column = results.setdefault(name, np.full(shape + values.shape[2:], np.nan))
                column[wanted] = values[wanted[retried]]
            ended_on[wanted] = rank
            pending = results["failed"] != 0

        names = np.array([route.name for route in self.task.routes], object)
        return results | {
            "failed": pending,
            "sampler": names[ended_on],
            "first_sampler": np.broadcast_to(names[self._first], shape),
            "attempts": ended_on - self._first + 1,
            "true_value": np.broadcast_to(self.task.cell.true_values, shape),
        }
