"""One page that sets each claim of the two papers beside what was found."""

import argparse
from pathlib import Path

import pandas as pd

from bvmjax.report import page
from bvmjax.report.formats import plain_console
from experiments.paper import CLAIMS, SHOWN, SIZES

RESULTS = {
    "theorem-2-1": "Theorem 2.1: the Laplace transform",
    "theorem-3-1-recentring": "Theorem 3.1: recentring",
    "theorem-3-1-decay": "Theorem 3.1: Gaussian against uniform",
    "theorem-3-1-size": "Theorem 3.1: fewer coefficients",
    "theorem-3-1-lipschitz": "Theorem 3.1: Lipschitz densities",
    "theorem-4-2": "Theorem 4.2: histograms",
    "proposition-2": "Proposition 2 and its repair",
    "theorem-4-3": "Theorem 4.3: Gaussian processes",
    "theorem-5-1": "Theorem 5.1: the autoregression",
    "student-t-table": "Müller and Norets: Student-t regression",
    "weibull-table": "Müller and Norets: Weibull regression",
    "incumbency": "Müller and Norets: incumbency",
    "density-figures": "Müller and Norets: two densities",
}
GUIDE = (
    "Theorems are those of Castillo and Rousseau (2015). Intervals have the level 0.95. They"
    " count as covering if, at the largest n, they are within 0.01 and three standard errors of it."
    " Brackets hold the Monte Carlo standard error of the last digits."
)


def _title(folder: str) -> str:
    study = folder.removeprefix("report").strip("_").replace("_", " ")
    return f"Report: {study}" if study else "Report"


def _section(root: Path, name: str, judged: bool) -> list[str]:
    folder, pieces = root / name, []
    if not (folder / CLAIMS).exists():
        how = " It needs the network, or INCUMBENCY=path/to/resistant.rda." * (name == "incumbency")
        return [page.element("p", f"Not built: run make {name}.{how}", "note")]
    for row in pd.read_csv(folder / CLAIMS).itertuples():
        kind = "seen" if row.verdict == "as claimed" or not judged else "open"
        verdict = f"Hypotheses {row.hypotheses}" + f"; {row.verdict}" * judged
        lines = page.element("b", row.claim) + page.element("p", row.result)
        pieces.append(
            f"<div class='claim {kind}'>{lines}{page.element('p', verdict, 'note')}</div>"
        )
    images = [page.image(path.read_bytes(), path.stem) for path in sorted(folder.glob("*.png"))]
    images += [
        page.image(path.read_bytes(), path.stem, f"Study: {path.parent.name}")
        for path in sorted(folder.glob(f"{SHOWN}/*/*.png"))
    ]
    reports = (
        page.link(path.relative_to(root).as_posix(), _title(path.parent.name))
        for path in sorted(folder.glob("*/index.html"))
    )
    return [
        f"<div class=gallery>{''.join(pieces)}</div>",
        page.gallery(images),
        f"<nav>{''.join(reports)}</nav>",
    ]


def write(root: Path, size: str) -> Path:
    judged, opening = size != "smoke", [page.element("p", GUIDE)]
    if not judged:
        opening.append(page.element("p", "A smoke run is too small to judge a claim.", "warning"))
    sections = {title: _section(root, name, judged) for name, title in RESULTS.items()}
    text = page.document("Both papers: claims and results", opening, sections)
    (path := root / "index.html").write_text(text, encoding="utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder of all results")
    parser.add_argument("--size", choices=SIZES, default="default")
    parser.add_argument("printed", nargs="*", help="the results whose claims are printed")
    arguments, console = parser.parse_args(), plain_console()
    for name in arguments.printed:
        console.print(RESULTS[name], style="bold")
        if (path := arguments.out / name / CLAIMS).exists():
            for row in pd.read_csv(path).itertuples():
                verdict = f": {row.verdict}" * (arguments.size != "smoke")
                console.print(f"  {row.claim}\n    {row.result}{verdict}")
        else:
            console.print("  NOT BUILT")
    console.print(f"Wrote {write(arguments.out, arguments.size)}")


if __name__ == "__main__":
    main()
