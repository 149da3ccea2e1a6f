"""The types of a search's numbers and counters."""

from typing import Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.space import Space
from evojax_core.core.unbounded import Unbounded

NO_LIMIT = 2**31 - 1


def search_dtype(dtype: Any, space: Space) -> np.dtype:
    """The dtype of a search outside the drivers' own scope: by default JAX's, or a model's."""
    if dtype is None:
        own = space.dtype if isinstance(space, Unbounded) else float
        return jax.dtypes.canonicalize_dtype(own)
    dtype = float_dtype(dtype)
    if dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError("dtype float64 needs JAX's x64 mode: use `with jax.enable_x64():`.")
    return dtype


def float_dtype(dtype: Any) -> np.dtype:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return np.dtype(checks.one_of("dtype", name, ["float32", "float64"]))


def limit(name: str, value: Any, low: int) -> Any:
    """A budget as a counter of JAX's integer type. None is the largest."""
    counter = jax.dtypes.canonicalize_dtype(int)
    if checks.is_traced(value):
        return value.astype(counter)
    most = np.iinfo(counter).max
    return np.asarray(most if value is None else checks.integer(name, value, low, most), counter)


def is_unlimited(max_evals: Any) -> Any:
    """A state that may leave 64-bit mode has the largest number of 32 bits, which survives that."""
    return (max_evals == np.iinfo(max_evals.dtype).max) | (max_evals == NO_LIMIT)
