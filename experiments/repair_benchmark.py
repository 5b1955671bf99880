"""On one CPU core: the repairs beside NumPy."""

import functools
from pathlib import Path

from experiments import benchmark, peers
from experiments.benchmark import Workload
from experiments.workloads import entropy, repaired, squared_norm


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


def main() -> None:
    out: Path = benchmark.start(__doc__)
    rows = list(map(benchmark.compare, WORKLOADS))
    benchmark.write(out, {"workloads": rows})


if __name__ == "__main__":
    main()
