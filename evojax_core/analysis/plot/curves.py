"""Curves along a run: the median over the runs, in a band between their quartiles."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import (
    about_study,
    by_label,
    by_problem,
    errors,
    grid_dims,
    has_fronts,
    labels_of,
    quantile_of,
    ranked,
    settings_of,
    study_sweeps,
    with_history,
)
from evojax_core.analysis.headings import headings
from evojax_core.analysis.plot.figures import (
    MAX_CURVES,
    MAX_PANELS,
    TooManyCells,
    add_legend,
    label_edges,
    log_floor,
    panels_of,
    plain,
    slices_of,
    style,
)
from evojax_core.core import checks
from evojax_core.running.history import INDICATOR_CURVES

_MOST_POINTS = 2000
_DIVERSITIES = {"spread": "spread, as a share of the box", "std_f": "standard deviation of fitness"}

type _Curve = list[xr.Dataset]  # the runs of one cell, on each instance of the problem


class _Panel(NamedTuple):
    title: str
    curves: dict[str, _Curve]


def convergence(results: Any, x: str | None = None, value: str | None = None) -> Figure:
    """The answer's value along the run: its median over the runs, and the band between quartiles.

    That is the best value so far, or under noise a fresh evaluation of the present answer. Where
    the optimum is known, the error is drawn, which is the distance from its value. With several
    objectives it is the front's hypervolume. A curve ends with the last of its runs.

    Args:
        results: A sweep or a `minimize` result with a history, or a dict of them by label. A
            comparison, or a study's list of sweeps, gets a panel for each problem.
        x: "generation" or "evals". By default it is "evals" in a study, and wherever the curves'
            generations cost different numbers of evaluations.
        value: Another variable of the history to draw, such as "mean_aux.steps" or "igd_plus".
    """
    return _draw(results, value, x)


def diversity(results: Any, x: str | None = None, measure: str = "spread") -> Figure:
    """How far apart the members are along the run, over the runs that have not yet stopped.

    A curve ends when over half of them have.

    Args:
        results: As in `convergence`.
        x: As in `convergence`.
        measure: The members' "spread" in the box, or "std_f", that of their values.
    """
    return _draw(results, checks.one_of("measure", measure, _DIVERSITIES), x)


def _draw(results: Any, name: str | None, x: str | None) -> Figure:
    sweeps = study_sweeps(results)
    title, panels, has_one_problem = _panels(results, sweeps)
    curves = [curve for panel in panels for curve in panel.curves.values()]
    first = curves[0][0]
    name = name or ("hypervolume" if has_fronts(first) else "best_f")
    checks.one_of("value", name, [str(n) for n in first if "generation" in first[n].dims])
    x = x or ("evals" if sweeps or _differ_in_cost(curves) else "generation")
    checks.one_of("x", x, ["generation", "evals"])

    size = (4.7, 3.5) if len(panels) == 1 else (2.7, 2.4) if len(panels) <= 6 else (1.8, 1.65)
    shared = {"sharex": has_one_problem, "sharey": has_one_problem}
    figure, axes = panels_of(len(panels), title, size, **shared)
    styles = {label: None for panel in panels for label in panel.curves}
    lines, medians = {}, []
    for ax, panel in zip(axes, panels):
        medians.append([np.empty(0)])
        for label, curve in panel.curves.items():
            along, (low, median, high) = _quartiles(curve, name, x)
            (lines[label],) = ax.plot(along, median, **style(list(styles).index(label), along))
            ax.fill_between(along, low, high, color=lines[label].get_color(), alpha=0.15, lw=0)
            medians[-1].append(median)
        ax.set_title(panel.title, size=10, y=1)
        _tidy(ax, is_small=len(panels) > 1)

    tolerance = about_study(sweeps[0])["tolerance"] if sweeps and name == "best_f" else None
    drawn = list(map(np.concatenate, medians))
    for ax, values in zip(axes, [np.concatenate(drawn)] if has_one_problem else drawn):
        if name != "hypervolume" and (floor := log_floor(values, tolerance, span=5)):
            _make_logarithmic(ax, floor, values[np.isfinite(values)].max())
    label_edges(axes, "evaluations" if x == "evals" else x, _axis_label(name, curves))
    if len(lines) > 1:
        add_legend(figure, list(lines.values()), list(lines))
    return figure


def _panels(results: Any, sweeps: list[xr.Dataset] | None) -> tuple[str, list[_Panel], bool]:
    """The title, the panels, and whether they all show one problem."""
    if sweeps is None:
        given = {label: [_with_curves(each)] for label, each in by_label(results).items()}
        problems = [(labels_of(next(iter(given.values()))[0]), given)]
    else:
        problems = by_problem(list(map(_with_curves, sweeps)))
    title, names = headings([labels for labels, _ in problems])
    algorithms = list(problems[0][1])
    if len(algorithms) == 1:
        first = problems[0][1][algorithms[0]][0]
        title = (
            f"{labels_of(first)['algorithm']} on {title}"
            if title
            else labels_of(first)["algorithm"]
        )
    panels = [
        _Panel("\n".join(filter(None, [plain(name), *cell.split(", ")])), curves)
        for name, (_, own) in zip(names, problems)
        for cell, curves in _cells(own).items()
    ]
    return title, panels, len(problems) == 1


def _cells(algorithms: dict[str, _Curve]) -> dict[str, dict[str, _Curve]]:
    """A curve for each algorithm in each cell, or for each value of a lone one's first axis."""
    if len(algorithms) > MAX_CURVES:
        raise TooManyCells(f"That is over {MAX_CURVES} curves: give a dict of fewer.")
    dims = grid_dims(next(iter(algorithms.values()))[0])
    across = dims if len(algorithms) > 1 else dims[1:]
    panels: dict[str, dict[str, _Curve]] = {}
    for label, instances in algorithms.items():
        for sweep in instances:
            for cell, part in slices_of(sweep, across, MAX_PANELS):
                for own, runs in slices_of(part, grid_dims(part), MAX_CURVES):
                    name = ", ".join(filter(None, [plain(label) * (len(algorithms) > 1), own]))
                    panels.setdefault(cell, {}).setdefault(name, []).append(runs)
    return panels


def _with_curves(results: Any) -> xr.Dataset:
    """With the curves of any indicators in the place of their final values."""
    dataset = with_history(results)
    names = {name: name.removesuffix("_history") for name in INDICATOR_CURVES if name in dataset}
    return dataset.drop_vars(list(names.values())).rename(names) if names else dataset


def _differ_in_cost(curves: list[_Curve]) -> bool:
    starts = [np.atleast_2d(curve[0]["evals"].values)[:, :3].max(axis=0) for curve in curves]
    starts = [start for start in starts if start.any()]  # not the cells that have no run yet
    return any(
        (np.diff(a[: len(b)]) != np.diff(b[: len(a)])).any() for a, b in itertools.pairwise(starts)
    )


def _quartiles(curve: _Curve, name: str, x: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each run is read at the same points, as the value that it had last recorded by then."""
    runs = []
    for cell in curve:
        values = (errors if name == "best_f" else ranked)(cell, name).values
        for evals, own in zip(np.atleast_2d(cell["evals"].values), np.atleast_2d(values)):
            if evals[-1] > 0:  # after a run has stopped, its entries only repeat
                steps = evals if x == "evals" else cell["generation"].values
                runs.append((steps[: evals.argmax() + 1], own))
    along = np.unique(np.concatenate([np.empty(0), *(steps for steps, _ in runs)]))
    along = along[
        np.unique(np.linspace(0, len(along) - 1, min(len(along), _MOST_POINTS), dtype=int))
    ]
    table = np.full((max(len(runs), 1), len(along)), np.nan)
    for row, (steps, own) in zip(table, runs):
        # A run that has stopped still has its answer, but no longer has members.
        known = (along >= steps[0]) & ((along <= steps[-1]) | (name not in _DIVERSITIES))
        row[known] = own[np.searchsorted(steps, along[known], side="right") - 1]
    if name in _DIVERSITIES and runs:
        is_typical = along <= np.quantile([steps[-1] for steps, _ in runs], 0.5, method="higher")
        along, table = along[is_typical], table[:, is_typical]
    return along, [quantile_of(table, share) for share in (0.25, 0.5, 0.75)]


def _tidy(ax: Any, is_small: bool) -> None:
    ax.grid(alpha=0.3)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(3 if is_small else 6, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(lambda n, _: f"{n / 1000:,g}k" if n >= 10_000 else f"{n:g}")
    ax.locator_params("y", nbins=4 if is_small else 8)
    ax.tick_params(labelsize=8 if is_small else 9)


def _make_logarithmic(ax: Any, least: float, most: float) -> None:
    ax.set_yscale("log")
    margin = (most / least) ** 0.05
    ax.set_ylim(least / margin, most * margin)
    ax.yaxis.set_minor_locator(ticker.NullLocator())
    if most < 100 * least:  # the powers of ten alone would be too few
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")


def _axis_label(name: str, curves: list[_Curve]) -> str:
    if name != "best_f":
        return _DIVERSITIES.get(name, plain(name))
    problems = [settings_of(curve[0])["problem"] for curve in curves]
    if all(problem["optimum"] is not None for problem in problems):
        return "error"
    if any(problem["optimum"] is not None for problem in problems):
        return "error, or else best value"
    return "value of the answer" if problems[0]["noisy"] else "best value"
