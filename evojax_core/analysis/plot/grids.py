"""A sweep's results against its settings."""

import math

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import (
    about_study,
    errors,
    grid_dims,
    headline,
    over_runs,
    ranked,
    settings_of,
)
from evojax_core.analysis.plot.figures import (
    MAX_PANELS,
    log_floor,
    panels_of,
    plain,
    slices_of,
    style,
    title_of,
)
from evojax_core.analysis.tables import cell_text
from evojax_core.core import checks

_NAMES = {"fun": "best value", "nfev": "evaluations", "nit": "generations"}


def _shown(results: xr.Dataset, value: str | None) -> tuple[xr.DataArray, str, float | None]:
    """The variable for each run, its plain name, and the floor if it takes a log scale."""
    if not isinstance(results, xr.Dataset):
        raise TypeError(f"This plot is of one sweep, got a {type(results).__name__}.")
    name, tolerance = checks.one_of("variable", value or headline(results), map(str, results)), None
    if value is None and settings_of(results)["problem"]["optimum"] is not None:
        values, label = errors(results, name), "error"
        tolerance = about_study(results)["tolerance"] if "study" in results.attrs else None
    else:
        values, label = ranked(results, name), _NAMES.get(name, plain(name))
    return values, label, log_floor(over_runs(values).values, tolerance)


def _scale(values: np.ndarray, floor: float | None) -> Normalize:
    finite = values[np.isfinite(values)]
    if floor:
        return LogNorm(floor, finite.max(), clip=True)
    return Normalize(*((finite.min(), finite.max()) if finite.size else (0, 1)))


def heatmap(
    results: xr.Dataset, x: str | None = None, y: str | None = None, value: str | None = None
) -> Figure:
    """The median over the runs for two settings, with a panel for each value of any others.

    Args:
        results: A sweep over a grid.
        x: The setting along the horizontal axis.
        y: The one along the vertical axis.
        value: The variable to draw, such as "nfev". By default it is the error, or "fun" if no
            optimum is known, or "hypervolume" for several objectives.
    """
    values, name, floor = _shown(results, value)
    if not (dims := grid_dims(results)):
        raise ValueError("A heat map needs a sweep over at least one setting.")
    named = [checks.one_of("grid dimension", dim, dims) for dim in (y, x) if dim]
    rest = [dim for dim in dims if dim not in named]
    y = y or (rest.pop(0) if len(rest) > (x is None) else None)
    x = x or (rest.pop(0) if rest else None)
    medians = over_runs(values)
    slices, norm = slices_of(medians, rest, MAX_PANELS), _scale(medians.values, floor)
    figure, axes = panels_of(len(slices), title_of(results), (5.2, 3.8 if y else 1.5))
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
    is_cut = floor and (medians.values < floor).any()
    label = f"median {name}{' ' if y else '\n'}of {runs} runs"
    figure.colorbar(image, ax=axes, label=label, extend="min" if is_cut else "neither")
    return figure


def sensitivity(results: xr.Dataset, value: str | None = None) -> Figure:
    """The median over the runs against each setting, as suits a random or Sobol design.

    Args:
        results: A sweep.
        value: As in `heatmap`.
    """
    values, label, floor = _shown(results, value)
    medians, names = over_runs(values), list(settings_of(results)["grid"])
    if floor and (medians < floor).any():
        medians, label = medians.clip(floor), f"{label}, raised to at least {floor:.1g}"
    figure, axes = panels_of(len(names), title_of(results), (2.8, 3.0), sharey=True)
    for ax, name in zip(axes, names):
        setting = medians[name].broadcast_like(medians).values.ravel()
        is_number = setting.dtype.kind in "fi" and np.isfinite(setting).all()
        along = setting if is_number else [plain(v) for v in setting]
        ax.scatter(along, medians.values.ravel(), s=12, color=style(0)["color"])
        ax.set(xlabel=plain(name), yscale="log" if floor else "linear")
        if is_number and setting.min() > 0 and np.median(setting) < 0.2 * setting.max():
            ax.set_xscale("log")
    figure.supylabel(f"median {label}", size=10)
    return figure
