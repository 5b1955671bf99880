"""An autoregression's fit, as a NumPy user would write it: a spline with a conjugate prior.

It prints an interval for the weighted norm, and makes no file or figure.
"""

import sys

import numpy as np
import pandas as pd

from experiments.peers import chain_on_bins

KNOTS, BINS, DRAWS = 20, 40, 4000


def main() -> None:
    y, rng = pd.read_csv(sys.argv[1])["y"].to_numpy(), np.random.default_rng(0)
    knots, edges = (np.linspace(y.min(), y.max(), count) for count in (KNOTS, BINS + 1))

    def design(x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(x, knots, hat) for hat in np.eye(KNOTS)])

    x, bends = design(y[:-1]), np.diff(np.eye(KNOTS), 2, axis=0)
    covariance = np.linalg.inv(x.T @ x + 10 * bends.T @ bends)
    mean = covariance @ x.T @ y[1:]
    sd = np.std(y[1:] - x @ mean)
    draws = rng.multivariate_normal(mean, sd**2 * covariance, DRAWS)
    heights = draws @ design((edges[1:] + edges[:-1]) / 2).T
    print(np.quantile(sd**2 * chain_on_bins(heights / sd, edges / sd), [0.025, 0.975]))


if __name__ == "__main__":
    main()
