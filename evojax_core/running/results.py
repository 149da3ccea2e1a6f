"""Results as labelled datasets, with all that it takes to reproduce them."""

import functools
import json
import platform
from importlib import metadata
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.engines import devices
from evojax_core.engines.engine import Report
from evojax_core.running.history import CURVES
from evojax_core.running.request import Request
from evojax_core.running.stopping import Stop
from evojax_core.storage.files import FORMAT_VERSION
from evojax_core.version import __version__

if TYPE_CHECKING:
    import xarray as xr

HISTORY = (*CURVES, "evals", "population")
_STOP_NAMES = np.array([reason.name for reason in Stop], object)
_OWN_DIMS = {
    "x": ("coordinate",),
    **dict.fromkeys(HISTORY, ("generation",)),
    "population": ("snapshot", "member", "coordinate"),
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
    return f"cpu ({platform.machine()})" if device.platform == "cpu" else device.device_kind


def attributes(request: Request, settings: dict[str, Any], table: Report) -> dict[str, Any]:
    missed = bool((table["stop"] != Stop.target).any())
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


def labelled(
    request: Request,
    table: Report,
    dims: tuple[str, ...],
    coords: dict[str, Any],
    attrs: dict[str, Any],
) -> "xr.Dataset":
    """A dataset from arrays whose leading axes are `dims`."""
    import xarray as xr

    table, coords = dict(table), coords | {"coordinate": request.problem.space.labels()}
    if request.history is not None:
        marks, shots = request.schedule()
        # Past the last generation of the longest run, entries only repeat.
        last = int(table["nit"].max())
        coords["generation"] = np.minimum(marks[: np.searchsorted(marks, last) + 1], last)
        for name in (*CURVES, "evals"):
            table[name] = table[name][..., : len(coords["generation"])]
        if len(shots):
            coords["snapshot"] = (
                coords["generation"] if request.history.snapshots is True else shots
            )
            table["population"] = table["population"][..., : len(coords["snapshot"]), :, :]
    table["stop"] = _STOP_NAMES[table["stop"]]
    order = sorted(table, key=lambda name: (name != "fun", name != "x", name in HISTORY))
    variables = {name: (dims + _OWN_DIMS.get(name, ()), table[name]) for name in order}
    return xr.Dataset(variables, coords, attrs)
