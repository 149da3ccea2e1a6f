"""What the plots share: panels, styles, scales, and labels that stay text."""

import itertools
import math
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import labels_of
from evojax_core.analysis.headings import headings, setting_text

MAX_PANELS, MAX_CURVES = 36, 20
# Okabe and Ito's palette for the colour-blind, without its yellow, which is faint on white.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9"
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^DvP<X>*"
_SMALLEST = 1e-8  # the error that BBOB and CEC count as none


class TooManyCells(ValueError):
    """The results have more cells than one figure can show."""


class _Figure(Figure):
    def savefig(self, *args: Any, **options: Any) -> None:
        # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)

    def _repr_mimebundle_(self, **_: Any) -> None:
        """A notebook shows a cell's result, and then each figure that is still open."""
        if "inline" in matplotlib.get_backend():
            plt.close(self)


def new_figure(width: float, height: float, title: str) -> Figure:
    figure = plt.figure(figsize=(width, height), layout="constrained", FigureClass=_Figure)
    figure.suptitle(plain(title), wrap=True)
    return figure


def plain(value: Any) -> str:
    """Text that matplotlib will not read as mathematics."""
    return setting_text(value).replace("$", r"\$")


def title_of(results: xr.Dataset) -> str:
    labels = labels_of(results)
    return f"{labels['algorithm']} on {headings([labels])[0]}"


def style(i: int, along: Any = ()) -> dict[str, Any]:
    """For the i-th curve of a panel. Its markers are spread `along` it, apart from the others'."""
    shares = (np.arange(4) + (0.2 + 0.37 * i) % 1) / 4
    places = np.searchsorted(along, along[0] + shares * np.ptp(along)) if len(along) else None
    return {
        "color": _COLOURS[i % len(_COLOURS)],
        "linestyle": _DASHES[i % len(_DASHES)],
        "marker": _MARKERS[i % len(_MARKERS)],
        "markevery": places,
        "markersize": 4.5,
        "linewidth": 1.3,
    }


def add_legend(figure: Figure, handles: list[Any], labels: list[str]) -> None:
    """In rows below the panels, so that they keep the width of the page."""
    widest = 0.7 + 0.075 * max(map(len, labels))  # inches
    columns = max(min(int(figure.get_figwidth() / widest), len(labels)), 1)
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
    options: dict[str, Any] = {"ncols": columns, "frameon": False, "handlelength": 3, "fontsize": 9}
    figure.legend(handles, labels, loc="outside lower center", **options)


def panels_of(
    n: int, title: str, size: tuple[float, float], **shared: Any
) -> tuple[Figure, list[Any]]:
    if n > MAX_PANELS:
        raise TooManyCells(f"That is {n} panels, over {MAX_PANELS}: pick some with results.sel().")
    columns = n if n <= 3 else 2 if n == 4 else 3 if n <= 9 else 4 if n <= 24 else 5
    rows = math.ceil(n / columns)
    figure = new_figure(size[0] * columns + 0.8, size[1] * rows + 0.5, title)
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for spare in axes[n:]:
        spare.remove()
    for ax in axes[max(n - columns, 0) : n]:  # those above a gap are the lowest of their column
        ax.tick_params(labelbottom=True)
    return figure, list(axes[:n])


def label_edges(axes: list[Any], x: str, y: str) -> None:
    """Label the lowest panel of each column, and the left side."""
    for ax in axes[-axes[0].get_gridspec().ncols :]:
        ax.set_xlabel(x)
    if len(axes) == 1:
        axes[0].set_ylabel(y)
    else:
        axes[0].figure.supylabel(y, size=10)


def slices_of(data: Any, dims: list[str], most: int) -> list[tuple[str, Any]]:
    """`data` at each combination of values along `dims`, with a label."""
    if math.prod(data.sizes[dim] for dim in dims) > most:
        raise TooManyCells(
            f"{', '.join(dims)} has over {most} values: pick some with results.sel()."
        )
    slices = []
    for index in itertools.product(*(range(data.sizes[dim]) for dim in dims)):
        part = data.isel(dict(zip(dims, index)))
        slices.append((", ".join(f"{dim} = {plain(part[dim].item())}" for dim in dims), part))
    return slices


def log_floor(values: Any, tolerance: float | None = None, span: float = 30) -> float | None:
    """Where a log scale for these values ends, or None if they span less than this factor.

    Differences under 1e-8 matter to nobody, and would take up most of the scale. Values that are
    all small are in small units, so they get eight decades of their own.
    """
    finite = np.asarray(values, float)[np.isfinite(values)]
    if not finite.size or finite.min() < 0 or finite.max() <= 0:
        return None
    most, least = finite.max(), finite[finite > 0].min()
    floor = tolerance if tolerance and tolerance < most else _SMALLEST * min(most, 1)
    return max(least, floor) if most > span * least else None
