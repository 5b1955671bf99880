"""On one CPU core: `summary` and `report` of stored results, as commands and from Python."""

import tempfile
from pathlib import Path
from typing import Any

import bvmjax
from experiments import benchmark, pandas_summary
from experiments.workloads import CONFIGS, timed

REPLICATIONS = (1000, 100_000, 1_000_000)


def commands(folder: Path, replications: int) -> dict[str, Any]:
    """For `configs/small_histogram.toml`. Each figure is a pair of seconds and peak megabytes."""
    study = CONFIGS / "small_histogram.toml"
    benchmark.time_run(study, folder, None, "--replications", str(replications))
    programs = {
        "summary_command": ["bvmjax", "summary"],
        "report_command": ["bvmjax", "report"],
        "pandas_command": ["experiments.pandas_summary"],
    }
    return {name: benchmark.time_module([*each, str(folder)]) for name, each in programs.items()}


def calls(folder: Path) -> dict[str, float]:
    """The median seconds of each."""
    works = {
        "summary_call": lambda: bvmjax.Results(folder).summary(),
        "report_call": lambda: bvmjax.write_report(bvmjax.Results(folder)),
        "pandas_call": lambda: pandas_summary.summary(str(folder)),
    }
    return {name: timed(work, benchmark.REPEATS)[0] for name, work in works.items()}


def main() -> None:
    out = benchmark.start(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(scratch, str(count)) for count in REPLICATIONS}
        # First, because a child's peak memory starts from that of its parent.
        rows = [{"replications": n} | commands(folder, n) for n, folder in folders.items()]
        rows = [row | calls(folders[row["replications"]]) for row in rows]
    print(*rows, sep="\n")
    benchmark.write(out, {"folders": rows})


if __name__ == "__main__":
    main()
