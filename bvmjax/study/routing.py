"""Which route each replication takes, and what it does when that route is not reliable."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from bvmjax.numerics.threefry import unrolled
from bvmjax.samplers import AbstractSampler
from bvmjax.samplers.hamiltonian import AbstractHamiltonian
from bvmjax.study import executables
from bvmjax.study.batches import Kernel
from bvmjax.study.device import Device
from bvmjax.study.parallel import in_parallel
from bvmjax.study.plan import Task
from bvmjax.study.tuning import Pilot

# An interruption loses the chunks under way, and a time limit waits for them.
_CHUNK_NANOSECONDS, _MOST_CHUNK_NANOSECONDS = 5e8, 2e10
# Enough chunks to share among cores, but not so many that the files become a burden.
_LEAST_CHUNKS_PER_WORKER, _MOST_CHUNKS = 8, 2000
_MOST_REPLICATIONS_PER_CHUNK = 2**16
# One retry costs a whole batch, so a chunk gathers those of many.
_LEAST_BATCHES_PER_CHUNK = 16
# A GPU takes as long over one trajectory as a core does over about this many.
_RETRIES_PER_CORE = 16


def _keys(seed: Array, n: Array) -> tuple[PRNGKeyArray, ...]:
    """The keys of the study and of its pilot. No method enters them, so methods are paired."""
    key = unrolled(jax.random.key(seed, impl="threefry2x32"))
    for word in divmod(n, 2**32):
        key = jax.random.fold_in(key, word)
    pair = jax.random.key_data(jax.random.split(key))
    return tuple(jax.random.wrap_key_data(pair, impl="threefry2x32"))


class Attempt(NamedTuple):
    """One route's turn. Arrays have the axes (replication, functional)."""

    sampler: AbstractSampler
    taken: np.ndarray
    """Who took it."""
    results: dict[str, np.ndarray]
    """All of them as they now stand. The next attempt overwrites them."""


class Router:
    """Runs a task. Creating it runs the pilot, and compiles the routes that it expects."""

    def __init__(
        self, task: Task, seed: int, replications: int, device: Device, keep_draws: bool = False
    ) -> None:
        self.task, self._device, self._replications = task, device, replications
        self.key, pilot_key = executables.call(
            _keys, np.int64(seed), np.int64(task.n), own_code=True
        )
        (route, *later), failures = Pilot(task, pilot_key, device, replications).ladder()
        cell = dataclasses.replace(task.cell, keeps_draws=keep_draws)
        self._kernels = [Kernel(cell, route, device, replications)]
        self._kernels += [Kernel(cell, route, device, replications, retry=True) for route in later]
        self._host = device.host()
        self._on_host = {
            rank: Kernel(cell, route, self._host, replications)
            for rank, route in enumerate(later, start=1)
            if self._host and isinstance(route, AbstractHamiltonian)
        }

        # A functional skips an optional route that fails it in most of the pilot.
        self._first = (failures.mean(axis=0) > 0.5).astype(int)

        # The shares of replications that are expected to take the first and the second route.
        shares = [float(self._first.min() == 0), failures.any(axis=1).mean()]
        self.nanoseconds = 0.0
        for share, kernel in zip(shares, self._kernels, strict=False):
            if share > 0:
                kernel.compiled(self.key)
                self.nanoseconds += share * kernel.cost.nanoseconds / device.speed_up()

    def _chunk_size(self) -> int:
        """Whole batches worth about half a second, by a cost model: the clock would not repeat."""
        devices, replications = self._device.count, self._replications
        batch = devices * self._kernels[self._first.min()].batch_size
        wanted = max(_CHUNK_NANOSECONDS / self.nanoseconds, replications / _MOST_CHUNKS)
        sharers = _LEAST_CHUNKS_PER_WORKER * self._device.workers(1)
        wanted = min(
            max(wanted, _LEAST_BATCHES_PER_CHUNK * batch),
            replications / (sharers if self._device.platform == "cpu" else 1),
            devices * _MOST_REPLICATIONS_PER_CHUNK,
            _MOST_CHUNK_NANOSECONDS / self.nanoseconds,
        )
        return batch * math.ceil(wanted / batch)

    def chunks(self, gaps: list[range]) -> Iterator[tuple[range, "Router"]]:
        """Each is cut when it is asked for, so that chunks shrink with the batches."""
        for gap in gaps:
            while gap:
                chunk = gap[: self._chunk_size()]
                yield chunk, self
                gap = gap[len(chunk) :]

    def _run(self, rank: int, indices: np.ndarray) -> dict[str, np.ndarray]:
        host, kernel = self._host, self._on_host.get(rank)
        if not (host and kernel) or indices.size > _RETRIES_PER_CORE * host.cores:
            return self._kernels[rank](self.key, indices)
        batches = math.ceil(indices.size / kernel.batch_size)
        parts = enumerate(np.array_split(indices, min(batches, host.cores)))
        key = jax.device_put(self.key, host.mesh.devices[0])
        done = dict(in_parallel(lambda x: (x[0], kernel(key, x[1])), parts, device=host))
        return jax.tree.map(lambda *each: np.concatenate(each), *map(done.get, sorted(done)))

    def attempts(self, indices: range) -> Iterator[Attempt]:
        """One for each route that any of these replications takes."""
        shape = (len(indices), self._first.size)
        names = np.array([kernel.sampler.name for kernel in self._kernels], object)
        ended_on = np.zeros(shape, int)
        pending = np.ones(shape, bool)
        results: dict[str, np.ndarray] = {}
        for rank, kernel in enumerate(self._kernels):
            wanted = pending & (self._first <= rank)
            retried = wanted.any(axis=1)
            if not retried.any():
                continue
            latest = self._run(rank, indices.start + np.flatnonzero(retried))
            for name in results:
                results[name][wanted] = np.nan
            for name, values in latest.items():
                kind = object if values.dtype == object else float
                column = results.setdefault(name, np.full(shape + values.shape[2:], np.nan, kind))
                column[wanted] = values[wanted[retried]]
            ended_on[wanted] = rank
            pending = results["failed"] != 0
            routes = {
                "failed": pending,
                "sampler": names[ended_on],
                "first_sampler": np.broadcast_to(names[self._first], shape),
                "attempts": ended_on - self._first + 1,
            }
            yield Attempt(kernel.sampler, wanted, results | routes)

    def __call__(self, indices: range) -> dict[str, np.ndarray]:
        """Each result from the route that it ended on."""
        return collections.deque(self.attempts(indices), maxlen=1)[0].results
