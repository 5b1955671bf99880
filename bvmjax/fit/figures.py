"""Figures of a fit. Users' names are drawn as they are, and never as mathematics."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

_LINES: dict[str, dict[str, Any]] = {
    "baseline": {"color": "#D55E00", "linestyle": "--"},
    "frequentist": {"color": "black", "linestyle": ":"},
}
_MAIN: dict[str, Any] = {"color": "#0072B2", "linestyle": "-"}
_MOST_PANELS, _MOST_POINTS, _CELLS = 12, 5000, 240


def style() -> contextlib.AbstractContextManager:
    """Figures are made inside it."""
    plain = ("text.parse_math", "text.usetex", "axes.spines.top", "axes.spines.right")
    return matplotlib.rc_context(dict.fromkeys((*plain, "legend.frameon"), False))  # type: ignore[arg-type]


def posteriors(
    marginals: Mapping[str, Mapping[str, np.ndarray]], estimates: pd.DataFrame
) -> Figure:
    """Of the first quantities. A method with no draws gets its normal law."""
    shown = list(marginals.items())[:_MOST_PANELS]
    columns = 2 if len(shown) == 4 else min(3, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure((max(5, 3.3 * columns), 2.4 * rows + 0.5), layout="constrained")
    for number, (quantity, draws) in enumerate(shown, start=1):
        axes, own = (
            figure.add_subplot(rows, columns, number),
            estimates[estimates["quantity"] == quantity],
        )
        low, high = own["lower"].min(), own["upper"].max()
        margin = 0.45 * (own["upper"] - own["lower"]).max()
        axes.set(title=quantity, yticks=[])
        axes.locator_params("x", nbins=4)
        axes.spines["left"].set_visible(False)
        if not low - margin < low:
            continue
        edges = np.linspace(low - margin, high + margin, _CELLS + 1)
        middles, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
        for row in own[own["upper"] > own["lower"]].itertuples():
            if row.method in draws:
                shares = np.histogram(draws[row.method], edges)[0] / len(draws[row.method])
                heights = ndimage.gaussian_filter1d(shares, (row.upper - row.lower) / 18 / width)
            else:
                heights = np.exp(-(((middles - row.mean) / row.sd) ** 2) / 2)
                heights *= width / row.sd / math.sqrt(2 * math.pi)
            axes.plot(middles, heights, label=row.method, **_LINES.get(row.method, _MAIN))
        axes.set_ylim(bottom=0)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if len(labels) > 1:
        figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def curve(draw_data: Callable[[Axes], None], table: pd.DataFrame, level: float) -> Figure:
    """The data, and over them each method's curve."""
    figure = Figure((7, 4.8), layout="constrained")
    draw_data(axes := figure.add_subplot())
    _curves(axes, table, level)
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def points(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Of many, an even selection."""
    chosen = slice(None, None, math.ceil(len(x) / _MOST_POINTS))
    label = "data" if chosen.step == 1 else f"data, 1 in {chosen.step}"
    axes.plot(x[chosen], y[chosen], ".", color="0.55", alpha=0.5, markersize=4, label=label)


def _curves(axes: Axes, table: pd.DataFrame, level: float) -> None:
    """Each method's mean against `at`, with a band for the Bayesian ones."""
    for method, rows in table.groupby("method", sort=False):
        line, label = _LINES.get(method, _MAIN), f"{method}, {100 * level:g}% band"
        if rows["at"].dtype.kind != "f":
            places = np.arange(len(rows)) + {"baseline": -0.2, "frequentist": 0.2}.get(method, 0)
            axes.vlines(places, rows["lower"], rows["upper"], line["color"])
            axes.plot(places, rows["mean"], "o", color=line["color"], label=method)
            axes.set_xticks(range(len(rows)), map(str, rows["at"]), rotation=90 * (len(rows) > 8))
            continue
        axes.plot(
            rows["at"], rows["mean"], label=method if method == "frequentist" else label, **line
        )
        if method != "frequentist":
            axes.fill_between(
                rows["at"],
                rows["lower"],
                rows["upper"],
                color=line["color"],
                alpha=0.2,
                linewidth=0,
            )
