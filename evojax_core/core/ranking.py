"""The one order on candidates: less violation first, then a lower value; failures last.

With several objectives a lower value is one that dominates, and `dominance` sorts by that.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core import varying
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.platform import by_platform, materialize, most_of_any_run, when
from evojax_core.core.tree import select, take

# Up to this many members, comparing all pairs beats XLA's sort.
_ALL_PAIRS_LIMIT = 192
# Up to this many, it does so on average while a population shrinks.
_COUNTING_LIMIT, _RIVALS_AT_ONCE = 2048, 8
# JAX keeps a trace for each function that it reduces with, so these are made only once.
_add_pairs, _least_of_pairs = partial(jax.tree.map, lax.add), partial(jax.tree.map, lax.min)


class Scores(Evaluation):
    """Evaluations that can be ranked: their values are to be minimised, and are never NaN."""

    @staticmethod
    def of(value: Array, violation: Array | None = None, active: Any = True) -> Scores:
        return Scores.from_evaluation(Evaluation(value, violation), active)

    @staticmethod
    def from_evaluation(evaluation: Evaluation, active: Any = True) -> Scores:
        """Scores in which padding, and every value that is not finite, is the worst possible."""
        value, violation = evaluation.value, evaluation.violation
        usable = jnp.isfinite(value) & active
        if violation is not None:
            violation = jnp.where(usable & ~jnp.isnan(violation), violation.clip(0), jnp.inf)
        ranked: dict[str, Any] = {
            "value": jnp.where(usable, value, jnp.inf),
            "violation": violation,
        }
        if evaluation.values is not None:
            ranked["values"] = jnp.where(usable[..., None], evaluation.values, jnp.inf)
        return Scores(**vars(evaluation) | ranked)

    @staticmethod
    def worst(shape: Any, dtype: Any, constrained: bool, objectives: int = 1) -> Scores:
        infinite = jnp.full(shape, jnp.inf, dtype)
        values = jnp.full((*infinite.shape, objectives), jnp.inf, dtype) if objectives > 1 else None
        return Scores(infinite, infinite if constrained else None, values=values)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> Scores:
        return jax.tree.map(lambda field: field[index], self)

    def only(self, mask: Array) -> Scores:
        """These scores where `mask` holds, and the worst possible elsewhere."""
        own = jax.tree.map(lambda key: jnp.where(mask, key, jnp.inf), self.replace(values=None))
        return (
            own if self.values is None else own.replace(values=select(mask, self.values, jnp.inf))
        )

    @property
    def feasible(self) -> Array:
        """Finite, and within the constraints."""
        return self.value < jnp.inf if self.violation is None else self.violation == 0

    def beats(self, other: Scores) -> Array:
        """Strictly better, element by element."""
        lower = self.value < other.value
        if self.values is not None and other.values is not None:
            lower = (self.values <= other.values).all(-1) & (self.values < other.values).any(-1)
        if self.violation is None or other.violation is None:
            return lower
        return jnp.where(self.violation == other.violation, lower, self.violation < other.violation)

    def no_worse(self, other: Scores) -> Array:
        return ~other.beats(self)

    def best(self) -> Array:
        """The index of the first best member."""
        value = self.value
        if self.violation is not None:
            value = jnp.where(self.violation == jnp.min(self.violation), value, jnp.inf)
        # Integers compare without the branches that floats need for NaN.
        return by_platform(_ordinal(value), cpu=_first_least, wide=_argmin)

    def ranks(self) -> Array:
        """Each member's place, from 0 for the best. Ties keep their order."""
        if len(self) > _ALL_PAIRS_LIMIT:
            return inverse(self.order())
        return _counted_ranks(self._keys)

    def ranks_of_first(self, count: Array) -> Array:
        """`ranks`, if only padding follows the first `count`. A CPU takes time in proportion."""
        if len(self) > _COUNTING_LIMIT:
            return self.ranks()
        return by_platform(self, count, cpu=_ranks_rival_by_rival, wide=lambda own, _: own.ranks())

    def centred_ranks(self) -> Array:
        """Ranks from -1/2 for the best to 1/2 for the worst. Ties share theirs."""
        if len(self) > _ALL_PAIRS_LIMIT:
            order, index = self.order(), self._indices()
            ranked = take(self, order)
            falls = ranked[:-1].beats(ranked[1:])
            first = lax.cummax(jnp.where(jnp.append(True, falls), index, 0))
            last = lax.cummin(jnp.where(jnp.append(falls, True), index, len(self)), reverse=True)
            doubled = unsorted(first + last, order)
        else:
            doubled = lax.add(*_row_sums(_ahead(self._keys, False), _ahead(self._keys, True))) - 1
        return doubled.astype(self.value.dtype) / (2 * (len(self) - 1)) - 0.5

    def order(self) -> Array:
        """Indices from best to worst. Ties keep their order."""
        if len(self) > _ALL_PAIRS_LIMIT:
            return by_platform(self, cpu=Scores._sorted_in_turn, wide=Scores._sorted)
        index = self._indices()
        placed = self.ranks()[None] == index[:, None]
        holder, holders = _row_sums(placed.astype(jnp.int32) * index[None], placed)
        return holder * holders  # there is one holder of each place

    @property
    def _keys(self) -> list[Array]:
        return [key for key in (self.violation, self.value) if key is not None]

    def _sorted(self) -> Array:
        return _sorted(self._keys)

    def _sorted_in_turn(self) -> Array:
        """A CPU sorts by one key three times as fast as by two, and often needs no second."""
        order, violation = Scores(self.value)._sorted(), self.violation
        if violation is None:
            return order

        def by_violation(order: Array) -> Array:
            return take(order, Scores(take(violation, order))._sorted())

        return when(jnp.any((violation > 0) & (self.value < jnp.inf)), by_violation, order)

    def _indices(self) -> Array:
        return jnp.arange(len(self), dtype=jnp.int32)


def lexicographic_order(*keys: Array) -> Array:
    """Indices that sort by the first of `keys`, then by the next. Ties keep their order."""
    if len(keys[0]) > 2 * _ALL_PAIRS_LIMIT:
        return by_platform(keys, cpu=_sorted_key_by_key, wide=_sorted)
    return inverse(_counted_ranks(keys))


def places(key: Array) -> Array:
    """Each item's place in `lexicographic_order`."""
    if len(key) > 2 * _ALL_PAIRS_LIMIT:
        return inverse(_sorted([key]))
    return _counted_ranks([key])


def _sorted(keys: Sequence[Array]) -> Array:
    index = jnp.arange(len(keys[0]), dtype=jnp.int32)
    return lax.sort((*map(_ordinal, keys), index), num_keys=len(keys), is_stable=True)[-1]


def _sorted_key_by_key(keys: Sequence[Array]) -> Array:
    """From the last key to the first: see `Scores._sorted_in_turn`."""
    order = _sorted(keys[-1:])
    for key in reversed(keys[:-1]):
        order = take(order, _sorted([take(key, order)]))
    return order


def _counted_ranks(keys: Sequence[Array]) -> Array:
    index = jnp.arange(len(keys[0]), dtype=jnp.int32)
    ahead = _ahead(keys, on_a_tie=index[None] < index[:, None])
    return by_platform(
        ahead, cpu=lambda a: lax.min(*_row_sums(a, a)), wide=lambda a: a.sum(1, jnp.int32)
    )


def _ranks_rival_by_rival(scores: Scores, count: Array) -> Array:
    spare = -len(scores) % _RIVALS_AT_ONCE
    keys = [_ordinal(jnp.pad(key, (0, spare), constant_values=jnp.inf)) for key in scores._keys]
    keys, index = materialize(keys), lax.iota(keys[0].dtype, len(keys[0]))

    def add_rivals(turn: Array, ranks: Array) -> Array:
        first = turn * _RIVALS_AT_ONCE
        rivals = materialize([lax.dynamic_slice(key, [first], [_RIVALS_AT_ONCE]) for key in keys])
        for i in range(_RIVALS_AT_ONCE):
            ahead = first + i < index
            for own, rival in zip(keys[::-1], rivals[::-1]):
                ahead = _comes_before(rival[i], own, on_a_tie=ahead)
            ranks += ahead.astype(ranks.dtype)
        return ranks

    turns = -(-most_of_any_run(count) // _RIVALS_AT_ONCE)
    ranks = varying.fori_loop(0, turns, add_rivals, jnp.zeros_like(index))
    return jnp.where(index < count, ranks, index)[: len(scores)].astype(jnp.int32)


def _ahead(keys: Sequence[Array], on_a_tie: Any) -> Array:
    """For each member, a row that says which rivals come before it."""
    ahead = on_a_tie
    for key in reversed(keys):
        key = materialize(_ordinal(key))
        ahead = _comes_before(key[None], key[:, None], on_a_tie=ahead)
    return ahead


def _comes_before(rival: Array, own: Array, on_a_tie: Any) -> Array:
    """For integer keys, one comparison does for both < and <=."""
    return rival < own + jnp.asarray(on_a_tie, own.dtype)


def unsorted(items: Array, order: Array) -> Array:
    """The inverse of taking the rows `order`."""
    return (
        jnp.zeros_like(items)
        .at[order]
        .set(items, unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False)
    )


def inverse(permutation: Array) -> Array:
    """It turns ranks into an order, and back."""
    return unsorted(jnp.arange(len(permutation), dtype=jnp.int32), permutation)


def _row_sums(a: Array, b: Array) -> tuple[Array, Array]:
    """XLA's CPU backend turns a lone sum into a slow reduce-window, but leaves a pair alone."""
    zeros, operands = (jnp.int32(0),) * 2, (a.astype(jnp.int32), b.astype(jnp.int32))
    return materialize(lax.reduce(operands, zeros, _add_pairs, [1]))


def _argmin(keys: Array) -> Array:
    return lax.argmin(keys, 0, jnp.int32)


def _first_least(keys: Array) -> Array:
    """A CPU vectorises two minima, but not `argmin`."""
    keys = materialize(keys)
    return _least(jnp.where(keys == _least(keys), lax.iota(jnp.int32, len(keys)), len(keys)))


def _least(keys: Array) -> Array:
    """The minimum, taken twice in one reduction: see `_row_sums`."""
    most = (jnp.array(jnp.iinfo(keys.dtype).max, keys.dtype),) * 2
    return materialize(lax.min(*lax.reduce((keys, keys), most, _least_of_pairs, [0])))


def _ordinal(x: Array) -> Array:
    """Integers in the same order as the floats `x`, with -0 equal to 0."""
    if x.dtype.kind == "i":
        return x
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)
