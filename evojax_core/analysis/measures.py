"""Success rate, CPEM, GNE and expected running time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use
import xarray as xr

from evojax_core.analysis.datasets import (
    about_study,
    has_fronts,
    headline,
    is_finished,
    per_run,
    quantile_of,
    ranked,
    settings_of,
)
from evojax_core.analysis.diagnosis import DIAGNOSES, diagnose
from evojax_core.analysis.study import TOLERANCE, characterization
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.transitions import EVALS_PER_DIMENSION

_SUITES = ("benchmark", "cec2006", "bbob", "cec2017", "cec2022")
_NOT_CLASSES = ("separable", "scalable", "multi-objective", *_SUITES)


def characterize(
    algorithm: Algorithm | None,
    problems: Any,
    grid: Any = None,
    *,
    tolerance: float = TOLERANCE,
    **options: Any,
) -> pd.DataFrame:
    """A row of measures for each problem, and for each cell of `grid` if there is one.

    By default there are 25 `runs` of 10,000 evaluations for each dimension, and a run is solved
    within `tolerance` of the optimum. The other options are those of `study`.
    """
    return summarize(
        trials(characterization(algorithm, problems, grid=grid, tolerance=tolerance, **options))
    )


def trials(datasets: Sequence[xr.Dataset]) -> pd.DataFrame:
    """A row for each run of a study. The columns before "run" say what was run."""
    if isinstance(datasets, xr.Dataset) or any("study" not in each.attrs for each in datasets):
        raise TypeError("This takes a study's list of datasets. For one sweep, use summary.")
    frames = [_trials(dataset) for dataset in datasets]
    keys = dict.fromkeys(key for frame in frames for key in key_columns(frame))
    table = pd.concat(frames, ignore_index=True)
    return table[[*keys, *(column for column in table if column not in keys)]]


def key_columns(runs: pd.DataFrame) -> list[str]:
    return list(runs.columns[: list(runs.columns).index("run")])


def _trials(results: xr.Dataset) -> pd.DataFrame:
    settings, about = settings_of(results), about_study(results)
    problem = settings["problem"]
    measures = _of_fronts(results, about) if has_fronts(results) else _of_answers(results, about)
    if not settings.get("gradient"):
        results = results.drop_vars("njev", errors="ignore")
    frame = per_run(results, **measures)
    classes = [tag for tag in problem["tags"] if tag not in _NOT_CLASSES]
    labels = about["labels"] | {"class": ", ".join(classes) or "other"}
    if "instance" in labels:  # it goes after "run", so that a function's instances are pooled
        frame["instance"] = labels.pop("instance")
    leading = {
        k: str(v) if isinstance(v, list | dict) else v for k, v in labels.items() if k not in frame
    }
    judged = {headline(results): ranked(results).values.ravel()}
    frame = frame.assign(**leading, **judged)[[*leading, *frame.columns]]
    return frame[is_finished(results).values.ravel()]


def _of_fronts(results: xr.Dataset, about: dict[str, Any]) -> dict[str, Any]:
    is_by_distance = about.get("indicator") == "igd_plus"
    cost = results["igd_plus"] if is_by_distance else -results["hypervolume"]
    return {"cost": cost, "points": results["fun"].isel(objective=0, drop=True).count("point")}


def _of_answers(results: xr.Dataset, about: dict[str, Any]) -> dict[str, Any]:
    settings = settings_of(results)
    problem, dim = settings["problem"], results.sizes["coordinate"]
    sign = -1 if problem["maximize"] else 1
    optimum = np.nan if problem["optimum"] is None else problem["optimum"]
    error = (sign * (results["fun"].astype(float) - optimum)).where(results["feasible"], np.inf)
    error = error.where(np.isfinite(results["fun"]), np.inf).where(not np.isnan(optimum))
    solved = (results["stop"] == "target") & results["success"]
    evals = xr.where(solved, results["evals_to_target"], results["nfev"])
    if settings["budget"]["target"] is None:  # nothing can be solved, so no run has failed to
        evals = evals.where(False)
    budget = settings["budget"]["max_evals"] or EVALS_PER_DIMENSION * dim
    measures = {
        "cost": sign * results["fun"],
        "error": error,
        "solved": solved,
        "runtime": evals,
        "cpem": xr.where(solved, (about["tolerance"] or 0) * evals / budget, error),
        "gne": (results["fun"].dims, _gne(results["x"].values, problem)),
    }
    if "best_f" in results:
        measures["diagnosis"] = diagnose(results)
    return measures


def _gne(x: np.ndarray, problem: dict[str, Any]) -> np.ndarray:
    """The RMS distance to the nearest solution, with each coordinate mapped onto [-1, 1]."""
    if problem["solutions"] is None or "lower" not in problem["space"]:
        return np.full(x.shape[:-1], np.nan)
    width = np.subtract(problem["space"]["upper"], problem["space"]["lower"])
    offsets = 2 * (x[..., None, :] - np.array(problem["solutions"])) / np.where(width > 0, width, 1)
    return np.sqrt(np.mean(offsets**2, axis=-1)).min(axis=-1)


def summarize(runs: pd.DataFrame) -> pd.DataFrame:
    """The measures for each set of runs in a table of `trials`."""
    if not isinstance(runs, pd.DataFrame):
        raise TypeError("summarize takes a table from trials. For one sweep, use summary.")
    keys = key_columns(runs)
    groups = runs.groupby(keys, sort=False, dropna=False)
    return pd.DataFrame([dict(zip(keys, key)) | _measures(group) for key, group in groups])


def _measures(runs: pd.DataFrame) -> dict[str, Any]:
    if "hypervolume" in runs:
        return _measures_of_fronts(runs)
    solved = int(runs["solved"].sum())
    interval = scipy.stats.binomtest(solved, len(runs)).proportion_ci(0.95, method="wilson")
    row = {
        "runs": len(runs),
        "sr": solved / len(runs),
        "sr_low": interval.low,
        "sr_high": interval.high,
    }
    for name in ("cpem", "gne"):
        row[f"{name}_mean"], row[f"{name}_std"] = (
            runs[name].mean(),
            standard_deviation(runs[name].to_numpy()),
        )
    row["cpem_solved"] = runs["cpem"][runs["solved"]].mean()
    row["ert"] = runs["runtime"].sum() / solved if solved else np.inf
    if runs["runtime"].isna().all():
        row |= dict.fromkeys(("sr", "sr_low", "sr_high", "ert"), np.nan)
    if "njev" in runs:
        row["njev_mean"] = runs["njev"].mean()
    # Each instance has its own optimum, so only their errors can be pooled.
    is_pooled = "instance" in runs and runs["instance"].nunique() > 1
    row["fun_median"] = np.nan if is_pooled else runs["fun"].median()
    if "error" in runs:
        row["error_median"] = runs["error"].median()
    if "diagnosis" in runs:
        row |= {name: int((runs["diagnosis"] == name).sum()) for name in DIAGNOSES[1:]}
    return row


def _measures_of_fronts(runs: pd.DataFrame) -> dict[str, Any]:
    row = {"runs": len(runs), "success": runs["success"].mean(), "points": runs["points"].median()}
    for name in runs.columns.intersection(["hypervolume", "igd_plus"]):
        values = runs[name].to_numpy()
        quartiles = {"median": 0.5, "q1": 0.25, "q3": 0.75}
        row |= {f"{name}_{key}": quantile_of(values, q).item() for key, q in quartiles.items()}
    return row


def standard_deviation(values: np.ndarray) -> float:
    """With divisor n, and scaled first: errors can be too large to square."""
    scale = np.abs(values).max()
    return float(scale * np.std(values / scale) if 0 < scale < np.inf else scale)


def best_settings(table: pd.DataFrame) -> pd.DataFrame:
    """The best row of `characterize`'s table for each problem: by success rate, ERT, then CPEM."""
    ranked = table.sort_values(["sr", "ert", "cpem_mean"], ascending=[False, True, True])
    return ranked.drop_duplicates(["algorithm", "problem", "dim"]).sort_index()
