"""The best run of a sweep, with its point in the user's structure."""

import dataclasses
from typing import Any

import jax
import numpy as np
import xarray as xr

from evojax_core.analysis.datasets import has_fronts, is_finished, settings_of
from evojax_core.core.auxiliary import AUX
from evojax_core.core.box import Box
from evojax_core.core.choice import Choice
from evojax_core.core.named import NamedBoxes
from evojax_core.core.paths import named_leaves
from evojax_core.core.problem import Problem
from evojax_core.core.space import Space
from evojax_core.core.spaces import Bits, Permutation
from evojax_core.core.unbounded import Unbounded
from evojax_core.engines.host_aux import HostAux
from evojax_core.running.job import CARRY
from evojax_core.running.structures import ORIGIN, Origin, zeros_from

_GIVE_PROBLEM = "Call best(results, problem) with the Problem that was swept."


@dataclasses.dataclass(frozen=True)
class Winner:
    """One run of a sweep.

    Attributes:
        x: Its answer, in the structure that the objective gets.
        fun: The objective there.
        feasible: Whether `x` meets the constraints.
        settings: The label of its cell on each axis of the grid.
        run: Its number, as `minimize(run=)` takes it.
        aux: The scalars of the objective's aux at `x`, by their paths.
        carry: The carried state with which `fun` was measured.
    """

    x: Any = dataclasses.field(repr=False)
    fun: float
    feasible: bool
    settings: dict[str, Any]
    run: int
    aux: Any = None
    carry: Any = dataclasses.field(default=None, repr=False)


def best(results: xr.Dataset, problem: Problem | None = None) -> Winner:
    """The run with the best `fun` among the feasible ones, or else with the least violation.

    Under noise the best of many measurements is optimistic, so evaluate the winner again.

    Args:
        results: A sweep's dataset, or a selection from one.
        problem: The one that was swept. It is needed only for results from a file, and only if
            the space or the carry is more than dicts, lists and tuples of float arrays.
    """
    if not isinstance(results, xr.Dataset) or "fun" not in results or not results.attrs:
        raise TypeError(f"best needs a dataset from sweep, got a {type(results).__name__}.")
    if has_fronts(results):
        raise ValueError('A front has no one best point. Pick a run by its "hypervolume".')
    if not isinstance(problem, Problem | None):
        raise TypeError(f"problem must be the Problem that was swept, got {problem!r}.")
    settings = settings_of(results)
    about, problem = settings["problem"], problem or results.encoding.get(ORIGIN, Origin()).problem
    if lost := [name for name in (*settings["grid"], "run") if name not in results.coords]:
        raise ValueError(
            f"These results have lost {lost[0]!r}, as a mean or a minimum over it would. That "
            "mixes the runs' points, so select with .sel or .where instead."
        )
    fun, violation = results["fun"], results["violation"]
    is_sound = (is_finished(results) & np.isfinite(fun) & violation.notnull()).values.ravel()
    if not is_sound.any():
        raise ValueError("No run in these results has finished with a finite value.")
    costs = (-fun if about["maximize"] else fun).values.ravel()
    first = np.lexsort((costs, violation.values.ravel(), ~is_sound))[0]
    run = results.isel(dict(zip(fun.dims, np.unravel_index(first, fun.shape))))

    space = _space(about) if problem is None else problem.space
    if space.size != run["x"].size or space.described().keys() != about["space"].keys():
        raise ValueError(f"These results are from another space. {_GIVE_PROBLEM}")
    scalars = {n: run[n].item() for n in map(str, run) if n.partition(".")[0] == AUX}
    return Winner(
        x=space.restore(np.array(run["x"].values)),
        fun=run["fun"].item(),
        feasible=bool(run["violation"] == 0),
        settings={
            name: _setting(run[name].item(), values) for name, values in settings["grid"].items()
        },
        run=int(run["run"]),
        aux=HostAux.stored(scalars).whole if scalars else None,
        carry=_carry(run, about, problem),
    )


def _setting(label: Any, values: list[Any]) -> Any:
    """Beside None, numbers are labelled as floats, and None itself as NaN."""
    if None in values and isinstance(label, float):
        return next((value for value in values if value == label), None)
    return label


def _space(about: dict[str, Any]) -> Space:
    def built(name: str, **given: Any) -> Space:
        if name == "NamedBoxes":
            return NamedBoxes(tuple(built(**box) for box in given["boxes"]), tuple(given["names"]))
        kinds: dict[str, Any] = {kind.__name__: kind for kind in (Box, Choice, Bits, Permutation)}
        if name == "Box" and given["dim"] is None:
            given |= {side: given[side][0] for side in ("lower", "upper")}
        return kinds[name](**given)

    if about["space"]["name"] != "Unbounded":
        return built(**about["space"])
    return Unbounded(_outlined(about, "x"))


def _outlined(about: dict[str, Any], name: str) -> Any:
    if name not in about.get("outlines", {}):
        raise ValueError(f"A file cannot hold the structure of this {name}. {_GIVE_PROBLEM}")
    return zeros_from(about["outlines"][name])


def _carry(run: xr.Dataset, about: dict[str, Any], problem: Problem | None) -> Any:
    if not any(str(name).partition(".")[0] == CARRY for name in run):
        return None
    like = problem.carry.initial if problem and problem.carry else _outlined(about, CARRY)
    leaves = [np.array(run[name].values)[()] for name in named_leaves(CARRY, like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
