"""The hypervolume that each member of a front alone dominates, and selection by it.

The dominated region is cut into *cells*. In each, one member reaches furthest and another is the
runner-up, and what lies between the two belongs to the first alone. For two and three objectives
the cells are columns on the grid of the members' coordinates, and the result is exact. For more,
where that takes exponential time, they are cones around fixed rays from each member, as in
the R2-based approximation.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core import varying
from evojax_core.core.directions import rays
from evojax_core.core.dominance import least_before
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores, lexicographic_order, unsorted
from evojax_core.core.tree import take

_RAYS = 32  # from each member
_MOST_MEETINGS = 2**25  # of a ray and a rival; a large population gets fewer rays


class _Cells(NamedTuple):
    """Of n members. The index n stands for none."""

    owner: Array
    runner_up: Array
    volume: Array

    def totals(self, n: int) -> Array:
        empty = jnp.zeros(n + 1, self.volume.dtype)
        return empty.at[self.owner].add(self.volume, mode="promise_in_bounds")[:n]


def contributions(values: Array, counted: Array, reference: Array) -> Array:
    """How much hypervolume the `counted` rows of `values` would lose without each of them."""
    order, cells_of = _partition(values, counted, reference)
    return unsorted(cells_of(take(counted, order)).totals(len(values)), order)


def thinned(values: Array, counted: Array, reference: Array, surplus: Any) -> Array:
    """`counted` after the row that contributes least has been dropped, `surplus` times over.

    Dropping a row only raises the contributions of those with which it shares a cell. So one that
    is among the `surplus` least, and less than all those neighbours, is sure to go. Each round
    drops all such rows, which gives the same set as dropping them one by one.
    """
    n, (order, cells_of) = len(values), _partition(values, counted, reference)

    def drop_some(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        alive, surplus = carry
        cells = cells_of(alive)
        place = Scores(jnp.where(alive, cells.totals(n), jnp.inf)).ranks()
        first, second = (take(jnp.append(place, n), each) for each in cells[:2])
        later = materialize(jnp.where(first > second, cells.owner, cells.runner_up))
        must_wait = jnp.zeros(n + 1, bool).at[later].set(True, mode="promise_in_bounds")
        is_dropped = (place < surplus) & ~must_wait[:n]
        return alive & ~is_dropped, surplus - jnp.sum(is_dropped, dtype=jnp.int32)

    start = take(counted, order), jnp.asarray(surplus, jnp.int32)
    return unsorted(varying.while_loop(lambda carry: carry[1] > 0, drop_some, start)[0], order)


def _partition(
    values: Array, counted: Array, reference: Array
) -> tuple[Array, Callable[[Array], _Cells]]:
    """An order of the rows, and a function from which of them are alive, in it, to their cells."""
    values = jnp.where(counted[:, None], jnp.minimum(values, reference), reference)
    if values.shape[1] > 3:
        return jnp.arange(len(values), dtype=jnp.int32), _cones(values, reference)
    order = lexicographic_order(values[:, 0])
    return order, _columns(materialize(take(values, order)), reference)


def _columns(values: Array, reference: Array) -> Callable[[Array], _Cells]:
    """For rows that are sorted by the first objective, along which the columns stand."""
    n, across = len(values), lexicographic_order(values[:, 1])
    index, sides = jnp.arange(n, dtype=jnp.int32), take(values, across)
    is_below, area = jnp.ones((1, 1), bool), jnp.diff(sides[:, 1], append=reference[1:2])[:, None]
    if values.shape[1] == 3:
        levels = take(values[:, 2], lexicographic_order(values[:, 2]))
        is_below = sides[:, 2:] <= levels
        area *= jnp.diff(levels, append=reference[2:])
    heights = jnp.append(values[:, 0], reference[0])

    def cells_of(alive: Array) -> _Cells:
        entering = jnp.where(
            take(alive, across)[:, None] & is_below, take(index, across)[:, None], n
        )
        before = least_before(entering, n)
        owner, runner_up = (
            jnp.minimum(entering, before),
            lax.cummin(jnp.maximum(entering, before), 0),
        )
        volume = area * (take(heights, runner_up) - take(heights, owner))
        return _Cells(owner.ravel(), runner_up.ravel(), volume.ravel())

    return cells_of


def _cones(values: Array, reference: Array) -> Callable[[Array], _Cells]:
    """A ray from a member ends where a rival dominates it too, or at the reference point."""
    n, objectives = values.shape
    slopes = 1 / rays(objectives, min(_RAYS, max(_MOST_MEETINGS // n**2, 1))).astype(values.dtype)
    meeting, limit = jnp.zeros((), values.dtype), jnp.full((), jnp.inf, values.dtype)
    for column, end, slope in zip(values.T, reference, slopes.T):
        meeting = jnp.maximum(meeting, (column - column[:, None])[:, None] * slope[:, None])
        limit = jnp.minimum(limit, (end - column)[:, None] * slope)
    meeting, index = materialize(meeting), jnp.arange(n, dtype=jnp.int32)  # (member, ray, rival)
    orthant = (math.pi / 4) ** (objectives / 2) / math.gamma(objectives / 2 + 1)  # of the unit ball

    def cells_of(alive: Array) -> _Cells:
        ends = jnp.where((alive & (index != index[:, None]))[:, None], meeting, jnp.inf)
        nearest = lax.argmin(ends, 2, jnp.int32)
        length = jnp.take_along_axis(ends, nearest[..., None], 2, mode="clip")[..., 0]
        owner = jnp.broadcast_to(jnp.where(alive, index, n)[:, None], length.shape)
        runner_up = jnp.where(alive[:, None] & (length < limit), nearest, n)
        volume = jnp.minimum(length, limit) ** objectives * (orthant / len(slopes))
        return _Cells(owner.ravel(), runner_up.ravel(), volume.ravel())

    return cells_of
