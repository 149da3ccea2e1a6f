"""The parts of differential evolution: donors, the p-best draw and the two crossover masks."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import take


def distinct_donors(rows: int, pools: Sequence[Any], rng: Rng) -> list[Array]:
    """For each row, an index below each of `pools`: all different, and none the row's own.

    Each is drawn from the number of indices left, then shifted past those that are taken.
    `pools` must not decrease.
    """
    taken = [jnp.arange(rows, dtype=jnp.int32)]  # kept in ascending order
    donors = []
    for pool in pools:
        donor = rng.integers(pool - len(taken), rows)
        for index in taken:
            donor += (donor >= index).astype(donor.dtype)
        donors.append(materialize(donor))
        larger = donors[-1]
        for place, index in enumerate(taken):
            taken[place], larger = jnp.minimum(index, larger), jnp.maximum(index, larger)
        taken.append(larger)
    return donors


def independent_donors(rows: int, pools: Sequence[Any], rng: Rng) -> list[Array]:
    """Uniform draws, which may repeat and may be the row's own."""
    return [materialize(rng.integers(pool, rows)) for pool in pools]


def pbest(scores: Scores, among: Any, rng: Rng) -> Array:
    """For each member, a random one of the best `among`."""
    return materialize(take(scores.order(), rng.integers(among, len(scores))))


def binomial(shape: tuple[int, ...], CR: Any, rng: Rng, is_due: Any = True) -> Array:
    """Each coordinate with probability `CR`, and one always; or none, unless crossover `is_due`."""
    rows, dim = shape
    place = jnp.where(is_due, rng.integers(dim, rows), -1)
    always = jnp.arange(dim, dtype=jnp.int32)[None] == materialize(place)[:, None]
    return rng.bernoulli(jnp.where(is_due, CR, 0), shape, always)


def exponential(shape: tuple[int, ...], CR: Any, rng: Rng, is_due: Any = True) -> Array:
    """Consecutive coordinates from a random start, wrapping: k more with probability CR**k."""
    rows, dim = shape
    first, luck = materialize((rng.integers(dim, (rows, 1)), rng.uniform((rows, 1))))
    # The inverse of the geometric distribution stands for up to `dim` draws.
    more = jnp.where(CR < 1, jnp.log1p(-luck) / jnp.log(CR), dim)
    more = materialize(jnp.where(is_due, jnp.minimum(more, dim), -1).astype(jnp.int32))
    offset = jnp.arange(dim, dtype=jnp.int32)[None] - first
    return jnp.where(offset < 0, offset + dim, offset) <= more


DONORS = {"distinct": distinct_donors, "independent": independent_donors}
MASKS = {"bin": binomial, "exp": exponential}
