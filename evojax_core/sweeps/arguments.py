"""A grid's axes over the problem's `args`.

A real number that the traced objective takes as an input joins each run's numbers, beside the
algorithm's. Any other value gets a request of its own, as if the user had called with it.
"""

import dataclasses
import functools
import numbers
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import ARGS
from evojax_core.core.settings import fields
from evojax_core.running.request import Request
from evojax_core.sweeps.design import Design, Numbered, is_real
from evojax_core.tracing.identity import digest
from evojax_core.tracing.precision import precision
from evojax_core.tracing.ranges import Range
from evojax_core.tracing.readings import readings, summary
from evojax_core.tracing.rewriting import Rewriting


@dataclasses.dataclass
class Case:
    """Cells whose `args` differ at most in numbers."""

    request: Request
    cells: np.ndarray
    places: dict[str, int]  # where each of those stands in the objective's `args`

    @functools.cached_property
    def identity(self) -> str:
        """What tells it from the grid's other cases in a folder."""
        request = self.request
        if request.objective is None:
            found = readings("args", request.problem.args, is_data=True)
            return digest([(each.path, summary(each.value)) for each in found])
        objective = request.objective.with_args(dict.fromkeys(self.places.values(), 0.0))
        digests = dataclasses.replace(request, objective=objective).digests()
        return digest(sorted(digests.items()), sorted(self.places.items()))


def cases(request: Request, design: Design, algorithm: Algorithm) -> Iterator[Case]:
    axes = {name: design.settings[name][1] for name in design.settings if name.startswith(ARGS)}
    for name in design.settings.keys() - axes.keys():
        if name in request.problem.arg_names and name not in fields(algorithm):
            raise ValueError(f"{name!r} is an argument of the objective. Write '{ARGS}{name}'.")
    if not axes:
        yield Case(request, np.arange(design.cells), {})
        return
    owns = {name: request.problem.arg_at(name) for name in axes}
    for name, other in ((a, b) for a in axes for b in axes if a < b):
        if request.problem.overlap(name, other):
            raise ValueError(f"The grid's {name!r} and {other!r} name the same part of args.")
    reals = [name for name in axes if _are_floats(axes[name], owns[name])]
    for name in reals:
        if np.isnan(axes[name]).any():
            raise ValueError(f"grid[{name!r}] has NaN, which labels no cell.")
    positions = {name: design.positions(name) for name in axes}

    def values_in(cell: int) -> dict[str, Any]:
        return {n: as_argument(axes[n][positions[n][cell]], owns[n]) for n in axes}

    every = np.arange(design.cells)
    for cells in design.alike([name for name in axes if name not in reals], every):
        ends = [
            values_in(cells[0]) | {n: as_argument(float(end(axes[n])), owns[n]) for n in reals}
            for end in (min, max)
        ]
        if reals and request.objective is not None:
            lowest, highest = map(request.with_args, ends)
            if places := _as_inputs(lowest, highest, reals):
                yield Case(lowest, cells, places)
                continue
        for same in design.alike(reals, cells):
            yield Case(request.with_args(values_in(same[0])), same, {})


def _are_floats(values: list[Any], own: Any) -> bool:
    """Whole numbers in the place of an integer stay integers, as they may be sizes or indices."""
    is_float = isinstance(own, float) or (getattr(own, "ndim", 1) == 0 and own.dtype.kind == "f")
    are_whole = all(isinstance(value, numbers.Integral) for value in values)
    return all(map(is_real, values)) and np.ndim(values) == 1 and (is_float or not are_whole)


def as_argument(value: Any, own: Any) -> Any:
    """A grid's value as the kind of thing that the problem has in its place."""
    if isinstance(value, Numbered):
        return value.value
    if (
        isinstance(own, np.ndarray | np.generic | jax.Array)
        and np.asarray(value).dtype.kind in "fi"
    ):
        xp = jnp if isinstance(own, jax.Array) else np
        return xp.asarray(value, own.dtype if own.dtype.kind == "f" else None)
    if is_real(value):  # a new object, by which `_as_inputs` finds it
        return float(np.float64(value)) if isinstance(own, float) or type(value) is float else value
    return list(value) if isinstance(own, list) and isinstance(value, tuple) else value


def _as_inputs(lowest: Request, highest: Request, names: list[str]) -> dict[str, int]:
    """The places of these arguments, if one program serves every value between the two requests'.

    It must also be rewritten as it would be for each value alone, or a run would round otherwise.
    """
    low, high = lowest.objective, highest.objective
    assert low is not None and high is not None
    if (low.trace, low.rewriting, low.aux) != (high.trace, high.rewriting, high.aux):
        return {}
    places, ranges = {}, {}
    for name in names:
        ends = lowest.problem.arg_at(name), highest.problem.arg_at(name)
        found = [i for i, arg in enumerate(low.args) if arg is ends[0]]
        if len(found) != 1:
            return {}
        places[name], ranges[found[0]] = found[0], Range(float(ends[0]), float(ends[1]))
        if low.trace.jaxpr.invars[len(low.closed_over) + found[0]].aval.dtype > lowest.dtype:
            return {}
    with precision(lowest.dtype):
        inputs = low.with_args(ranges).inputs_within(lowest.problem.space)
        return places if Rewriting.suited_to(low.trace, inputs) == low.rewriting else {}
