"""The Student-t regression table of Müller and Norets' slides."""

from pathlib import Path

import pandas as pd

import bvmjax
from experiments import published
from experiments.workloads import config

LOCAL_SKEWS = (0, 1, 5)
PUBLISHED: published.Published = {
    ("distance", "beta_1"): [(0.018, 0.012), (0.022, 0.016), (0.022, 0.015)],
    ("distance", "beta_2"): [(0.019, 0.014), (0.025, 0.014), (0.060, 0.018)],
    ("sd ratio", "beta_1"): [(0.63, 1.38), (0.61, 1.35), (0.60, 1.09)],
    ("sd ratio", "beta_2"): [(0.65, 1.34), (0.62, 1.24), (0.64, 1.12)],
    ("bias", "beta_1"): [(0.000, -0.001), (-0.001, 0.002), (0.003, 0.003)],
    ("bias", "beta_2"): [(0.001, 0.003), (-0.011, 0.004), (-0.061, -0.003)],
}


def table(folder: Path, datasets: int) -> pd.DataFrame:
    summaries = {}
    for skew in LOCAL_SKEWS:
        study = config("student_t")
        study["truth"]["local_skew"] = skew
        results = bvmjax.run(study, folder / f"local_skew_{skew}", replications=datasets)
        bvmjax.write_report(results, folder / f"report_local_skew_{skew}")
        summaries[f"local_skew = {skew}"] = results.summary()
    return published.compared(summaries, PUBLISHED)


if __name__ == "__main__":
    published.main(__doc__, table, failing="local_skew = 5")
