"""Conversions between moments and cumulants. Entry r - 1 of a list holds order r."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# The Cornish-Fisher expansion uses this many cumulants.
ORDER = 6


def moments_from_cumulants(cumulants: Sequence[Array]) -> list[Array]:
    """Raw moments, by m_r = sum_i C(r - 1, i - 1) k_i m_(r - i)."""
    moments: list[Array] = []
    for r, cumulant in enumerate(cumulants):
        lower = sum(math.comb(r, i) * cumulants[i] * moments[r - 1 - i] for i in range(r))
        moments.append(cumulant + lower)
    return moments


def joint_cumulants(moment: Callable[[int, int], Array]) -> Callable[[int, int], Array]:
    """From (r, s) -> E[U^r T^s] to the joint cumulant of order (r, s) of U and T, for r >= 1."""
    moment = functools.cache(moment)

    @functools.cache
    def cumulant(r: int, s: int) -> Array:
        return moment(r, s) - sum(
            math.comb(r - 1, i - 1) * math.comb(s, j) * cumulant(i, j) * moment(r - i, s - j)
            for i in range(1, r + 1)
            for j in range(s + 1)
            if (i, j) != (r, s)
        )

    return cumulant


def cumulants_from_moments(moments: Sequence[Array], centre: Array | float = 0.0) -> list[Array]:
    """Cumulants of X from the moments of X - centre."""
    cumulant = joint_cumulants(lambda r, _: moments[r - 1])
    return [cumulant(1, 0) + centre] + [cumulant(r, 0) for r in range(2, len(moments) + 1)]


def sums(terms: Sequence[Array]) -> list[Array]:
    """The sum of each array over its first axis, in one pass over what they are made of."""
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return jax.lax.reduce(
        list(terms), zeros, lambda a, b: [x + y for x, y in zip(a, b, strict=True)], (0,)
    )


def cumulants_from_rule(
    values: Float[Array, "nodes size"], weights: Float[Array, "nodes size"]
) -> list[Array]:
    """Cumulants of `size` discrete laws."""
    mean = (weights * values).sum(axis=0)
    centred = values - mean[None]
    moments = sums([weights * centred**r for r in range(1, ORDER + 1)])
    return cumulants_from_moments(moments, mean)
