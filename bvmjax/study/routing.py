"""Which route each replication takes, and what it does when that route is not reliable."""

import math

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from bvmjax.samplers import AbstractChain
from bvmjax.study.batches import Kernel
from bvmjax.study.device import Device
from bvmjax.study.plan import Task
from bvmjax.study.tuning import Pilot

# A chain's later attempts take few replications, and each one that pads their batch is costly.
_RETRY_SHARE = 1 / 16
_CHUNK_NANOSECONDS = 5e8
# Enough chunks to share among cores, but not so many that the files become a burden.
_LEAST_CHUNKS, _MOST_CHUNKS = 8, 2000
_MOST_REPLICATIONS_PER_CHUNK = 2**16
# One retry costs a whole batch, so a chunk gathers those of many.
_LEAST_BATCHES_PER_CHUNK = 16


def _keys(seed: int, n: int) -> PRNGKeyArray:
    """The keys of the study and of its pilot. No method enters them, so methods are paired."""
    key = jax.random.key(seed, impl="threefry2x32")
    for word in divmod(n, 2**32):
        key = jax.random.fold_in(key, np.uint32(word))
    return jax.random.split(key)


class Router:
    """Runs a task. Creating it runs the pilot, and compiles the routes that it expects."""

    def __init__(self, task: Task, seed: int, replications: int, device: Device) -> None:
        self.task = task
        self._key, pilot_key = _keys(seed, task.n)
        (route, *later), failures = Pilot(task, pilot_key, device, replications).ladder()
        self._kernels = [first := Kernel(task.cell, route, device, replications)]
        is_chain = isinstance(route, AbstractChain)
        most = int(_RETRY_SHARE * first.batch_size) if is_chain else replications
        self._kernels += [Kernel(task.cell, route, device, most) for route in later]

        # A functional skips an optional route that fails it in most of the pilot.
        self._first = (failures.mean(axis=0) > 0.5).astype(int)

        # The shares of replications that are expected to take the first and the second route.
        shares = [float(self._first.min() == 0), failures.any(axis=1).mean()]
        self.nanoseconds = 0.0
        for share, kernel in zip(shares, self._kernels, strict=False):
            if share > 0:
                kernel.compiled(self._key)
                self.nanoseconds += share * kernel.cost.nanoseconds / device.speed_up()
        self.chunk_size = self._chunk_size(replications)

    def _chunk_size(self, replications: int) -> int:
        """Whole batches worth about half a second, by a cost model: the clock would not repeat."""
        batch = self._kernels[self._first.min()].batch_size
        wanted = max(_CHUNK_NANOSECONDS / self.nanoseconds, replications / _MOST_CHUNKS)
        wanted = max(wanted, _LEAST_BATCHES_PER_CHUNK * batch)
        wanted = min(wanted, replications / _LEAST_CHUNKS, _MOST_REPLICATIONS_PER_CHUNK)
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

        names = np.array([kernel.sampler.name for kernel in self._kernels], object)
        return results | {
            "failed": pending,
            "sampler": names[ended_on],
            "first_sampler": np.broadcast_to(names[self._first], shape),
            "attempts": ended_on - self._first + 1,
        }
