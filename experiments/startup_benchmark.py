"""On all cores: how soon the command line answers, and how soon a study stores its first rows."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from experiments import benchmark
from experiments.workloads import as_toml, augmented_slope, config

STUDIES = {
    "A at n = 1e4": config("workload_a_1e4") | {"replications": 1000},
    "16 bins": config("small_histogram") | {"replications": 1000},
    "C": config("workload_c") | {"replications": 100},
    "C, nuts": config("workload_c_nuts") | {"replications": 100},
    "D": augmented_slope("student_t") | {"replications": 100},
}
MISTAKES = {"syntax": "seed = = 1", "key": as_toml(STUDIES["C"] | {"level": 0.9})}


def answer(name: str, arguments: list[str], status: int) -> float:
    """The median seconds of a command that computes nothing."""
    runs = [benchmark.time_module(["bvmjax", *arguments], status=status) for _ in range(5)]
    print(f"{name}: {(seconds := statistics.median(run[0] for run in runs)):.2f} s", flush=True)
    return seconds


def first_and_again(name: str, folder: Path) -> dict[str, Any]:
    """With no compiled code cached, and the median of further runs into other folders."""
    (study := folder / f"{name}.toml").write_text(as_toml(STUDIES[name]))
    first, *later = (
        benchmark.time_run(study, folder / f"{name} {number}", str(folder / name))
        for number in range(1 + benchmark.REPEATS)
    )
    again = {key: statistics.median(run[key] for run in later) for key in first}
    print(row := {"study": name, "first": first, "again": again}, flush=True)
    return row


def main() -> None:
    out = benchmark.start(__doc__, pinned=False)
    answers = {"help": answer("help", ["--help"], 0)}
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in MISTAKES.items():
            (path := Path(scratch, "mistaken.toml")).write_text(text)
            answers[name] = answer(name, ["run", str(path), "--out", f"{scratch}/out"], 2)
        studies = [first_and_again(name, Path(scratch)) for name in STUDIES]
    benchmark.write(out, {"answers": answers, "studies": studies})


if __name__ == "__main__":
    main()
