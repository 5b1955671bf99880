"""A folder's coverage table, as a pandas user would make it. It checks no file."""

import sys

import pandas as pd


def summary(folder: str) -> pd.DataFrame:
    columns = ["method", "functional", "n", "true_value", "mean", "sd", "probability_below"]
    rows = pd.read_parquet(f"{folder}/rows", columns=columns)
    rows["coverage"] = rows["probability_below"].between(0.025, 0.975)
    rows["bias"] = rows["mean"] - rows["true_value"]
    cells = rows.groupby(columns[:3], observed=True)
    return cells[["coverage", "bias", "sd"]].agg(["mean", "sem"])


if __name__ == "__main__":
    print(summary(sys.argv[1]))
