"""How a dataset remembers the user's structures, so that flat results can be put back in them."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core.problem import Problem
from evojax_core.core.unbounded import Unbounded

ORIGIN = "evojax_core"  # the key in a dataset's `encoding`, which files do not hold


class Origin:
    """The problem behind a dataset. It stays in this process, as it may not survive pickling."""

    def __init__(self, problem: Problem | None = None) -> None:
        self.problem = problem

    def __reduce__(self) -> Any:
        return Origin, ()

    def __deepcopy__(self, memo: Any) -> Origin:
        return self


class _NotPlain(Exception):
    pass


def outlines(problem: Problem) -> dict[str, Any]:
    """As plain data, a model's parameters and a carry, if they are plain containers of arrays."""
    trees, space = {}, problem.space
    if isinstance(space, Unbounded) and len(space.searched) == len(space.layout):
        trees["x"] = space.structure.unflatten(space.layout)
    if problem.carry is not None:
        trees["carry"] = problem.carry.initial
    found = {}
    for name, tree in trees.items():
        try:
            found[name] = _outline(tree)
        except _NotPlain:
            continue
    return found


def _outline(node: Any) -> Any:
    if type(node) is dict and all(type(key) in (str, int) for key in node):
        return {"dict": [[key, _outline(item)] for key, item in node.items()]}
    if type(node) in (list, tuple):
        return {type(node).__name__: list(map(_outline, node))}
    if node is None:
        return None
    if not jax.tree_util.all_leaves([node]):
        raise _NotPlain
    return {"array": [list(np.shape(node)), str(getattr(node, "dtype", "float64"))]}


def zeros_from(outline: Any) -> Any:
    if outline is None:
        return None
    ((kind, parts),) = outline.items()
    if kind == "array":
        return np.zeros(parts[0], jnp.dtype(parts[1]))
    if kind == "dict":
        return {key: zeros_from(item) for key, item in parts}
    items: Iterator[Any] = map(zeros_from, parts)
    return list(items) if kind == "list" else tuple(items)
