"""A population over the contours of its problem."""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import with_history
from evojax_core.analysis.plot.figures import panels_of, plain, title_of
from evojax_core.core.box import Box
from evojax_core.core.problem import Problem


def population(results: Any, problem: Problem | None = None, **which: Any) -> Figure:
    """The snapshots of one run on a 2-D problem.

    Args:
        results: A sweep or a `minimize` result whose history has snapshots.
        problem: If it is given, its contours are drawn beneath the members, darker where lower.
        **which: The run and the cell, as in `run=3, F=0.5`. The default is the first.
    """
    results = with_history(results)
    if "population" not in results:
        raise ValueError("These results have no snapshots: use history=History(snapshots=[0, 10]).")
    if results.sizes["coordinate"] != 2:
        raise ValueError(f"This plot needs 2 dimensions, not {results.sizes['coordinate']}.")
    shots = results["population"].sel(which)
    shots = shots.isel(dict.fromkeys(shots.dims[:-3], 0))
    picks = np.linspace(0, len(shots) - 1, min(len(shots), 12)).round().astype(int)
    figure, axes = panels_of(len(picks), title_of(results), (2.4, 2.5), sharex=True, sharey=True)
    surface = _surface(problem)
    for ax, shot in zip(axes, shots[picks]):
        if surface is not None:
            ax.contourf(*surface, levels=24, cmap="viridis")
        ax.scatter(*shot.values.T, c="white", edgecolors="black", s=24, clip_on=False, zorder=3)
        labels = [
            f"x[{c}]" if isinstance(c, int) else plain(c)
            for c in shots["coordinate"].values.tolist()
        ]
        ax.set(title=f"generation {shot['snapshot'].item()}", xlabel=labels[0])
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
