"""Workloads C, D and F on one CPU core, beside NumPyro and, where installed, nutpie and CmdStan."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from experiments import benchmark, effective_sizes
from experiments.posteriors import Replicate
from experiments.workloads import Study, augmented_slope, measure, process_entropy

# A peer takes data sets until it has used this time.
PEER_SECONDS = 5.0
VMAPPED_DATASETS = 4
SAME_ALGORITHM = "NumPyro, Laplace coordinates"


class Workload(NamedTuple):
    name: str
    posterior: str
    """Its function in each module of peers."""
    study: Callable[..., Study]
    n: int
    samplers: dict[str, tuple[int, float | None]]
    """For each, its replications and its target."""


_STUDENT, _WEIBULL = (functools.partial(augmented_slope, each) for each in ("student_t", "weibull"))
WORKLOADS = [
    Workload(
        "C",
        "process",
        process_entropy,
        10_000,
        {"auto": (2000, 200), "hmc": (1000, None), "nuts": (500, 25)},
    ),
    Workload("D", "student_t", _STUDENT, 1000, {"auto": (1000, 10), "nuts": (400, 2)}),
    Workload("F", "augmented_weibull", _WEIBULL, 1000, {"auto": (1000, 5)}),
    Workload("D at n = 70", "student_t", _STUDENT, 70, {"auto": (1000, 2)}),
]


def _numpyro(posterior: str, n: int) -> Iterator[tuple[str, Any]]:
    from experiments import numpyro_peers

    make = getattr(numpyro_peers, posterior)
    if posterior != "process":
        yield from (("NumPyro, diagonal", make(n, False)), ("NumPyro, dense", make(n, True)))
        return
    yield "NumPyro, diagonal", make(n, "eigenvectors")
    yield "NumPyro, Cholesky factor", make(n, "cholesky")
    yield SAME_ALGORITHM, make(n, "laplace", adapt_mass_matrix=False)


def _has_cmdstan() -> bool:
    try:
        return bool(importlib.import_module("cmdstanpy").cmdstan_path())
    except (ImportError, ValueError):
        return False


def _others(posterior: str, n: int) -> Iterator[tuple[str, Replicate]]:
    if all(map(importlib.util.find_spec, ("nutpie", "pymc"))):
        from experiments import nutpie_peers

        make = getattr(nutpie_peers, posterior)
        yield from (("nutpie, diagonal", make(n, False)), ("nutpie, low rank", make(n, True)))
    else:
        print("nutpie and PyMC are not installed, so they are left out.")
    if _has_cmdstan():
        from experiments import stan_peers

        make = getattr(stan_peers, posterior)
        yield "CmdStan, diagonal", make(n, False)
        # 300 draws cannot estimate a dense metric on C's 256 coordinates.
        yield from [("CmdStan, dense", make(n, True))] * (posterior != "process")
    else:
        print("CmdStan and CmdStanPy are not installed, so they are left out.")


def peer_rates(workload: Workload, ours: dict[str, Any]) -> dict[str, float]:
    """Each must give the posteriors that the first does, on the same data sets."""
    rates: dict[str, float] = {}
    found: list[np.ndarray] = []

    def add(name: str, run: Callable[[], np.ndarray]) -> None:
        rates[name], draws = benchmark.rate_of(f"{workload.name}, {name}", run, ours)
        found.append(draws)
        effective_sizes.check_same_posteriors(name, found[0], draws)

    in_jax = dict(_numpyro(workload.posterior, workload.n))
    for name, replicate in [*in_jax.items(), *_others(workload.posterior, workload.n)]:
        replicate(0)
        add(name, functools.partial(benchmark.looped, replicate, PEER_SECONDS))
    best = max(in_jax.keys() - {SAME_ALGORITHM}, key=rates.__getitem__)
    add("NumPyro, its best vmapped", in_jax[best].vmapped(VMAPPED_DATASETS))
    return rates


def compare(workload: Workload) -> Iterator[dict[str, Any]]:
    """A row for each of our samplers. Its ratio is to the best peer that has none of our ideas."""
    from bvmjax.study import executables

    ours = {}
    for sampler, (replications, _) in workload.samplers.items():
        # Otherwise a run may drop compiled code to make room, and the timed one compile again.
        executables.release()
        study = workload.study(sampler, workload.n) | {"replications": replications}
        figures = measure(study, replications, repeats=1)
        ours[sampler] = figures | {"ess_tail": effective_sizes.of_study(study)}
    rates = peer_rates(workload, ours["auto"])
    best = max(rates.keys() - {SAME_ALGORITHM}, key=rates.__getitem__)
    for sampler, figures in ours.items():
        rate, target = benchmark.own_rate(figures), workload.samplers[sampler][1]
        ratio = rate / rates[best]
        print(
            f"{workload.name}, {sampler}: {rate:.0f} per second, {figures['failed']} failed;"
            f" {ratio:.1f} times {best}, target {target};"
            f" compiled in {figures['compile_seconds']:.0f} s",
            flush=True,
        )
        verdict = {"rate": rate, "peers": rates, "ratio": ratio, "met": ratio >= (target or 0)}
        yield {"workload": f"{workload.name}, {sampler}", "target": target} | figures | verdict


def main() -> None:
    out = benchmark.start(__doc__)
    benchmark.write(out, {"workloads": [row for each in WORKLOADS for row in compare(each)]})


if __name__ == "__main__":
    main()
