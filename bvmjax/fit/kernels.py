"""Small compiled functions that NumPy code calls.

One data set takes longer to compile than to fit, so a fit compiles only what it evaluates often.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from bvmjax.numerics.compiling import Frozen, compiler_options, default_platform
from bvmjax.study.device import numerical_settings


class Kernel:
    """A JAX function of arrays and modules, which runs in float64 and gives NumPy arrays."""

    def __init__(self, function: Callable, level: int = 2) -> None:
        self._function, self._level = function, level

    @functools.cached_property
    def _jitted(self) -> Any:
        options = compiler_options(default_platform(), self._level)
        return jax.jit(lambda frozen: self._function(*frozen.thaw()), compiler_options=options)

    def compile(self, *arguments: Any) -> None:
        """Get ready for arguments of these shapes."""
        with numerical_settings():
            self._jitted.lower(Frozen(arguments)).compile()

    def __call__(self, *arguments: Any) -> Any:
        with numerical_settings():
            return jax.device_get(self._jitted(Frozen(arguments)))


def on_device(tree: Any) -> Any:
    """Data that many calls read, and that would otherwise be copied for each."""
    with numerical_settings():
        return jax.device_put(tree)
