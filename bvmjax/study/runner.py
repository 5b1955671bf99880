"""Running a study into a folder."""

import contextlib
import importlib.metadata
import os
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from rich import progress as bars

from bvmjax.study import layout, mappings
from bvmjax.study.device import Device, numerical_settings
from bvmjax.study.forecast import forecast
from bvmjax.study.parallel import in_parallel, progress_bar
from bvmjax.study.parts import Parts
from bvmjax.study.plan import Task, plan
from bvmjax.study.results import Results
from bvmjax.study.routing import Router
from bvmjax.study.spec import Study, StudySource, load_study, located_in
from bvmjax.study.store import Store, check_folder, open_store
from bvmjax.study.summary import as_csv

_RECORDED_LIBRARIES = ("bvmjax", "jax", "jaxlib", "blackjax", "equinox", "numpy", "pyarrow")


def run(
    study: StudySource,
    out: str | os.PathLike[str],
    *,
    replications: float | None = None,
    progress: bool = True,
) -> Results:
    """Run a study, given as a TOML file or a dictionary, and store it in the folder `out`.

    What the folder already holds of the same study is kept. `replications` overrides the
    study's number. A mistake raises `StudyError` before anything is written.
    """
    return run_and_summarise(study, Path(out), replications, progress)[0]


def calibrate(
    study: StudySource,
    out: str | os.PathLike[str],
    *,
    replications: float | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`run` with each truth drawn from the method's prior, and the tests of calibration."""
    results, _ = run_and_summarise(study, Path(out), replications, progress, calibrate=True)
    return results.calibration()


def run_and_summarise(
    source: StudySource,
    folder: Path,
    replications: float | None,
    progress: bool,
    calibrate: bool = False,
) -> tuple[Results, pd.DataFrame]:
    """`run`, with the summary that it stored, so that printing it need not read the rows again."""
    study = load_study(source)
    if replications is not None:
        study = load_study(study.model_dump() | {"replications": replications})
    if calibrate:
        study = study.model_copy(update={"calibrate": True})
    check_folder(folder, study)

    device = Device.default()
    with located_in(source), numerical_settings():
        tasks, resolved, parts, _ = plan(study, device)

    with open_store(folder, study, _environment(device), resolved) as store:
        pending = [t for t in tasks if store.missing(t.method, t.n) or _lacks_forecast(t, store)]
        waves = list(mappings.waves(pending, lambda task: task.mappings))
        with progress_bar(progress) as bar:
            for number, wave in enumerate(waves, start=1):
                mappings.release_if_crowded()
                part = f", part {number} of {len(waves)}" if len(waves) > 1 else ""
                _complete(study, parts, wave, device, store, bar, part)
        results = Results(folder)
        summary = results.summary()
        if len(size_posterior := results.size_posterior()):
            store.write_table(layout.SIZES, as_csv(size_posterior))
        store.write_table(layout.SUMMARY, as_csv(summary))
    return results, summary


def _lacks_forecast(task: Task, store: Store) -> bool:
    return task.cell.examiner is not None and not store.has_forecast(task.method, task.n)


def _complete(
    study: Study,
    parts: Parts,
    tasks: list[Task],
    device: Device,
    store: Store,
    bar: bars.Progress,
    part: str,
) -> None:
    """Compute and store every replication that these tasks lack."""
    workers = device.workers(max(task.bytes for task in tasks))

    routers: list[Router] = []

    def prepare(task: Task) -> None:
        routers.append(Router(task, study.seed, study.replications, device))

    def foresee(task: Task) -> None:
        store.add_forecast(task.method, task.n, forecast(task, parts))

    def compute(router: Router, indices: range) -> float:
        task = router.task
        store.write_chunk(task.method, task.n, task.cell.prior.sizes, indices, router(indices))
        return len(indices) * router.nanoseconds

    with _timed(store, "compile_seconds"):
        jobs = [(prepare, task) for task in tasks if store.missing(task.method, task.n)]
        jobs += [(foresee, task) for task in tasks if _lacks_forecast(task, store)]
        prepared = in_parallel(lambda job: job[0](job[1]), jobs, workers)
        list(bar.track(prepared, len(jobs), description=f"Compiling{part}"))

    chunks = [
        (router, gap[start : start + router.chunk_size])
        for router in sorted(routers, key=lambda router: router.task.n)
        for gap in store.missing(router.task.method, router.task.n)
        for start in range(0, len(gap), router.chunk_size)
    ]
    # The bar counts estimated work, so the time left holds across cheap and costly cells.
    work = sum(len(indices) * router.nanoseconds for router, indices in chunks)
    line = bar.add_task(f"Running on {device.name}{part}", total=work)
    with _timed(store, "run_seconds"):
        for done in in_parallel(lambda chunk: compute(*chunk), chunks, workers):
            bar.advance(line, done)
    bar.update(line, completed=work)


@contextlib.contextmanager
def _timed(store: Store, name: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        store.record(**{name: time.perf_counter() - start})


def _environment(device: Device) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _RECORDED_LIBRARIES}
    return {
        "versions": versions | {"python": platform.python_version()},
        "device": {"platform": device.platform, "name": device.name},
        "precision": "float64",
    }
