"""The spaces of bits and permutations, and the ways to write a space."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, models
from evojax_core.core.box import Box
from evojax_core.core.named import NamedBoxes
from evojax_core.core.settings import count
from evojax_core.core.space import Space, as_rows
from evojax_core.core.unbounded import Unbounded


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

    def restore(self, values: np.ndarray) -> np.ndarray:
        return values.astype(bool)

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

    def corners(self) -> list[list[Any]]:
        return [[np.arange(self.n)], [np.arange(self.n)[::-1]]]

    def unpack(self, flat: Array) -> list[Array]:
        return [flat.astype(jnp.int32)]

    def restore(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.int32)

    def encode(self, x: Any) -> Array:
        points = as_rows(x, (self.n,))
        if not checks.is_traced(points) and (np.sort(points) != np.arange(self.n)).any():
            raise ValueError(f"x0 must hold each of 0 .. {self.n - 1} once, got {x!r}.")
        return jnp.asarray(points)


def as_space(space: Any) -> Space:
    """A space, from a space, a model, a dict of boxes, (low, high) pairs or scipy's `Bounds`."""
    if isinstance(space, Space):
        return space
    if models.is_model(space):
        return Unbounded(space)
    if isinstance(space, Mapping) and space:
        return NamedBoxes.of(space)
    if hasattr(space, "lb") and hasattr(space, "ub"):
        return Box(space.lb, space.ub)
    try:
        lower, upper = zip(*space, strict=True)
    except TypeError, ValueError:
        raise TypeError(
            "The space must be a Box, Choice, Bits, Permutation or Unbounded, a dict of boxes and "
            f"choices, or a list with a (low, high) pair for each coordinate; got {space!r}."
        ) from None
    return Box(lower, upper)
