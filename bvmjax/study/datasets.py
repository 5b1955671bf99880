"""A simulated data set as a table."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from bvmjax.core import GaussianCoordinates, Observations
from bvmjax.models import BinnedSample, Chain
from bvmjax.models.partitions import common_edges
from bvmjax.study.replicate import Cell, Simulated

LONGEST_SERIES = 10**7


def _columns(tree: Any) -> dict[str, np.ndarray]:
    """Each leaf under its path, with a column for each entry of a row."""
    columns = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator="_") or "y"
        values = np.atleast_1d(leaf)
        for entry in np.ndindex(values.shape[1:]):
            columns["_".join([name, *map(str, entry)])] = values[:, *entry]
    return columns


def as_table(cell: Cell, simulated: Simulated) -> pd.DataFrame:
    """The data or, where they are not kept or are too long, their statistic."""
    data = simulated.data
    if isinstance(data, BinnedSample):
        edges, counts = common_edges(data.sizes), np.asarray(data.counts).astype(int)
        return pd.DataFrame({"left": edges[:-1], "right": edges[1:], "count": counts})
    if isinstance(data, GaussianCoordinates):
        y = np.asarray(data.estimate)
        return pd.DataFrame({"k": np.arange(1, y.size + 1), "y": y})
    if isinstance(data, Chain) and data.n <= LONGEST_SERIES:
        return pd.DataFrame({"y": np.asarray(data.series().values)})
    data = simulated.statistic if data is None or isinstance(data, Chain) else data
    if isinstance(data, Observations):
        data = data.values
        if getattr(cell.model, "has_regressors", False):
            data = dict(zip("xy", data, strict=True))
    return pd.DataFrame({name: pd.Series(values) for name, values in _columns(data).items()})
