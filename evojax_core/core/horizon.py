"""Infinite bounds, searched as a finite interval.

Such a coordinate is `x = unit * sinh(4 artanh(u))` for `u` within (-1, 1). Half of that interval
lies within four units of zero, and its ends reach out by orders of magnitude as far as the dtype
can tell values of `u` apart. That limit is the *horizon*.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def _distance(dtype: Any) -> float:
    return 1e15 if dtype == np.float64 else 1e9


def _unit(lower: Any, upper: Any, xp: Any) -> Any:
    """1, or the size of the finite bound if that keeps the coordinate further from zero."""
    return xp.maximum(abs(xp.clip(0, lower, upper)), 1)


def bounds(lower: np.ndarray, upper: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The bounds, with a coordinate that has an infinite one kept within the horizon."""
    far = np.where(np.isinf(upper - lower), _distance(dtype) * _unit(lower, upper, np), np.inf)
    return np.maximum(lower, -far), np.minimum(upper, far)


def squeeze(x: Array, lower: Any, upper: Any) -> Array:
    return jnp.tanh(jnp.arcsinh(x / _unit(lower, upper, jnp)) / 4)


def stretch(u: Array, lower: Any, upper: Any) -> Array:
    return _unit(lower, upper, jnp) * 4 * u * (1 + u * u) / ((1 - u) * (1 + u)) ** 2


def is_reached(u: Array, lower: Any, upper: Any) -> Array:
    return abs(stretch(u, lower, upper)) > _distance(u.dtype) * _unit(lower, upper, jnp) / 2
