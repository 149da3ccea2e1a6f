"""Draws the README's chart from the matrix.

python -m bench.matrix > docs/matrix.csv && python -m bench.chart
"""

from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

if __name__ == "__main__":
    rows = pd.read_csv(DOCS / "matrix.csv")
    figure = Figure((8, 7), layout="constrained")
    axes = figure.subplots()
    for marker, (interface, own) in zip("osD^vPX*h", rows.groupby("interface", sort=False)):
        axes.scatter(own["lead"], own["algorithm"], marker=marker, label=interface, alpha=0.85)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="grey", linewidth=1, linestyle="--")
    ticks = [1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xlabel("Speed over the fastest peer, warm, on two CPU cores, at random sizes")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
