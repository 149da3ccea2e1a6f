"""Plots of results. Each function returns a matplotlib figure."""

import math
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import (
    by_label,
    grid_dims,
    has_fronts,
    headline,
    over_runs,
    ranked,
    settings_of,
    with_history,
)
from evojax_core.analysis.figures import MAX_CURVES, MAX_PANELS, panels_of, plain, slices_of
from evojax_core.analysis.figures import TooManyCells as TooManyCells
from evojax_core.analysis.front_plot import front as front
from evojax_core.analysis.tables import cell_text
from evojax_core.core import checks
from evojax_core.core.box import Box
from evojax_core.core.problem import Problem
from evojax_core.running.history import INDICATOR_CURVES


def _is_wide(values: Any) -> bool:
    """Whether the values call for a log scale."""
    finite = np.asarray(values)[np.isfinite(values)]
    positive = finite[finite > 0]
    return bool(positive.size and finite.min() >= 0 and positive.max() > 30 * positive.min())


def _scale(values: Any) -> Normalize:
    finite = np.asarray(values)[np.isfinite(values)]
    if _is_wide(finite):
        return LogNorm(finite[finite > 0].min(), finite.max(), clip=True)
    return Normalize(*((finite.min(), finite.max()) if finite.size else (0, 1)))


def _title(results: xr.Dataset) -> str:
    settings = settings_of(results)
    return f"{settings['algorithm']['name']} on {settings['problem']['name']}"


def heatmap(
    results: xr.Dataset, x: str | None = None, y: str | None = None, value: str | None = None
) -> Figure:
    """The median of `value` over two settings, with a panel for each value of any others.

    By default that is "fun", or for several objectives "hypervolume".
    """
    dims, value = grid_dims(results), value or headline(results)
    if not dims:
        raise ValueError("A heat map needs a sweep over at least one setting.")
    named = [checks.one_of("grid dimension", dim, dims) for dim in (y, x) if dim]
    rest = [dim for dim in dims if dim not in named]
    y = y or (rest.pop(0) if len(rest) > (x is None) else None)
    x = x or (rest.pop(0) if rest else None)
    values = ranked(results, checks.one_of("variable", value, map(str, results)))
    medians = over_runs(values)
    slices, norm = slices_of(medians, rest, MAX_PANELS), _scale(medians.values)
    figure, axes = panels_of(len(slices), _title(results), (4.6, 3.8 if y else 1.5))
    for ax, (label, part) in zip(axes, slices):
        grid = part.transpose(*(dim for dim in (y, x) if dim)).values
        grid = grid.reshape(part.sizes[y] if y else 1, -1)
        shown = np.clip(grid, norm.vmin, norm.vmax)
        image = ax.imshow(shown, norm=norm, origin="lower", aspect="auto", interpolation="nearest")
        for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
            ticks = (
                []
                if dim is None
                else list(range(0, part.sizes[dim], math.ceil(part.sizes[dim] / 10)))
            )
            labels = [plain(part[dim].values.tolist()[i]) for i in ticks]
            axis.set_ticks(ticks, labels)
            axis.set_label_text(plain(dim or ""))
        if sum(len(tick.get_text()) for tick in ax.get_xticklabels()) > 45:
            plt.setp(ax.get_xticklabels(), rotation=30, ha="right")
        if max(grid.shape) <= 10:
            for (row, column), median in np.ndenumerate(grid):
                colour = "white" if norm(shown[row, column]) < 0.6 else "black"
                ax.text(column, row, cell_text(median), ha="center", va="center", c=colour, size=8)
        ax.set_title(label, size=10)
    # The cells of an interrupted folder have different numbers of runs.
    counts = values.count("run").values
    runs = " to ".join(map(str, sorted({min(counts[counts > 0], default=0), counts.max()})))
    figure.colorbar(image, ax=axes, label=f"median {value}{' ' if y else '\n'}of {runs} runs")
    return figure


def sensitivity(results: xr.Dataset, value: str | None = None) -> Figure:
    """The median of `value` against each setting, as suits a random or Sobol design."""
    value = value or headline(results)
    medians, names = over_runs(ranked(results, value)), list(settings_of(results)["grid"])
    figure, axes = panels_of(len(names), _title(results), (3.0, 3.0), sharey=True)
    for ax, name in zip(axes, names):
        setting = medians[name].broadcast_like(medians).values.ravel()
        is_number = setting.dtype.kind in "fi"
        ax.scatter(
            setting if is_number else [plain(v) for v in setting], medians.values.ravel(), s=12
        )
        ax.set(xlabel=plain(name), yscale="log" if _is_wide(medians.values) else "linear")
        if is_number and setting.min() > 0 and np.median(setting) < 0.2 * setting.max():
            ax.set_xscale("log")
    figure.supylabel(f"median {value}", size=10)
    return figure


def convergence(results: Any, x: str = "generation", value: str | None = None) -> Figure:
    """The answer's value along the run: its median over the runs, and the band between quartiles.

    That is the best value so far, or under noise a fresh evaluation of the present answer. Where
    the optimum is known, the distance to it is drawn. With several objectives it is the front's
    hypervolume.

    Args:
        results: A sweep or a `minimize` result with a history, a dict of them by label, or a
            comparison on one problem.
        x: "generation" or "evals".
        value: Another variable of the history to draw, such as "mean_aux.steps" or "igd_plus".
    """
    return _curves(results, value, x)


def diversity(results: Any, x: str = "generation", measure: str = "spread") -> Figure:
    """Like `convergence`, for the members' "spread" in the box or their fitness's "std_f"."""
    return _curves(results, checks.one_of("measure", measure, ["spread", "std_f"]), x)


def _curves_by_name(results: Any) -> xr.Dataset:
    """With the curves of any indicators in the place of their final values."""
    dataset = with_history(results)
    names = {name: name.removesuffix("_history") for name in INDICATOR_CURVES if name in dataset}
    return dataset.drop_vars(list(names.values())).rename(names)


def _curves(results: Any, name: str | None, x: str) -> Figure:
    checks.one_of("x", x, ["generation", "evals"])
    sweeps = {label: _curves_by_name(each) for label, each in by_label(results).items()}
    is_several = list(sweeps) != [""]
    first = next(iter(sweeps.values()))
    name = name or ("hypervolume" if has_fronts(first) else "best_f")
    checks.one_of("value", name, [str(n) for n in first if "generation" in first[n].dims])
    problem, dims = settings_of(first)["problem"], grid_dims(first)
    across = dims if is_several else dims[1:]
    optimum = problem["optimum"] if name == "best_f" else None
    panels = [label for label, _ in slices_of(first, across, MAX_PANELS)]
    title = problem["name"] if is_several else _title(first)
    size = (5.2, 3.8) if len(panels) == 1 else (3.4, 3.2)
    curves = [
        [
            (plain(label) or own, curve)
            for label, sweep in sweeps.items()
            for part in [slices_of(sweep, across, MAX_PANELS)[i][1]]
            for own, curve in slices_of(part, grid_dims(part), MAX_CURVES)
        ]
        for i in range(len(panels))
    ]
    figure, axes = panels_of(len(panels), title, size, sharey=True, sharex=True)
    drawn = []
    for ax, panel, members in zip(axes, panels, curves):
        ax.set_prop_cycle(color=plt.get_cmap("tab10" if len(members) <= 10 else "tab20").colors)  # type: ignore[attr-defined]
        lines = []
        for _, curve in members:
            values = ranked(curve, name) if optimum is None else abs(ranked(curve, name) - optimum)
            low, median, high = (over_runs(values, q).values for q in (0.25, 0.5, 0.75))
            along = curve[x].values.reshape(-1, len(median)).max(axis=0)
            lines += ax.plot(along, median)
            ax.fill_between(along, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
            drawn.append(median)
        ax.set(xlabel="evaluations" if x == "evals" else x)
        ax.set_title(panel.replace(", ", "\n") if len(across) > 1 else panel, size=10)
        ax.grid(alpha=0.3)
    axes[0].set_yscale("log" if _is_wide(np.concatenate(drawn)) else "linear")
    names = {
        "best_f": "value of the answer" if problem["noisy"] else "best value",
        "spread": "spread, as a share of the box",
        "std_f": "standard deviation of fitness",
    }
    label = "distance from the optimum's value" if optimum else names.get(name, plain(name))
    figure.supylabel(label, size=10)
    if len(lines) > 1:
        figure.legend(lines, [label for label, _ in curves[0]], loc="outside right center")
    return figure


def population(results: Any, problem: Problem | None = None, **which: Any) -> Figure:
    """The snapshots of one run on a 2-D problem, over the contours of `problem` if it is given.

    `which` picks the run and the cell, as in `run=3, F=0.5`. The default is the first.
    """
    results = with_history(results)
    if "population" not in results:
        raise ValueError("These results have no snapshots: use history=History(snapshots=[0, 10]).")
    if results.sizes["coordinate"] != 2:
        raise ValueError(f"This plot needs 2 dimensions, not {results.sizes['coordinate']}.")
    shots = results["population"].sel(which)
    shots = shots.isel(dict.fromkeys(shots.dims[:-3], 0))
    picks = np.linspace(0, len(shots) - 1, min(len(shots), 12)).round().astype(int)
    figure, axes = panels_of(len(picks), _title(results), (3.2, 3.3), sharex=True, sharey=True)
    surface = _surface(problem)
    for ax, shot in zip(axes, shots[picks]):
        if surface is not None:
            ax.contourf(*surface, levels=24, cmap="Blues_r")
        ax.scatter(
            *shot.values.T, c="darkorange", edgecolors="black", s=24, clip_on=False, zorder=3
        )
        labels = [
            f"x[{c}]" if isinstance(c, int) else plain(c)
            for c in shots["coordinate"].values.tolist()
        ]
        ax.set(title=f"generation {shot['snapshot'].item()}", xlabel=labels[0], box_aspect=1)
    axes[0].set_ylabel(labels[1])
    return figure


def _surface(problem: Problem | None) -> tuple[np.ndarray, ...] | None:
    # A host function may take minutes a call, so it gets no contours.
    if problem is None or problem.on_host or problem.varies or not isinstance(problem.space, Box):
        return None
    if problem.is_multi_objective:
        return None
    x, y = np.meshgrid(*np.linspace(problem.space.lower, problem.space.upper, 257).T)
    values = jax.vmap(problem)(jax.numpy.stack([x.ravel(), y.ravel()], axis=1))
    return x, y, np.ma.masked_invalid(np.asarray(values).reshape(x.shape))


def ecdf(runs: Any) -> Figure:
    """The share of runs solved within each number of evaluations: from `compare`, or `trials`."""
    runs = runs if isinstance(runs, pd.DataFrame) else getattr(runs, "runs", None)
    if not isinstance(runs, pd.DataFrame):
        raise TypeError("ecdf needs compare's result, or trials of a study. A sweep has neither.")
    if "solved" not in runs:
        raise ValueError("A front is never solved. Draw its hypervolume with plot.convergence.")
    figure, (ax,) = panels_of(1, "Runs solved, over all problems", (5.2, 3.8))
    cost, lines, labels = runs["runtime"] / runs["dim"], [], []
    for label, own in runs.groupby("algorithm", sort=False):
        times = np.sort(cost[own.index][own["solved"]])
        shares = np.append(np.arange(len(times) + 1), len(times)) / len(own)
        lines += ax.step([cost.min() / 2, *times, cost.max()], shares, where="post")
        labels.append(plain(label))
    ax.set(
        xscale="log", xlabel="evaluations / dimension", ylabel="share solved", ylim=(-0.02, 1.02)
    )
    ax.grid(alpha=0.3)
    figure.legend(lines, labels, loc="outside right center")
    return figure
