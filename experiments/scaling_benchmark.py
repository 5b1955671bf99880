"""Time large studies: ten times the replications, and a second core."""

import contextlib
import multiprocessing
import os
import statistics
import tempfile
from concurrent import futures
from typing import Any

import bvmjax
from experiments.benchmark import start, time_command, write
from experiments.workloads import augmented_slope, entropy, process_entropy, squared_norm, timed

WORKLOADS = {
    "A": squared_norm(1e5) | {"replications": 200_000},
    "B": entropy(1e6, 256) | {"replications": 60_000},
    "C": process_entropy("auto") | {"replications": 4000},
    "D": augmented_slope("student_t") | {"replications": 1000},
}
SETTINGS = {"one core": 1, "two cores": 2}
ROUNDS = 3


def confine(cores: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def time_run(name: str) -> dict[str, float]:
    """The seconds of a whole run, and of its replications alone."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, results = timed(lambda: bvmjax.run(WORKLOADS[name], folder, progress=False))
        return {"whole": seconds, "replications": results.manifest["timings"]["run_seconds"]}


def second_core(name: str) -> dict[str, Any]:
    """Once compiled. The settings take turns, so a machine's slow spells fall on all of them."""
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as running:
        workers = {
            setting: running.enter_context(futures.ProcessPoolExecutor(1, context, confine, (n,)))
            for setting, n in SETTINGS.items()
        }
        futures.wait([worker.submit(time_run, name) for worker in workers.values()])
        rounds = [
            {setting: worker.submit(time_run, name).result() for setting, worker in workers.items()}
            for _ in range(ROUNDS)
        ]
    seconds = {
        part: {
            setting: statistics.median(each[setting][part] for each in rounds)
            for setting in SETTINGS
        }
        for part in ("whole", "replications")
    }
    for part, times in seconds.items():
        gains = (f"{key} {t:.2f} s ({times['one core'] / t:.2f})" for key, t in times.items())
        print(f"{name}, {part}: {', '.join(gains)}", flush=True)
    return {"workload": name, "seconds": seconds}


def main() -> None:
    out = start(__doc__, pinned=False)
    figures = {
        "replications": [time_command("small_histogram", count) for count in (10**6, 10**7)],
        "long_series": [time_command("workload_e_1e6", 64)],
    }
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1:
        figures["cores"] = list(map(second_core, WORKLOADS))
    write(out, figures)


if __name__ == "__main__":
    main()
