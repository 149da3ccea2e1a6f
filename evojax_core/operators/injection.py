"""Learning from candidates that someone else has moved (Hansen 2011, arXiv 1110.4181)."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.tree import select

_FURTHEST = 5.0  # standard deviations in one coordinate


def injected(
    z: Array, own_steps: Array, steps: Array, edited: Any, draws_of: Callable[[Array], Array]
) -> Array:
    """The draws `z`, with those that would have given `steps` in the `edited` coordinates.

    A new draw is cut to a size that a normal one could have had. Otherwise a single far point would
    throw the mean and blow up the spread.
    """
    n, edited = z.shape[1], jnp.broadcast_to(edited, z.shape)
    new = jnp.nan_to_num(draws_of(jnp.where(edited, steps, own_steps)))
    longest = math.sqrt(n) + 2 * n / (n + 2)
    new *= jnp.minimum(longest / jnp.linalg.norm(new, axis=1, keepdims=True), 1)
    return select(edited.any(axis=1), jnp.clip(new, -_FURTHEST, _FURTHEST), z)
