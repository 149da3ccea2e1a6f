"""Plots of results. Each function returns a matplotlib figure.

Save one with `figure.savefig("name.pdf")`, or as .svg or .png. Curves differ in their dashes and
markers as well as in their colours, so they can be told apart in grey and by the colour-blind.
"""

from evojax_core.analysis.plot.curves import convergence, diversity
from evojax_core.analysis.plot.figures import TooManyCells
from evojax_core.analysis.plot.fronts import front
from evojax_core.analysis.plot.grids import heatmap, sensitivity
from evojax_core.analysis.plot.ranks import critical_difference
from evojax_core.analysis.plot.runtimes import ecdf
from evojax_core.analysis.plot.snapshots import population

__all__ = [
    "TooManyCells",
    "convergence",
    "critical_difference",
    "diversity",
    "ecdf",
    "front",
    "heatmap",
    "population",
    "sensitivity",
]
