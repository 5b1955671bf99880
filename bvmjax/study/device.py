"""The device that a study runs on, and how much work fits on it at once."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

from bvmjax.samplers import Cost

# On a CPU, a batch that stays in the cache beats a larger one, unless a shared matrix cannot stay.
_CPU_BATCH_BYTES = 2**23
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


@dataclasses.dataclass(frozen=True)
class Device:
    """What the runner needs to know of a CPU or GPU."""

    platform: str
    name: str
    memory: int
    cores: int

    @classmethod
    def default(cls) -> "Device":
        """JAX's first device: a GPU where there is one."""
        device = jax.local_devices()[0]
        if device.platform != "cpu":
            limit = (device.memory_stats() or {}).get("bytes_limit", host_memory())
            return cls(device.platform, device.device_kind, limit, cores=1)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return cls("cpu", device.device_kind, host_memory(), cores or 1)

    def batch_size(self, cost: Cost) -> int:
        """How many replications to vectorise over."""
        if self.platform == "cpu" and cost.serial:
            return 1
        if self.platform == "cpu":
            return max(1, min(max(_CPU_BATCH_BYTES, cost.shared_bytes) // cost.bytes, 256))
        return max(1, min(self.memory // 2 // cost.bytes, 2**16))

    def workers(self, largest_bytes: int) -> int:
        """How many chunks to compute side by side, if one replication takes up to these bytes."""
        return max(1, min(self.cores, self.memory // 2 // largest_bytes))

    def speed_up(self) -> int:
        """Roughly how many CPU cores one worker is worth."""
        return 1 if self.platform == "cpu" else 500

    def compiler_options(self) -> dict[str, int | str]:
        """On a CPU, use the widest vectors, and leave the cores to chunks.

        Where XLA splits an operation over cores it may stop vectorising it, at five times the
        cost, and in JAX 0.11 split FFTs can deadlock.
        """
        if self.platform != "cpu":
            return {}
        return {
            "xla_cpu_prefer_vector_width": 512,
            "xla_cpu_multi_thread_eigen": False,
            "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        }
