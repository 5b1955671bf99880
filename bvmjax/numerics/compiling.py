"""`jax.jit` for arguments that hold the user's objects, of which only arrays may be traced."""

import functools
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax


@final
class Frozen(eqx.Module):
    """A pytree whose only leaves are the arrays of another."""

    arrays: list[Any]
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        self.arrays, others = eqx.partition(leaves, eqx.is_array)
        self.others = tuple(others)

    def thaw(self) -> Any:
        """The other."""
        return jax.tree.unflatten(self.structure, eqx.combine(self.arrays, list(self.others)))


def default_platform() -> str:
    """Where this thread's work goes. `jax.default_backend` ignores `jax.default_device`."""
    chosen = jax.config.jax_default_device
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def compiler_options(platform: str, level: int = 2) -> dict[str, int | str]:
    """On a CPU, use the widest vectors, and leave the cores to chunks.

    Where XLA splits an operation over cores it may stop vectorising it, at five times the cost,
    and split FFTs can deadlock. The optimisation `level` 3 compiles more slowly than 2 and gives no
    faster code; 0 compiles twice as fast as 1, and runs up to ten times slower. On a GPU, timing
    each operation's variants can take minutes, and lets two runs round differently.
    """
    if platform != "cpu":
        return {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    return {
        "xla_backend_optimization_level": level,
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_multi_thread_eigen": False,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    }


def compiled_quickly(function: Callable) -> Callable:
    """For work that is done once, where compiling takes longer than running."""

    @functools.cache
    def jitted(platform: str) -> Callable:
        options = compiler_options(platform, level=1)
        return jax.jit(lambda frozen: function(*frozen.thaw()), compiler_options=options)

    return lambda *arguments: jitted(default_platform())(Frozen(arguments))
