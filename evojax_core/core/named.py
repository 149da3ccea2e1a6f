"""The space of a dict, whose values are boxes, choices or other such dicts."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import chain
from numbers import Real
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.choice import Choice
from evojax_core.core.space import Space
from evojax_core.core.tree import static

_DEEPEST = 32


class NamedBoxes(Space):
    """The objective receives a dict with the same keys."""

    boxes: tuple[Space, ...]
    names: tuple[str, ...] = static()

    @staticmethod
    def of(given: Mapping[Any, Any], path: tuple[Any, ...] = ()) -> NamedBoxes:
        space = NamedBoxes(tuple(_part((*path, k), v) for k, v in given.items()), tuple(given))
        for name, part in zip(space.names, space.boxes):
            dotted = (key for key in space.names if str(key).startswith(f"{name}."))
            for key in dotted if isinstance(part, NamedBoxes) else ():
                raise ValueError(f"Tables could not tell {key!r} from a key within {name!r}.")
        return space

    def _split(self, flat: Any) -> list[tuple[Space, Any]]:
        ends = np.cumsum([box.size for box in self.boxes])
        return [(box, flat[..., end - box.size : end]) for box, end in zip(self.boxes, ends)]

    def _named(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.names, values))

    def _paired(self, tree: Any, what: str = "Expected") -> Iterator[tuple[Space, Any]]:
        if not isinstance(tree, Mapping) or set(tree) != set(self.names):
            raise ValueError(f"{what} a dict with the keys {list(self.names)}, got {tree!r}.")
        return zip(self.boxes, (tree[name] for name in self.names))

    @property
    def size(self) -> int:
        return sum(box.size for box in self.boxes)

    def rounded(self, dtype: Any) -> Self:
        return self.replace(boxes=tuple(box.rounded(dtype) for box in self.boxes))

    def limits(self) -> tuple[Array, Array]:
        lower, upper = zip(*(box.limits() for box in self.boxes))
        return jnp.concatenate(lower), jnp.concatenate(upper)

    def ranges(self) -> list[tuple[float, float]]:
        return [each for box in self.boxes for each in box.ranges()]

    def extremes(self) -> np.ndarray:
        return np.hstack([box.extremes() for box in self.boxes])

    def corners(self) -> list[list[Any]]:
        return [list(chain(*parts)) for parts in zip(*(box.corners() for box in self.boxes))]

    def is_at_horizon(self, flat: Array) -> Any:
        return reduce(operator.or_, (box.is_at_horizon(piece) for box, piece in self._split(flat)))

    def unpack(self, flat: Array) -> list[Array]:
        return [array for box, piece in self._split(flat) for array in box.unpack(piece)]

    def assemble(self, arrays: list[Any]) -> dict[str, Any]:
        return self._taken_from(iter(arrays))

    def _taken_from(self, arrays: Iterator[Any]) -> dict[str, Any]:
        return self._named(
            box._taken_from(arrays) if isinstance(box, NamedBoxes) else box.assemble([next(arrays)])
            for box in self.boxes
        )

    def restore(self, values: np.ndarray) -> dict[str, Any]:
        return self._named(box.restore(piece) for box, piece in self._split(values))

    def restore_rows(self, values: np.ndarray) -> dict[str, Any]:
        return self._named(box.restore_rows(piece) for box, piece in self._split(values))

    def values_of(self, x: Any) -> np.ndarray:
        return np.concatenate([box.values_of(part) for box, part in self._paired(x)])

    def shaped(self, values: np.ndarray) -> dict[str, Any]:
        return self._named(box.shaped(piece) for box, piece in self._split(values))

    def as_tree(self, flat: Array) -> dict[str, Array]:
        return self._named(box.as_tree(piece) for box, piece in self._split(flat))

    def pieces(self, tree: Any) -> list[Any]:
        return [piece for box, part in self._paired(tree) for piece in box.pieces(part)]

    def slopes(self, flat: Array) -> Array | None:
        found = [(box.slopes(piece), piece) for box, piece in self._split(flat)]
        return jnp.concatenate([jnp.ones_like(x) if s is None else s for s, x in found], axis=-1)

    def straightened(self, flat: Array) -> Array:
        return jnp.concatenate([box.straightened(piece) for box, piece in self._split(flat)], -1)

    def bent(self, straight: Array) -> Array:
        return jnp.concatenate([box.bent(piece) for box, piece in self._split(straight)], -1)

    def snapped(self, flat: Array) -> Array:
        return jnp.concatenate([box.snapped(piece) for box, piece in self._split(flat)], -1)

    def real(self) -> np.ndarray:
        return np.concatenate([box.real() for box in self.boxes])

    def whole(self) -> np.ndarray:
        return np.concatenate([box.whole() for box in self.boxes])

    def choices(self) -> dict[int, Choice]:
        places = self._split(np.arange(self.size))
        return {int(at[i]): choice for box, at in places for i, choice in box.choices().items()}

    def encode(self, x: Any) -> Array:
        if isinstance(x, list | tuple) and x and all(isinstance(point, Mapping) for point in x):
            return jnp.vstack([self.encode(point) for point in x])
        columns = []
        for name, (box, part) in zip(self.names, self._paired(x, "Each point of x0 must be")):
            try:
                columns.append(box.encode(part))
            except ValueError as error:
                raise ValueError(f"At {name!r}: {error}") from None
        if len(counts := {len(column) for column in columns}) > 1:
            raise ValueError(f"Each key of x0 needs as many points, but they have {counts}.")
        return jnp.hstack(columns)

    def labels(self) -> list[str]:
        return [f"{name}{end}" for name, box in zip(self.names, self.boxes) for end in _ends(box)]


def names_of(space: Space) -> list[str]:
    """What tables and messages call each flat coordinate."""
    return space.labels() if isinstance(space, NamedBoxes) else [f"x[{i}]" for i in space.labels()]


def _ends(space: Space) -> list[str]:
    """What follows its name in the label of each coordinate."""
    if isinstance(space, NamedBoxes):
        return [f".{label}" for label in space.labels()]
    if not isinstance(space, Box) or space.dim is None:
        return [""]
    return [f"[{','.join(map(str, index))}]" for index in np.ndindex(space.shape or space.dim)]


def _part(path: tuple[Any, ...], given: Any) -> Space:
    name = ".".join(map(str, path))
    if isinstance(given, Box | Choice | NamedBoxes):
        return given
    if isinstance(given, Mapping) and given and len(path) < _DEEPEST:
        return NamedBoxes.of(given, path)
    if isinstance(given, list) and given and all(isinstance(option, str) for option in given):
        return Choice(given)
    if getattr(given, "ndim", 0) and given.shape != (2,):
        raise ValueError(
            f"{name!r} is an array of shape {given.shape}, and no (low, high) pair. To search a "
            "model's parameters, write Unbounded(params)."
        )
    is_listed = isinstance(given, list | range | tuple)
    is_pair = is_listed and len(given) == 2 and all(isinstance(end, Real) for end in given)
    if isinstance(given, list | range) or (is_listed and len(given) != 2):
        or_range = f", or {tuple(given)!r} for any number between them" if is_pair else ""
        raise ValueError(
            f"{name!r} is {given!r}, which is no (low, high) tuple. Write Choice({given!r}) for "
            f"one of these options{or_range}."
        )
    try:
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"For a fixed value, write Choice([{given!r}]).")
        low, high = given
        return Box(low, high)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name!r} must be a Box, a Choice, a (low, high) pair or a dict of them; got "
            f"{given!r}. {error}"
        ) from None
