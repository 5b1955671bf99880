"""Workloads C, D and F in CmdStan, each compiled once with its optimisations on."""

import functools
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np

from experiments import posteriors
from experiments.posteriors import CELLS, DRAWS, WARM_UP, Replicate

_BUILT = tempfile.TemporaryDirectory()


@functools.cache
def _compiled(name: str) -> cmdstanpy.CmdStanModel:
    cmdstanpy.utils.get_logger().setLevel(logging.ERROR)
    return cmdstanpy.CmdStanModel(
        stan_file=shutil.copy(Path(__file__).parent / "stan" / f"{name}.stan", _BUILT.name),
        stanc_options={"O1": True},
        cpp_options={"STAN_NO_RANGE_CHECKS": True, "CXXFLAGS_OPTIM": "-march=native"},
    )


def _replicator(name: str, simulate: Callable, functional: Callable, dense: bool) -> Replicate:
    model = _compiled(name)

    def replicate(seed: int) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            fitted = model.sample(
                simulate(np.random.default_rng(seed)),
                chains=1,
                seed=seed,
                inits=0,
                iter_warmup=WARM_UP,
                iter_sampling=DRAWS,
                metric="dense_e" if dense else "diag_e",
                output_dir=folder,
                show_progress=False,
            )
            return functional(fitted.stan_variable("z"))

    return replicate


def _regression(name: str, n: int, simulate: Callable, dense: bool, **constants: Any) -> Replicate:
    def data(rng: np.random.Generator) -> dict[str, Any]:
        x, y = simulate(rng, n)
        return {"n": n, "x": x, "y": y, **constants}

    return _replicator(name, data, lambda z: z[:, 1], dense)


def process(n: int, dense: bool) -> Replicate:
    """Workload C, in the prior's eigenvectors."""
    own = posteriors.process("eigenvectors", n)

    def data(rng: np.random.Generator) -> dict[str, Any]:
        return {"cells": CELLS, "factor": own.matrix, "counts": own.simulate(rng).astype(int)}

    return _replicator("process", data, own.entropies, dense)


def student_t(n: int, dense: bool) -> Replicate:
    """Workload D."""
    return _regression("student_t", n, posteriors.student_t_data, dense)


def augmented_weibull(n: int, dense: bool) -> Replicate:
    """Workload F."""
    rule = posteriors.weibull_rule()._asdict()
    return _regression("augmented_weibull", n, posteriors.weibull_data, dense, **rule)
