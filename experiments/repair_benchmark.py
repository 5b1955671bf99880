"""On one CPU core: the repairs beside NumPy, and reports of a small and a large study."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import bvmjax
from experiments import benchmark, peers
from experiments.benchmark import Workload
from experiments.workloads import config, entropy, repaired, squared_norm, timed


def _one_step(name: str, replications: int, n: float, bins: int) -> Workload:
    peer = functools.partial(peers.dirichlet_draws, bins=bins, one_step=True)
    return Workload(name, repaired(entropy(n, bins), "one_step"), replications, peer, 2)


def _rescaled(name: str, replications: int, n: float) -> Workload:
    peer = functools.partial(peers.gaussian_draws, tempering=0.5)
    study = repaired(squared_norm(n), "rescale", tempering=0.5)
    return Workload(name, study, replications, peer, 2)


WORKLOADS = [
    _rescaled("A, rescale", 40_000, 1e5),
    _rescaled("A at n = 300, rescale", 40_000, 300),
    _one_step("B, one_step", 500, 1e6, 256),
    _one_step("B at n = 500, 12 bins, one_step", 5000, 500, 12),
]


def report(replications: int) -> dict[str, Any]:
    """Of `configs/small_histogram.toml`, as a whole command and as a second call from Python."""
    with tempfile.TemporaryDirectory() as folder:
        study = config("small_histogram")
        results = bvmjax.run(study, folder, replications=replications, progress=False)
        command, _ = benchmark.time_module(["bvmjax", "report", folder])
        call, _ = timed(lambda: bvmjax.write_report(results), benchmark.REPEATS)
    print(f"report of {replications:,}: command {command:.1f} s, call {call:.1f} s", flush=True)
    return {"replications": replications, "command_seconds": command, "call_seconds": call}


def main() -> None:
    out: Path = benchmark.start(__doc__)
    rows = list(map(benchmark.compare, WORKLOADS))
    benchmark.write(out, {"workloads": rows, "reports": [report(1000), report(1_000_000)]})


if __name__ == "__main__":
    main()
