"""The space of one choice among listed options."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.settings import describe
from evojax_core.core.space import Space
from evojax_core.core.tree import static

MOST_OPTIONS = 100_000
NEEDS_HOST = (
    "a traced function can only be given numbers. Wrap the function with evojax_core.host(fn), "
    "which gets the option itself; or choose among indices, as Choice(range(n)), and branch with "
    "jax.lax.switch."
)


class _Options(tuple[Any, ...]):
    """They key the caches of programs, though an option may be a list or an array."""

    def __hash__(self) -> int:
        return len(self)

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, tuple) or len(self) != len(other):
            return False
        return all(type(a) is type(b) and _is_same(a, b) for a, b in zip(self, other))

    def __ne__(self, other: Any) -> bool:
        return not self == other


class Choice(Space):
    """One of `options`, which may be any objects. A `host` function receives the option itself.

    If they are all numbers, a traced function can receive them too, and the search takes close
    numbers to be alike. Otherwise their order means nothing, and datasets hold the option's index.
    """

    options: Any = static()

    def check(self) -> None:
        given = self.options
        if isinstance(given, str | bytes | Set | Mapping) or not isinstance(given, Iterable):
            why = " A set has no fixed order, so sort it." * isinstance(given, Set)
            raise TypeError(f"Choice needs a list of options, got {given!r}.{why}")
        if hasattr(given, "__len__") and len(given) > MOST_OPTIONS:  # type: ignore[arg-type]
            raise ValueError(f"Choice takes up to {MOST_OPTIONS:,} options. Use an integer Box.")
        is_vector = getattr(given, "ndim", 0) == 1
        options = np.asarray(given).tolist() if is_vector else list(given)
        if not options:
            raise ValueError("Choice needs at least one option.")
        plain = Counter((type(o), o) for o in options if isinstance(o, str | Real))
        for option in (option for (_, option), times in plain.items() if times > 1):
            raise ValueError(f"Choice has the option {option!r} twice.")
        self._set(options=_Options(sorted(options) if _are_numbers(options) else options))

    @property
    def is_numeric(self) -> bool:
        return _are_numbers(self.options)

    @property
    def _numbers(self) -> np.ndarray:
        """What stands for each option in an array."""
        if not self.is_numeric:
            return np.arange(len(self.options))
        return np.array([np.asarray(option).item() for option in self.options])

    def numbers(self, dtype: Any) -> np.ndarray:
        """Those as a search in `dtype` has them."""
        return self._numbers.astype(dtype) if self._numbers.dtype.kind == "f" else self._numbers

    @property
    def size(self) -> int:
        return 1

    def rounded(self, dtype: Any) -> Self:
        given, name = self._numbers, jnp.dtype(dtype).name
        with np.errstate(over="ignore"):
            rounded = given.astype(dtype)
        is_lost = (np.diff(rounded) == 0).any() or (np.isinf(rounded) != np.isinf(given)).any()
        if is_lost or (
            given.dtype.kind == "i" and abs(rounded).max() >= 2 ** (8 * rounded.itemsize - 1)
        ):
            raise ValueError(f"{name} cannot keep the options of {self!r}. Use float64.")
        return self

    def limits(self) -> tuple[Array, Array]:
        # Half a unit more at each end gives the first and last option their full share.
        margin = 0.5 * (len(self.options) > 1)
        return jnp.array([-margin]), jnp.array([len(self.options) - 1 + margin])

    def ranges(self) -> list[tuple[float, float]]:
        return [(float(self._numbers[0]), float(self._numbers[-1]))]

    def extremes(self) -> np.ndarray:
        return np.array(self.ranges()).T

    def corners(self) -> list[list[Any]]:
        return [[self._numbers[0]], [self._numbers[-1]]]

    def snapped(self, flat: Array) -> Array:
        return jnp.clip(jnp.round(flat), 0, len(self.options) - 1)

    def unpack(self, flat: Array) -> list[Array]:
        return [jnp.asarray(self.numbers(flat.dtype))[self.snapped(flat)[..., 0].astype(jnp.int32)]]

    def assemble(self, arrays: list[Any]) -> Any:
        (value,) = arrays
        if self.is_numeric and (isinstance(value, jax.Array) or np.ndim(value)):
            return value
        if checks.is_traced(value):
            raise TypeError(f"{self!r} has other options than numbers, but {NEEDS_HOST}")
        return self.options_at(np.asarray(value))

    def options_at(self, values: np.ndarray) -> Any:
        """The option that a number stands for, or an array of objects for an array of numbers."""
        options = np.fromiter(self.options, object, len(self.options))
        return options[self._nearest(values, np)]

    def _nearest(self, values: Any, xp: Any) -> Any:
        """The places of these numbers, which may have been rounded."""
        table = np.nan_to_num(self._numbers.astype(float))
        return xp.searchsorted(table[:-1] / 2 + table[1:] / 2, values.astype(float))

    def restore(self, values: np.ndarray) -> Any:
        return self.options_at(values[0])

    def restore_rows(self, values: np.ndarray) -> Any:
        options = self.options_at(values[:, 0])
        return np.array(options.tolist()) if self.is_numeric else options

    def values_of(self, x: Any) -> np.ndarray:
        return self._numbers[self._places(x)].astype(float)

    def shaped(self, values: np.ndarray) -> Any:
        return values[0].item()

    def encode(self, x: Any) -> Array:
        if checks.is_traced(x):
            return self._nearest(jnp.asarray(x), jnp).astype(float).reshape(-1, 1)
        return jnp.asarray(self._places(x), float)[:, None]

    def _places(self, x: Any) -> list[int]:
        """Of one option, or of each in a list."""

        def place(given: Any) -> int | None:
            equal = [i for i, option in enumerate(self.options) if _is_same(option, given)]
            return min(equal, key=lambda i: type(self.options[i]) is not type(given), default=None)

        is_several = isinstance(x, list | tuple) or np.ndim(x) == 1
        places = list(map(place, x)) if place(x) is None and is_several else [place(x)]
        if None in places or not places:
            raise ValueError(
                f"x0 has {x!r}, which is not among the options {list(self.options)}. "
                "An object must be the same one, or compare as equal."
            )
        return places  # type: ignore[return-value]

    def described_options(self) -> list[Any]:
        """Plain data for each option. An object is known by its `repr`, without its address."""
        texts = [re.sub(r" at 0x[0-9a-fA-F]+", "", repr(option)) for option in self.options]
        times = Counter(texts)
        return [
            describe(option)
            if isinstance(option, str | int | float | np.number | np.bool_ | None)
            else text + f" #{i}" * (times[text] > 1)
            for i, (option, text) in enumerate(zip(self.options, texts))
        ]

    def real(self) -> np.ndarray:
        return np.zeros(1, bool)

    def whole(self) -> np.ndarray:
        return np.ones(1, bool)

    def choices(self) -> dict[int, Choice]:
        return {0: self}


def _are_numbers(options: Any) -> bool:
    def is_number(option: Any) -> bool:
        if isinstance(option, int | np.integer | np.bool_):
            return abs(int(option)) <= 2**53
        return isinstance(option, float | np.floating) and not np.isnan(option)

    # 1 and 1.0 can mean different things to a function, but not in an array.
    return all(map(is_number, options)) and len(set(options)) == len(options)


def _is_same(a: Any, b: Any) -> bool:
    if a is b or any(getattr(each, "ndim", 0) for each in (a, b)):
        return a is b
    try:
        return bool(a == b)
    except ValueError:  # containers of arrays
        return False
