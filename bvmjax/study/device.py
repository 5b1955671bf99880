"""The devices that a study runs on, and how much work fits on them at once."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import psutil

from bvmjax.samplers import Cost
from bvmjax.study.errors import StudyError

# On a CPU, a batch that stays in the cache beats a larger one, unless a shared matrix cannot stay.
_CPU_BATCH_BYTES = 2**23
AXIS = "replications"
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@contextlib.contextmanager
def numerical_settings() -> Iterator[None]:
    """The JAX settings that results depend on, for this thread and this block only."""
    with jax.enable_x64(True), jax.threefry_partitionable(True):
        yield


def host_memory() -> int:
    """Bytes of main memory that this process can still use."""
    available = psutil.virtual_memory().available
    # In a container the machine's memory is not ours. No file, or "max", means no limit.
    with contextlib.suppress(OSError, ValueError):
        return min(available, int(_CGROUP_LIMIT.read_text()))
    return available


def _cores() -> int:
    """Those that this process may use. Not every Slurm binds a task to its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(cores or 1, int(granted) if granted.isdecimal() else 2**20))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation has failed, on the host or on a device."""
    signs = ("resource_exhausted", "out of memory", "out_of_memory", "alloc_failed", "bad_alloc")
    from_xla = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    text = str(error).lower()
    return isinstance(error, MemoryError) or (from_xla and any(sign in text for sign in signs))


@dataclasses.dataclass(frozen=True)
class Device:
    """What the runner needs to know of a machine's `count` GPUs, or of its CPU."""

    platform: str
    name: str
    memory: int
    """Of each GPU, or of the host."""
    cores: int
    count: int = 1

    @classmethod
    def default(cls) -> "Device":
        """JAX's local devices: the GPUs where there are any."""
        return cls._of(jax.local_devices())

    @classmethod
    def chosen(cls, kind: str) -> "Device":
        """For "auto", "cpu" or "gpu"."""
        try:
            return cls._of(jax.local_devices(backend=None if kind == "auto" else kind))
        except (RuntimeError, AssertionError):
            what = {"auto": "device", "cpu": "CPU", "gpu": "GPU"}[kind]
            raise StudyError(
                f"device: JAX finds no {what}. Check JAX_PLATFORMS and CUDA_VISIBLE_DEVICES, and"
                " for a GPU that bvmjax is installed with the extra cuda12 or cuda13"
            ) from None

    @classmethod
    def _of(cls, devices: list[jax.Device]) -> "Device":
        first, count = devices[0], len(devices)
        if first.platform == "cpu":
            return cls("cpu", first.device_kind, host_memory(), _cores(), count)
        limits = [(each.memory_stats() or {}).get("bytes_limit", host_memory()) for each in devices]
        return cls(first.platform, first.device_kind, min(limits), 1, count)

    def host(self) -> "Device | None":
        """The CPU beside these GPUs, unless JAX is told to leave it out."""
        with contextlib.suppress(RuntimeError):
            return (
                None if self.platform == "cpu" else self._of(jax.local_devices(backend="cpu")[:1])
            )
        return None

    def __str__(self) -> str:
        if self.platform != "cpu":
            return f"{self.count} x {self.name}" if self.count > 1 else self.name
        split = f" as {self.count} devices" if self.count > 1 else ""
        return f"CPU, {self.cores} core{'s' * (self.cores > 1)}{split}"

    @property
    def mesh(self) -> jax.sharding.Mesh:
        """The devices, along the `AXIS`."""
        devices = jax.local_devices(backend=self.platform)[: self.count]
        return jax.sharding.Mesh(np.array(devices), (AXIS,))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """The `numerical_settings`, with the first device for whatever is not sharded."""
        is_usual = self.platform == jax.default_backend()
        first = contextlib.nullcontext() if is_usual else jax.default_device(self.mesh.devices[0])
        try:
            with numerical_settings(), first:
                yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise StudyError(
                f"the device ({self}) has run out of memory; stop other programs on it, or lower"
                " n, the prior's size or the draws"
            ) from error

    def batch_size(self, cost: Cost) -> int:
        """How many replications to vectorise over."""
        if self.platform == "cpu" and cost.serial:
            return cost.least_batch
        if self.platform == "cpu":
            fitting = max(_CPU_BATCH_BYTES, cost.shared_bytes) // cost.bytes
            return max(cost.least_batch, min(fitting, 256))
        return max(1, min(self.memory // 2 // cost.bytes, 2**16))

    def workers(self, largest_bytes: int) -> int:
        """How many chunks to compute side by side, if one replication takes up to these bytes."""
        return max(1, min(math.ceil(self.cores / self.count), self.memory // 2 // largest_bytes))

    def speed_up(self) -> int:
        """Roughly how many CPU cores one worker is worth."""
        return self.count * (1 if self.platform == "cpu" else 500)
