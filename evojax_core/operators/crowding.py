"""NSGA-II's measure of how alone a member is on its front."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import materialize
from evojax_core.core.ranking import lexicographic_order, unsorted
from evojax_core.core.tree import take

_ENDS = (1, 0), (0, 1)


def crowding_distance(values: Array, front: Array) -> Array:
    """The mean over the objectives of the gap between a member's two neighbours on its front.

    Each gap is a share of the front's range. It is infinite at either end, and 0 in an objective
    in which the front does not vary. `front` is from `dominance.fronts`, so has no copies.
    """
    objectives = values.shape[1]
    if objectives == 2:  # along a front one rises as the other falls, so they share their order
        return _gaps(values, front) / 2
    return sum(_gaps(values[:, i : i + 1], front) for i in range(objectives)) / objectives  # type: ignore[return-value]


def _gaps(values: Array, front: Array) -> Array:
    """Summed over the columns, in the order of the first."""
    order = lexicographic_order(front, values[:, 0])
    # Halves, since the difference of two finite values may overflow.
    half, front = materialize(take((values / 2, front), order))
    is_new = (front[1:] != front[:-1])[:, None]
    is_first, is_last = (jnp.pad(is_new, (ends, (0, 0)), constant_values=True) for ends in _ENDS)
    ends = jnp.where(is_last, half, 0) - jnp.where(is_first, half, 0)
    spans = jnp.zeros((len(half) + 2, half.shape[1]), half.dtype)
    span = take(spans.at[front].add(ends, mode="promise_in_bounds"), front)
    gaps = (jnp.roll(half, -1, axis=0) - jnp.roll(half, 1, axis=0)) / span
    gaps = jnp.where(span != 0, jnp.where(is_first | is_last, jnp.inf, gaps), 0)
    return unsorted(gaps.sum(axis=1), order)
