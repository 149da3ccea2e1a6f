"""Search spaces: how a flat row of numbers becomes the user's candidate, and back."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.settings import Settings, count, describe
from evojax_core.core.tree import static


class Space(Settings):
    """Base of the spaces. Flat rows have their coordinates on the last axis."""

    kind: ClassVar[str] = "box"

    @property
    def size(self) -> int:
        """The number of flat coordinates."""
        raise NotImplementedError

    def limits(self) -> tuple[Any, Any]:
        """The lowest and highest flat row."""
        raise NotImplementedError

    def reach(self) -> float:
        """A bound on the magnitudes in a flat row, if one is known before tracing."""
        return math.inf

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

    def from_tree(self, tree: Any) -> Array:
        return tree

    def restore(self, values: np.ndarray) -> Any:
        """One row of `values` in the user's structure, as NumPy."""
        return values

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

    def labels(self) -> list[Any]:
        """A name for each flat coordinate."""
        return list(range(self.size))


class Box(Space):
    """Coordinates between `lower` and `upper`, both included.

    Each argument is one value or one per coordinate. `log` searches a coordinate's logarithm, and
    `integer` keeps it whole. Scalar bounds with no `dim` describe one number, not a vector.
    """

    lower: Any
    upper: Any
    dim: int | None = count(None)
    log: Any = static(False)
    integer: Any = static(False)

    def check(self) -> None:
        xp: Any = jnp if checks.is_traced(self.lower, self.upper) else np
        given = {name: _array(name, getattr(self, name), xp, float) for name in ("lower", "upper")}
        given |= {name: _array(name, getattr(self, name), np, bool) for name in ("log", "integer")}
        lengths = {name: len(value) for name, value in given.items() if value.ndim}
        lengths |= {} if self.dim is None else {"dim": self.dim}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise ValueError(f"A box needs one length of at least 1, but got lengths {lengths}.")
        self._set(dim=next(iter(lengths.values()), None))
        for name in ("lower", "upper"):
            self._set(**{name: xp.broadcast_to(given[name], self.size).copy()})
        for name in ("log", "integer"):
            flags = given[name]
            self._set(**{name: bool(flags.any()) if flags.all() == flags.any() else tuple(flags)})
        if xp is np:
            self._check_bounds()

    def _check_bounds(self) -> None:
        lower, upper = self.lower, self.upper
        with np.errstate(invalid="ignore", over="ignore"):
            faults = {
                "bounds and their distance must be finite (for no bounds, use Unbounded)": ~(
                    np.isfinite(upper - lower)
                ),
                "lower is above upper": lower > upper,
                "a log scale needs positive bounds": np.array(self.log) & (lower <= 0),
                "no integer lies between": np.array(self.integer) & (np.ceil(lower) > upper),
            }
        for fault, found in faults.items():
            if found.any():
                i = found.argmax()
                raise ValueError(f"Coordinate {i} has bounds ({lower[i]}, {upper[i]}): {fault}.")

    @property
    def size(self) -> int:
        return self.dim or 1

    def rounded(self, dtype: Any) -> Self:
        if checks.is_traced(self):
            return self.astype(dtype)
        exact_lower, exact_upper = np.asarray(self.lower), np.asarray(self.upper)
        with np.errstate(over="ignore", invalid="ignore"):
            lower, upper = exact_lower.astype(dtype), exact_upper.astype(dtype)
            if not np.isfinite(upper - lower).all():
                raise ValueError(f"The box is too wide for {jnp.dtype(dtype)}.")
        # Round inward, unless the dtype has no number between the bounds.
        inner_lower = np.where(lower < exact_lower, np.nextafter(lower, np.inf), lower)
        inner_upper = np.where(upper > exact_upper, np.nextafter(upper, -np.inf), upper)
        fits = inner_lower <= inner_upper
        bounds = np.where(fits, inner_lower, lower), np.where(fits, inner_upper, upper)
        return jax.tree.unflatten(jax.tree.structure(self), bounds)

    def _attainable(self) -> tuple[Array, Array]:
        return _on(self.integer, jnp.ceil, self.lower), _on(self.integer, jnp.floor, self.upper)

    def limits(self) -> tuple[Array, Array]:
        lower, upper = self._attainable()
        # Half a unit more at each end gives the first and last integer their full share.
        margin = (0.5 * (upper > lower) * np.array(self.integer)).astype(lower.dtype)
        return _on(self.log, jnp.log, lower - margin), _on(self.log, jnp.log, upper + margin)

    def reach(self) -> float:
        if self.log or checks.is_traced(self):
            return math.inf
        return float(np.max(np.abs([self.lower, self.upper]))) + 0.5 * bool(self.integer)

    def unpack(self, flat: Array) -> list[Array]:
        x = _on(self.integer, jnp.round, _on(self.log, jnp.exp, flat))
        if self.log or self.integer:
            x = jnp.clip(x, *self._attainable())
        if self.dim is None:
            x = x[..., 0].astype(int) if self.integer else x[..., 0]
        return [x]

    def restore(self, values: np.ndarray) -> Any:
        if self.dim is None:
            return int(values[0]) if self.integer else float(values[0])
        return values

    def encode(self, x: Any) -> Array:
        points = as_rows(x, () if self.dim is None else (self.dim,))
        if not checks.is_traced(points, self):
            outside = ~((points >= self.lower) & (points <= self.upper))
            if outside.any():
                row, i = np.argwhere(outside)[0]
                raise ValueError(
                    f"x0 is outside the box at coordinate {i}: {points[row, i]} is not in "
                    f"[{self.lower[i]}, {self.upper[i]}]."
                )
        return _on(self.log, jnp.log, jnp.asarray(points))

    def whole(self) -> np.ndarray:
        return np.broadcast_to(np.array(self.integer) & ~np.array(self.log), self.size)


def _array(name: str, value: Any, xp: Any, dtype: type) -> Any:
    try:
        array = xp.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.ndim > 1 or (array.size and array.dtype.kind not in ("b" if dtype is bool else "fiu")):
        wanted = "true, false" if dtype is bool else "a number"
        raise TypeError(f"{name} must be {wanted} or a flat list of them, got {value!r}.")
    return array.astype(dtype)


def _on(flags: Any, function: Any, x: Any) -> Array:
    """Apply `function` to the flagged coordinates, at no cost if there are none."""
    return jnp.where(np.array(flags), function(x), x) if flags else jnp.asarray(x)


def as_rows(x: Any, shape: tuple[int, ...]) -> Any:
    """One point of `shape`, or a batch of them, as a matrix with a point in each row."""
    points = jnp.asarray(x) if checks.is_traced(x) else np.asarray(x, float)
    if shape not in (points.shape, points.shape[1:]) or not points.size:
        raise ValueError(f"x0 must have shape {shape}, or (points, *{shape}); got {points.shape}.")
    return points.reshape(-1, math.prod(shape))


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

    def reach(self) -> float:
        return max(box.reach() for box in self.boxes)

    def unpack(self, flat: Array) -> list[Array]:
        return [box.unpack(piece)[0] for box, piece in self._split(flat)]

    def restore(self, values: np.ndarray) -> dict[str, Any]:
        return self.assemble([box.restore(piece) for box, piece in self._split(values)])

    def as_tree(self, flat: Array) -> dict[str, Array]:
        return self.assemble([piece for _, piece in self._split(flat)])

    def from_tree(self, tree: Any) -> Array:
        return jnp.concatenate([tree[name] for name in self.names])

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

    def unpack(self, flat: Array) -> list[Array]:
        return [flat.astype(jnp.int32)]

    def encode(self, x: Any) -> Array:
        points = as_rows(x, (self.n,))
        if not checks.is_traced(points) and (np.sort(points) != np.arange(self.n)).any():
            raise ValueError(f"x0 must hold each of 0 .. {self.n - 1} once, got {x!r}.")
        return jnp.asarray(points)


def as_space(space: Any) -> Space:
    """A space, from a space, a dict of boxes or a list of (low, high) pairs."""
    if isinstance(space, Space):
        return space
    if isinstance(space, Mapping) and space:
        return NamedBoxes(tuple(_named_box(*item) for item in space.items()), tuple(space))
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
