"""Keeping library calls out of batches that a CPU cannot be trusted with."""

from collections.abc import Callable

import jax
from jaxtyping import Array


def one_at_a_time[Argument, Result](
    function: Callable[[Argument], Result],
) -> Callable[[Argument], Result]:
    """The function, which on a CPU `vmap` turns into a loop. It cannot be differentiated.

    There, batched FFTs and LAPACK calls wait for XLA's threads from within one of them. Once all
    threads wait, which two chunks on two cores achieve, the process hangs.
    """
    looped = jax.custom_batching.sequential_vmap(function)
    return lambda x: jax.lax.platform_dependent(x, cpu=looped, default=function)


def linear_one_at_a_time(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The same for a linear map that keeps the shape. It has a gradient."""
    transpose = one_at_a_time(lambda y: jax.vjp(function, y)[1](y)[0])
    looped = jax.custom_vjp(one_at_a_time(function))
    looped.defvjp(lambda x: (looped(x), None), lambda _, y: (transpose(y),))
    return looped
