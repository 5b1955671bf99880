"""Running a study, or a shard of it, into a folder."""

import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bvmjax.study import extension, layout
from bvmjax.study.device import Device
from bvmjax.study.options import Options
from bvmjax.study.parallel import progress_bar, say
from bvmjax.study.plan import plan
from bvmjax.study.results import Results
from bvmjax.study.scheduler import Scheduler
from bvmjax.study.spec import Study, StudySource, located_in, overridden
from bvmjax.study.store import open_store
from bvmjax.study.summary import as_csv

_RECORDED_LIBRARIES = ("bvmjax", "jax", "jaxlib", "blackjax", "equinox", "numpy", "pyarrow")


class Outcome(NamedTuple):
    """Of one run."""

    results: Results
    summary: pd.DataFrame | None
    """That of the study, if it is complete."""
    finished: bool
    """Whether this run did all of its own share."""


def run(
    study: StudySource,
    out: str | os.PathLike[str],
    *,
    replications: float | None = None,
    target_se: float | None = None,
    time_limit: float | str | None = None,
    shard: str | tuple[int, int] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Results:
    """Run a study, given as a TOML file or a dictionary, and store it in the folder `out`.

    What the folder already holds is kept. `replications` and `target_se` override the study's.
    After `time_limit` seconds no chunk begins. The `shard` (I, N) does the I-th of N parts.
    A mistake raises `StudyError` before anything is written.
    """
    options = Options.of(shard, device, time_limit)
    checked = overridden(study, replications=replications, target_se=target_se)
    return execute(checked, study, Path(out), options, progress, announce=progress).results


def calibrate(
    study: StudySource,
    out: str | os.PathLike[str],
    *,
    replications: float | None = None,
    progress: bool = True,
    **how: Any,
) -> pd.DataFrame:
    """`run` with each truth drawn from the method's prior, and the tests of calibration."""
    keys = {"replications": replications, "target_se": how.pop("target_se", None)}
    checked = overridden(study, calibrate=True, **keys)
    outcome = execute(checked, study, Path(out), Options.of(**how), progress, announce=progress)
    return outcome.results.calibration()


def execute(
    study: Study,
    source: StudySource,
    folder: Path,
    options: Options,
    progress: bool,
    announce: bool = True,
) -> Outcome:
    """`run` for a checked study. Its `source` is named in errors."""
    generations = extension.generations(extension.check_folder(folder, study), study)
    device = Device.chosen(options.device)
    with located_in(source), device.in_use():
        tasks, resolved, parts, _ = plan(study, device, generations)

    with open_store(folder, study, options.shard, _environment(device), resolved) as store:
        if announce:
            shard = f", shard {options.shard}" if options.shard.total > 1 else ""
            say(f"Device: {device}{shard}")
        with progress_bar(progress) as bar:
            finished = Scheduler(study, parts, device, store, options, bar).complete(tasks)
        if not (finished and store.is_complete()):
            return Outcome(Results(folder), None, finished)
        results, tables = Results(folder), {}
        if len(size_posterior := results.size_posterior()):
            tables[layout.SIZES] = as_csv(size_posterior)
        store.publish_tables(tables | {layout.SUMMARY: as_csv(summary := results.summary())})
    return Outcome(results, summary, finished)


def _environment(device: Device) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _RECORDED_LIBRARIES}
    return {
        "versions": versions | {"python": platform.python_version()},
        "device": {"platform": device.platform, "name": device.name, "count": device.count},
        "precision": "float64",
    }
