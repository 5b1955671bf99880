"""Study descriptions for the tests."""

import copy

import pandas as pd

import bvmjax

N_OVER_LOG_N = {"power": 1, "log_power": -1}


def sieve(family="gaussian", decay=0.25, size=N_OVER_LOG_N, **parameters):
    return {"kind": f"{family}_sieve", "decay": decay, "size": size, **parameters}


def histogram(size, **parameters):
    return {"kind": "histogram", "size": size, **parameters}


def poisson(rate=5, **parameters):
    return {"kind": "histogram", "rate": rate, **parameters}


def riemann_liouville(alpha=1, **parameters):
    return {"kind": "riemann_liouville", "alpha": alpha, **parameters}


def white_noise(**changes):
    study = {
        "seed": 1,
        "replications": 300,
        "n": [1000],
        "model": {"kind": "white_noise"},
        "truth": {"kind": "power_sequence", "decay": 0.9},
        "functionals": {"norm": {"kind": "squared_norm"}},
        "methods": {"plain": {"prior": sieve()}},
    }
    return copy.deepcopy(study | changes)


def density(**changes):
    parts = {
        "model": {"kind": "density"},
        "truth": {"kind": "linear_density", "slope": 1},
        "functionals": {"entropy": {"kind": "negative_entropy"}},
        "methods": {"plain": {"prior": histogram(5)}},
    }
    return white_noise(**parts | changes)


def steps(**parameters):
    return {"kind": "steps", "bound": 3, "width": 4, **parameters}


def autoregression(**changes):
    parts = {
        "model": {"kind": "autoregression"},
        "truth": {"kind": "tanh_map", "scale": 1.5},
        "functionals": {w: {"kind": "weighted_norm", "weight": w} for w in ("stationary", "truth")},
        "methods": {"plain": {"prior": steps(size=64)}},
    }
    return white_noise(**parts | changes)


def run(study, folder, **options):
    return bvmjax.run(study, folder, progress=False, **options)


def chunk_files(folder):
    return sorted((folder / "rows").glob("*.parquet"))


def assert_same_rows(first, second):
    """Of two folders, to the last bit, and as any Parquet reader sees them."""
    keys = ["method", "n", "replication", "functional"]
    tables = (pd.read_parquet(folder / "rows") for folder in (first, second))
    ordered = (table.sort_values(keys, ignore_index=True) for table in tables)
    pd.testing.assert_frame_equal(*ordered, check_exact=True)


def snapshot(folder):
    """Each file's content and time of last change."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def regression(model="student_t_regression", **changes):
    truths = {
        "student_t_location": {"kind": "skew_t_location", "nu": 5, "local_skew": 5},
        "student_t_regression": {"kind": "skew_t_regression", "beta": [1, 1], "nu": 2.5},
        "weibull_regression": {"kind": "weibull_regression", "beta": [1, 1], "shape": 0.5},
    }
    is_location = model == "student_t_location"
    parts = {
        "model": {"kind": model} | ({"nu": 5} if is_location else {}),
        "truth": truths[model],
        "functionals": {"slope": {"kind": "coefficient", "index": 0 if is_location else 1}},
        "methods": {"baseline": muller_norets(), "augmented": muller_norets(augment=True)},
    }
    return white_noise(**parts | changes)


def muller_norets(**keys):
    return {"prior": {"kind": "muller_norets"}, **keys}
