"""Table I of Müller and Norets' paper, on the Weibull regression."""

from pathlib import Path

import numpy as np
import pandas as pd

import bvmjax
from experiments import published
from experiments.workloads import config

PUBLISHED: published.Published = {
    ("distance", "beta_1"): [(0.037, 0.035), (0.016, 0.011)],
    ("distance", "beta_2"): [(0.042, 0.028), (0.022, 0.006)],
    ("sd ratio", "beta_1"): [(0.97, 0.99), (0.96, 0.99)],
    ("sd ratio", "beta_2"): [(0.90, 0.95), (0.90, 0.99)],
}


def table(folder: Path, datasets: int) -> pd.DataFrame:
    results = bvmjax.run(config("weibull"), folder, replications=datasets)
    bvmjax.write_report(results)
    summary = results.summary()
    # The published ratios divide by the estimator's standard deviation at the true shape.
    sd = np.sqrt(summary["efficient_variance"] / summary["n"])
    summary = summary.assign(
        sd_ratio=summary["posterior_sd"] / sd, sd_ratio_se=summary["posterior_sd_se"] / sd
    )
    return published.compared({f"n = {n}": rows for n, rows in summary.groupby("n")}, PUBLISHED)


if __name__ == "__main__":
    published.main(__doc__, table)
