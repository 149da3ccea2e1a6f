"""Reading what a sweep's dataset says about itself."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from evojax_core.running.results import run_dims


def settings_of(results: xr.Dataset) -> dict[str, Any]:
    return json.loads(results.attrs["settings"])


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
    if hasattr(results, "sweeps") and not isinstance(results, xr.Dataset):
        labels = [json.loads(sweep.attrs["study"])["labels"] for sweep in results.sweeps]
        found = {label["algorithm"]: sweep for label, sweep in zip(labels, results.sweeps)}
        if len(found) < len(labels):
            raise ValueError("This comparison has several problems: give a dict of its .sweeps.")
        return found
    is_several = isinstance(results, Mapping) and not isinstance(results, xr.Dataset)
    return results if is_several else {"": results}


def with_history(results: Any) -> xr.Dataset:
    dataset = results if isinstance(results, xr.Dataset) else getattr(results, "history", None)
    if dataset is None or "spread" not in dataset:
        raise ValueError("These results have no history: run with history=True.")
    return dataset


def ranked(results: xr.Dataset, name: str | None = None) -> xr.DataArray:
    """A variable, with NaN for unfinished runs. A failed run has the worst objective value."""
    values = _with_worst(results, name or headline(results))
    return values if (done := is_finished(results)).all() else values.where(done)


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
    """A quantile over the runs. Unlike NumPy's, it copes with infinite values. NaN is skipped."""
    if "run" not in values.dims:
        return values
    ordered = values.copy(data=np.sort(values.values, values.get_axis_num("run")))  # NaN last
    position = quantile * (values.count("run") - 1).clip(0)
    low, high = (
        ordered.isel(run=index.astype(int), drop=True)
        for index in (position // 1, -(-position // 1))
    )
    share = position % 1
    return xr.where(share > 0, (1 - share) * low + share * high, low).rename(values.name)
