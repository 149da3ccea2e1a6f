"""What every search space does: turn a flat row of numbers into the user's candidate, and back."""

import functools
import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, memory
from evojax_core.core.settings import Settings, describe
from evojax_core.core.tree import shapes_of

if TYPE_CHECKING:
    from evojax_core.core.choice import Choice

_LEAST_BYTES = 128  # for each coordinate: the bounds, the best point and the smallest population


class Space(Settings):
    """Base of the spaces. Flat rows have their coordinates on the last axis."""

    kind: ClassVar[str] = "box"

    def check(self) -> None:
        what = f"A search of {self.size:,} coordinates"
        memory.refuse_if_too_large(what, _LEAST_BYTES * self.size, "Reduce the dimension.")

    @property
    def size(self) -> int:
        """The number of flat coordinates."""
        raise NotImplementedError

    def limits(self) -> tuple[Any, Any]:
        """The lowest and highest flat row."""
        raise NotImplementedError

    def ranges(self) -> list[tuple[float, float]]:
        """The least and the greatest number in each of `unpack`'s arrays, as far as is known."""
        raise NotImplementedError

    def extremes(self) -> np.ndarray:
        """The lowest and the highest flat row in the user's units."""
        return np.outer([-np.inf, np.inf], np.ones(self.size))

    def corners(self) -> list[list[Any]]:
        """Points like `unpack`'s, in NumPy, that show how far the coordinates range."""
        return []

    def candidate_types(self, dtype: Any) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes and dtypes of `unpack`'s arrays for one row."""
        leaves, structure = jax.tree.flatten(self.rounded(dtype))
        row = jax.ShapeDtypeStruct((self.size,), dtype)
        return _candidate_types(structure, shapes_of(leaves), row, jax.enable_x64.value)

    def is_at_horizon(self, flat: Array) -> Any:
        """Whether a flat row has gone as far towards an infinite bound as a search can."""
        return False

    def unpack(self, flat: Array) -> list[Array]:
        """The arrays that the user sees."""
        raise NotImplementedError

    def assemble(self, arrays: list[Any]) -> Any:
        """Put `unpack`'s arrays in the user's structure."""
        return arrays[0]

    def decode(self, flat: Array) -> Any:
        return self.assemble(self.unpack(flat))

    def values(self, flat: Array) -> Array:
        """Flat rows in the user's units."""
        arrays = [array.reshape(*flat.shape[:-1], -1) for array in self.unpack(flat)]
        return jnp.concatenate(arrays, axis=-1)[..., : self.size]

    def as_tree(self, flat: Array) -> Any:
        """A flat row in the user's structure but in the search's units, as optimisers see it."""
        return flat

    def pieces(self, tree: Any) -> list[Any]:
        """The arrays of something in the user's structure that have flat coordinates, in order."""
        return [tree]

    def from_tree(self, tree: Any, leading: tuple[int, ...] = (), xp: Any = jnp) -> Any:
        """The inverse of `as_tree`, for arrays that have these `leading` axes."""
        return xp.concatenate([xp.asarray(p).reshape(*leading, -1) for p in self.pieces(tree)], -1)

    def slopes(self, flat: Array) -> Array | None:
        """The derivative of `values` by each real coordinate, or None if they are all 1."""
        return None

    def straightened(self, flat: Array) -> Array:
        """Flat rows with any coordinate that has an infinite bound in the user's own units."""
        return flat

    def bent(self, straight: Array) -> Array:
        """The inverse of `straightened`."""
        return straight

    def real(self) -> np.ndarray:
        """Which flat coordinates are real numbers, with respect to which a function has a slope."""
        return np.full(self.size, self.kind in ("box", "unbounded"))

    def restore(self, values: np.ndarray) -> Any:
        """One row of `values` in the user's structure, as NumPy."""
        return values

    def restore_rows(self, values: np.ndarray) -> Any:
        """Several rows in one such structure, whose arrays have a leading axis."""
        return self.restore(values)

    def values_of(self, x: Any) -> np.ndarray:
        """The inverse of `restore`."""
        return self.from_tree(x, (), np)

    def shaped(self, values: np.ndarray) -> Any:
        """Something of each coordinate, such as its error, in the user's structure as it is."""
        return self.as_tree(values)  # type: ignore[arg-type]

    def described(self) -> Any:
        return describe(self)

    def encode(self, x: Any) -> Array:
        """Flat rows, shaped (points, size), from one point or several. Checks them if it can."""
        raise NotImplementedError

    def rounded(self, dtype: Any) -> Self:
        """This space with its numbers in `dtype`."""
        return self

    def whole(self) -> np.ndarray:
        """Which flat coordinates are rounded to a unit grid."""
        return np.zeros(self.size, bool)

    def snapped(self, flat: Array) -> Array:
        """Flat rows moved so that those which stand for the same candidate are equal."""
        return jnp.round(flat) if self.kind == "bits" else flat

    def choices(self) -> dict[int, "Choice"]:
        """By their flat coordinates."""
        return {}

    def labels(self) -> list[Any]:
        """A name for each flat coordinate."""
        return list(range(self.size))


@functools.lru_cache(maxsize=128)
def _candidate_types(structure: Any, shapes: Any, row: Any, x64: bool) -> Any:
    return shapes_of(jax.eval_shape(lambda s, row: s.unpack(row), structure.unflatten(shapes), row))


def as_rows(x: Any, shape: tuple[int, ...], path: str = "") -> Any:
    """One point of `shape`, or a batch of them, as a matrix with a point in each row."""
    points = jnp.asarray(x) if checks.is_traced(x) else np.asarray(x, float)
    if shape not in (points.shape, points.shape[1:]) or not points.size:
        raise ValueError(
            f"x0{path} must have shape {shape}, or (points, *{shape}); got {points.shape}."
        )
    return points.reshape(-1, math.prod(shape))
