"""Neighbours of one string of bits or one order, a row for each, by moves of several kinds.

Most moves are short, and the chance of a longer one falls by a power law, so that no valley is too
wide to cross (Doerr, Le, Makhmara and Nguyen 2017). Some kinds draw on what earlier moves changed.
"""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.tree import Record, take

# For each kind of move on bits: how many ones it clears, how many zeros it sets, and how many of
# the loose bits it flips.
_MANY = 3
_PLAIN = ((1, 0), (0, 1), (1, 1), (2, 1), (1, 2), (_MANY, 1), (1, _MANY), (_MANY, _MANY))
_FLIPS = (*((*pair, 0) for pair in _PLAIN), (0, 0, 2), (0, 0, 3), (0, 0, 4))
# Each move on an order takes a stretch of any length, a short one, or one that ends at an item and
# at one of its former neighbours, which the move joins again.
_REVERSE, _SWAP, _SHIFT, _ROTATE = range(4)
_ANY, _SHORT, _REJOINING = range(3)
_FORMER = 8


class Flips(Record):
    """In a knapsack most items are clearly in or out. The loose ones have changed of late."""

    loose: Array  # the latest first

    kinds: ClassVar[int] = len(_FLIPS)

    @classmethod
    def of(cls, x: Array, rng: Rng) -> Self:
        return cls(rng.integers(len(x), max(len(x) // 5, 4)))

    def after(self, old: Array, new: Array) -> Self:
        """Once the string `old` has become `new`."""
        loose, has_changed = self.loose, old != new
        for place in (jnp.argmax(has_changed), len(old) - 1 - jnp.argmax(has_changed[::-1])):
            loose = _with_first(loose, place.astype(jnp.int32), True)
        return self.replace(loose=loose)

    def neighbours(self, x: Array, kinds: Array, rng: Rng) -> Array:
        """Ones and zeros are chosen apart, as a few ones among many zeros would seldom be hit."""
        is_one, n, wanted = x > 0.5, len(x), take(jnp.array(_FLIPS, jnp.int32), kinds)
        ones_so_far, place = jnp.cumsum(is_one, dtype=jnp.int32), jnp.arange(n, dtype=jnp.int32)
        ones = ones_so_far[-1]
        # The ones are numbered first, and then the zeros.
        number = jnp.where(is_one, ones_so_far - 1, ones + place - ones_so_far)
        sizes, wanted, loose = jnp.stack([ones, n - ones]), wanted[:, :2], wanted[:, 2:]
        wanted = jnp.where(sizes[::-1] == 0, jnp.maximum(wanted, 1), wanted) * (sizes > 0)
        first = rng.integers(jnp.maximum(sizes, 1), wanted.shape)
        second = first + 1 + rng.integers(jnp.maximum(sizes - 1, 1), wanted.shape)
        second = jnp.where(second >= sizes, second - sizes, second)
        offset = jnp.stack([0 * ones, ones])
        picks = [jnp.where(wanted > k, at + offset, -1) for k, at in enumerate((first, second))]
        recalled = take(number, take(self.loose, rng.integers(len(self.loose), (len(kinds), 4))))
        chosen = jnp.where(jnp.arange(4) < loose, recalled, jnp.hstack(picks))
        many = (2.0 * n) ** (rng.uniform(wanted.shape) ** 2)
        rates = jnp.where(wanted == _MANY, jnp.minimum(many / jnp.maximum(sizes, 1), 1), 0)
        number, chosen, rates = materialize((number, chosen, rates))
        flips = rng.bernoulli(jnp.where(is_one, rates[:, :1], rates[:, 1:]), (len(kinds), n))
        for column in range(4):
            flips |= number == chosen[:, column, None]
        return (is_one ^ flips).astype(x.dtype)


class Reorderings(Record):
    """In a tour the former neighbours of a city are close to it, which no black box would tell."""

    places: Array  # of each item
    former: Array  # for each item, the neighbours that it has lost, the latest first

    kinds: ClassVar[int] = 4 * 3

    @classmethod
    def of(cls, x: Array, rng: Rng) -> Self:
        return cls(_places(x), rng.integers(len(x), (len(x), _FORMER)))

    def after(self, old: Array, new: Array) -> Self:
        """Once the order `old` has become `new`."""
        places, former = _places(new), self.former
        now = [take(jnp.roll(new, side), places) for side in (1, -1)]
        for side in (1, -1):
            before = take(jnp.roll(old, side), self.places)
            is_lost = (before != now[0]) & (before != now[1])
            former = _with_first(former, before.astype(jnp.int32), is_lost[:, None])
        return self.replace(places=places, former=former)

    def neighbours(self, x: Array, kinds: Array, rng: Rng) -> Array:
        """A stretch is reversed, has its ends swapped, or has a block moved from end to end."""
        n, shape, (reach, move) = len(x), (len(kinds), 1), jnp.divmod(kinds[:, None], 4)
        is_forward, is_turned = rng.bernoulli(0.5, (2, *shape))
        item = rng.integers(n, shape)
        a, near = take(self.places, item), (n ** rng.uniform(shape) ** 2).astype(jnp.int32)
        b = a + jnp.where(reach == _SHORT, jnp.minimum(near, n - 1), rng.integers(n - 1, shape) + 1)
        friend = take(self.former.ravel(), item * _FORMER + rng.integers(_FORMER, shape))
        rejoins = (reach == _REJOINING) & (abs(take(self.places, friend) - a) > 1)
        b = jnp.where(rejoins, take(self.places, friend), jnp.where(b >= n, b - n, b))
        is_trimmed = rejoins & (is_turned | (move <= _SWAP))
        first = jnp.minimum(a, b) + (is_trimmed & ~is_forward)
        last = jnp.maximum(a, b) - (is_trimmed & is_forward)
        length = last - first + 1
        few = jnp.minimum((4 * rng.uniform(shape) ** 2).astype(jnp.int32) + 1, length - 1)
        block = jnp.where(move == _SHIFT, few, rng.integers(length - 1, shape) + 1)

        # The new stretch has a head that comes from its old end, and a tail from its old beginning.
        head = jnp.where(is_forward, length - block, block)
        head = jnp.where(move == _REVERSE, length, jnp.where(move == _SWAP, 1, head))
        tail_begins = jnp.where(move == _SWAP, last, first + head)
        parts = [
            (first, first + head, (move == _REVERSE) | (is_turned & ~is_forward), length - head),
            (tail_begins, last + 1, (move == _SWAP) | (is_turned & is_forward), -head),
        ]
        source = place = jnp.arange(n, dtype=jnp.int32)
        mirror, parts = materialize((first + last, parts))
        for begins, ends, is_mirrored, shift in parts:
            moved = jnp.where(is_mirrored, mirror - place, place + shift)
            source = jnp.where((place >= begins) & (place < ends), moved, source)
        return take(x, source)


def _with_first(lists: Array, items: Array, mask: Array | bool) -> Array:
    """Each list with its item moved to the front. If that is new to it, the last one drops out."""
    is_item = lists == items[..., None]
    is_pushed = (jnp.cumsum(is_item, axis=-1) == is_item) & mask
    return jnp.where(is_pushed, jnp.concatenate([items[..., None], lists[..., :-1]], -1), lists)


def _places(x: Array) -> Array:
    index = jnp.arange(len(x), dtype=jnp.int32)
    return index.at[x.astype(jnp.int32)].set(index, unique_indices=True, mode="promise_in_bounds")
