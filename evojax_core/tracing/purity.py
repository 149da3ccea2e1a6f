"""Telling that a function would trace as it did before, which saves tracing it again."""

import dis
import functools
import inspect
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, TypeVar

import jax

T = TypeVar("T")
_PURE_PACKAGES = ("jax", "math")
_PURE_BUILTINS = {"abs", "enumerate", "float", "int", "len", "max", "min", "range", "sum", "zip"}
_TRACING_FLAGS = (
    "enable_x64",
    "default_matmul_precision",
    "default_prng_impl",
    "threefry_partitionable",
)
_DEEPEST = 8  # calls within calls; a function that calls itself ends here too


class _Changeable(Exception):
    pass


def remembered(trace: Callable[[], T], read: tuple[Any, ...], types: Hashable) -> T:
    """`trace()`, or its earlier result if `read` reaches only the same numbers and pure code."""
    try:
        snapshot = _frozen(read, _DEEPEST)
    except (_Changeable, ValueError):  # the second is for a closure's variable that is not set
        snapshot = None
    flags = tuple(getattr(jax.config, f"jax_{name}", None) for name in _TRACING_FLAGS)
    results = [] if snapshot is None else _results(snapshot, types, flags)
    if not results:
        results.append(trace())
    return results[0]


@functools.lru_cache(maxsize=128)
def _results(*key: Hashable) -> list[Any]:
    return []


def _frozen(value: Any, depth: int) -> Hashable:
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if type(value) is tuple:
        return tuple(_frozen(item, depth) for item in value)
    if inspect.ismodule(value) and value.__name__.partition(".")[0] in _PURE_PACKAGES:
        return value
    if not inspect.isfunction(value) or vars(value) or value.__kwdefaults__ or not depth:
        raise _Changeable
    read = [value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    for name in _outside_names(value.__code__):
        if name in value.__globals__:
            read.append(value.__globals__[name])
        elif name not in _PURE_BUILTINS:
            raise _Changeable
    return value, value.__code__, _frozen(tuple(read), depth - 1)


@functools.lru_cache(maxsize=1024)
def _outside_names(code: CodeType) -> tuple[str, ...]:
    names = [
        "an import" if step.opname == "IMPORT_NAME" else step.argval
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")
    ]
    inner = (_outside_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return tuple(dict.fromkeys([*names, *(name for each in inner for name in each)]))
