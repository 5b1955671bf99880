"""The look that all figures of a study share. Users' names are drawn as text."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bvmjax.report.formats import sample_size

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, _, BLACK = COLOURS
GREY = "#777777"
_MARKERS = "osD^vP*X"
# One column of a journal, which a phone shows with little shrinking.
_WIDTH, _HEIGHT, _DOTS_PER_INCH, _LINE, _LETTERS = 4.4, 3.1, 200, 0.19, 50


def text(name: str, width: int = _LETTERS) -> str:
    """What Matplotlib draws as it is. It would hide a label that starts with an underscore."""
    wrapped = textwrap.fill(name, width).replace("$", r"\$")
    return f" {wrapped}" if wrapped.startswith("_") else wrapped


def panel(title: str, x: str, y: str, rows: int = 0) -> tuple[Figure, Axes]:
    """One pair of axes, tall enough for so many `rows` of bars."""
    heading = text(title)
    height = max(_HEIGHT * (rows == 0), 1.4 + _LINE * rows) + _LINE * heading.count("\n")
    figure = Figure((_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    figure.suptitle(heading, fontsize=10)
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(figure: Figure, entries: Sequence[tuple[Any, ...]]) -> Figure:
    """Of pairs of an artist and its label. It stands below the axes, and the figure grows."""
    labels = [text(label) for _, label in entries]
    columns = max(1, min(len(labels), (_LETTERS + 16) // (max(map(len, labels)) + 7)))
    columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + _LINE * lines)
    handles = [handle for handle, _ in entries]
    style = {"ncols": columns, "fontsize": 8, "frameon": False, "columnspacing": 1.2}
    figure.legend(handles, labels, loc="outside lower center", **style)
    return figure


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each, so that they differ in black and white too."""
    both = zip(names, itertools.cycle(COLOURS), itertools.cycle(_MARKERS))
    return {name: {"color": colour, "marker": marker} for name, colour, marker in both}


def shades(sizes: Sequence[int]) -> dict[int, dict[str, Any]]:
    """For each n a label, and a colour that darkens with it."""
    colours = matplotlib.colormaps["viridis"](np.linspace(0.1, 0.8, len(sizes))[::-1])
    return {
        n: {"color": colour, "label": f"n = {sample_size(n)}"}
        for n, colour in zip(sorted(sizes), colours, strict=True)
    }


def rendered(figure: Figure) -> dict[str, bytes]:
    """As "png" and "pdf"."""
    files = {}
    # Journals refuse Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for kind, metadata in ("png", {}), ("pdf", {"CreationDate": None}):
            figure.savefig(file := io.BytesIO(), format=kind, dpi=_DOTS_PER_INCH, metadata=metadata)
            files[kind] = file.getvalue()
            # The second format keeps the layout of the first.
            figure.set_layout_engine("none")
    return files
