"""Drawing fronts."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import by_label, grid_dims, has_fronts, settings_of
from evojax_core.analysis.plot.figures import (
    MAX_CURVES,
    TooManyCells,
    add_legend,
    new_figure,
    plain,
    slices_of,
    style,
)
from evojax_core.running.pareto import Front
from evojax_core.running.request import described_objectives


class _Drawn(NamedTuple):
    label: str
    points: np.ndarray
    problem: dict[str, Any]  # as results describe it


def front(results: Any) -> Figure:
    """A scatter plot for two or three objectives, and parallel coordinates for more.

    A scatter plot has the true front in grey, if that is known.

    Args:
        results: A result of `pareto`, a sweep, an array with a row of objectives for each point,
            a dict of those by label, or a comparison on one problem. Each cell of a sweep shows
            its run of median hypervolume.
    """
    labelled = by_label(results)
    fronts = [drawn for label, each in labelled.items() for drawn in _fronts(str(label), each)]
    if len(fronts) > MAX_CURVES:
        raise TooManyCells(f"That is over {MAX_CURVES} fronts: pick some with results.sel().")
    if len({drawn.points.shape[1] for drawn in fronts}) != 1:
        raise ValueError("There must be a front to draw, and all must have the same objectives.")
    problem, n = fronts[0].problem, fronts[0].points.shape[1]
    names: Any = problem.get("objectives", n)
    names = [f"objective {i}" for i in range(n)] if isinstance(names, int) else names
    flags = np.broadcast_to(problem.get("maximize", False), n)
    names = [plain(name) + " (maximised)" * bool(flag) for name, flag in zip(names, flags)]
    has_runs = any("run" in getattr(each, "dims", ()) for each in labelled.values())
    captions = ["the run of median hypervolume"] * has_runs
    captions += ["the true front in grey"] * (problem.get("front") is not None and n < 4)
    name = f"{problem['name']}, {problem['dim']}-D" if problem else ""
    figure = new_figure(max(6, 1.3 * n), 4.6, "; ".join(filter(None, [name, *captions])))
    ax = figure.add_subplot(projection="3d" if n == 3 else None)
    handles = (_parallel if n > 3 else _scattered)(ax, fronts, names)
    if len(fronts) > 1:
        add_legend(figure, handles, [plain(each.label) for each in fronts])
    return figure


def _fronts(label: str, results: Any) -> list[_Drawn]:
    if isinstance(results, Front):
        own = {"name": results.problem.name, "maximize": results.maximize}
        own |= {"dim": results.problem.dim}
        return [_Drawn(label, results.fun, own | described_objectives(results.problem))]
    if isinstance(results, xr.Dataset) and has_fronts(results) and "fun" in results:
        problem = settings_of(results)["problem"] | {"dim": results.sizes["coordinate"]}
        return [
            _Drawn(", ".join(filter(None, (label, cell))), _median(part), problem)
            for cell, part in slices_of(results, grid_dims(results), MAX_CURVES)
        ]
    if isinstance(results, xr.Dataset) or np.ndim(results) != 2 or np.shape(results)[1] < 2:
        raise TypeError(
            "plot.front needs a result of pareto, a sweep with several objectives, or an array "
            f"with a row of objectives for each point; got a {type(results).__name__}."
        )
    return [_Drawn(label, np.asarray(results, float), {})]


def _median(cell: xr.Dataset) -> np.ndarray:
    if "run" in cell.dims:
        order = np.argsort(cell["hypervolume"].values)  # unfinished runs come last
        cell = cell.isel(run=order[int(cell["hypervolume"].count()) // 2])
    return cell["fun"].dropna("point").values


def _scattered(ax: Any, fronts: list[_Drawn], names: list[str]) -> list[Any]:
    if (known := fronts[0].problem.get("front")) is not None:
        ax.scatter(*np.transpose(known), s=2, color="0.75")
    ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names)))
    ax.grid(alpha=0.3)
    if len(names) == 3:
        ax.view_init(elev=25, azim=40)
        ax.locator_params(nbins=4)
        ax.tick_params(labelsize=8)
        ax.xaxis.labelpad = ax.yaxis.labelpad = ax.zaxis.labelpad = 10
        ax.set_box_aspect(None, zoom=0.88)  # or else a label falls off the figure
    return [
        ax.scatter(*each.points.T, s=14, color=style(i)["color"], marker=style(i)["marker"])
        for i, each in enumerate(fronts)
    ]


def _parallel(ax: Any, fronts: list[_Drawn], names: list[str]) -> list[Any]:
    """Each objective has an axis with its own scale, and each point is a line across them."""
    points = np.ma.masked_invalid(np.vstack([each.points for each in fronts]))
    low, high = (
        end(points, axis=0) if len(points) else np.zeros(len(names)) for end in (np.min, np.max)
    )
    handles = []
    for i, each in enumerate(fronts):
        line = style(i) | {"marker": None}
        scaled = (each.points - low) / np.where(high > low, high - low, 1)
        ax.plot(scaled.T, **line | {"alpha": 0.4, "linewidth": 0.8})
        handles += ax.plot([], **line)
    for i, ends in enumerate(zip(low, high)):
        ax.vlines(i, 0, 1, color="black", linewidth=0.8)
        for height, value in zip((-0.05, 1.03), ends):
            shown = value if abs(value) > 1e-9 * (ends[1] - ends[0]) else 0
            ax.text(i, height, f"{shown:.4g}", ha="center", size=9)
    ax.set_xticks(range(len(names)), names)
    ax.set(yticks=[], ylim=(-0.08, 1.08), frame_on=False)
    return handles
