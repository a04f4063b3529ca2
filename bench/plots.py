"""What the benchmarks' plots share."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

BLUE, ORANGE = "#1f6fb2", "#e0923a"


def new_figure(width: float, height: float) -> Figure:
    # Text stays text, which keeps the file small, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reprise", "font.size": 9})
    return Figure(figsize=(width, height), layout="constrained")


def save(figure: Figure, path: Path, handles: list[object], labels: list[str]) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})
