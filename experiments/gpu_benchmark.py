"""Time the default sampler beside vmapped NumPyro on one GPU."""

import functools
from typing import Any

from experiments import benchmark, effective_sizes
from experiments.workloads import Study, augmented_slope, measure, process_entropy

TARGET = 10


def compare(name: str, study: Study, replications: int, peer: Any, batch: int) -> dict[str, Any]:
    """The `peer` samples one `batch` of data sets."""
    ours = measure(study, replications, repeats=1)
    ours["ess_tail"] = effective_sizes.of_study(study | {"replications": replications})
    rate = benchmark.own_rate(ours)
    theirs, _ = benchmark.rate_of(f"{name}, NumPyro", peer().vmapped(batch), ours)
    print(f"{name}: {rate:.0f} per second; ratio {rate / theirs:.1f}, target {TARGET}", flush=True)
    verdict = {"ratio": rate / theirs, "target": TARGET, "met": rate >= TARGET * theirs}
    return {"workload": name, "rate": rate, "peer": theirs, "peer_batch": batch} | ours | verdict


def main() -> None:
    out, device, rehearsal = benchmark.start_on_gpu(__doc__)
    from experiments import numpyro_peers

    workloads = {
        "C": (
            process_entropy("auto"),
            functools.partial(numpyro_peers.process, 10_000, "eigenvectors"),
        ),
        "D": (augmented_slope("student_t"), functools.partial(numpyro_peers.student_t, 1000, True)),
    }
    replications, batch = (50, 4) if rehearsal else (100_000, 4096)
    rows = [
        compare(name, study, replications, peer, batch) for name, (study, peer) in workloads.items()
    ]
    benchmark.write(out, {"device": device, "workloads": rows})


if __name__ == "__main__":
    main()
