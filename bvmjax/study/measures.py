"""Performance measures over replications, each with its Monte Carlo standard error.

Every replication counts, so one that is not finite makes a mean not finite.
"""

import math

import numpy as np


def proportion(name: str, hits: np.ndarray) -> dict[str, float]:
    """A share, with the binomial standard error."""
    share = hits.mean()
    return {name: share, f"{name}_se": math.sqrt(share * (1 - share) / hits.size)}


def mean(name: str, values: np.ndarray) -> dict[str, float]:
    """A mean, with the standard error sd / sqrt(replications)."""
    error = values.std(ddof=1) / math.sqrt(values.size) if values.size > 1 else math.nan
    return {name: values.mean(), f"{name}_se": error}


def standard_deviation(name: str, values: np.ndarray) -> dict[str, float]:
    """A standard deviation, with a delta-method standard error that assumes no normality."""
    if values.size < 2:
        return {name: math.nan, f"{name}_se": math.nan}
    squares = (values - values.mean()) ** 2
    sd = math.sqrt(squares.sum() / (values.size - 1))
    error = squares.std(ddof=1) / math.sqrt(values.size) / (2 * sd) if sd else 0.0
    return {name: sd, f"{name}_se": error}


def median(name: str, values: np.ndarray) -> dict[str, float]:
    """A median, with half the distance between the quantiles one standard error either side."""
    if values.size == 0:
        return {name: math.nan, f"{name}_se": math.nan}
    step = 0.5 / math.sqrt(values.size)
    low, middle, high = np.quantile(values, [0.5 - step, 0.5, 0.5 + step])
    return {name: middle, f"{name}_se": (high - low) / 2}
