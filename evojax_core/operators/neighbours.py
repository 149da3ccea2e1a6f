"""Neighbours of one string of bits or one order, a row for each, by moves of several kinds.

Most moves are short, and the chance of a longer one falls by a power law, so that no valley is too
wide to cross (Doerr, Le, Makhmara and Nguyen 2017).
"""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.tree import take

# For each kind of move on bits, how many ones it clears and how many zeros it sets. 3 is "many".
_FLIPS = ((1, 0), (0, 1), (1, 1), (2, 1), (1, 2), (2, 2), (3, 1), (1, 3), (3, 3))
# Each move on an order takes a stretch of any length, or with the next four kinds a short one.
_REVERSE, _SWAP, _SHIFT, _ROTATE = range(4)
KINDS = {"bits": len(_FLIPS), "permutation": 8}


def flipped(x: Array, kinds: Array, rng: Rng) -> Array:
    """Ones and zeros are chosen apart, since a few ones among many zeros would seldom be hit."""
    is_one, n = x > 0.5, len(x)
    ones_so_far = jnp.cumsum(is_one, dtype=jnp.int32)
    ones = ones_so_far[-1]
    # The ones are numbered first, and then the zeros.
    number = jnp.where(is_one, ones_so_far - 1, ones + jnp.arange(n, dtype=jnp.int32) - ones_so_far)
    sizes, wanted = jnp.stack([ones, n - ones]), take(jnp.array(_FLIPS, jnp.int32), kinds)
    wanted = jnp.where(sizes[::-1] == 0, jnp.maximum(wanted, 1), wanted) * (sizes > 0)
    first = rng.integers(jnp.maximum(sizes, 1), wanted.shape)
    second = first + 1 + rng.integers(jnp.maximum(sizes - 1, 1), wanted.shape)
    second = jnp.where(second >= sizes, second - sizes, second)
    offset = jnp.stack([0 * ones, ones])
    picks = [jnp.where(wanted > k, place + offset, -1) for k, place in enumerate((first, second))]
    many = (2.0 * n) ** (rng.uniform(wanted.shape) ** 2)
    rates = jnp.where(wanted > 2, jnp.minimum(many / jnp.maximum(sizes, 1), 1), 0)
    number, chosen, rates = materialize((number, jnp.hstack(picks), rates))
    flips = rng.bernoulli(jnp.where(is_one, rates[:, :1], rates[:, 1:]), (len(kinds), n))
    for column in range(4):
        flips |= number == chosen[:, column, None]
    return (is_one ^ flips).astype(x.dtype)


def reordered(x: Array, kinds: Array, rng: Rng) -> Array:
    """A stretch is reversed, has its ends swapped, or has a block moved from one end to the other."""
    n, shape, move = len(x), (len(kinds), 1), kinds[:, None] % 4
    a = rng.integers(n, shape)
    far, near = rng.integers(n - 1, shape) + 1, (n ** rng.uniform(shape) ** 2).astype(jnp.int32)
    b = a + jnp.where(kinds[:, None] < 4, far, jnp.minimum(near, n - 1))
    b = jnp.where(b >= n, b - n, b)
    first, last = jnp.minimum(a, b), jnp.maximum(a, b)
    length = last - first + 1
    few = jnp.minimum((4 * rng.uniform(shape) ** 2).astype(jnp.int32) + 1, length - 1)
    block = jnp.where(move == _SHIFT, few, rng.integers(length - 1, shape) + 1)
    is_forward, is_turned = rng.bernoulli(0.5, (2, *shape))

    # In the new stretch, a head comes from its old end and a tail from its old beginning. Each is
    # read from an origin, forwards or backwards.
    head = jnp.where(is_forward, length - block, block)
    head = jnp.where(move == _REVERSE, length, jnp.where(move == _SWAP, 1, head))
    split = first + head
    is_head_turned = (move == _REVERSE) | (is_turned & ~is_forward)
    head_origin = jnp.where(is_head_turned, first + last, length - head)
    is_tail_turned = (move == _SWAP) | (is_turned & is_forward)
    tail_origin = jnp.where(is_tail_turned, first + last, -head)
    tail_from = jnp.where(move == _SWAP, last, split)
    first, last, split, tail_from, head_origin, tail_origin, head_sign, tail_sign = materialize(
        (
            first,
            last,
            split,
            tail_from,
            head_origin,
            tail_origin,
            *(1 - 2 * t.astype(jnp.int32) for t in (is_head_turned, is_tail_turned)),
        )
    )
    place = jnp.arange(n, dtype=jnp.int32)
    source = jnp.where((place >= first) & (place < split), head_origin + head_sign * place, place)
    is_in_tail = (place >= tail_from) & (place <= last)
    return take(x, jnp.where(is_in_tail, tail_origin + tail_sign * place, source))
