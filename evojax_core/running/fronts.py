"""The hypervolume and IGD+ of the fronts in a dataset.

Runs store their fronts, and those are measured only here. So a reference point can follow from all
the runs that are to be compared, and another one repeats no run.
"""

import json
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evojax_core.core import indicators
from evojax_core.running.history import FRONTS

if TYPE_CHECKING:
    import xarray as xr


def with_indicators(
    datasets: list["xr.Dataset"], earlier: Sequence["xr.Dataset"] = ()
) -> list["xr.Dataset"]:
    """The datasets, of which those with several objectives are measured.

    The reference point is the problem's own. Or else it is that of `earlier` results of the same
    problem, or else just beyond all the fronts that the problem has here.
    """
    if not any("objective" in dataset.dims for dataset in datasets):
        return datasets
    chosen = {_identity(old): old["reference"].values for old in earlier if "reference" in old}
    chosen = {key: point for key, point in chosen.items() if np.isfinite(point).all()}
    for dataset in filter(lacks_reference, datasets):
        if (key := _identity(dataset)) not in chosen:
            fronts = [each["fun"].values for each in datasets if _identity(each) == key]
            points = np.vstack([front.reshape(-1, front.shape[-1]) for front in fronts])
            chosen[key] = indicators.reference_for(points, _problem(dataset)["maximize"])
    return [
        _measured(each, _problem(each)["reference"] or chosen[_identity(each)]) for each in datasets
    ]


def lacks_reference(dataset: "xr.Dataset") -> bool:
    return "objective" in dataset.dims and _problem(dataset)["reference"] is None


def _problem(dataset: "xr.Dataset") -> dict[str, Any]:
    return json.loads(dataset.attrs["settings"])["problem"]


def _identity(dataset: "xr.Dataset") -> str:
    """A study gives different problems different names, unless their spaces tell them apart."""
    return json.dumps([_problem(dataset)[key] for key in ("name", "space")])


def _measured(dataset: "xr.Dataset", reference: Any) -> "xr.Dataset":
    problem = _problem(dataset)
    if problem["reference"] is not None and "run" in dataset.dims:
        # All the runs would tie at 0, which looks like a finding.
        for note in indicators.notes_on(dataset["fun"].values, reference, problem["maximize"]):
            warnings.warn(f"{problem['name']}: {note}", stacklevel=2)
    measures: dict[str, Callable[..., float]] = {
        "hypervolume": partial(indicators.hypervolume, reference=reference)
        if np.isfinite(reference).all()
        else lambda points, maximize: 0.0  # no run has a feasible point
    }
    if problem["front"] is not None:
        measures["igd_plus"] = partial(indicators.igd_plus, front=np.array(problem["front"]))
    dataset = dataset.assign_coords(reference=("objective", np.array(reference, float)))
    for source, ending in (("fun", ""), (FRONTS, "_history")):
        for name, measure in measures.items() if source in dataset else ():
            each = np.vectorize(
                partial(measure, maximize=problem["maximize"]), "d", signature="(n,m)->()"
            )
            values = dataset[source].dims[:-2], each(dataset[source].values)
            dataset[name + ending] = values
            dataset[name + ending] = dataset[name + ending].where(dataset["nfev"] > 0)
    return dataset.drop_vars(FRONTS, errors="ignore")
