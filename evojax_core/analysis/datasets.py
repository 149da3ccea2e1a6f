"""Reading what a sweep's dataset says about itself."""

import json
from typing import Any

import numpy as np
import xarray as xr


def settings_of(results: xr.Dataset) -> dict[str, Any]:
    return json.loads(results.attrs["settings"])


def grid_dims(results: xr.Dataset) -> list[str]:
    """The dimensions along which settings vary."""
    variable = results["fun"] if "fun" in results else results["best_f"]
    return [str(dim) for dim in variable.dims if dim not in ("run", "generation")]


def per_run(results: xr.Dataset, **more: Any) -> Any:
    """A DataFrame with a row for each run: its settings, "run", and its scalar results."""
    dims = results["fun"].dims
    scalars = [name for name, variable in results.data_vars.items() if variable.dims == dims]
    frame = results[scalars].assign(more).to_dataframe(dims).reset_index()
    swept = [name for name in settings_of(results)["grid"] if name in frame and name not in dims]
    return frame[[*grid_dims(results), *swept, "run", *scalars, *more]]


def with_history(results: Any) -> xr.Dataset:
    dataset = results if isinstance(results, xr.Dataset) else getattr(results, "history", None)
    if dataset is None or "best_f" not in dataset:
        raise ValueError("These results have no history: run with history=True.")
    return dataset


def ranked(results: xr.Dataset, name: str = "fun") -> xr.DataArray:
    """A variable, with NaN for unfinished runs. A failed run has the worst objective value."""
    values = _with_worst(results, name)
    return values if (done := is_finished(results)).all() else values.where(done)


def is_finished(results: xr.Dataset) -> xr.DataArray:
    """False for the runs that an interrupted folder lacks."""
    return results["nfev"] > 0 if "nfev" in results else xr.DataArray(True)


def _with_worst(results: xr.Dataset, name: str) -> xr.DataArray:
    if name not in ("fun", "best_f"):
        return results[name]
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
