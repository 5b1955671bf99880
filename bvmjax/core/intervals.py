"""Credible intervals."""

import jax.numpy as jnp
from jaxtyping import ArrayLike

from bvmjax.core.marginals import AbstractMarginal
from bvmjax.core.parameters import Scalar


def credible_interval(
    marginal: AbstractMarginal, level: ArrayLike, kind: str = "equal_tailed"
) -> tuple[Scalar, Scalar]:
    """The ends of an interval that holds the mass `level`.

    `kind` is "equal_tailed", "hpd" (the shortest interval), "lower" (a lower bound, with the
    upper end at infinity) or "upper" (an upper bound).
    """
    level = jnp.asarray(level, float)
    if kind == "lower":
        return marginal.quantile(1 - level), jnp.full_like(level, jnp.inf)
    if kind == "upper":
        return jnp.full_like(level, -jnp.inf), marginal.quantile(level)
    if kind == "equal_tailed":
        probabilities = jnp.stack([1 - level, 1 + level]) / 2
    elif kind == "hpd":
        probabilities = marginal.shortest(level)
    else:
        raise ValueError(f"unknown interval {kind!r}: use equal_tailed, hpd, lower or upper")
    lower, upper = marginal.quantile(probabilities)
    return lower, upper
