"""Time bvmjax beside NumPy on one CPU core."""

import argparse
import functools
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments import peers
from experiments.workloads import Study, entropy, measure, squared_norm, timed

REPEATS = 3
PEER_SECONDS = 1.0


class Workload(NamedTuple):
    name: str
    study: Study
    replications: int
    peer: Callable[[np.random.Generator, float, int], np.ndarray]
    target: float | None


def _histogram(
    name: str, replications: int, target: float, sampler: str, n: float, **prior: Any
) -> Workload:
    peer = functools.partial(peers.dirichlet_draws, **prior)
    return Workload(name, entropy(n, sampler=sampler, **prior), replications, peer, target)


WORKLOADS = [
    Workload("A", squared_norm(1e5), 40_000, peers.gaussian_draws, 300),
    Workload("A, NumPy on cumulants", squared_norm(1e5), 40_000, peers.gaussian_cumulants, None),
    _histogram("B", 10_000, 10, "auto", 1e6, bins=256),
    _histogram("B, exact", 1000, 1, "exact", 1e6, bins=256),
    Workload("A at n = 20", squared_norm(20), 40_000, peers.gaussian_draws, 2),
    Workload("A at n = 1e6", squared_norm(1e6), 4000, peers.gaussian_draws, 2),
    Workload(
        "A at n = 1e4, uniform sieve",
        squared_norm(1e4, "uniform_sieve", bound=2),
        10_000,
        functools.partial(peers.uniform_draws, bound=2),
        2,
    ),
    _histogram("B at n = 100, 10 bins", 10_000, 2, "auto", 100, bins=10),
    _histogram(
        "B at n = 100, 70 bins, concentration 0.1", 2000, 2, "auto", 100, bins=70, concentration=0.1
    ),
    _histogram("B at n = 1e8, 3000 bins", 1000, 2, "auto", 1e8, bins=3000),
]


def compare(workload: Workload) -> dict[str, Any]:
    """Both timings, after checking that the two programs estimate the same bias."""
    ours = measure(workload.study, workload.replications, REPEATS)

    def run_peer(replications: int) -> np.ndarray:
        rng = np.random.Generator(np.random.SFC64(1))  # NumPy's fastest generator.
        return workload.peer(rng, workload.study["n"], replications)

    replications = 2
    while timed(functools.partial(run_peer, replications))[0] < PEER_SECONDS / 2:
        replications *= 2
    seconds, theirs = timed(lambda: run_peer(replications), REPEATS)

    gap = theirs[:, 0].mean() - ours["true_value"] - ours["bias"]
    if not abs(gap) < 4 * ours["empirical_sd"] * math.sqrt(
        1 / replications + 1 / workload.replications
    ):
        raise RuntimeError(f"{workload.name}: the peer computes something else")
    ms, peer_ms = 1e3 * ours["seconds"] / workload.replications, 1e3 * seconds / replications
    ratio = peer_ms / ms
    print(
        f"{workload.name:42} {ours['sampler']:9} {ms:8.4f} {peer_ms:9.4f} {ratio:7.1f}"
        f" {workload.target or '':>6} {ours['compile_seconds']:9.1f}",
        flush=True,
    )
    met = ratio >= (workload.target or 0)
    figures = {"ms": ms, "peer_ms": peer_ms, "ratio": ratio, "target": workload.target, "met": met}
    return {"workload": workload.name} | ours | figures


def time_command(replications: int) -> dict[str, float]:
    """The whole `bvmjax run` for workload A at n = 1e4, from start-up to the printed table."""
    study = Path(__file__).parents[1] / "configs" / "workload_a_1e4.toml"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bvmjax", "run", str(study), "--out", folder, "--quiet"]
        command += ["--replications", str(replications)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            seconds, (_, status, usage) = timed(lambda: os.wait4(process.pid, 0))
    if status != 0:
        raise RuntimeError("bvmjax run failed")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(
        f"command line, {replications:>9,} replications: {seconds:.1f} s, {peak:.0f} MB", flush=True
    )
    return {"replications": replications, "seconds": seconds, "peak_megabytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file for the figures")
    out = parser.parse_args().out

    os.environ["JAX_PLATFORMS"] = "cpu"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    else:
        print("This system cannot pin a process, so bvmjax uses every core and NumPy one.")

    # First, because a child's peak memory starts from that of its parent.
    commands = [time_command(replications) for replications in (1000, 100_000, 1_000_000)]
    print(f"{'ms per replication':42} route       bvmjax     NumPy   ratio target compile/s")
    rows = [compare(workload) for workload in WORKLOADS]

    versions = {name: version(name) for name in ("bvmjax", "jax", "numpy")}
    figures = {"machine": platform.platform(), "versions": versions, "workloads": rows}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(figures | {"command_line": commands}, indent=2) + "\n")
    if missed := [row["workload"] for row in rows if not row["met"]]:
        print(f"Below target: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
