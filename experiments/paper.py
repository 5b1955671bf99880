"""What the papers' results share: a size, a folder, and claims that are set beside the findings."""

import argparse
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import bvmjax
from bvmjax.report.formats import sample_size, with_error
from bvmjax.study import process
from experiments.workloads import Study

CLAIMS, SHOWN = "claims.csv", "shown"
SIZES = ("smoke", "default", "full")
_SMOKE_REPLICATIONS, _FULL_FACTOR = 32, 100
# At a finite n, a coverage this near to the level is all that a limit theorem can promise.
_SLACK, _STANDARD_ERRORS = 0.01, 3


class Claim(NamedTuple):
    """A row of the index."""

    hypotheses: str
    claim: str
    result: str
    verdict: str


def claim(hold: bool, text: str, result: str, seen: bool, otherwise: str = "NOT SEEN") -> Claim:
    return Claim("hold" if hold else "fail", text, result, "as claimed" if seen else otherwise)


def covers(coverage: float, replications: int, level: float = 0.95) -> bool:
    error = (level * (1 - level) / replications) ** 0.5
    return abs(coverage - level) <= _SLACK + _STANDARD_ERRORS * error


def coverage(
    summary: pd.DataFrame, hold: bool, text: str, method: str, *functionals: str
) -> Iterator[Claim]:
    """Intervals should cover at the largest n just if the hypotheses `hold`."""
    own = summary[summary["method"] == method]
    for name in functionals or own["functional"].unique():
        rows = own[own["functional"] == name].sort_values("n")
        figures = (
            f"{with_error(row.coverage, row.coverage_se)} at n = {sample_size(row.n)}"
            + f" ({row.failed} failed)" * bool(row.failed)
            for row in rows.itertuples()
        )
        offsets, last = list(rows["bias"].abs() / rows["posterior_sd"]), rows.iloc[-1]
        on_its_way = len(offsets) > 1 and (offsets[-1] < offsets[-2]) == hold
        yield claim(
            hold,
            f"{text} ({name})" if own["functional"].nunique() > 1 else text,
            "Coverage " + ", ".join(figures),
            covers(last["coverage"], last["replications"]) == hold,
            f"not yet: the bias {'falls' if hold else 'grows'} with n"
            if on_its_way
            else "NOT SEEN",
        )


class Target(NamedTuple):
    """One result's folder and size."""

    folder: Path
    size: str

    def sized(self, study: Study) -> Study:
        if self.size == "smoke":
            return study | {"replications": _SMOKE_REPLICATIONS, "n": study["n"][:1]}
        factor = _FULL_FACTOR if self.size == "full" else 1
        return study | {"replications": factor * study["replications"]}

    def run(self, name: str, study: Study, *shown: str) -> pd.DataFrame:
        """A study's summary. Its report goes to `name`, and the figures `shown` to the index."""
        # Another study or version gets another folder, so no stored row is ever stale or lost.
        identity = json.dumps([study := self.sized(study), version("bvmjax")], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
        results = bvmjax.run(study, self.folder / "runs" / f"{name}-{digest}")
        report = bvmjax.write_report(results, self.folder / name).parent
        (chosen := self.folder / SHOWN / name).mkdir(parents=True, exist_ok=True)
        for figure in shown:
            shutil.copy(report / "figures" / f"{figure}.png", chosen)
        return results.summary()


def store(folder: Path, claims: Iterable[Claim]) -> None:
    pd.DataFrame(list(claims)).to_csv(folder / CLAIMS, index=False)


def main(description: str | None, claims: Callable[[Target], Iterable[Any]]) -> None:
    """Run a result's studies, and store its claims for the index."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--size", choices=SIZES, default="default")
    arguments = parser.parse_args()
    process.configure()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for earlier in arguments.out.glob(f"{SHOWN}/*/*.png"):
        earlier.unlink()
    try:
        store(arguments.out, claims(Target(arguments.out, arguments.size)))
    except bvmjax.StudyError as error:
        parser.exit(2, f"error: {error}\n")
