"""Refusals that are safe under `jit`, `vmap` and `grad`."""

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

# Rounding errors grow as sqrt(n), and here reach 1e-3 of a standard deviation in float32.
LARGEST_FLOAT32_N = 1e6


def is_known(condition: ArrayLike) -> bool:
    """Whether `condition` is known to be true. A traced one is not."""
    return not isinstance(condition, jax.core.Tracer) and bool(np.all(condition))


def require(condition: ArrayLike, message: str) -> None:
    """Raise `ValueError` where `condition` is known to be false. A traced one passes."""
    if not isinstance(condition, jax.core.Tracer) and not np.all(condition):
        raise ValueError(message)


def require_float64(task: str) -> None:
    """Refuse a task that float32 would get wrong without a sign."""
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise ValueError(f"{task} needs float64: call it inside `with jax.enable_x64(True):`")


def require_digits(information: Array) -> None:
    """Refuse a likelihood that is known to be too sharp for a parameter in float32."""
    if information.dtype != np.float64 and not isinstance(information, jax.core.Tracer):
        require(
            np.max(np.asarray(information)) <= 1e10,
            "a likelihood of more than 1e10 observations needs float64: make its statistic inside"
            " `with jax.enable_x64(True):`",
        )
