"""Saving a figure."""

from pathlib import Path

from matplotlib.figure import Figure


def save(figure: Figure, path: Path) -> None:
    """As PDF and as PNG, without the frames' top and right."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    for suffix in ".pdf", ".png":
        figure.savefig(path.with_suffix(suffix), dpi=150)
    print(f"Wrote {path.with_suffix('.pdf')} and .png")
