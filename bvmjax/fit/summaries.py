"""From draws or standard errors to the columns of `estimates.csv`."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy import special

COLUMNS = ["mean", "sd", "lower", "upper"]


def tails(level: float) -> np.ndarray:
    """The probabilities below the ends of an interval."""
    return np.array([1 - level, 1 + level]) / 2


@np.errstate(invalid="ignore")
def of_draws(draws: np.ndarray, level: float) -> np.ndarray:
    """`COLUMNS` for each column of m draws. The quantile p lies at the rank (m + 1) p."""
    ends = np.quantile(draws, tails(level), axis=0, method="weibull")
    return np.column_stack([draws.mean(axis=0), draws.std(axis=0, ddof=1), *ends])


def of_normal(means: np.ndarray, variances: np.ndarray, level: float) -> np.ndarray:
    """The same for an estimator with a normal law."""
    sds = np.sqrt(np.maximum(variances, 0))
    return np.column_stack([means, sds, *(means + z * sds for z in special.ndtri(tails(level)))])


def table(
    summaries: Mapping[str, np.ndarray], quantities: Collection, key: str = "quantity"
) -> pd.DataFrame:
    """A row for each method and quantity."""
    index = pd.MultiIndex.from_product([summaries, quantities], names=["method", key])
    return pd.DataFrame(np.vstack(list(summaries.values())), index, COLUMNS).reset_index()
