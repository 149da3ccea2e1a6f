"""Small arrays joined into one for each dtype.

Every array that a compiled function takes or returns costs time in each call, and a kernel to
compile wherever it is moved.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_SMALL = 512


class Packing:
    def __init__(self, shapes: Any) -> None:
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

    def unpack(self, packed: list[Any]) -> Any:
        """The tree again, from JAX or NumPy arrays. Any leading axes stay."""
        leaves = list(self._leaves)
        for group, array in zip(self._groups, packed):
            start = 0
            for i in group:
                piece = array[..., start : (start := start + leaves[i].size)]
                leaves[i] = piece.reshape(array.shape[:-1] + leaves[i].shape)
        return jax.tree.unflatten(self._structure, leaves)
