"""The figures of a study. Each takes its folder or its `Results`, and gives a Matplotlib figure.

A `method` or `functional` may be left out if there is only one. The default `n` is the largest, and
the default `level` the first.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import ndimage, special

from bvmjax.report import canvas
from bvmjax.report.canvas import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED
from bvmjax.report.findings import Findings, NothingToShowError, Source, where
from bvmjax.report.formats import percent, sample_size
from bvmjax.study import layout

__all__ = ["calibration", "coverage", "health", "intervals", "posteriors", "shortfall", "sizes"]

_Z = 1.96
_CAUSES = {"bias": RED, "spread": BLUE, "non_normality": GREEN, "sampler": PINK}
_DASHED: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
_NOMINAL: dict[str, Any] = {"color": BLACK, "linestyle": ":", "linewidth": 1}


def _band(share: Any, count: Any) -> tuple[Any, Any]:
    """Wilson's 95% interval, which keeps a width at 0 and 1."""
    weight = _Z**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = np.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    return centre - half, centre + half


def coverage(results: Source, functional: str | None = None, level: float | None = None) -> Figure:
    """Coverage against n, with Monte Carlo bands, the prediction and the efficient interval."""
    found = Findings.of(results)
    functional, level = found.choose("functional", functional), found.choose("level", level)
    rows = where(found.summary, functional=functional, level=level)
    title = found.titled(f"{functional}: {percent(level)} intervals")
    figure, axes = canvas.panel(title, "n" * (rows["n"].nunique() > 1), "coverage")
    entries, single = [], rows["n"].nunique() == 1
    for place, (method, style) in enumerate(canvas.styles(found.study.methods).items()):
        own, colour = where(rows, method=method), style["color"]
        x = np.full(len(own), place) if single else own["n"].to_numpy(float)
        band = _band(own["coverage"], own["replications"])
        axes.fill_between(x, *band, color=colour, alpha=0.2, linewidth=0)
        axes.vlines(x, *band, color=colour, linewidth=1)
        axes.plot(x, own["predicted_coverage"], color=colour, marker="_", markersize=12, **_DASHED)
        entries.append((*axes.plot(x, own["coverage"], markersize=4, **style), method))
    if rows["predicted_coverage"].notna().any():
        entries.append((Line2D([], [], color=GREY, marker="_", **_DASHED), "predicted"))
    if len(efficient := rows.dropna(subset="efficient_coverage").drop_duplicates("n")):
        x = [len(found.study.methods)] if single else efficient["n"].to_numpy(float)
        line = axes.plot(x, efficient["efficient_coverage"], "x", color=GREY, markersize=5)
        entries.append((*line, "efficient interval"))
    entries.append((axes.axhline(level, **_NOMINAL), "nominal"))
    if single:
        axes.set(xticks=[], xlabel=f"n = {sample_size(rows['n'].iloc[0])}")
        axes.margins(x=0.15)
    else:
        axes.set_xscale("log")
        axes.minorticks_off()
        # So short a range may hold fewer than two powers of ten.
        if rows["n"].max() < 100 * rows["n"].min():
            ends = [rows["n"].min(), rows["n"].max()]
            axes.set_xticks(ends, list(map(sample_size, ends)))
    return canvas.legend(figure, entries)


def calibration(
    results: Source, method: str | None = None, functional: str | None = None
) -> Figure:
    """Coverage against the credible level, for each n. HPD intervals count as equal-tailed."""
    found = Findings.of(results)
    method, functional = found.choose("method", method), found.choose("functional", functional)
    curves = where(found.performance.curves, method=method, functional=functional)
    title = found.titled(f"{functional}, {method}")
    figure, axes = canvas.panel(title, "credible level", "coverage")
    entries = []
    for n, style in canvas.shades(found.study.n).items():
        if len(own := where(curves, n=n)):
            band = (own["coverage"] + sign * _Z * own["coverage_se"] for sign in (-1, 1))
            axes.fill_between(own["level"], *band, color=style["color"], alpha=0.25, linewidth=0)
            entries.append((*axes.plot(own["level"], own["coverage"], **style), style["label"]))
    entries.append((*axes.plot([0, 1], [0, 1], **_NOMINAL), "nominal"))
    axes.set(xlim=(0, 1), ylim=(-0.02, 1.02))
    return canvas.legend(figure, entries)


def _cell(results: Source, method: Any, functional: Any, n: Any) -> tuple[Any, pd.DataFrame, str]:
    """A cell's summary, its first rows and its title."""
    found = Findings.of(results)
    given = {"method": method, "functional": functional, "n": n}
    cell = {what: found.choose(what, value) for what, value in given.items()}
    if (rows := where(found.rows, **cell)).empty:
        raise NothingToShowError("none of its replications is stored yet")
    title = f"{cell['functional']}, {cell['method']}, n = {sample_size(cell['n'])}"
    return where(found.summary, **cell), rows, found.titled(title)


def intervals(
    results: Source,
    method: str | None = None,
    functional: str | None = None,
    n: float | None = None,
    level: float | None = None,
) -> Figure:
    """The zip plot: up to 1,000 intervals, ranked by how many posterior sd their mean is off."""
    level = (found := Findings.of(results)).choose("level", level)
    _, rows, title = _cell(found, method, functional, n)
    ranks = ((rows["mean"] - rows["true_value"]).abs() / rows["sd"]).fillna(np.inf)
    rows = rows.iloc[np.argsort(ranks.to_numpy(), kind="stable")]
    ends = rows[layout.end_columns((level,))].sub(rows["true_value"], axis=0).to_numpy().T
    known = np.append(ends[np.isfinite(ends)], 0.0)
    # A few wild intervals must not flatten the others.
    low, high = np.quantile(known, [0.001, 0.999], method="nearest")
    margin = 0.05 * (max(high, 0) - min(low, 0)) or 1.0
    limits = min(low, 0) - margin, max(high, 0) + margin
    (lower, upper), heights = ends.clip(*limits), 100 * np.arange(1, len(rows) + 1) / len(rows)
    covers = (ends[0] <= 0) & (ends[1] >= 0)

    x = f"{percent(level)} interval less the true value"
    figure, axes = canvas.panel(title, x, "centile of |error| / posterior sd")
    entries = []
    for kept, colour, label in (covers, BLUE, "cover"), (~covers, ORANGE, "miss"):
        width = min(3, 190 / len(rows))
        axes.hlines(heights[kept], lower[kept], upper[kept], color=colour, linewidth=width)
        entries.append((Line2D([], [], color=colour), f"{kept.sum()} {label}"))
    axes.axvline(0, color=BLACK, linewidth=1)
    entries.append((axes.axhline(100 * level, **_NOMINAL), "nominal"))
    axes.set(xlim=limits, ylim=(0, 101))
    axes.ticklabel_format(axis="x", scilimits=(-2, 3))
    axes.locator_params(axis="x", nbins=6)
    return canvas.legend(figure, entries)


def _density(row: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of sqrt(n) (psi - psi_hat), from its table or, where none is stored, as a normal law."""
    points, scores = row.scaled_points, row.scaled_scores
    if points is None:
        scores = np.array([-4.0, 4.0])
        points = row.n**0.5 * (row.mean - row.efficient_estimate + row.sd * scores)
    spread = row.n**0.5 * row.sd
    edges = np.linspace(points[0] - spread, points[-1] + spread, 400)
    masses = np.diff(special.ndtr(np.interp(edges, points, scores, -np.inf, np.inf)))
    step, blur = edges[1] - edges[0], 0.03 if np.isnan(row.ess_tail) else 0.2
    return edges[1:] - step / 2, ndimage.gaussian_filter1d(masses, blur * spread / step) / step


def posteriors(
    results: Source,
    method: str | None = None,
    functional: str | None = None,
    n: float | None = None,
) -> Figure:
    """Up to 20 posteriors of sqrt(n) (psi - psi_hat) over their limit. Draws are smoothed."""
    summary, rows, title = _cell(results, method, functional, n)
    rows = rows[np.isfinite(rows["efficient_estimate"] + rows["mean"] + rows["sd"])]
    rows, variance = rows[rows["sd"] > 0], summary["efficient_variance"].iloc[0]
    if rows.empty or not variance > 0:
        raise NothingToShowError("its efficient limit is not known")
    tabled = rows.dropna(subset="scaled_points")
    figure, axes = canvas.panel(title, r"$\sqrt{n}\,(\psi - \hat\psi)$", "density")
    for row in (shown := tabled if len(tabled) else rows.head(20)).itertuples():
        (line,) = axes.plot(*_density(row), color=BLUE, alpha=0.4, linewidth=0.8)
    z = np.linspace(-4, 4, 161)
    limit = axes.plot(z * variance**0.5, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi * variance), "k--")
    axes.set_ylim(bottom=0)
    label = f"{len(shown)} posteriors" + ", as normal laws" * tabled.empty
    return canvas.legend(figure, [(line, label), (*limit, f"limit N(0, {variance:.3g})")])


def _stacked(axes: Axes, cells: pd.DataFrame, parts: dict[str, tuple[Any, str]]) -> list[Any]:
    """A bar for each method and n. Negative parts go to the left."""
    places, entries = np.arange(len(cells)), []
    left, right = np.zeros((2, len(cells)))
    for label, (values, colour) in parts.items():
        widths = np.nan_to_num(np.asarray(values, float))
        starts = np.where(widths < 0, left, right)
        entries.append((axes.barh(places, widths, 0.7, starts, color=colour), label))
        left, right = left + widths.clip(max=0), right + widths.clip(min=0)
    names = (canvas.text(name, 22) for name in cells["method"])
    labels = [f"{name}, {sample_size(n)}" for name, n in zip(names, cells["n"], strict=True)]
    axes.set_yticks(places, labels)
    axes.set_ylim(len(cells) - 0.5, -0.5)
    return entries


def _lines(cells: pd.DataFrame) -> int:
    return len(cells) * max(canvas.text(name, 22).count("\n") + 1 for name in cells["method"])


def shortfall(results: Source, functional: str | None = None, level: float | None = None) -> Figure:
    """The level less the coverage, split into bias, spread, non-normality and sampler error."""
    found = Findings.of(results)
    functional, level = found.choose("functional", functional), found.choose("level", level)
    cells = where(found.summary, functional=functional, level=level)
    title = found.titled(f"{functional}: why {percent(level)} intervals miss")
    figure, axes = canvas.panel(title, "coverage lost", "", _lines(cells))
    parts = {
        cause.replace("_", "-"): (cells[f"shortfall_{cause}"], colour)
        for cause, colour in _CAUSES.items()
    }
    entries = _stacked(axes, cells, parts)
    total = axes.plot(level - cells["coverage"], range(len(cells)), "kd", markersize=4)
    axes.axvline(0, color=BLACK, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.locator_params(axis="x", nbins=5)
    return canvas.legend(figure, [*entries, (*total, "total")])


def sizes(results: Source, method: str | None = None) -> Figure:
    """The posterior of the number of bins k, averaged over data sets, for each n."""
    method = (found := Findings.of(results)).choose("method", method)
    if (laws := where(found.sizes, method=method)).empty:
        raise NothingToShowError("its number of bins is not random")
    laws = laws[laws["probability"] > 1e-4]
    figure, axes = canvas.panel(
        found.titled(f"{method}: posterior of k"), "number of bins k", "posterior probability"
    )
    entries = []
    for n, style in canvas.shades(found.study.n).items():
        if len(own := where(laws, n=n)):
            axes.vlines(own["size"], 0, own["probability"], color=style["color"], linewidth=1)
            dots = axes.plot(own["size"], own["probability"], "o", markersize=3.5, **style)
            entries.append((*dots, style["label"]))
    if laws["size"].max() > 30 * laws["size"].min():
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
    else:
        axes.locator_params(axis="x", integer=True)
    axes.set_ylim(bottom=0)
    return canvas.legend(figure, entries)


def health(results: Source, functional: str | None = None) -> Figure:
    """The shares of replications that were sound at once, after more work, or never."""
    functional = (found := Findings.of(results)).choose("functional", functional)
    cells = where(found.performance.health, functional=functional)
    title = found.titled(f"{functional}: sampler health")
    figure, axes = canvas.panel(title, "share of replications", "", _lines(cells))
    failed, retried = (cells[name] / cells["replications"] for name in ("failed", "retried"))
    # Where a route has a successor, a replication fails only after it has been retried.
    again = (retried - failed).clip(lower=0)
    parts = {
        "sound at once": (1 - again - failed, "#BBDDEE"),
        "after a retry": (again, ORANGE),
        "failed": (failed, RED),
    }
    entries = _stacked(axes, cells, parts)
    for place, cell in enumerate(cells.itertuples()):
        ess = "" if np.isnan(cell.ess_tail) else f", tail ESS {cell.ess_tail:.0f}"
        axes.text(0.02, place, f"{cell.sampler}{ess}", va="center", fontsize=7)
    axes.set_xlim(0, 1)
    return canvas.legend(figure, entries)
