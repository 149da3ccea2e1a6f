"""The spaces of named boxes, bits and permutations, and the ways to write a space."""

import dataclasses
import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.box import Box
from evojax_core.core.settings import count
from evojax_core.core.space import Space, as_rows
from evojax_core.core.tree import static


class NamedBoxes(Space):
    """A dict of boxes: the objective receives a dict with the same keys."""

    boxes: tuple[Box, ...]
    names: tuple[str, ...] = static()

    @property
    def size(self) -> int:
        return sum(box.size for box in self.boxes)

    def rounded(self, dtype: Any) -> Self:
        return self.replace(boxes=tuple(box.rounded(dtype) for box in self.boxes))

    def limits(self) -> tuple[Array, Array]:
        lower, upper = zip(*(box.limits() for box in self.boxes))
        return jnp.concatenate(lower), jnp.concatenate(upper)

    def ranges(self) -> list[tuple[float, float]]:
        return [box.ranges()[0] for box in self.boxes]

    def extremes(self) -> np.ndarray:
        return np.hstack([box.extremes() for box in self.boxes])

    def whole_corners(self) -> list[list[Any]]:
        corners = zip(*(box.corners() for box in self.boxes))
        return list(map(list, corners)) if any(box.integer for box in self.boxes) else []

    def is_at_horizon(self, flat: Array) -> Any:
        return reduce(operator.or_, (box.is_at_horizon(piece) for box, piece in self._split(flat)))

    def unpack(self, flat: Array) -> list[Array]:
        return [box.unpack(piece)[0] for box, piece in self._split(flat)]

    def restore(self, values: np.ndarray) -> dict[str, Any]:
        return self.assemble([box.restore(piece) for box, piece in self._split(values)])

    def shaped(self, values: np.ndarray) -> dict[str, Any]:
        return self.assemble([box.shaped(piece) for box, piece in self._split(values)])

    def as_tree(self, flat: Array) -> dict[str, Array]:
        return self.assemble([piece for _, piece in self._split(flat)])

    def pieces(self, tree: Any) -> list[Any]:
        if not isinstance(tree, Mapping) or set(tree) != set(self.names):
            raise ValueError(f"Expected a dict with the keys {list(self.names)}, got {tree!r}.")
        return [tree[name] for name in self.names]

    def slopes(self, flat: Array) -> Array | None:
        found = [(box.slopes(piece), piece) for box, piece in self._split(flat)]
        return jnp.concatenate([jnp.ones_like(x) if s is None else s for s, x in found], axis=-1)

    def straightened(self, flat: Array) -> Array:
        return jnp.concatenate([box.straightened(piece) for box, piece in self._split(flat)], -1)

    def bent(self, straight: Array) -> Array:
        return jnp.concatenate([box.bent(piece) for box, piece in self._split(straight)], -1)

    def real(self) -> np.ndarray:
        return np.concatenate([box.real() for box in self.boxes])

    def _split(self, flat: Any) -> list[tuple[Box, Any]]:
        ends = np.cumsum([box.size for box in self.boxes])
        return [(box, flat[..., end - box.size : end]) for box, end in zip(self.boxes, ends)]

    def assemble(self, arrays: list[Any]) -> dict[str, Any]:
        return dict(zip(self.names, arrays))

    def encode(self, x: Any) -> Array:
        if not isinstance(x, Mapping) or set(x) != set(self.names):
            raise ValueError(f"x0 must be a dict with the keys {list(self.names)}, got {x!r}.")
        return jnp.hstack([box.encode(x[name]) for name, box in zip(self.names, self.boxes)])

    def whole(self) -> np.ndarray:
        return np.concatenate([box.whole() for box in self.boxes])

    def labels(self) -> list[str]:
        return [
            str(name) if box.dim is None else f"{name}[{i}]"
            for name, box in zip(self.names, self.boxes)
            for i in range(box.size)
        ]


class Bits(Space):
    """Strings of `n` bits. The objective receives booleans."""

    kind = "bits"
    n: int = count(dataclasses.MISSING)

    @property
    def size(self) -> int:
        return self.n

    def limits(self) -> tuple[float, float]:
        return -0.5, 1.5

    def ranges(self) -> list[tuple[float, float]]:
        return [(0, 1)]

    def unpack(self, flat: Array) -> list[Array]:
        return [flat > 0.5]

    def encode(self, x: Any) -> Array:
        return Box(0, 1, self.n).encode(x)

    def whole(self) -> np.ndarray:
        return np.ones(self.n, bool)


class Permutation(Space):
    """Orderings of 0 .. n - 1. The objective receives integers."""

    kind = "permutation"
    n: int = count(dataclasses.MISSING, low=2)

    @property
    def size(self) -> int:
        return self.n

    def limits(self) -> tuple[int, int]:
        return 0, self.n - 1

    def ranges(self) -> list[tuple[float, float]]:
        return [self.limits()]

    def whole_corners(self) -> list[list[Any]]:
        return [[np.arange(self.n)], [np.arange(self.n)[::-1]]]

    def unpack(self, flat: Array) -> list[Array]:
        return [flat.astype(jnp.int32)]

    def encode(self, x: Any) -> Array:
        points = as_rows(x, (self.n,))
        if not checks.is_traced(points) and (np.sort(points) != np.arange(self.n)).any():
            raise ValueError(f"x0 must hold each of 0 .. {self.n - 1} once, got {x!r}.")
        return jnp.asarray(points)


def as_space(space: Any) -> Space:
    """A space, from a space, a dict of boxes, a list of (low, high) pairs or scipy's `Bounds`."""
    if isinstance(space, Space):
        return space
    if isinstance(space, Mapping) and space:
        return NamedBoxes(tuple(_named_box(*item) for item in space.items()), tuple(space))
    if hasattr(space, "lb") and hasattr(space, "ub"):
        return Box(space.lb, space.ub)
    try:
        lower, upper = zip(*space, strict=True)
    except (TypeError, ValueError):
        raise TypeError(
            "The space must be a Box, Bits, Permutation or Unbounded, a dict of boxes, or a list "
            f"with a (low, high) pair for each coordinate; got {space!r}."
        ) from None
    return Box(lower, upper)


def _named_box(name: str, box: Any) -> Box:
    if isinstance(box, Box):
        return box
    try:
        low, high = box
        return Box(low, high)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name!r} must be a Box or a (low, high) pair: {error}") from None
