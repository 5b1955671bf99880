"""On one CPU core: every feature at three sizes, through the command line and from Python."""

import functools
import json
import math
import multiprocessing
import os
import tempfile
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np

import bvmjax
from bvmjax.study import process
from experiments import benchmark, floors
from experiments.sweep_cases import CASES, Setting
from experiments.workloads import Study, as_toml, timed

_COMMAND_REPLICATIONS, _DRAWS = 16, 1000
# A timed run is lengthened until its replications take about this long, and outweigh its pilot.
_RUN_SECONDS, _MOST_REPLICATIONS = 2.0, 200_000


def from_command_line(study: Study, cache: str) -> dict[str, float]:
    """A first command, with no compiled code cached."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.toml")
        path.write_text(as_toml(study | {"replications": _COMMAND_REPLICATIONS}))
        return benchmark.time_run(path, Path(folder, "out"), cache)


def _run(study: Study, replications: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(bvmjax.run, study | {"replications": replications}, folder)
        seconds, results = timed(lambda: run(progress=False))
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*.parquet"))
        figures = {"seconds": seconds, "bytes": stored / replications}
        return results.summary().iloc[0].to_dict() | results.manifest["timings"] | figures


def _ratio(name: str, setting: Setting, ours: dict[str, Any]) -> float:
    """Of replications per second or, beside NumPyro, of effective draws per second."""
    if setting.script is not None:
        least = 100 if setting.study["model"]["kind"] == "autoregression" else 2
        theirs = benchmark.script_seconds(name, setting.script, setting.study["n"], ours, least, 1)
        return theirs * ours["replications"] / ours["seconds"]
    from experiments import numpyro_peers

    (peer := numpyro_peers.of_study(setting.study))(0)
    rate, _ = benchmark.rate_of(name, functools.partial(benchmark.looped, peer, _RUN_SECONDS), ours)
    draws = _DRAWS if np.isnan(ours["ess_tail"]) else ours["ess_tail"]
    return benchmark.own_rate(ours | {"ess_tail": draws}) / rate


def from_python(name: str, size: int, cache: str) -> dict[str, Any]:
    """Whole runs once compiled, in a new process that finds the command's compiled code."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    process.configure()
    setting, replications = CASES[name].at(size), _COMMAND_REPLICATIONS
    while True:
        # The first of the two may load or compile a route.
        runs = [_run(setting.study, replications) for _ in range(2)]
        ours = min(runs, key=lambda each: each["seconds"])
        aim = max(_RUN_SECONDS, 2 * (ours["seconds"] - ours["run_seconds"]))
        if ours["run_seconds"] > aim / 2 or replications == _MOST_REPLICATIONS:
            break
        wanted = math.ceil(replications * aim / ours["run_seconds"])
        replications = min(wanted, _MOST_REPLICATIONS)
    floor = floors.seconds(setting, _DRAWS * (ours["sampler"] != "analytic"), ours["bytes"])
    # NumPyro would take minutes for each of the largest data sets.
    has_peer = setting.script is not None or size < CASES[name].sizes[-1]
    return {key: ours[key] for key in ("sampler", "replications", "failed")} | {
        "per_second": replications / ours["seconds"],
        "over_floor": ours["seconds"] / replications / floor,
        "ratio": _ratio(f"{name} at {size}", setting, ours) if has_peer else None,
    }


def row(name: str, size: int) -> dict[str, Any]:
    """All figures of one case at one size."""
    case, context = CASES[name], multiprocessing.get_context("spawn")
    figures = {"case": name, "unit": case.unit, "size": size}
    with tempfile.TemporaryDirectory() as cache:
        figures |= from_command_line(case.at(size).study, cache)
        with futures.ProcessPoolExecutor(1, context) as child:
            figures |= child.submit(from_python, name, size, cache).result()
    print(json.dumps(figures), flush=True)
    return figures


def main() -> None:
    out = benchmark.start(__doc__)
    benchmark.write(
        out, {"cases": [row(name, size) for name in CASES for size in CASES[name].sizes]}
    )


if __name__ == "__main__":
    main()
