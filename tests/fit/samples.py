"""Data that several tests fit. Fits of one shape share their compilation."""

import numpy as np
import pandas as pd
from statsmodels import datasets

ROWS = 235


def engel():
    return datasets.engel.load_pandas().data


def strikes():
    return datasets.strikes.load_pandas().data


def el_nino():
    """Monthly sea temperatures, less the mean of their month."""
    months = datasets.elnino.load_pandas().data.drop(columns="YEAR")
    return (months - months.mean()).to_numpy().ravel()


def skewed(seed=0):
    """Errors with the mean 0, whose skew and growing scale bias the baseline's slope."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(ROWS)
    return pd.DataFrame({"x": x, "y": 1 + x + np.exp(x / 2) * (rng.exponential(size=ROWS) - 1)})


def rows_of(fit, method):
    return fit.estimates[fit.estimates["method"] == method].set_index("quantity")
