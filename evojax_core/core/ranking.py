"""The one order on candidates: less violation first, then a lower value; failures last."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.evaluation import Evaluation
from evojax_core.core.platform import by_platform, materialize, when
from evojax_core.core.tree import take

# Up to this many members, comparing all pairs beats XLA's sort.
_ALL_PAIRS_LIMIT = 192
# JAX keeps a trace for each function that it reduces with, so these are made only once.
_add_pairs, _least_of_pairs = partial(jax.tree.map, lax.add), partial(jax.tree.map, lax.min)


class Scores(Evaluation):
    """Evaluations that can be ranked: their values are to be minimised, and are never NaN."""

    @staticmethod
    def of(value: Array, violation: Array | None = None, active: Any = True) -> "Scores":
        return Scores.from_evaluation(Evaluation(value, violation), active)

    @staticmethod
    def from_evaluation(evaluation: Evaluation, active: Any = True) -> "Scores":
        """Scores in which padding, and every value that is not finite, is the worst possible."""
        value, violation = evaluation.value, evaluation.violation
        usable = jnp.isfinite(value) & active
        if violation is not None:
            violation = jnp.where(usable & ~jnp.isnan(violation), violation.clip(0), jnp.inf)
        ranked: dict[str, Any] = {
            "value": jnp.where(usable, value, jnp.inf),
            "violation": violation,
        }
        return Scores(**vars(evaluation) | ranked)

    @staticmethod
    def worst(shape: Any, dtype: Any, constrained: bool) -> "Scores":
        infinite = jnp.full(shape, jnp.inf, dtype)
        return Scores(infinite, infinite if constrained else None)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> "Scores":
        return jax.tree.map(lambda field: field[index], self)

    def only(self, mask: Array) -> "Scores":
        """These scores where `mask` holds, and the worst possible elsewhere."""
        return jax.tree.map(lambda field: jnp.where(mask, field, jnp.inf), self)

    @property
    def feasible(self) -> Array:
        """Finite, and within the constraints."""
        return self.value < jnp.inf if self.violation is None else self.violation == 0

    def beats(self, other: "Scores") -> Array:
        """Strictly better, element by element."""
        lower = self.value < other.value
        if self.violation is None or other.violation is None:
            return lower
        return jnp.where(self.violation == other.violation, lower, self.violation < other.violation)

    def no_worse(self, other: "Scores") -> Array:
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
        index = self._indices()
        if len(self) > _ALL_PAIRS_LIMIT:
            return _unsorted(index, self.order())
        ahead = self._ahead(on_a_tie=index[None] < index[:, None])
        return by_platform(
            ahead, cpu=lambda a: lax.min(*_row_sums(a, a)), wide=lambda a: a.sum(1, jnp.int32)
        )

    def centred_ranks(self) -> Array:
        """Ranks from -1/2 for the best to 1/2 for the worst. Ties share theirs."""
        if len(self) > _ALL_PAIRS_LIMIT:
            order, index = self.order(), self._indices()
            ranked = take(self, order)
            falls = ranked[:-1].beats(ranked[1:])
            first = lax.cummax(jnp.where(jnp.append(True, falls), index, 0))
            last = lax.cummin(jnp.where(jnp.append(falls, True), index, len(self)), reverse=True)
            doubled = _unsorted(first + last, order)
        else:
            doubled = lax.add(*_row_sums(self._ahead(False), self._ahead(True))) - 1
        return doubled.astype(self.value.dtype) / (2 * (len(self) - 1)) - 0.5

    def order(self) -> Array:
        """Indices from best to worst. Ties keep their order."""
        index = self._indices()
        if len(self) > _ALL_PAIRS_LIMIT:
            return by_platform(self, cpu=Scores._sorted_in_turn, wide=Scores._sorted)
        placed = self.ranks()[None] == index[:, None]
        holder, holders = _row_sums(placed.astype(jnp.int32) * index[None], placed)
        return holder * holders  # there is one holder of each place

    def _sorted(self) -> Array:
        keys = [_ordinal(key) for key in (self.violation, self.value) if key is not None]
        return lax.sort((*keys, self._indices()), num_keys=len(keys), is_stable=True)[-1]

    def _sorted_in_turn(self) -> Array:
        """A CPU sorts by one key three times as fast as by two, and often needs no second."""
        order, violation = Scores(self.value)._sorted(), self.violation
        if violation is None:
            return order

        def by_violation(order: Array) -> Array:
            return take(order, Scores(take(violation, order))._sorted())

        return when(jnp.any((violation > 0) & (self.value < jnp.inf)), by_violation, order)

    def _ahead(self, on_a_tie: Any) -> Array:
        """For each member, a row that says which rivals come before it."""
        ahead = on_a_tie
        for key in (self.value, self.violation):
            if key is not None:
                key = materialize(_ordinal(key))
                ahead = key[None] < key[:, None] + jnp.asarray(ahead, key.dtype)
        return ahead

    def _indices(self) -> Array:
        return jnp.arange(len(self), dtype=jnp.int32)


def _unsorted(items: Array, order: Array) -> Array:
    return jnp.zeros_like(items).at[order].set(items, unique_indices=True, mode="promise_in_bounds")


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
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)
