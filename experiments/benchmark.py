"""Time bvmjax beside NumPy on one CPU core."""

import argparse
import functools
import importlib.util
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bvmjax.study import process
from experiments import effective_sizes, peers
from experiments.workloads import (
    CONFIGS,
    Study,
    adaptive_entropy,
    entropy,
    measure,
    squared_norm,
    timed,
    weighted_norms,
)

REPEATS = 3
PEER_SECONDS, LEAST_DATASETS = 1.0, 3


class Workload(NamedTuple):
    name: str
    study: Study
    replications: int
    peer: Callable[[np.random.Generator, float, int], np.ndarray]
    target: float | None
    least: int = 2
    """The peer's fewest replications, for one that is vectorised over them."""


def _histogram(
    name: str, replications: int, target: float, sampler: str, n: float, **prior: Any
) -> Workload:
    peer = functools.partial(peers.dirichlet_draws, **prior)
    return Workload(name, entropy(n, sampler=sampler, **prior), replications, peer, target)


def _random_bins(name: str, replications: int, n: float, sizes: np.ndarray) -> Workload:
    study = adaptive_entropy(n, dyadic=bool(sizes[2] == 4))
    return Workload(name, study, replications, functools.partial(peers.random_bins, sizes=sizes), 2)


def _random_steps(
    name: str, replications: int, target: float | None, n: float, sizes: np.ndarray, **how: bool
) -> Workload:
    peer = functools.partial(peers.random_steps, sizes=sizes, **how)
    return Workload(name, weighted_norms(n), replications, peer, target, least=100)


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
    # The peer is told a range that is just wide enough.
    _random_bins("B at n = 1e4, Poisson bins", 20_000, 1e4, np.arange(1, 25)),
    _random_bins("B, Poisson bins", 10_000, 1e6, np.arange(1, 51)),
    _random_bins("B at n = 1e9, Poisson bins", 1000, 1e9, np.arange(1, 301)),
    _random_bins("B at n = 1e12, dyadic Poisson bins", 2000, 1e12, 2 ** np.arange(13)),
    _random_steps("E", 3000, 5, 1e4, np.arange(15, 61)),
    _random_steps("E, NumPy on nodes", 3000, None, 1e4, np.arange(15, 61), nodes=True),
    _random_steps("E at n = 300", 3000, 2, 300, np.arange(2, 41)),
]


def check_same_bias(name: str, ours: dict[str, Any], their_means: np.ndarray) -> None:
    """Stop unless the two programs agree within their Monte Carlo errors."""
    gap = their_means.mean() - ours["true_value"] - ours["bias"]
    error = ours["empirical_sd"] * math.sqrt(1 / their_means.size + 1 / ours["replications"])
    if not abs(gap) < 4 * error:
        raise RuntimeError(f"{name}: the peer computes something else")


def rate_of(
    name: str, run: Callable[[], np.ndarray], ours: dict[str, Any]
) -> tuple[float, np.ndarray]:
    """A peer's tail effective draws per second, and its draws with a row for each data set."""
    seconds, draws = timed(run)
    check_same_bias(name, ours, draws.mean(axis=1))
    rate = effective_sizes.median_tail(draws[:, None]) * len(draws) / seconds
    print(f"{name}: {rate:.0f} per second", flush=True)
    return rate, draws


def own_rate(figures: dict[str, Any]) -> float:
    """The same for what `measure` gave."""
    return figures["ess_tail"] * figures["replications"] / figures["seconds"]


def looped(replicate: Callable[[int], np.ndarray], seconds: float) -> np.ndarray:
    """A peer's draws for as many data sets as it takes in this time."""
    draws, end = [], time.perf_counter() + seconds
    while len(draws) < LEAST_DATASETS or time.perf_counter() < end:
        draws.append(replicate(len(draws)))
    return np.array(draws)


def script_seconds(
    name: str, script: Callable, n: float, ours: dict[str, Any], least: int, repeats: int
) -> float:
    """For each replication of a NumPy peer, after checking that it estimates the same bias."""

    def run(replications: int) -> np.ndarray:
        rng = np.random.Generator(np.random.SFC64(1))  # NumPy's fastest generator.
        return script(rng, n, replications)

    replications = least
    while timed(functools.partial(run, replications))[0] < PEER_SECONDS / 2:
        replications *= 2
    seconds, theirs = timed(lambda: run(replications), repeats)
    check_same_bias(name, ours, theirs[:, 0])
    return seconds / replications


def compare(workload: Workload) -> dict[str, Any]:
    """Both timings."""
    name, study, replications, peer, _, least = workload
    ours = measure(study, replications, REPEATS)
    seconds = script_seconds(name, peer, study["n"], ours, least, REPEATS)
    ms, peer_ms = 1e3 * ours["seconds"] / replications, 1e3 * seconds
    ratio = peer_ms / ms
    print(
        f"{workload.name:42} {ours['sampler']:9} {ms:8.4f} {peer_ms:9.4f} {ratio:7.1f}"
        f" {workload.target or '':>6} {ours['compile_seconds']:9.1f}",
        flush=True,
    )
    met = ratio >= (workload.target or 0)
    figures = {"ms": ms, "peer_ms": peer_ms, "ratio": ratio, "target": workload.target, "met": met}
    return {"workload": workload.name} | ours | figures


def time_module(
    command: list[str], cache: str | None = None, status: int = 0
) -> tuple[float, float]:
    """The seconds and peak megabytes of `python -m` with these arguments.

    It finds no compiled code from earlier runs, unless `cache` is a folder that they filled.
    """
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache or empty}
        arguments = [sys.executable, "-m", *command]
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL if status else None}
        with subprocess.Popen(arguments, env=environment, **silent) as child:
            seconds, (_, ended, usage) = timed(lambda: os.wait4(child.pid, 0))
    if os.waitstatus_to_exitcode(ended) != status:
        raise RuntimeError(f"{' '.join(command)} did not end with the status {status}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def time_run(study: Path, out: Path, cache: str | None = None, *options: str) -> dict[str, float]:
    """A whole `bvmjax run`, and the time from its start to its first stored rows."""
    began = time.time()
    command = ["bvmjax", "run", str(study), "--out", str(out), "--quiet", *options]
    seconds, peak = time_module(command, cache)
    first = min(path.stat().st_mtime for path in out.rglob("*.parquet")) - began
    return {"first_seconds": first, "command_seconds": seconds, "peak_megabytes": peak}


def time_command(name: str, replications: int, prefix: str = "") -> dict[str, Any]:
    """The same for a shipped study."""
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder) / "study.toml"
        study.write_text(prefix + (CONFIGS / f"{name}.toml").read_text())
        figures = time_run(study, Path(folder), None, "--replications", str(replications))
    print(row := {"study": name, "replications": replications} | figures, flush=True)
    return row


def _parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file for the figures")
    return parser


def start_on_gpu(description: str) -> tuple[Path, str, bool]:
    """The output file, the card's name, and whether this is a small rehearsal without a card."""
    parser = _parser(description)
    parser.add_argument("--rehearse", action="store_true", help="run small, and with no GPU")
    arguments = parser.parse_args()
    process.share_the_gpu()
    import jax

    device = jax.devices()[0]
    if device.platform != "gpu" and not arguments.rehearse:
        sys.exit("JAX sees no GPU. To install a CUDA build, give make CUDA=12 or CUDA=13.")
    return arguments.out, device.device_kind, arguments.rehearse


def start(description: str, pinned: bool = True) -> Path:
    """Read the name of the output file, and pin this process to one core."""
    out = _parser(description).parse_args().out

    os.environ["JAX_PLATFORMS"] = "cpu"
    if pinned and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    elif pinned:
        print("This system cannot pin a process, so bvmjax uses every core and NumPy one.")
    return out


def write(out: Path, figures: dict[str, Any]) -> None:
    """Store the figures, with what they were measured on."""
    names = ("bvmjax", "jax", "numpy", "arviz", "numpyro", "nutpie", "pymc", "cmdstanpy")
    versions = {name: version(name) for name in names if importlib.util.find_spec(name)}
    setting = {"machine": platform.platform(), "versions": versions}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(setting | figures, indent=2) + "\n")


def main() -> None:
    out = start(__doc__)
    print(f"{'ms per replication':42} route       bvmjax     NumPy   ratio target compile/s")
    rows = [compare(workload) for workload in WORKLOADS]

    write(out, {"workloads": rows})
    if missed := [row["workload"] for row in rows if not row["met"]]:
        print(f"Below target: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
