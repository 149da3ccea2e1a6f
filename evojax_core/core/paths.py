"""Dotted paths into the user's structures, such as "args.0.gravity" and "aux.steps"."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from evojax_core.core import checks


def named_leaves(root: str, tree: Any) -> dict[str, Any]:
    """Each leaf by its path. netCDF reserves the slash."""
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = ".".join([root, *(jax.tree_util.keystr((key,), simple=True) for key in path)])
        name = name.replace("/", "_")
        named[name + f" {len(named)}" * (name in named)] = leaf
    return named


def _parts(node: Any) -> dict[str, Any]:
    """The key, place or field that each step of a path can name."""
    if isinstance(node, Mapping):
        return {str(key): key for key in node}
    if dataclasses.is_dataclass(node):
        return {field.name: field.name for field in dataclasses.fields(node)}
    places = range(len(node)) if isinstance(node, tuple | list) else ()
    return dict(zip(getattr(node, "_fields", ()), places)) | {str(i): i for i in places}


def _step(node: Any, name: str, where: str) -> tuple[Any, Any]:
    parts = _parts(node)
    key = parts[checks.one_of(f"part of {where},", name, parts)]
    return key, getattr(node, key) if dataclasses.is_dataclass(node) else node[key]


def found_at(node: Any, path: list[str], where: str) -> Any:
    """`where` names `node` in an error."""
    if not path:
        return node
    return found_at(_step(node, path[0], where)[1], path[1:], f"{where}.{path[0]}")


def replaced_at(node: Any, path: list[str], value: Any, where: str) -> Any:
    """A copy of `node` with `value` at the path."""
    if not path:
        return value
    key, inner = _step(node, path[0], where)
    inner = replaced_at(inner, path[1:], value, f"{where}.{path[0]}")
    if dataclasses.is_dataclass(node):
        changed: Any = copy.copy(node)
        object.__setattr__(changed, key, inner)
        return changed
    if isinstance(node, Mapping):
        return type(node)({**node, key: inner})  # type: ignore[call-arg]
    items = [*node[:key], inner, *node[key + 1 :]]
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
