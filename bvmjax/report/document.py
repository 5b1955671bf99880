"""A study's report: one page, and its figures and tables as files."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from bvmjax.report import canvas, page, plots, tables
from bvmjax.report.findings import Findings, NothingToShowError, Source, where
from bvmjax.report.formats import percent, sample_size, with_error
from bvmjax.study.errors import StudyError
from bvmjax.study.shortfall import CAUSES
from bvmjax.study.summary import as_csv

PAGE = "index.html"
_STANDARD_ERRORS = 3
_GUIDE = {
    "coverage": "Bands are 95% Monte Carlo intervals. The efficient interval is the efficient"
    " estimator with its true asymptotic standard error, on the same data sets.",
    "calibration": "A curve below the diagonal means intervals that cover too seldom.",
    "intervals": "Each line is one interval. A bias leans the zip to one side, and intervals that"
    " are too short open it too early.",
    "posteriors": "Where the Bernstein-von Mises theorem holds, every posterior nears the limit.",
    "performance": "The measures are those of Morris, White and Crowther (2019), for the posterior"
    " mean and standard deviation. All methods see the same data sets, so differences are paired.",
    "health": "A failed replication is not finite, or unreliable on its last route. It counts as it"
    " stands.",
}


def _slugs(names: Iterable[str]) -> dict[str, str]:
    """For file names, which differ whatever the names and the file system's letter case."""
    plain = {name: "_".join(re.findall("[a-z0-9]+", name.lower()))[:40] for name in names}
    if all(plain.values()) and len(set(plain.values())) == len(plain):
        return plain
    return {name: f"{place}_{slug}" for place, (name, slug) in enumerate(plain.items(), start=1)}


def _verdict(row: Any) -> str:
    gap = row["level"] - row["coverage"]
    error = (row["level"] * (1 - row["level"]) / row["replications"]) ** 0.5
    if abs(gap) <= _STANDARD_ERRORS * error:
        return "within Monte Carlo error of the level"
    if gap < 0 or row[CAUSES].isna().any():
        return "above the level" if gap < 0 else "below the level"
    cause = row[CAUSES].astype(float).idxmax().removeprefix("shortfall_").replace("_", "-")
    return f"below the level, mostly through {cause}" + " error" * (cause == "sampler")


class _Report:
    """It gathers the files, each under its path within the report's folder."""

    def __init__(self, found: Findings, n: int, level: float) -> None:
        self._found, self._n, self._level = found, n, level
        self._methods = _slugs(found.study.methods)
        self._functionals = _slugs(found.study.functionals)
        self.files: dict[str, bytes] = {}
        sections = {name: list(self._about(name)) for name in self._functionals}
        sections = {f"Functional: {name}": pieces for name, pieces in sections.items()}
        if sized := found.sizes["method"].unique().tolist():
            images = (self._figure(plots.sizes, method=name) for name in sized)
            sections["Number of bins"] = [page.gallery(images)]
        sections["The study"] = list(self._provenance())
        title = found.titled(f"Coverage study: {found.results.folder.resolve().name}")
        self.files[PAGE] = page.document(title, self._opening(), sections).encode()

    def _opening(self) -> Iterator[str]:
        found = self._found
        if found.missing:
            counts = f"{found.missing} of {found.missing + found.stored}"
            yield page.element("p", f"UNFINISHED: {counts} replications are missing.", "warning")
        rows = where(found.summary, n=self._n, level=self._level)
        caption = f"Coverage of {percent(self._level)} intervals at n = {sample_size(self._n)}"
        lines = (
            f"{row['functional']}, {row['method']}:"
            f" {with_error(row['coverage'], row['coverage_se'])}, {_verdict(row)}"
            for _, row in rows.iterrows()
        )
        yield page.element("p", caption, "caption")
        yield f"<ul>{''.join(page.element('li', line) for line in lines)}</ul>"
        note = "Brackets hold the Monte Carlo standard error of the last digits."
        yield page.element("p", note, "note")

    def _stem(self, kind: str, **keys: Any) -> str:
        slugs = {"functional": self._functionals, "method": self._methods}
        names = (slugs[key][keys[key]] for key in slugs if key in keys)
        return "-".join([kind, *names])

    def _figure(self, plot: Callable, **keys: Any) -> str:
        try:
            figure = plot(self._found, **keys)
        except NothingToShowError as reason:
            return page.element("p", f"No figure for {keys['method']}: {reason}.", "note")
        formats = canvas.rendered(figure)
        for suffix, content in formats.items():
            self.files[f"figures/{self._stem(plot.__name__, **keys)}.{suffix}"] = content
        names = ", ".join(keys[key] for key in ("functional", "method") if key in keys)
        return page.image(formats["png"], f"{plot.__name__}: {names}")

    def _tables(self, functional: str) -> dict[str, str]:
        shown = {}
        for kind, table, numbers in tables.sheets(self._found, functional, self._level):
            formats = {"tex": table.latex(), "md": table.markdown(), "csv": as_csv(numbers)}
            for suffix, text in formats.items():
                self.files[f"tables/{self._stem(kind, functional=functional)}.{suffix}"] = (
                    text.encode()
                )
            shown[kind] = table.html()
        return shown

    def _about(self, functional: str) -> Iterator[str]:
        shown, level = self._tables(functional), {"level": self._level}

        def heading(text: str, kind: str) -> str:
            return page.element("h3", text) + page.element("p", _GUIDE[kind], "note")

        def by_method(plot: Callable, **keys: Any) -> str:
            methods = self._found.summary["method"].unique()
            return page.gallery(
                self._figure(plot, method=name, functional=functional, **keys) for name in methods
            )

        yield heading("Coverage, and why it falls short", "coverage")
        both = (plots.coverage, plots.shortfall)
        yield page.gallery(self._figure(plot, functional=functional, **level) for plot in both)
        yield shown["coverage"]
        yield heading("Calibration over all levels", "calibration") + by_method(plots.calibration)
        yield heading("The intervals", "intervals") + by_method(plots.intervals, n=self._n, **level)
        yield heading("Posteriors over their limit", "posteriors")
        yield by_method(plots.posteriors, n=self._n)
        yield heading("Performance", "performance") + shown["performance"]
        yield shown.get("differences", "")
        yield heading("Sampler health", "health")
        yield page.gallery([self._figure(plots.health, functional=functional)]) + shown["health"]

    def _provenance(self) -> Iterator[str]:
        manifest = self._found.results.manifest
        versions = ", ".join(f"{name} {each}" for name, each in manifest["versions"].items())
        yield page.element("p", f"Run on {manifest['device']['name']}, with {versions}.")
        settings = self._found.study.model_dump(mode="json", exclude_none=True)
        listed = page.element("pre", json.dumps(settings, indent=2, ensure_ascii=False))
        yield f"<details>{page.element('summary', 'All its settings')}{listed}</details>"


def _check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise StudyError(f"{folder}: is a file; name a folder for the report")
    earlier = folder / PAGE
    if earlier.is_file() and page.GENERATOR.encode() in earlier.read_bytes():
        return
    for name in PAGE, "figures", "tables":
        if (folder / name).exists():
            raise StudyError(f"{folder / name}: is not from a report; name another folder")


def write_report(
    results: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    n: float | None = None,
    level: float | None = None,
) -> Path:
    """Write the report of a folder or of `Results` to `out`, by default its subfolder `report`.

    Single intervals and posteriors are shown at `n`, by default the largest, and the `level` is by
    default the study's first. It replaces an earlier report, and returns the path of the page.
    """
    found = Findings.of(results)
    _check_free(folder := found.results.folder / "report" if out is None else Path(out))
    files = _Report(found, found.choose("n", n), found.choose("level", level)).files
    # The page comes first, since it marks the folder as a report's.
    for name in [PAGE, *files.keys() - {PAGE}]:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[name])
    return folder / PAGE
