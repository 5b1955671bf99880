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


def compiled_quickly(function: Callable, level: int = 1) -> Callable:
    """For work that is done once, where compiling takes longer than running.

    On a CPU the `level` 0 compiles twice as fast again, and runs ten times slower.
    """

    @functools.cache
    def jitted(platform: str) -> Callable:
        options = {"xla_backend_optimization_level": level} if platform == "cpu" else {}
        return jax.jit(lambda frozen: function(*frozen.thaw()), compiler_options=options)

    return lambda *arguments: jitted(jax.default_backend())(Frozen(arguments))
