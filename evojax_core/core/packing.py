"""Small arrays joined into one for each dtype.

Every array that a compiled function takes or returns costs time in each call, and a kernel to
compile wherever it is moved.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.platform import materialize

_SMALL = 512


class Packing:
    def __init__(self, shapes: Any) -> None:
        self._structure: Any
        self._leaves, self._structure = jax.tree.flatten(shapes)
        groups: dict[Any, list[int]] = {}
        for index, leaf in enumerate(self._leaves):
            groups.setdefault(leaf.dtype.name if leaf.size <= _SMALL else index, []).append(index)
        self._groups = list(groups.values())
        members = [[self._leaves[i] for i in group] for group in self._groups]
        self.shapes = [jax.ShapeDtypeStruct((sum(x.size for x in m),), m[0].dtype) for m in members]

    def pack(self, tree: Any) -> list[Array]:
        leaves = jax.tree.leaves(tree)
        return [jnp.concatenate([leaves[i].ravel() for i in group]) for group in self._groups]

    def reader(self, locate: Callable[[Any], Any]) -> Callable[[list[Any]], np.ndarray]:
        """A function that reads one leaf, which `locate` takes from the tree, and no other."""
        index = locate(self._structure.unflatten(range(len(self._leaves))))
        place, group = next((i, g) for i, g in enumerate(self._groups) if index in g)
        start, leaf = sum(self._leaves[i].size for i in group if i < index), self._leaves[index]
        return lambda packed: np.asarray(packed[place])[start:][: leaf.size].reshape(leaf.shape)

    def unpack(self, packed: list[Any], is_for_loop: bool = False) -> Any:
        """The tree again, from JAX or NumPy arrays. Any leading axes stay.

        What `is_for_loop` needs a kernel for each piece, as it cannot fuse into its consumer.
        """
        cut = _cut_by_shared_kernel if is_for_loop else _cut
        leaves = list(self._leaves)
        for group, array in zip(self._groups, packed):
            start = 0
            for i in group:
                piece = cut(array, start, leaves[i].size)
                start += leaves[i].size
                leaves[i] = piece.reshape(array.shape[:-1] + leaves[i].shape)
        return jax.tree.unflatten(self._structure, leaves)


def _cut(array: Any, start: int, size: int) -> Any:
    return array[..., start : start + size]


def _cut_by_shared_kernel(array: Array, start: int, size: int) -> Array:
    """With the start as an operand, XLA compiles one kernel for all the pieces of a size."""
    first = materialize(np.int32(start))
    return lax.dynamic_slice_in_dim(array, first, size, -1, allow_negative_indices=False)
