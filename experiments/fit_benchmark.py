"""Time `bvmjax fit` on all cores, from the command line and from Python."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments import benchmark
from experiments.fit_truths import DENSITIES, MAPS

# Each one's kind, rows and regressors, and whether its peer is timed. At the largest sizes NumPyro
# would take many minutes.
WORKLOADS = [
    ("regression", 1000, 1, True),
    ("regression", 10_000, 5, True),
    ("regression", 100_000, 5, False),
    ("density", 1000, 0, True),
    ("density", 10**5, 0, False),
    ("density", 10**6, 0, False),
    ("autoregression", 1000, 0, True),
    ("autoregression", 10**5, 0, True),
    ("autoregression", 10**6, 0, True),
]
PEERS = {
    "regression": "experiments.numpyro_regression",
    "density": "experiments.numpyro_density",
    "autoregression": "experiments.numpy_autoregression",
}
ARGUMENTS = {
    "regression": ["--formula", "y ~ ."],
    "density": ["--column", "y", "--support", "-4", "4"],
    "autoregression": ["--column", "y"],
}


def table(kind: str, n: int, regressors: int) -> pd.DataFrame:
    """A regression's errors are skewed, and their scale grows with the first regressor."""
    rng = np.random.default_rng(n)
    if kind != "regression":
        truth = DENSITIES["two peaks"] if kind == "density" else MAPS["1.5 tanh y"]
        return pd.DataFrame({"y": truth.sample(rng, n)})
    x = rng.standard_normal((n, regressors))
    errors = np.exp(x[:, 0] / 3) * (rng.exponential(size=n) - 1)
    return pd.DataFrame(x).add_prefix("x").assign(y=1 + x.sum(axis=1) + errors)


def time_commands(kind: str, n: int, regressors: int, with_peer: bool) -> dict[str, Any]:
    """Whole programs, with their start-up and compilation."""
    with tempfile.TemporaryDirectory() as folder:
        table(kind, n, regressors).to_csv(path := f"{folder}/data.csv", index=False)
        command = ["bvmjax", "fit", kind, path, *ARGUMENTS[kind], "--out", str(Path(folder, "out"))]
        seconds, peak = benchmark.time_module(command)
        peer = benchmark.time_module([PEERS[kind], path])[0] if with_peer else None
    row = {"kind": kind, "rows": n, "regressors": regressors, "seconds": seconds}
    print(row := row | {"peak_megabytes": peak, "peer_seconds": peer}, flush=True)
    return row


def time_second_call(kind: str, n: int, regressors: int) -> float:
    """From a data frame, once compiled."""
    from bvmjax import fit

    data, options = table(kind, n, regressors), {"support": (-4, 4)} if kind == "density" else {}
    for _ in range(2):
        seconds, _ = benchmark.timed(lambda: getattr(fit, kind)(data, **options))
    print(f"{kind}, {n:,} rows, once compiled: {seconds:.1f} s", flush=True)
    return seconds


def main() -> None:
    out = benchmark.start(__doc__, pinned=False)
    # First, because a child's peak memory starts from that of its parent.
    rows = [time_commands(*workload) for workload in WORKLOADS]
    for row, workload in zip(rows, WORKLOADS, strict=True):
        row["second_call_seconds"] = time_second_call(*workload[:3])
    benchmark.write(out, {"fits": rows})


if __name__ == "__main__":
    main()
