"""The space of coordinates between bounds."""

import dataclasses
import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, horizon
from evojax_core.core.space import Space, as_rows
from evojax_core.core.tree import static


class Box(Space):
    """Coordinates between `lower` and `upper`, both included.

    Each argument is one value or one per coordinate. `log` searches a coordinate's logarithm, and
    `integer` keeps it whole. Scalar bounds with no `dim` describe one number, not a vector. A
    bound may be infinite, or None for the same. A `shape`, or bounds that have one, make the
    candidate a matrix or any other array.
    """

    lower: Any
    upper: Any
    dim: Any = static(None)
    log: Any = static(False)
    integer: Any = static(False)
    shape: Any = static(None)  # None unless it has several axes
    # Which coordinates have an infinite bound. See `core.horizon`.
    endless: Any = dataclasses.field(default=False, init=False, metadata={"static": True})

    def check(self) -> None:
        xp: Any = jnp if checks.is_traced(self.lower, self.upper) else np
        given = {
            "lower": _bounds("lower", self.lower, -math.inf, xp),
            "upper": _bounds("upper", self.upper, math.inf, xp),
            **{name: _flags(name, getattr(self, name)) for name in ("log", "integer")},
        }
        given = self._flattened(given, xp)
        lengths = {name: len(value) for name, value in given.items() if value.ndim}
        lengths |= {} if self.dim is None else {"dim": self.dim}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise ValueError(f"A box needs one length of at least 1, but got lengths {lengths}.")
        self._set(dim=next(iter(lengths.values()), None))
        super().check()
        for name in ("lower", "upper"):
            self._set(**{name: xp.broadcast_to(given[name], self.size).copy()})
        given["endless"] = np.array(xp is np and np.isinf(self.lower) | np.isinf(self.upper))
        for name in ("log", "integer", "endless"):
            flags = given[name]
            self._set(**{name: bool(flags.any()) if flags.all() == flags.any() else tuple(flags)})
        if xp is np:
            self._check_bounds()

    def _flattened(self, given: dict[str, Any], xp: Any) -> dict[str, Any]:
        """The arguments with at most one axis. This sets `shape` and `dim` if they had more."""
        shape, dim = self.shape, self.dim
        if isinstance(dim, tuple | list) and shape is None:
            shape, dim = dim, None
        shapes = {name: value.shape for name, value in given.items() if value.ndim}
        if shape is None and all(len(each) == 1 for each in shapes.values()):
            self._set(dim=None if dim is None else _length("dim", dim))
            return given
        try:
            if shape is None:
                shape = np.broadcast_shapes(*shapes.values())
            shape = tuple(_length("shape", n) for n in np.atleast_1d(np.array(shape, object)))
            self._set(dim=math.prod(shape), shape=shape if len(shape) > 1 else None)
            super().check()
            if dim not in (None, self.dim):
                raise ValueError(f"dim is {dim}")
            return {
                name: value
                if value.shape in ((), (self.dim,))
                else xp.broadcast_to(value, shape).ravel()
                for name, value in given.items()
            }
        except ValueError as error:
            raise ValueError(
                f"A box needs one shape, but got {shapes | {'shape': shape}}: {error}"
            ) from None

    @property
    def _own_shape(self) -> tuple[int, ...]:
        return self.shape or (() if self.dim is None else (self.dim,))

    def _check_bounds(self) -> None:
        lower, upper = self.lower, self.upper
        with np.errstate(invalid="ignore", over="ignore"):
            self._refuse(
                {
                    "a bound is NaN, or infinite on the wrong side": ~(
                        (lower < np.inf) & (upper > -np.inf)
                    ),
                    "their distance overflows": np.isinf(upper - lower) & ~np.array(self.endless),
                    "lower is above upper": lower > upper,
                    "a log scale needs positive, finite bounds": np.array(self.log)
                    & ((lower <= 0) | np.array(self.endless)),
                    "no integer lies between": np.array(self.integer) & (np.ceil(lower) > upper),
                }
            )

    def _refuse(self, faults: dict[str, np.ndarray]) -> None:
        for fault, found in faults.items():
            if found.any():
                i = found.argmax()
                raise ValueError(
                    f"Coordinate {i} has bounds ({self.lower[i]}, {self.upper[i]}): {fault}."
                )

    @property
    def size(self) -> int:
        return self.dim or 1

    def rounded(self, dtype: Any) -> Self:
        if checks.is_traced(self):
            return self.astype(dtype)
        exact_lower, exact_upper = np.asarray(self.lower), np.asarray(self.upper)
        name, integer = jnp.dtype(dtype).name, np.array(self.integer)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.endless:
                exact_lower, exact_upper = horizon.bounds(exact_lower, exact_upper, dtype)
            lower, upper = _rounded_up(exact_lower, dtype), -_rounded_up(-exact_upper, dtype)
            # A fixed coordinate takes the nearest number, where the dtype lacks the number itself.
            nearest = (exact_lower == exact_upper) & (lower > upper) & ~integer
            nearest &= abs(exact_lower) >= np.finfo(dtype).tiny
            lower, upper = (np.where(nearest, exact_lower.astype(dtype), x) for x in (lower, upper))
            most = np.iinfo(f"int{np.finfo(dtype).bits}").max
            self._refuse(
                {
                    f"the box is too wide for {name}": ~np.isfinite(upper - lower),
                    f"{name} has no number between them": np.where(integer, np.ceil(lower), lower)
                    > upper,
                    f"in {name}, an integer bound must be under {most:,}": (self.dim is None)
                    & integer
                    & (np.maximum(-lower, upper) >= most),
                }
            )
        return jax.tree.unflatten(jax.tree.structure(self), (lower + 0, upper + 0))

    def _attainable(self) -> tuple[Array, Array]:
        return _on(self.integer, jnp.ceil, self.lower), _on(self.integer, jnp.floor, self.upper)

    def straightened(self, flat: Array) -> Array:
        return _on(self.endless, partial(horizon.stretch, lower=self.lower, upper=self.upper), flat)

    def bent(self, straight: Array) -> Array:
        squeeze = partial(horizon.squeeze, lower=self.lower, upper=self.upper)
        return _on(self.endless, squeeze, straight)

    def _searched(self, x: Any) -> Array:
        """The user's units in those of the search."""
        return self.bent(_on(self.log, jnp.log, x))

    def _stretched(self, flat: Array) -> Array:
        """The units of the search in the user's."""
        return _on(self.log, jnp.exp, self.straightened(flat))

    def limits(self) -> tuple[Array, Array]:
        lower, upper = self._attainable()
        # Half a unit more at each end gives the first and last integer their full share.
        margin = 0.5 * ((upper > lower) & np.array(self.integer)).astype(lower.dtype)
        return self._searched(lower - margin), self._searched(upper + margin)

    def ranges(self) -> list[tuple[float, float]]:
        if checks.is_traced(self):
            return [(-math.inf, math.inf)]
        return [(float(np.min(self.lower)), float(np.max(self.upper)))]

    def extremes(self) -> np.ndarray:
        return np.array([self.lower, self.upper])

    def corners(self) -> list[list[Any]]:
        lower = np.where(self.integer, np.ceil(self.lower), self.lower)
        upper = np.where(self.integer, self.upper // 1, self.upper)
        return [[self.restore(lower)], [self.restore(upper)]]

    def is_at_horizon(self, flat: Array) -> Any:
        return bool(self.endless) and jnp.any(
            np.array(self.endless) & horizon.is_reached(flat, self.lower, self.upper)
        )

    def unpack(self, flat: Array) -> list[Array]:
        x = _on(self.integer, jnp.round, self._stretched(flat))
        if self.log or self.integer or self.endless:
            x = jnp.clip(x, *self._attainable())
        if self.dim is None:
            x = x[..., 0].astype(int) if self.integer else x[..., 0]
        return [self.as_tree(x)]

    def as_tree(self, flat: Array) -> Array:
        return flat.reshape(*flat.shape[:-1], *self.shape) if self.shape else flat

    def snapped(self, flat: Array) -> Array:
        return _on(
            self.integer, lambda flat: self._searched(self.values(flat).astype(flat.dtype)), flat
        )

    def slopes(self, flat: Array) -> Array | None:
        if not (self.log or self.endless):
            return None
        return jax.jvp(self._stretched, (flat,), (jnp.ones_like(flat),))[1]

    def real(self) -> np.ndarray:
        return ~np.broadcast_to(self.integer, self.size)

    def restore(self, values: np.ndarray) -> Any:
        if self.dim is None:
            return int(values[0]) if self.integer else float(values[0])
        return self.as_tree(values)  # type: ignore[arg-type]

    def restore_rows(self, values: np.ndarray) -> Any:
        if self.dim is None:
            return values[:, 0].astype(int if self.integer else values.dtype)
        return self.restore(values)

    def shaped(self, values: np.ndarray) -> Any:
        return values[0].item() if self.dim is None else self.as_tree(values)  # type: ignore[arg-type]

    def encode(self, x: Any) -> Array:
        points = as_rows(x, self._own_shape)
        if not checks.is_traced(points, self):
            outside = ~((points >= self.lower) & (points <= self.upper))
            if outside.any():
                row, i = np.argwhere(outside)[0]
                raise ValueError(
                    f"x0 is outside the box at coordinate {i}: {points[row, i]} is not in "
                    f"[{self.lower[i]}, {self.upper[i]}]."
                )
        return self._searched(jnp.asarray(points))

    def whole(self) -> np.ndarray:
        return np.broadcast_to(self.integer & ~np.logical_or(self.log, self.endless), self.size)


def _length(name: str, value: Any) -> int:
    return checks.integer(name, value, 1, 2**31 - 1)


def _as_array(value: Any, xp: Any) -> Any:
    try:
        return xp.asarray(value)
    except ValueError:  # ragged
        return np.asarray(None)


def _bounds(name: str, value: Any, missing: float, xp: Any) -> Any:
    if isinstance(value, list | tuple):
        value = [missing if bound is None else bound for bound in value]
    array = _as_array(missing if value is None else value, xp)
    if array.dtype == object and all(type(bound) in (int, float) for bound in array.flat):
        array = array.astype(float)  # Python integers beyond 64 bits, such as 10**20
    if array.size and array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a number or an array of them, got {value!r}.")
    return array.astype(float)


def _flags(name: str, value: Any) -> np.ndarray:
    array = _as_array(value, np)
    if array.dtype.kind not in "bfiu" or not np.isin(array, (0, 1)).all():
        raise TypeError(f"{name} must be true, false or an array of them, got {value!r}.")
    return array.astype(bool)


def _rounded_up(exact: np.ndarray, dtype: Any) -> np.ndarray:
    """The least numbers of `dtype` that are no less, but for denormals, which XLA reads as 0."""
    near, tiny = exact.astype(dtype), np.finfo(dtype).tiny
    near = np.where(near < exact, np.nextafter(near, np.inf), near)
    return np.where(abs(near) < tiny, tiny * (exact > 0), near).astype(dtype)


def _on(flags: Any, function: Any, x: Any) -> Array:
    """Apply `function` to the flagged coordinates, at no cost if there are none."""
    return jnp.where(np.array(flags), function(x), x) if flags else jnp.asarray(x)
