"""Keeps NumPy data usable both inside and outside a scope of 64-bit mode.

JAX remembers its conversion of each NumPy array for as long as any trace holds the result, but
not the mode in which it was made. So a function that the user has jitted gives a driver data
rounded to float32, and a function that a driver has traced later fails in the user's own hands.
Where JAX has this fault, its conversion is replaced by one that differs only in remembering the
mode. The alternative, `jax.clear_caches`, would make users compile all their functions again.
"""

import functools
import weakref
from typing import Any

import jax
import numpy as np
from jax.interpreters import xla


def _constant(data: np.ndarray, x64: bool) -> Any:
    """What a trace holds in the place of `data`."""
    with jax.enable_x64(x64):
        return jax.make_jaxpr(lambda: data)().consts[0]


@functools.cache
def keep_modes_apart() -> None:
    data = np.zeros(2)
    held = _constant(data, x64=False)
    if _constant(data, x64=True).dtype == np.float64:
        return
    typed_array = type(held)
    converted: weakref.WeakValueDictionary[tuple[int, bool], Any] = weakref.WeakValueDictionary()

    def convert(array: np.ndarray) -> Any:
        key = id(array), jax.enable_x64.value
        typed = converted.get(key)
        if typed is None:
            typed = converted[key] = typed_array(
                np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
            )
            # Another array may take the id of one that has gone.
            forgetting = weakref.finalize(array, converted.pop, key, None)
            weakref.finalize(typed, forgetting.detach)
        return typed

    xla.canonicalize_dtype_handlers[np.ndarray] = convert
