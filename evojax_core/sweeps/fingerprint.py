"""What identifies an objective and its data from one process to the next."""

import dis
import functools
import inspect
import os
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import jax
import numpy as np

from evojax_core.running.request import Request
from evojax_core.tracing.traces import digest


def fingerprints(request: Request) -> dict[str, str]:
    """Hashes of the objective with its constraints, and of their data."""
    objective, problem = request.objective, request.problem
    if objective is not None:
        code = re.sub(r"0x[0-9a-f]+", "", objective.trace.text) + objective.trace.constants
        return {"objective": digest(code), "data": digest(*objective.closed_over, *objective.args)}
    functions = [getattr(problem.fn, "fn", problem.fn), *problem.constraints]
    return {
        "objective": digest(*_contents(functions, {})),
        "data": digest(*_contents(jax.tree.leaves(problem.args), {})),
    }


def _contents(values: Iterable[Any], seen: dict[int, Any]) -> Iterator[Any]:
    """The code, numbers and arrays that plain functions can reach."""
    for value in values:
        if isinstance(value, int | float | str | bytes | os.PathLike):
            yield repr(value)
        elif hasattr(value, "__array__") and not isinstance(value, type):
            array = np.asarray(value)
            yield array.astype(str) if array.dtype == object else array
        elif id(value) not in seen:
            seen[id(value)] = value
            yield from _contents(_parts(value), seen)


def _parts(value: Any) -> list[Any]:
    """Lists, dicts, reassigned names and integer attributes are left out: they tend to be logs."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        stores = ("STORE_GLOBAL", "STORE_DEREF")
        assigned = {step.argval for step in dis.get_instructions(value) if step.opname in stores}
        reached = inspect.getclosurevars(value)
        nearby = {
            name: item
            for name, item in reached.globals.items()
            if not callable(item) or getattr(item, "__module__", None) == value.__module__
        }
        read = sorted((nearby | dict(reached.nonlocals)).items())
        defaults = value.__defaults__ or ()
        return [value.__code__, *defaults, *(item for name, item in read if name not in assigned)]
    if inspect.ismodule(value) or isinstance(value, type | list | dict | set):
        return []
    attributes = [item for item in getattr(value, "__dict__", {}).values() if type(item) is not int]
    return [
        type(value).__qualname__,
        *([type(value).__call__] if callable(value) else []),
        *attributes,
    ]
