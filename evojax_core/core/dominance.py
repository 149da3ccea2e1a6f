"""Non-dominated sorting: the ranking of candidates that have several objectives."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core import varying
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores, lexicographic_order, places, unsorted
from evojax_core.core.tree import take

_WORD = 32  # rivals in one word of the table of who dominates whom


def fronts(scores: Scores, needed: Any = None) -> Array:
    """Each feasible member's front: 0 if none dominates it, 1 if only those do, and so on.

    A member counts as dominated by an earlier one with the same values. Otherwise the copies of a
    few points could fill a population.

    Args:
        scores: Those of n members, with `values`.
        needed: Sorting ends once so many members have a front.

    Returns:
        The fronts. A feasible member that was not needed gets n, and any other n + 1.
    """
    values = scores.values
    assert values is not None
    # In this order, only an earlier member can dominate.
    order = lexicographic_order(*values.T)
    columns = [materialize(take(column, order)) for column in values.T]
    undominated = _by_records(columns[1]) if len(columns) == 2 else _by_table(columns)
    return unsorted(_peeled(undominated, take(scores.feasible, order), needed), order)


def _peeled(undominated: Callable[[Array], Array], waiting: Array, needed: Any) -> Array:
    """Take away the undominated members, again and again."""
    n, total = len(waiting), jnp.sum(waiting, dtype=jnp.int32)
    spare = 0 if needed is None else jnp.maximum(total - needed, 0)

    def peel(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        front, number, _ = carry
        front = jnp.where((front == n) & undominated(front == n), number, front)
        return front, number + 1, jnp.sum(front == n, dtype=jnp.int32)

    start = jnp.where(waiting, jnp.int32(n), n + 1), jnp.int32(0), total
    return varying.while_loop(lambda carry: carry[2] > spare, peel, start)[0]


def _by_records(second: Array) -> Callable[[Array], Array]:
    """With two objectives, a member is undominated if it sets a record in the second."""

    def undominated(waiting: Array) -> Array:
        return second < least_before(jnp.where(waiting, second, jnp.inf), jnp.inf)

    return undominated


def least_before(items: Array, most: Any) -> Array:
    """Along the first axis, the least of the earlier items. The first gets `most`."""
    return jnp.concatenate([jnp.full_like(items[:1], most), lax.cummin(items, 0)[:-1]])


def _by_table(columns: list[Array]) -> Callable[[Array], Array]:
    """A bit for each pair of members, so that 20,000 of them take 50 MB."""
    n, bit = len(columns[0]), jnp.uint32(1) << jnp.arange(_WORD, dtype=jnp.uint32)

    def in_words(column: Array) -> Array:
        return jnp.pad(column, (0, -n % _WORD)).reshape(-1, _WORD)

    def packed(flags: Array) -> Array:
        return lax.reduce(jnp.where(flags, bit, 0), jnp.uint32(0), lax.bitwise_or, [flags.ndim - 1])

    dominates = jnp.bool(True)
    # Places are half as wide as float64 values, and among equal values the earlier comes first.
    # Those of the first column are just the indices, but XLA would keep all their pairs in memory.
    for place in map(materialize, map(places, columns)):
        dominates &= materialize(in_words(place)) < place[:, None, None]
    table = materialize(packed(dominates))

    def undominated(waiting: Array) -> Array:
        rivals = table & materialize(packed(in_words(waiting)))
        return lax.reduce(rivals, jnp.uint32(0), lax.bitwise_or, [1]) == 0

    return undominated


def ranked(scores: Scores, front: Array, merit: Array) -> Array:
    """Indices from best to worst: by front, then by a lower `merit`, or by less violation."""
    behind = scores.value if scores.violation is None else scores.violation
    return lexicographic_order(front, jnp.where(scores.feasible, merit, behind))
