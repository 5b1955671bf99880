"""How often the 95% intervals of `bvmjax.fit` cover, with its default settings."""

import argparse
import functools
import multiprocessing
import os
import warnings
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bvmjax import StudyError, fit
from experiments.fit_truths import DENSITIES, ERRORS, MAPS

FUNCTIONALS = ["mean", "variance", "negative_entropy", "square_root", "power(2)"]
# The truths and the sample sizes.
STUDIES: dict[str, tuple[dict[str, Any], list[int]]] = {
    "regression": (ERRORS, [1000]),
    "density": (DENSITIES, [200, 2000]),
    "autoregression": (MAPS, [300, 3000]),
}


def replicate(kind: str, name: str, n: int, index: int) -> pd.DataFrame:
    """The estimates for one data set. A refused one has none."""
    truth = STUDIES[kind][0][name]
    data = truth.sample(np.random.default_rng([n, index, *name.encode()]), n)
    options = {"support": truth.support, "functionals": FUNCTIONALS} if kind == "density" else {}
    with warnings.catch_warnings(action="ignore", category=fit.ConvergenceWarning):
        try:
            return getattr(fit, kind)(data, seed=index, **options).estimates
        except StudyError:
            return pd.DataFrame()


def coverage(kind: str, name: str, n: int, datasets: int, mapper: Any = map) -> pd.DataFrame:
    """A data set that is refused fails and does not cover. An unconverged one counts as it is."""
    fits = mapper(functools.partial(replicate, kind, name, n), range(datasets))
    rows, values = pd.concat(list(fits)), STUDIES[kind][0][name].values()
    truth = rows["quantity"].map(dict(zip(rows["quantity"].unique(), values, strict=True)))
    groups = rows.assign(
        covered=(rows["lower"] <= truth) & (truth <= rows["upper"]),
        length=rows["upper"] - rows["lower"],
    ).groupby(["method", "quantity"], sort=False)
    share = groups["covered"].sum() / datasets
    table = {
        "truth": name,
        "n": n,
        "coverage": share,
        "coverage_se": np.sqrt(share * (1 - share) / datasets),
        "length": groups["length"].median(),
        "failed": datasets - groups["converged"].sum(),
    }
    return pd.DataFrame(table).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=STUDIES)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", type=int, default=1000)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    # The processes use all cores between them.
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    (truths, sizes), tables = STUDIES[given.kind], []
    with futures.ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for n in sizes:
            for name in truths:
                tables.append(coverage(given.kind, name, n, given.datasets, pool.map))
                print(tables[-1].to_string(index=False, float_format="{:.3f}".format), flush=True)
    pd.concat(tables).to_csv(given.out / f"{given.kind}.csv", index=False)


if __name__ == "__main__":
    main()
