"""Simulated annealing on bits and permutations (Kirkpatrick, Gelatt and Vecchi 1983).

The temperature has the objective's units, which are not known. So the schedule is one for the share
of the moves that go uphill, and the temperature follows from that (compare Lam and Delosme 1988).
"""

import math
from itertools import permutations, product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.platform import materialize, when
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, number, positive
from evojax_core.core.tree import Record, select, take
from evojax_core.operators.neighbours import Flips, Reorderings
from evojax_core.operators.seen import Seen

_LEAST_SHARE = 0.7  # of the moves, which is spread evenly over all their kinds
_FIRST_UPHILL = 8  # moves in D, as a cooling begins
_COOLING = 0.07  # of that share, which is left as it ends
_SPARE = 64  # more neighbours, to take the place of known ones
_GAIN = 0.03  # by which the temperature's logarithm falls with each step uphill


class Walk(Record):
    x: Array
    score: Scores
    temperature: Array  # 0 until a neighbour has been worse
    kinds: Array  # of the moves that are out
    tried: Array  # for each kind of move, a count that fades
    passed: Array
    moves: Flips | Reorderings
    seen: Seen | None


class Annealing(Algorithm):
    """A walk that takes every better neighbour and some worse ones, fewer as its budget runs out.

    On bits, a move clears and sets a few or many. On a permutation, it reverses a stretch, swaps
    two items or moves a block. The kinds of move that succeed are tried more often.

    Args:
        pop_size: The neighbours in each generation, of which it moves to one at most.
        heat: It multiplies the share of the moves that go uphill. With 0 it is a plain descent.
        sweeps: The longest that one cooling lasts, in multiples of D**2 evaluations. It then heats
            up again.
        memory: It avoids so many of the latest points, which pays if evaluations are dear. A space
            that is no larger ends the run once it is covered.
    """

    pop_size: int = count(4)
    heat: float = number(1.0)
    sweeps: float = positive(20.0)
    memory: int = count(0, low=0)

    space_kinds = ("bits", "permutation")
    updates_from_part = has_own_test = True
    converges = False
    starts_proposed = 1
    why_converged = "every point of the space has been evaluated"

    def setup(self, ctx: Context) -> Walk:
        x = ctx.domain.space.snapped(ctx.with_starts(ctx.domain.sample(1, ctx.rng))[0])
        moves = (Flips if ctx.domain.space.kind == "bits" else Reorderings).of(x, ctx.rng)
        ones, kinds = jnp.ones(moves.kinds, x.dtype), jnp.zeros(self.rows, jnp.int32)
        seen = Seen.nothing(self.memory) if self.memory else None
        return Walk(x, ctx.unscored(1)[0], 0 * ones[0], kinds, ones, ones, moves, seen)

    def _every_point(self, domain: Domain) -> np.ndarray | None:
        """Of a space that the memory can hold."""
        is_bits = domain.space.kind == "bits"
        if (
            domain.dim > 32
            or (2**domain.dim if is_bits else math.factorial(domain.dim)) > self.memory
        ):
            return None
        rows = product((0, 1), repeat=domain.dim) if is_bits else permutations(range(domain.dim))
        return np.array(list(rows), domain.dtype)

    def wanted(self, search: Walk, ctx: Context) -> Any:
        if search.seen is None or (points := self._every_point(ctx.domain)) is None:
            return self.rows
        return jnp.clip(len(points) - search.seen.count, 1, self.rows)

    def has_converged(self, search: Walk, ctx: Context) -> Any:
        if search.seen is None or (points := self._every_point(ctx.domain)) is None:
            return False
        return search.seen.count >= len(points)

    def propose(self, search: Walk, ctx: Context) -> tuple[Array, Walk]:
        success = search.passed / search.tried
        shares = (1 - _LEAST_SHARE) * success / jnp.sum(success) + _LEAST_SHARE / len(success)
        n = self.rows if search.seen is None else self.rows + _SPARE
        is_past = ctx.rng.uniform((n, 1)) > jnp.cumsum(shares)[:-1]
        kinds = materialize(jnp.sum(is_past, axis=1, dtype=jnp.int32))
        x = search.moves.neighbours(search.x, kinds, ctx.rng)
        x = select((jnp.arange(n) == 0) & (ctx.generation == 0), search.x[None], x)
        if search.seen is not None:  # far points come last, for when the neighbours are known
            far: Any = self._every_point(ctx.domain)
            if far is None:
                far = ctx.domain.space.snapped(ctx.domain.sample(self.rows + _SPARE, ctx.rng))
            x, kinds = jnp.vstack([x, far]), jnp.pad(kinds, (0, len(far)), constant_values=-1)
            x, kinds = take((x, kinds), jnp.argsort(~search.seen.are_new(x))[: self.rows])
        return x, search.replace(kinds=kinds)

    def update(self, search: Walk, x: Array, scores: Scores, ctx: Context) -> Walk:
        here, dtype = search.score, x.dtype
        rise = scores.value - here.value
        # Another sum of the same terms, as of a tour the other way round, differs by its rounding.
        is_level = abs(rise) <= 16 * jnp.finfo(dtype).eps * abs(scores.value)
        is_level &= scores.value < jnp.inf
        is_comparable = scores.value < jnp.inf
        if scores.violation is not None:
            is_comparable &= scores.violation == here.violation
            is_level &= is_comparable
        # Metropolis's test, as a bonus for each neighbour.
        bonus = -search.temperature * jnp.log(1 - ctx.rng.uniform(self.rows))
        lucky = scores.replace(value=jnp.where(is_level, here.value, scores.value - bonus))
        passes = lucky.beats(here)
        chosen = materialize(lucky.best())
        steps = take(lucky, chosen).no_worse(here)
        climbs = is_comparable & ~is_level & (rise > 0)

        surplus = steps * take(climbs, chosen) - self.rows * self._uphill_share(ctx)
        least_rise = jnp.min(jnp.where(climbs, rise, jnp.inf))
        first = jnp.where(least_rise < jnp.inf, 0.1 * jnp.minimum(self.heat, 1) * least_rise, 0)
        # On a plateau no temperature leads uphill, and it must not grow without end.
        temperature = search.temperature * jnp.exp(-_GAIN * surplus * (least_rise < jnp.inf))
        is_kind = search.kinds == jnp.arange(len(search.tried))[:, None]
        tried, passed = jnp.sum(jnp.stack([is_kind, is_kind & passes]), axis=2, dtype=dtype)
        fading = 1 - jnp.any(passes).astype(dtype) / 200
        seen = search.seen and search.seen.having(x, self.wanted(search, ctx))
        x, score = select(steps, take((x, scores), chosen), (search.x, here))
        return search.replace(
            x=x,
            moves=when(steps, lambda moves: moves.after(search.x, x), search.moves),
            score=score,
            seen=seen,
            temperature=jnp.where(search.temperature > 0, temperature, first),
            tried=fading * search.tried + tried,
            passed=jnp.maximum(fading * search.passed + passed, 0.1),
        )

    def _uphill_share(self, ctx: Context) -> Array:
        dim, budget = ctx.domain.dim, ctx.budget.astype(ctx.domain.dtype)
        coolings = jnp.ceil(budget / (self.sweeps * dim**2))
        progress = (ctx.nfev.astype(budget.dtype) * coolings / budget) % 1
        # If half of the generations went uphill, the rest could not keep up at any temperature.
        return jnp.minimum(self.heat * _FIRST_UPHILL / dim, 0.42 / self.rows) * _COOLING**progress
