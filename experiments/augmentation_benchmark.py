"""Time the augmented regressions beside NumPyro on one CPU core."""

from typing import Any

from experiments import benchmark
from experiments.workloads import augmented_slope, measure

# Each one's model and n, NumPyro's data sets, and for each sampler its replications and target.
WORKLOADS = {
    "D": ("student_t", 1000, 32, {"auto": (1000, 10), "nuts": (400, 2)}),
    "F": ("weibull", 1000, 32, {"auto": (1000, 5)}),
    "D at n = 70": ("student_t", 70, 64, {"auto": (1000, 2)}),
    "D at n = 50,000": ("student_t", 50_000, 3, {"auto": (64, 2)}),
}


def compare(name: str, model: str, n: int, datasets: int, samplers: dict) -> list[dict[str, Any]]:
    """Ratios are to the better of NumPyro's two metrics."""
    import jax

    from experiments import numpyro_peers

    ours = {}
    for sampler, (replications, _) in samplers.items():
        # Otherwise a run may drop compiled code to make room, and the timed one compile again.
        jax.clear_caches()
        ours[sampler] = measure(augmented_slope(model, sampler, n), replications, repeats=1)
    peer = {"student_t": numpyro_peers.student_t, "weibull": numpyro_peers.augmented_weibull}[model]
    rates = {
        metric: benchmark.peer_rate(
            f"{name}, NumPyro, {metric}", peer(n, metric == "dense"), datasets, ours["auto"]
        )
        for metric in ("diagonal", "dense")
    }
    rows = []
    for sampler, figures in ours.items():
        rate, target = benchmark.own_rate(figures), samplers[sampler][1]
        ratio = rate / max(rates.values())
        print(
            f"{name}, {sampler}: {rate:.0f} per second, {figures['failed']} failed; ratio"
            f" {ratio:.1f}, target {target}; compiled in {figures['compile_seconds']:.0f} s",
            flush=True,
        )
        verdict = {"rate": rate, "peers": rates, "ratio": ratio, "met": ratio >= target}
        rows.append({"workload": f"{name}, {sampler}", "target": target} | figures | verdict)
    return rows


def main() -> None:
    out = benchmark.start(__doc__)
    rows = [row for name, workload in WORKLOADS.items() for row in compare(name, *workload)]
    benchmark.write(out, {"workloads": rows})


if __name__ == "__main__":
    main()
