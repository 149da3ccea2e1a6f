"""Selection: `selection(scores, n, rng)` gives the indices of `n` members.

Tournaments and the other draws pick with replacement.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Settings, count, number, positive
from evojax_core.core.tree import select, take


def best(scores: Scores, n: int, rng: Rng) -> Array:
    """The best `n`, each once."""
    return scores.best()[None] if n == 1 else scores.order()[:n]


class Tournament(Settings):
    """The best of `size` random members."""

    size: int = count(3)

    def __call__(self, scores: Scores, n: int, rng: Rng, among: Any = None) -> Array:
        """With `among`, only so many leading members take part."""
        among = len(scores) if among is None else among
        winner = rng.integers(among, n)
        leading = take(scores, winner)
        for _ in range(self.size - 1):
            rival = rng.integers(among, n)
            theirs = take(scores, rival)
            winner, leading = select(theirs.beats(leading), (rival, theirs), (winner, leading))
        return materialize(winner)


class Truncation(Settings):
    """Uniform among the best `share` of the members."""

    share: float = positive(0.5, 1)

    def __call__(self, scores: Scores, n: int, rng: Rng) -> Array:
        among = jnp.maximum(jnp.round(self.share * len(scores)), 1)
        return materialize(take(scores.order(), rng.integers(among, n)))


class Rank(Settings):
    """Linear ranking: the best is picked `pressure` times as often as the average member."""

    pressure: float = number(2.0, 1, 2)

    def __call__(self, scores: Scores, n: int, rng: Rng) -> Array:
        place = scores.ranks().astype(scores.value.dtype) / max(len(scores) - 1, 1)
        return _in_proportion(self.pressure - 2 * (self.pressure - 1) * place, n, rng)


def roulette(scores: Scores, n: int, rng: Rng) -> Array:
    """In proportion to the lead over the worst feasible member, or in violation if none is."""
    cost, eligible = scores.value, scores.feasible
    if scores.violation is not None:
        some = jnp.any(eligible)
        cost = jnp.where(some, cost, scores.violation)
        eligible = jnp.where(some, eligible, scores.violation < jnp.inf)
    # Halves, since the difference of two finite values may overflow.
    lead = jnp.where(eligible, jnp.max(cost, where=eligible, initial=-jnp.inf) / 2 - cost / 2, 0)
    tied = jnp.where(jnp.any(eligible), eligible, True).astype(cost.dtype)
    return _in_proportion(jnp.where(jnp.max(lead) > 0, lead / jnp.max(lead), tied), n, rng)


def _in_proportion(weights: Array, n: int, rng: Rng) -> Array:
    edges = jnp.cumsum(weights)
    draws = rng.uniform(n) * edges[-1]
    return jnp.searchsorted(edges[:-1], draws, side="right").astype(jnp.int32)


SELECTIONS = {
    "tournament": Tournament,
    "truncation": Truncation,
    "rank": Rank,
    "roulette": roulette,
}
SURVIVALS = {"best": best, **SELECTIONS}
