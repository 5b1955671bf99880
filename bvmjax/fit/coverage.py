"""How often a fit's intervals cover, on data that are simulated to be like the user's."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bvmjax.fit import summaries
from bvmjax.fit.settings import Settings
from bvmjax.study.errors import StudyError
from bvmjax.study.parallel import in_parallel, progress_bar

_CHECK_STREAM = 1


class Trial(NamedTuple):
    """Each method's `summaries.COLUMNS` on one data set, and the methods that did not converge."""

    summaries: Mapping[str, np.ndarray]
    failed: Sequence[str] = ()


class Scenario(NamedTuple):
    """`trial` simulates one data set and fits it."""

    quantities: Sequence[str]
    true_values: np.ndarray
    trial: Callable[[np.random.Generator], Trial]


def _tabulated(scenario: Scenario, trials: Sequence[Trial]) -> pd.DataFrame:
    """A failed trial's interval counts as it stands, and does not cover unless it is finite."""
    truth, count, tables = scenario.true_values, len(trials), {}
    for method in dict.fromkeys(name for trial in trials for name in trial.summaries):
        unknown = np.full((truth.size, len(summaries.COLUMNS)), np.nan)
        found = np.array([trial.summaries.get(method, unknown) for trial in trials])
        finite = np.isfinite(found).all(axis=2)
        mean, _, lower, upper = np.moveaxis(np.where(finite[..., None], found, np.nan), -1, 0)
        coverage = np.mean((lower <= truth) & (truth <= upper), axis=0)
        unconverged = np.array([method in trial.failed for trial in trials])
        tables[method] = pd.DataFrame(
            {
                "quantity": scenario.quantities,
                "replications": count,
                "failed": np.sum(~finite | unconverged[:, None], axis=0),
                "coverage": coverage,
                "coverage_se": np.sqrt(coverage * (1 - coverage) / count),
                "length": pd.DataFrame(upper - lower).mean(),
                "true_value": truth,
                "bias": pd.DataFrame(mean - truth).mean(),
            }
        )
    return pd.concat(tables, names=["method", None]).reset_index(0)


def study(scenarios: Mapping[str, Scenario], settings: Settings, progress: bool) -> pd.DataFrame:
    """A row for each scenario, method and quantity. Scenarios share their random numbers."""

    def run(job: tuple[str, int]) -> tuple[tuple[str, int], Trial]:
        try:
            return job, scenarios[job[0]].trial(settings.rng(_CHECK_STREAM, job[1]))
        except (np.linalg.LinAlgError, StudyError):
            return job, Trial({})

    indices = range(settings.replications)
    first, *jobs = itertools.product(scenarios, indices)
    # The trials fill the cores, and more threads within each would only wait for one another.
    with threadpool_limits(1, "blas"), progress_bar(progress) as bar:
        # The first runs alone, so that nothing is compiled twice.
        trials = dict([run(first)])
        trials.update(bar.track(in_parallel(run, jobs), len(jobs), description="Checking"))
    tables = {
        name: _tabulated(scenario, [trials[name, index] for index in indices])
        for name, scenario in scenarios.items()
    }
    return pd.concat(tables, names=["scenario", None]).reset_index(0).reset_index(drop=True)
