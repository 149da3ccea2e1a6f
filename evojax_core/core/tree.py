"""Frozen dataclass pytrees, and control flow over them."""

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh
from jax.typing import ArrayLike


def static(default: Any = dataclasses.MISSING, **metadata: Any) -> Any:
    """Declare a field that shapes the program, so that a new value compiles it again."""
    return dataclasses.field(default=default, metadata={"static": True, **metadata})


def optional() -> Any:
    """Declare a field that is no part of the pytree while it is None.

    A checkpointer such as orbax records even a None, and refuses a tree with other fields than the
    stored one. So a field that a state has gained since a release must be declared this way.
    """
    return dataclasses.field(default=None, metadata={"optional": True})


@dataclass_transform(frozen_default=True)
class Record:
    """Base of states: a frozen dataclass pytree, with no checks."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        if any(field.metadata.get("optional") for field in dataclasses.fields(cls)):  # type: ignore[arg-type]
            _register_without_absent_fields(cls)
        else:
            jax.tree_util.register_dataclass(cls)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _register_without_absent_fields(cls: type) -> None:
    declared = {field.name: field.metadata for field in dataclasses.fields(cls)}
    fixed = tuple(name for name in declared if declared[name].get("static"))
    traced = {name: declared[name].get("optional") for name in declared if name not in fixed}

    def flatten(node: Any) -> tuple[list[Any], Any]:
        blanked = vars(node).get("_blanked", ())
        names = [
            name
            for name, may_lack in traced.items()
            if not may_lack or getattr(node, name) is not None or name in blanked
        ]
        statics = [getattr(node, name) for name in fixed]
        return [getattr(node, name) for name in names], (tuple(names), tuple(statics))

    def flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
        children, outline = flatten(node)
        return list(zip(map(jax.tree_util.GetAttrKey, outline[0]), children)), outline

    def unflatten(outline: Any, children: Any) -> Any:
        values = dict(zip(outline[0] + fixed, (*children, *outline[1])))
        node = cls(**values)
        # A map that turns a leaf into None, as equinox's filters do, must keep the structure.
        if blanked := [name for name in outline[0] if traced[name] and values[name] is None]:
            vars(node)["_blanked"] = blanked
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def shapes_of(leaves: list[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    """As JAX would take them in the present precision, in a form that can key a cache."""
    return tuple(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in map(jax.typeof, leaves))


def map_in_order(function: Callable[[Any], Any], tree: Any, rebuild: bool = True) -> Any:
    """`jax.tree.map`, but with dicts left in their own order, where JAX would sort their keys."""
    if type(tree) in (dict, defaultdict):
        copied = copy.copy(tree)
        copied.update({key: map_in_order(function, item, rebuild) for key, item in tree.items()})
        return copied
    if jax.tree_util.all_leaves([tree]):
        return function(tree)
    children, structure = jax.tree.flatten(tree, is_leaf=lambda node: node is not tree)
    mapped = [map_in_order(function, child, rebuild) for child in children]
    return jax.tree.unflatten(structure, mapped) if rebuild else None


def own_copy[T](candidate: T) -> T:
    """A copy for one of the user's functions, which may write to its arrays and dicts."""
    if isinstance(candidate, np.ndarray):
        return candidate.copy()  # type: ignore[return-value]
    return map_in_order(lambda a: a.copy() if isinstance(a, np.ndarray) else a, candidate)


def size_in_bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def select[T](mask: Any, if_true: T, if_false: T) -> T:
    """`jnp.where` over pytrees, with the mask lined up with the leading axes."""
    mask = jnp.asarray(mask)

    def choose(a: Array, b: Array) -> Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (jnp.ndim(a) - mask.ndim)), a, b)

    return jax.tree.map(choose, if_true, if_false)


def take[T](tree: T, rows: Array) -> T:
    """Rows of every leaf. The indices must be in range: they are not checked."""
    return jax.tree.map(
        lambda leaf: leaf.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def row_at(array: Array, index: Array) -> Array:
    """`array[index]`, without the kernel that would wrap a negative index around."""
    return lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)


def with_row(array: Array, index: Array, row: Array) -> Array:
    """`array.at[index].set(row)`, for an index that is not negative."""
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def concatenate[T](*trees: T) -> T:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def spread_over[T](mesh: Mesh | None, value: T) -> T:
    """Ask the compiler to split the leading axis over all the devices of `mesh`."""
    if mesh is None:
        return value
    line = Mesh(mesh.devices.ravel(), ("population",), (AxisType.Auto,))
    return lax.with_sharding_constraint(value, jax.NamedSharding(line, jax.P("population")))


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """A matrix product in full precision, where a GPU would use TF32."""
    return jnp.matmul(a, b, precision="highest")
