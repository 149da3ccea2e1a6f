"""NSGA-II's measure of how alone a member is on its front."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import materialize
from evojax_core.core.ranking import lexicographic_order, unsorted
from evojax_core.core.tree import take


def crowding_distance(values: Array, front: Array) -> Array:
    """The mean over the objectives of the gap between a member's two neighbours on its front.

    Each gap is a share of the front's range. It is infinite at either end, and 0 in an objective
    in which the front does not vary. `front` is that of `dominance.fronts`.
    """
    return sum(_gaps(column, front) for column in values.T) / values.shape[1]  # type: ignore[return-value]


def _gaps(column: Array, front: Array) -> Array:
    order = lexicographic_order(front, column)
    # Halves, since the difference of two finite values may overflow.
    half, front = materialize(take((column / 2, front), order))
    is_new = front[1:] != front[:-1]
    is_end = jnp.append(True, is_new) | jnp.append(is_new, True)
    ends = jnp.where(jnp.append(is_new, True), half, 0) - jnp.where(
        jnp.append(True, is_new), half, 0
    )
    span = take(jnp.zeros(len(half) + 2, half.dtype).at[front].add(ends), front)
    gaps = jnp.where(is_end, jnp.inf, jnp.roll(half, -1) - jnp.roll(half, 1))
    return unsorted(jnp.where(span > 0, gaps / span, 0), order)
