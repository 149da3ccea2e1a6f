"""Checks on what users give, with messages that name the cause."""

import difflib
import inspect
import math
import numbers
from annotationlib import Format
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def one_of(what: str, value: Any, options: Iterable[str]) -> str:
    """Return `value` if it is among `options`; otherwise name them, and the nearest."""
    options = list(options)
    if isinstance(value, str) and value in options:
        return value
    by_lowercase = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(str(value).lower(), by_lowercase, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint} Allowed: {', '.join(options) or 'none'}.")


def interval(low: float, high: float, open_low: bool = False) -> str:
    left = "(" if open_low or low == -math.inf else "["
    return f"{left}{low:g}, {high:g}{')' if high == math.inf else ']'}"


def real(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, open_low: bool = False
) -> Any:
    """A finite number in an interval, as a Python float so that it keeps all its digits."""
    if isinstance(value, jax.core.Tracer):
        return value
    array = np.asarray(value) if isinstance(value, numbers.Real | np.ndarray | jax.Array) else None
    if array is None or array.dtype.kind not in "fiu" or array.ndim:
        raise TypeError(
            f"{name} must be a number in {interval(low, high, open_low)}, got {value!r}."
        )
    number = float(array)
    if not (math.isfinite(number) and low <= number <= high) or (open_low and number == low):
        raise ValueError(f"{name} must be in {interval(low, high, open_low)}, got {value!r}.")
    return number


def integer(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    """A whole number in a range. `1e5` is accepted, as people write budgets that way."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} fixes the shape of the program, so it cannot be traced.")
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    whole = int(value)  # type: ignore[call-overload]
    if whole < low:
        raise ValueError(f"{name} must be at least {low}, got {value!r}.")
    if whole > high:
        raise ValueError(f"{name} must be at most {high:,}, got {value!r}.")
    return whole


def signature_of(fn: Any, follow_wrapped: bool = True) -> inspect.Signature:
    """Also if its annotations name what is imported only for type checking."""
    return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def signature_mismatch(fn: Any, arguments: int) -> str | None:
    """Why `fn` cannot take so many positional arguments, or None if it can or does not tell."""
    try:
        signature = signature_of(fn, follow_wrapped=not inspect.isfunction(fn))
    except TypeError, ValueError:
        return None
    try:
        signature.bind(*range(arguments))
    except TypeError as error:
        return f"it takes ({', '.join(signature.parameters)}): {error}"
    return None


def boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be true or false, got {value!r}.")
    return bool(value)
