"""Run the benchmarks and statistical checks on a GPU within 8 minutes, into one JSON file."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import benchmark
from experiments.workloads import augmented_slope, entropy, measure, process_entropy, squared_norm

TOTAL_SECONDS = 460
# Each study, its replications, and the seconds in which an H100 should do them.
WORKLOADS = {
    "A at n = 1e6": (squared_norm(1e6), 1_000_000, 10),
    "B, exact": (entropy(1e6, 256, "exact"), 1_000_000, 60),
    "C, nuts": (process_entropy("nuts"), 100_000, 60),
    "D, nuts": (augmented_slope("student_t", "nuts"), 100_000, 60),
}
CHECKS = [
    "tests/numerics",
    "tests/priors",
    "tests/samplers/test_analytic.py",
    "tests/samplers/test_contract.py::test_the_three_routes_agree[gaussian]",
    "tests/samplers/test_contract.py::test_the_three_routes_agree[histogram]",
    "tests/samplers/test_chains.py::test_the_fast_target_is_the_posterior",
    "tests/theory/test_expansion.py",
    "tests/samplers/test_augmented.py::test_each_route_gives_the_posterior_of_a_grid",
    "tests/study/test_section_5.py::test_the_reference_row",
    "tests/fit/test_regressions.py::test_the_baseline_is_that_of_numpyro",
    "tests/study/test_reference_values.py",
    "tests/study/test_section_4.py::test_the_gaussian_process_table",
    "tests/study/test_section_4.py::test_the_poisson_rows",
]


def benchmarks(trial_share: float) -> Iterator[dict[str, Any]]:
    """A trial of each workload, then its full size if two runs of that fit in 60 seconds."""
    for name, (study, replications, target_seconds) in WORKLOADS.items():
        figures = measure(study, round(trial_share * replications), repeats=1)
        if figures["seconds"] / trial_share < 30:
            figures = measure(study, replications, repeats=1)
        yield {
            "workload": name,
            **figures,
            "replications_per_second": figures["replications"] / figures["seconds"],
            "h100_target_per_second": replications / target_seconds,
        }


def statistical_checks(seconds: float) -> dict[str, Any]:
    """The tests' verdict and closing lines. They are stopped, and fail, when the time is up."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=line",
        "-n",
        "auto",
        "--maxprocesses",
        "4",
    ]
    with subprocess.Popen(
        command + CHECKS,
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as tests:
        try:
            lines = tests.communicate(timeout=seconds)[0].splitlines()[-30:]
        except subprocess.TimeoutExpired:
            return {"passed": False, "output": [f"stopped after {seconds:.0f} s"]}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(tests.pid, signal.SIGKILL)
    return {"passed": tests.returncode == 0, "output": lines}


def main() -> None:
    out, device, rehearsal = benchmark.start_on_gpu(__doc__)
    start = time.monotonic()
    figures: dict[str, Any] = {"device": device}

    def record(name: str, value: Any) -> None:
        figures[name] = value
        print(name, json.dumps(value, indent=2), flush=True)
        benchmark.write(out, figures)

    record("benchmarks", list(benchmarks(0.0005 if rehearsal else 0.04)))
    record("checks", statistical_checks(TOTAL_SECONDS - (time.monotonic() - start)))
    record("seconds", time.monotonic() - start)
    sys.exit(0 if figures["checks"]["passed"] else 1)


if __name__ == "__main__":
    main()
