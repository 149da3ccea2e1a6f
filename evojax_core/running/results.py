"""Results as labelled datasets, with all that it takes to reproduce them."""

import functools
import json
import platform
from collections.abc import Iterable
from importlib import metadata
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core import memory
from evojax_core.core.platform import is_wide
from evojax_core.core.stop import Stop
from evojax_core.core.tree import size_in_bytes
from evojax_core.engines import devices
from evojax_core.engines.engine import Report
from evojax_core.running.history import FRONTS, as_history, is_curve
from evojax_core.running.job import OPTIMA, SIGMA_SETTING, WHOLE_AUX
from evojax_core.running.request import Request
from evojax_core.running.stopping import Budget
from evojax_core.storage.files import FORMAT_VERSION
from evojax_core.version import __version__

if TYPE_CHECKING:
    import xarray as xr

SIDE_BY_SIDE = ", side by side"  # a CPU that rehearses the accelerator's programs
UNFINISHED = "unfinished"  # the `stop` of a run that a folder does not have
_STOP_NAMES = np.array([reason.name if reason else UNFINISHED for reason in Stop], object)
_OWN_DIMS = {"x": ("coordinate",), "population": ("snapshot", "member", "coordinate")}
_FRONT_DIMS = {
    "x": ("point", "coordinate"),
    "fun": ("point", "objective"),
    FRONTS: ("generation", "point", "objective"),
}


@functools.cache
def versions() -> dict[str, str]:
    return {
        "evojax_core": __version__,
        "jax": jax.__version__,
        "jaxlib": metadata.version("jaxlib"),
        "numpy": np.__version__,
        "python": platform.python_version(),
    }


def device_name() -> str:
    device = devices.local_devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    return f"cpu ({platform.machine()}){SIDE_BY_SIDE * is_wide(device)}"


def attributes(request: Request, settings: dict[str, Any], stops: Any) -> dict[str, Any]:
    missed = bool((stops != Stop.target).any())
    return {
        "format_version": FORMAT_VERSION,
        "problem": request.problem.name,
        "seed": settings["seed"],
        "dtype": request.dtype.name,
        "device": device_name(),
        "versions": json.dumps(versions()),
        "settings": json.dumps(settings),
        "notes": " ".join(request.notes(missed)),
    }


def tabled(report: dict[str, Any]) -> dict[str, Any]:
    """The variables of a report that datasets hold. The others could outweigh them all."""
    left_out = (*OPTIMA, WHOLE_AUX, SIGMA_SETTING)
    return {name: values for name, values in report.items() if name not in left_out}


def is_history(name: str) -> bool:
    return is_curve(name) or name in ("population", FRONTS)


def widest(rows: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The largest of each variable in some runs' reports: snapshots differ with the population."""
    shapes: dict[str, Any] = {}
    for row in rows:
        for name, shape in row.items():
            shapes[name] = max(shapes.get(name, shape), shape, key=size_in_bytes)
    return shapes


def refuse_if_too_large(runs: int, bytes_each: int) -> None:
    remedy = "Reduce runs, the grid, the history or its snapshots."
    memory.refuse_if_too_large(f"The results of {runs:,} runs", runs * bytes_each, remedy)


def enter(table: Report, rows: np.ndarray, report: Report) -> None:
    for name, values in report.items():
        if name not in table:  # only by running does a `host` function show its aux
            table[name] = np.full((len(table["fun"]), *values.shape[1:]), np.nan, values.dtype)
        if values.shape[1:] != table[name].shape[1:]:  # other cells have larger populations
            table[name][rows] = np.nan
            corner: Any = rows, *map(slice, values.shape[1:])
            table[name][corner] = values
        else:
            table[name][rows] = values


def run_dims(results: "xr.Dataset") -> list[str]:
    """The dimensions along which a dataset has its runs: those of the grid, and then "run"."""
    variable = results["nfev"] if "nfev" in results else results["evals"]
    return [str(dim) for dim in variable.dims if dim != "generation"]


def labelled(
    table: Report,
    dims: tuple[str, ...],
    coords: dict[str, Any],
    attrs: dict[str, Any],
) -> "xr.Dataset":
    """A dataset from arrays whose leading axes are `dims`, for the settings in `attrs`."""
    import xarray as xr

    table, coords, settings = dict(table), dict(coords), json.loads(attrs["settings"])
    if (history := as_history(settings["history"])) is not None:
        marks, shots = history.schedule(Budget(**settings["budget"]))
        # Past the last generation of the longest run, entries only repeat.
        last = int(table["nit"].max())
        coords["generation"] = np.minimum(marks[: np.searchsorted(marks, last) + 1], last)
        for name in filter(is_curve, table):
            table[name] = table[name][..., : len(coords["generation"])]
        if FRONTS in table:
            table[FRONTS] = table[FRONTS][..., : len(coords["generation"]), :, :]
        if "population" in table:
            coords["snapshot"] = coords["generation"] if history.snapshots is True else shots
            table["population"] = table["population"][..., : len(coords["snapshot"]), :, :]
    objectives = settings["problem"].get("objectives")
    if objectives is not None:
        coords["objective"] = np.arange(objectives) if isinstance(objectives, int) else objectives
    table["stop"] = _STOP_NAMES[table["stop"]]
    order = sorted(table, key=lambda name: (name != "fun", name != "x", is_history(name)))

    def own_dims(name: str) -> tuple[str, ...]:
        if is_curve(name):
            return ("generation",)
        if objectives is not None and name in _FRONT_DIMS:
            return _FRONT_DIMS[name]
        return _OWN_DIMS.get(name) or tuple(
            f"{name}_{i}" for i in range(np.ndim(table[name]) - len(dims))
        )

    variables = {name: (dims + own_dims(name), table[name]) for name in order}
    return xr.Dataset(variables, coords, attrs)
