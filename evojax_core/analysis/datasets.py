"""Reading what a sweep's dataset says about itself."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from evojax_core.running.results import run_dims


def settings_of(results: xr.Dataset) -> dict[str, Any]:
    return json.loads(results.attrs["settings"])


def about_study(results: xr.Dataset) -> dict[str, Any]:
    """The labels of a sweep within its study, the tolerance, and how runs are judged."""
    return json.loads(results.attrs["study"])


def labels_of(results: xr.Dataset) -> dict[str, Any]:
    """What was run, for any sweep or history."""
    if "study" in results.attrs:
        return about_study(results)["labels"]
    settings = settings_of(results)
    labels = {"algorithm": settings["algorithm"]["name"], "problem": settings["problem"]["name"]}
    recipe = settings["problem"].get("recipe", {})
    dim = results.sizes.get("coordinate") or results.attrs.get("dim")
    return labels | {"dim": dim} | {key: recipe[key] for key in ["instance"] if key in recipe}


def study_sweeps(results: Any) -> list[xr.Dataset] | None:
    """Those of a comparison or of a study's list, or None for any other results."""
    sweeps = None if isinstance(results, xr.Dataset) else getattr(results, "sweeps", results)
    is_list = isinstance(sweeps, list) and all(isinstance(each, xr.Dataset) for each in sweeps)
    return sweeps if is_list and sweeps and all("study" in s.attrs for s in sweeps) else None


def by_problem(sweeps: list[xr.Dataset]) -> list[tuple[dict[str, Any], dict[str, list[Any]]]]:
    """Each problem's labels, and for each algorithm its sweeps there: one for each instance."""
    found: dict[str, tuple[dict[str, Any], dict[str, list[Any]]]] = {}
    for sweep in sweeps:
        labels = labels_of(sweep)
        own = {key: value for key, value in labels.items() if key not in ("algorithm", "instance")}
        found.setdefault(repr(own), (own, {}))[1].setdefault(labels["algorithm"], []).append(sweep)
    return list(found.values())


def grid_dims(results: xr.Dataset) -> list[str]:
    """The dimensions along which settings vary."""
    return [dim for dim in run_dims(results) if dim != "run"]


def has_fronts(results: xr.Dataset) -> bool:
    return "objectives" in settings_of(results)["problem"]


def headline(results: xr.Dataset) -> str:
    """The variable by which runs are judged."""
    return "hypervolume" if has_fronts(results) else "fun"


def per_run(results: xr.Dataset, **more: Any) -> Any:
    """A DataFrame with a row for each run: its settings, "run", and its scalar results."""
    dims = results["nfev"].dims
    scalars = [name for name, variable in results.data_vars.items() if variable.dims == dims]
    frame = results[scalars].assign(more).to_dataframe(dims).reset_index()
    swept = [name for name in settings_of(results)["grid"] if name in frame and name not in dims]
    return frame[[*grid_dims(results), *swept, "run", *scalars, *more]]


def by_label(results: Any) -> Mapping[Any, Any]:
    """What a plot is to draw: a dict of results, a comparison on one problem, or a lone result."""
    if sweeps := study_sweeps(results):
        found = {labels_of(sweep)["algorithm"]: sweep for sweep in sweeps}
        if len(found) < len(sweeps):
            raise ValueError("This comparison has several problems: give a dict of its .sweeps.")
        return found
    is_several = isinstance(results, Mapping) and not isinstance(results, xr.Dataset)
    return results if is_several else {"": results}


def with_history(results: Any) -> xr.Dataset:
    dataset = results if isinstance(results, xr.Dataset) else getattr(results, "history", None)
    if dataset is None and not hasattr(results, "history"):
        raise TypeError(f"Expected the results of a run or a sweep, got {type(results).__name__}.")
    if dataset is None or "spread" not in dataset:
        raise ValueError("These results have no history: run with history=True.")
    return dataset


def ranked(results: xr.Dataset, name: str | None = None) -> xr.DataArray:
    """A variable, with NaN for unfinished runs. A failed run has the worst objective value."""
    values = _with_worst(results, name or headline(results))
    return values if (done := is_finished(results)).all() else values.where(done)


def errors(results: xr.Dataset, name: str) -> xr.DataArray:
    """The distance of "fun" or "best_f" from the optimum, or the value if none is known."""
    optimum = settings_of(results)["problem"]["optimum"]
    return ranked(results, name) if optimum is None else abs(ranked(results, name) - optimum)


def is_finished(results: xr.Dataset) -> xr.DataArray:
    """False for the runs that an interrupted folder lacks."""
    return results["nfev"] > 0 if "nfev" in results else xr.DataArray(True)


def _with_worst(results: xr.Dataset, name: str) -> xr.DataArray:
    if name not in ("fun", "best_f"):
        return results[name]
    if has_fronts(results):
        raise ValueError(f'A front has no one {name}. Use "hypervolume" or "igd_plus".')
    usable = (
        (results["feasible"] == 1) & np.isfinite(results[name])
        if name == "fun"
        else results[name].notnull()
    )
    worst = -np.inf if settings_of(results)["problem"]["maximize"] else np.inf
    return results[name].where(usable, worst)


def over_runs(values: xr.DataArray, quantile: float = 0.5) -> xr.DataArray:
    """A quantile over the runs."""
    if "run" not in values.dims:
        return values
    return values.reduce(
        lambda runs, axis: quantile_of(np.moveaxis(runs, axis, 0), quantile), "run"
    )


def quantile_of(runs: np.ndarray, quantile: float) -> np.ndarray:
    """Along the first axis. Unlike NumPy's, it copes with infinite values. NaN is skipped."""
    ordered = np.sort(runs.astype(np.result_type(runs, np.float32)), axis=0)  # NaN last
    position = quantile * np.maximum(np.sum(~np.isnan(ordered), axis=0, keepdims=True) - 1, 0)
    low, high = (
        np.take_along_axis(ordered, whole(position).astype(int), 0) for whole in (np.floor, np.ceil)
    )
    share = position % 1
    with np.errstate(invalid="ignore"):
        return np.where(share > 0, (1 - share) * low + share * high, low)[0]
