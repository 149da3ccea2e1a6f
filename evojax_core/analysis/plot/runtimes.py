"""How soon runs reach their targets, as empirical cumulative distribution functions (ECDFs)."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import ticker
from matplotlib.figure import Figure

from evojax_core.analysis.datasets import (
    about_study,
    grid_dims,
    is_finished,
    ranked,
    settings_of,
    study_sweeps,
    with_history,
)
from evojax_core.analysis.headings import headings, setting_text
from evojax_core.analysis.measures import key_columns, trials
from evojax_core.analysis.plot.figures import (
    MAX_CURVES,
    TooManyCells,
    add_legend,
    label_edges,
    panels_of,
    plain,
    style,
)
from evojax_core.core import checks

_COCO_TARGETS = np.logspace(2, -8, 51)
_MOST_STEPS = 1000


def ecdf(runs: Any, targets: Any = None) -> Figure:
    """The share of targets that runs have reached, against their evaluations per dimension.

    It pools the problems that have an optimum. Each algorithm, and each cell of a grid, has its
    own curve.

    Args:
        runs: A comparison, or a study's list of sweeps. Without `targets`, their `trials` will do.
        targets: A list of errors, or "coco" for COCO's 51 from 1e2 to 1e-8, as far as the study's
            tolerance let runs go. They are read from the history, so a target counts as reached
            at the next recorded generation. By default a run's one target is to be solved.
    """
    sweeps = study_sweeps(runs)
    if sweeps is None and (targets is not None or not isinstance(runs, pd.DataFrame)):
        raise TypeError("ecdf needs compare's result, or the list that study gives; not a sweep.")
    table = runs if isinstance(runs, pd.DataFrame) else getattr(runs, "runs", None)
    table = trials(runs) if table is None else table
    if "solved" not in table:
        raise ValueError("A front is never solved. Draw its hypervolume with plot.convergence.")
    if sweeps is None or targets is None:
        counted, what = table["runtime"].notna(), "runs solved"
        evals = table["runtime"].where(table["solved"], np.inf).to_numpy(float)[:, None]
    else:
        levels = _checked_targets(targets, about_study(sweeps[0])["tolerance"])
        counted, evals = table["error"].notna(), _first_hits(sweeps, table, levels)
        what = f"{len(levels)} targets from {levels.max():g} to {levels.min():g}"
    if not counted.any():
        raise ValueError("No problem here has an optimum or a target, so no run can reach one.")
    axes = grid_dims(sweeps[0]) if sweeps else _axes_of_grid(table)
    per_dim = (evals / table["dim"].to_numpy()[:, None])[counted]
    return _draw(table[counted].reset_index(drop=True), per_dim, axes, what)


def _checked_targets(targets: Any, tolerance: float | None) -> np.ndarray:
    least = (tolerance or 0) * (1 - 1e-9)
    if isinstance(targets, str):
        checks.one_of("set of targets", targets.lower(), ["coco"])
        reachable = _COCO_TARGETS[least <= _COCO_TARGETS]
        return reachable if len(reachable) else np.array([tolerance])
    levels = np.array([checks.real("target", target, 0) for target in np.ravel(targets)])
    if not levels.size or levels.min() < least:
        raise ValueError(
            f"targets must be errors of at least {tolerance or 0:g}, the tolerance at which these "
            "runs were stopped."
        )
    return levels


def _first_hits(sweeps: list[xr.Dataset], table: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
    """For each row of the sweeps' `table` and each level, the evaluations that it took, or inf."""
    hits = []
    for sweep in map(with_history, sweeps):
        problem, done = settings_of(sweep)["problem"], is_finished(sweep).values.ravel()
        optimum = np.nan if problem["optimum"] is None else problem["optimum"]
        gaps = (-1 if problem["maximize"] else 1) * (ranked(sweep, "best_f") - optimum)
        errors, evals = (a.values.reshape(len(done), -1)[done] for a in (gaps, sweep["evals"]))
        hits.append([np.where(errors <= level, evals, np.inf).min(axis=1) for level in levels])
    recorded = np.concatenate(hits, axis=1).T
    # When a run was solved is known exactly, and it has then reached every level that it could.
    has_tolerance = table["error"].to_numpy()[:, None] <= levels * (1 + 1e-4)
    exact = np.where(
        table["solved"].to_numpy()[:, None] & has_tolerance, table[["runtime"]], np.inf
    )
    return np.minimum(recorded, exact)


def _axes_of_grid(table: pd.DataFrame) -> list[str]:
    """In a table of trials, they stand between the problem's class and the run."""
    keys = key_columns(table)
    return keys[keys.index("class") + 1 :]


def _draw(table: pd.DataFrame, evals: np.ndarray, axes_of_grid: list[str], what: str) -> Figure:
    has_rivals = table["algorithm"].nunique() > 1
    within = ["algorithm"] if has_rivals or not axes_of_grid else axes_of_grid[:1]
    across = [name for name in axes_of_grid if name not in within]
    labels, cells = (_labels(table, names) for names in (within, across))
    if labels.nunique() > MAX_CURVES:
        raise TooManyCells(f"That is over {MAX_CURVES} curves: pick some rows of the trials.")
    size = (4.7, 3.5) if cells.nunique() == 1 else (2.4, 2.2)
    figure, axes = panels_of(cells.nunique(), _title(table, what), size, sharex=True, sharey=True)
    spent = table["nfev"] / table["dim"]
    first = 10 ** math.floor(math.log10(min(evals.min(), spent.max() / 10)))
    lines = {}
    for ax, cell in zip(axes, cells.unique()):
        for i, label in enumerate(labels.unique()):
            own = (cells == cell) & (labels == label)
            times = np.sort(evals[own], axis=None)
            steps = np.unique([first, *np.geomspace(first, spent.max(), _MOST_STEPS), spent.max()])
            shares = np.searchsorted(times, steps, side="right") / max(len(times), 1)
            (lines[label],) = ax.plot(steps, shares, **style(i, np.log(steps)))
        ax.set(xscale="log", ylim=(-0.02, 1.02))
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        ax.set_title(cell.replace(", ", "\n"), size=10)
        ax.grid(alpha=0.3)
    share = "share of runs solved" if evals.shape[1] == 1 else "share of targets reached"
    label_edges(axes, "evaluations / dimension", share)
    add_legend(figure, list(lines.values()), list(lines))
    return figure


def _labels(table: pd.DataFrame, names: list[str]) -> pd.Series:
    texts = [
        table[name].map(
            lambda v, name=name: v if name == "algorithm" else f"{name} = {setting_text(v)}"
        )
        for name in names
    ]
    return pd.Series([plain(", ".join(row)) for row in zip(*texts)] or "", table.index)


def _title(table: pd.DataFrame, what: str) -> str:
    problems = table[["problem", "dim"]].drop_duplicates()
    shared = headings(problems.to_dict("records"))[0]  # type: ignore[arg-type]
    low, high = problems["dim"].min(), problems["dim"].max()
    parts = [shared, f"{low}-D to {high}-D" * bool(low < high)]
    parts.append(f"{len(problems)} problems" * (len(problems) > 1))
    return f"{', '.join(filter(None, parts))}: {what}"
