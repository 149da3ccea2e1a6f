"""What can be read of a plain Python function: its code, and the values that it refers to.

This can prove that a function has changed, but never that it has not: it sees no file, and no
function of another module.
"""

import dis
import enum
import functools
import inspect
import os
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import jax
import numpy as np

PLAIN = (type(None), int, float, complex, str, bytes, os.PathLike, enum.Enum, np.dtype)
_MOST_ITEMS, _MOST_READINGS = 1000, 10_000


class Reading(NamedTuple):
    path: str  # such as "cost: LIMITS['stress']"
    value: Any
    # Whether a change is taken for an edit. Switches, counters and what is kept in a list or a
    # dict are as often a log or a way to pause, so for them it only raises a doubt.
    is_firm: bool


def readings(path: str, value: Any, is_data: bool = False) -> list[Reading]:
    """`value` and all that it reaches, nearest first. In data, lists and dicts are firm too."""
    found, seen = [Reading(path, value, True)], {id(value)}
    for path, value, is_firm in found:
        for suffix, part, is_firm_part in _parts(value) if len(found) < _MOST_READINGS else ():
            if is_plain_data(part) or id(part) not in seen:
                seen.add(id(part))
                is_loose = not is_firm_part or part is None or isinstance(part, bool)
                is_listed = is_data and isinstance(value, tuple | list | dict)
                found.append(Reading(path + suffix, part, is_firm and (is_listed or not is_loose)))
    return found


def is_plain_data(value: Any) -> bool:
    is_array = hasattr(type(value), "__array__") and not isinstance(value, jax.core.Tracer)
    return is_array or isinstance(value, PLAIN)


def is_frozen(value: Any) -> bool:
    return getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)


def summary(value: Any) -> Any:
    """Plain data that stands for a value itself, without its parts."""
    if is_plain_data(value):
        return value if isinstance(value, (*PLAIN, jax.Array)) else np.asarray(value)
    if inspect.isfunction(value):
        # Not the bytes of the code, which change with a docstring.
        steps = instructions(value.__code__)
        return [(step.opname, _operand(step.argval)) for step in steps if step.opname != "NOP"]
    if isinstance(value, tuple | list | dict):
        return len(value)
    return getattr(value, "__name__", "") if callable(value) else type(value).__qualname__


def _operand(value: Any) -> str:
    if isinstance(value, frozenset):  # its order differs between processes
        return str(sorted(map(repr, value)))
    return "" if isinstance(value, CodeType) else repr(value)


@functools.lru_cache(maxsize=256)
def instructions(code: CodeType) -> list[dis.Instruction]:
    """Those of a function, and of the functions defined in it."""
    inner = (instructions(item) for item in code.co_consts if isinstance(item, CodeType))
    return [*dis.get_instructions(code), *(step for steps in inner for step in steps)]


def _parts(value: Any) -> Iterator[tuple[str, Any, bool]]:
    """For each part: how its path goes on, the part, and whether it is firm."""
    if is_plain_data(value) or inspect.ismodule(value) or isinstance(value, type):
        return
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in list(items) if len(value) <= _MOST_ITEMS else ():
            if isinstance(key, PLAIN):
                yield f"[{key!r}]", item, isinstance(value, tuple)
    elif isinstance(value, functools.partial):
        yield ".func", value.func, True
        for name, item in [*enumerate(value.args), *value.keywords.items()]:
            yield f"({name}=)", item, True
    elif inspect.ismethod(value):
        yield from ((".method", value.__func__, True), (".self", value.__self__, True))
    elif inspect.isfunction(value):
        yield from _referred_to(value)
    elif type(value).__module__.split(".")[0] in ("jax", "jaxlib", "logging"):
        if isinstance(value, jax.stages.Wrapped) and hasattr(value, "__wrapped__"):
            yield ".jitted", value.__wrapped__, True
    else:
        if callable(value):
            yield ".__call__", type(value).__call__, True
        for name, item in list(getattr(value, "__dict__", {}).items()):
            yield f".{name}", item, type(item) is not int or is_frozen(value)


def _referred_to(function: Any) -> Iterator[tuple[str, Any, bool]]:
    """A function's defaults, closure and globals, but for other modules' functions."""
    steps, code = instructions(function.__code__), function.__code__
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    values = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
    for name, item in list(values.items()):
        if callable(item) and getattr(item, "__module__", None) != function.__module__:
            del values[name]
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # the variable has no value yet
            continue
    names = reversed(code.co_varnames[: code.co_argcount])
    values |= dict(zip(names, reversed(function.__defaults__ or ()))) | (
        function.__kwdefaults__ or {}
    )
    for name in sorted(values):
        yield f": {name}", values[name], name not in assigned
