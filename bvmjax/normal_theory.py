"""Formulas that both the kernels and the summary need, and so take NumPy or JAX arrays alike.

Coverage is for a posterior and a posterior mean that are both normal.
"""

import math
from types import ModuleType
from typing import Any


def tail_masses(level: Any, interval: str) -> tuple[Any, Any]:
    """The posterior masses below and above an interval. Of a normal law, HPD is equal-tailed."""
    shares = {"equal_tailed": 0.5, "hpd": 0.5, "lower": 1.0, "upper": 0.0}
    if interval not in shares:
        raise ValueError(f"unknown interval {interval!r}: use equal_tailed, hpd, lower or upper")
    return shares[interval] * (1 - level), (1 - shares[interval]) * (1 - level)


def miss(special: ModuleType, bias: Any, posterior_sd: Any, sampling_sd: Any, tail: Any) -> Any:
    """The chance that the truth lies below the posterior's quantile `tail`.

    `special` is `scipy.special` or `jax.scipy.special`.
    """
    return special.ndtr((bias + special.ndtri(tail) * posterior_sd) / sampling_sd)


def coverage(
    special: ModuleType, bias: Any, posterior_sd: Any, sampling_sd: Any, level: Any, interval: str
) -> Any:
    """The chance that the interval holds the truth."""
    below, above = tail_masses(level, interval)
    low = 0.0 if interval == "upper" else miss(special, bias, posterior_sd, sampling_sd, below)
    high = 0.0 if interval == "lower" else miss(special, -bias, posterior_sd, sampling_sd, above)
    return 1 - low - high


def kolmogorov_floor(draws: Any) -> Any:
    """The mean Kolmogorov distance of this many independent draws from their own law."""
    return math.sqrt(math.pi / 2) * math.log(2) / draws**0.5 - 1 / (6 * draws)
