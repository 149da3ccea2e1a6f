"""Differential evolution that learns F and CR from its successes: JADE, SHADE, L-SHADE, jSO."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.algorithms.shrinking import Shrinking, spent
from evojax_core.core import elementary
from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.context import Context
from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores, inverse
from evojax_core.core.settings import count, number, part, positive
from evojax_core.core.tree import Record, select, static, take
from evojax_core.operators.differential import binomial, distinct_donors, pbest
from evojax_core.operators.repair import REPAIRS
from evojax_core.operators.sampling import SAMPLINGS

_SPREAD = 0.1  # of F and CR about their means


def _archive_rate(default: float) -> Any:
    """The archive's size as a multiple of the population's. It is static, as it sets a shape."""
    return static(default, **number(default, 0, 100).metadata)


class Memory(Record):
    F: Array
    CR: Array  # negative where L-SHADE has settled on 0
    cursor: Array


class Adaptive(Record):
    population: Array
    scores: Scores
    size: Array  # leading rows of the population that are alive
    archive: Array  # parents that were beaten
    archived: Array
    memory: Memory
    F: Array  # of the current trials
    CR: Array


class SuccessHistoryDE(Algorithm):
    """Base of the DEs that learn from successes. The first `search.size` members are alive."""

    updates_from_part = True
    starts_proposed = math.inf
    padded_dims = range(24, 257)

    def wanted(self, search: Any, ctx: Context) -> Array:
        return search.size

    def survivors(self, search: Any) -> Survivors:
        return Survivors(search.population, search.scores, search.size)


class _AdaptiveDE(SuccessHistoryDE):
    """current-to-pbest/1/bin with an archive. Subclasses say how the memory learns."""

    pop_size: int | None = count(100, low=4)
    archive_rate: float = _archive_rate(1.0)
    repair: Any = part("midpoint", REPAIRS)
    sampling: Any = part("uniform", SAMPLINGS)

    _least_elite = 2
    _first_means = 0.5, 0.5  # of F and CR

    @property
    def _slots(self) -> int:
        return 1

    def _elite_share(self, ctx: Context) -> Any:
        raise NotImplementedError

    def _elite(self, scores: Scores, among: Array, ctx: Context) -> Array:
        return pbest(scores, among, ctx.rng)

    def _scheduled(self, F: Array, CR: Array, ctx: Context) -> tuple[Array, Array]:
        return F, CR

    def _towards_elite(self, step: Array, ctx: Context) -> Array:
        return step

    def _learned(self, memory: Memory, F: Array, CR: Array, gain: Array) -> Memory:
        """The memory after a generation whose successes have a positive `gain`, summing to 1."""
        raise NotImplementedError

    def setup(self, ctx: Context) -> Adaptive:
        n, dtype, zero = self.rows, ctx.domain.dtype, jnp.int32(0)
        x = ctx.with_x0(self.sampling(n, ctx.domain, ctx.rng))
        archive = jnp.zeros((max(round(self.archive_rate * n), 1), ctx.domain.dim), dtype)
        F, CR = (jnp.full(self._slots, mean, dtype) for mean in self._first_means)
        memory, unset = Memory(F, CR, zero), jnp.zeros(n, dtype)
        return Adaptive(x, ctx.unscored(n), jnp.int32(n), archive, zero, memory, unset, unset)

    def propose(self, search: Adaptive, ctx: Context) -> tuple[Array, Adaptive]:
        x, n, size, rng = search.population, self.rows, search.size, ctx.rng
        memory, slot = search.memory, rng.integers(self._slots, n)
        means = memory.F, memory.CR, materialize(jnp.arctan(-memory.F / _SPREAD))
        mean_F, mean_CR, least_angle = materialize(take(means, slot))
        CR = jnp.where(mean_CR < 0, 0, jnp.clip(mean_CR + _SPREAD * rng.normal(n), 0, 1))
        # A Cauchy draw that is repeated until positive, by inverting its distribution.
        angle = rng.uniform(n, least_angle, jnp.pi / 2)
        tangent = elementary.sin(angle) / abs(elementary.cos(angle))
        F, CR = materialize(self._scheduled(jnp.clip(mean_F + _SPREAD * tangent, 1e-6, 1), CR, ctx))

        among = jnp.round(self._elite_share(ctx) * size)
        elite = self._elite(search.scores, jnp.maximum(among, self._least_elite), ctx)
        first, second = distinct_donors(n, [size, size + search.archived], rng)
        from_archive = take(search.archive, jnp.maximum(second - size, 0))
        other = select(second < size, take(x, jnp.minimum(second, n - 1)), from_archive)
        step = self._towards_elite(take(x, elite) - x, ctx)
        mutant = x + F[:, None] * (step + take(x, first) - other)
        crossed = binomial(x.shape, CR[:, None], rng, is_due=ctx.generation > 0)
        trial = jnp.where(crossed, self.repair(mutant, x, ctx.domain, rng), x)
        return trial, search.replace(F=F, CR=CR)

    def update(self, search: Adaptive, x: Array, scores: Scores, ctx: Context) -> Adaptive:
        won = materialize(scores.beats(search.scores) & (ctx.generation > 0))
        learned = self._learned(
            search.memory, search.F, search.CR, gains(search.scores, scores, won)
        )
        kept = materialize(scores.no_worse(search.scores))
        population, scores = select(kept, (x, scores), (search.population, search.scores))
        return self._archived(search, won, ctx.rng).replace(
            population=population,
            scores=scores,
            memory=select(jnp.any(won), learned, search.memory),
        )

    def _room(self, size: Array) -> Array:
        return jnp.round(self.archive_rate * size).astype(jnp.int32)

    def _archived(self, search: Adaptive, beaten: Array, rng: Rng) -> Adaptive:
        """Beaten parents fill the archive, then take random places in it."""
        room, capacity = self._room(search.size), len(search.archive)
        place = search.archived + jnp.cumsum(beaten, dtype=jnp.int32) - 1
        place = jnp.where(place < room, place, rng.integers(jnp.maximum(room, 1), self.rows))
        # Of two parents that draw one place the later gets it, on every device.
        row = jnp.arange(self.rows, dtype=jnp.int32)
        owner = jnp.full(capacity, -1, jnp.int32).at[place].max(jnp.where(beaten, row, -1))
        place = jnp.where(take(owner, jnp.minimum(place, capacity - 1)) == row, place, capacity)
        return search.replace(
            archive=search.archive.at[place].set(search.population, mode="drop"),
            archived=jnp.minimum(search.archived + jnp.sum(beaten, dtype=jnp.int32), room),
        )


def gains(old: Scores, new: Scores, won: Array) -> Array:
    """Each success's share of the improvement: in violation if any fell, else in value."""
    gain = jnp.where(won, old.value / 2 - new.value / 2, 0)
    if old.violation is not None and new.violation is not None:
        eased = jnp.where(won & (old.violation > new.violation), old.violation - new.violation, 0)
        gain = jnp.where(jnp.any(eased > 0), eased, gain)
    # Beating a failed evaluation is a success of unknown size.
    finite = jnp.isfinite(gain)
    largest = jnp.max(gain, where=finite, initial=0)
    gain = jnp.where(finite & (largest > 0), gain / largest, won)
    return gain / jnp.maximum(jnp.sum(gain), 1)


def lehmer_mean(values: Array, weights: Array) -> Array:
    return jnp.sum(weights * values**2) / jnp.maximum(jnp.sum(weights * values), 1e-30)


class JADE(_AdaptiveDE):
    """JADE with an archive (Zhang and Sanderson 2009). The means of F and CR move at rate `c`."""

    p: float = positive(0.05, 1)
    c: float = number(0.1, 0, 1)

    _least_elite = 1

    def _elite_share(self, ctx: Context) -> Any:
        return self.p

    def _learned(self, memory: Memory, F: Array, CR: Array, gain: Array) -> Memory:
        alike = (gain > 0).astype(F.dtype) / jnp.maximum(jnp.sum(gain > 0), 1)
        return memory.replace(
            F=memory.F + self.c * (lehmer_mean(F, alike) - memory.F),
            CR=memory.CR + self.c * (jnp.sum(alike * CR) - memory.CR),
        )


class SHADE(_AdaptiveDE):
    """SHADE (Tanabe and Fukunaga 2013): a memory of the last `memory_size` successful means.

    Each trial's p is uniform between 2 / pop_size and `p`.
    """

    p: float = positive(0.2, 1)
    memory_size: int = count(100)

    @property
    def _slots(self) -> int:
        return self.memory_size

    def _elite_share(self, ctx: Context) -> Any:
        return ctx.rng.uniform(self.rows, 2 / self.rows, self.p)

    def _learned(self, memory: Memory, F: Array, CR: Array, gain: Array) -> Memory:
        return _remembered(memory, lehmer_mean(F, gain), jnp.sum(gain * CR))


def _remembered(memory: Memory, F: Array, CR: Array) -> Memory:
    here = jnp.arange(len(memory.F)) == memory.cursor
    cursor = (memory.cursor + 1) % len(memory.F)
    return Memory(jnp.where(here, F, memory.F), jnp.where(here, CR, memory.CR), cursor)


class _ShrinkingDE(_AdaptiveDE, Shrinking):
    """SHADE whose population shrinks as the budget is spent. Its members are kept in order."""

    pop_size: int | None = count(None, low=4)
    p: float = positive(0.11, 1)
    memory_size: int = count(6)
    min_size: int = count(4, low=4)

    @property
    def _slots(self) -> int:
        return self.memory_size

    def setup(self, ctx: Context) -> Adaptive:
        return super().setup(ctx).replace(size=self._size_at(0))

    def update(self, search: Adaptive, x: Array, scores: Scores, ctx: Context) -> Adaptive:
        search = super().update(search, x, scores, ctx)
        size = self._size_at(spent(ctx))
        order = inverse(search.scores.ranks_of_first(search.size))
        population, scores = take((search.population, search.scores), order)
        return search.replace(
            population=population,
            scores=scores.only(jnp.arange(self.rows) < size),
            size=size,
            archived=jnp.minimum(search.archived, self._room(size)),
        )


class LSHADE(_ShrinkingDE):
    """L-SHADE (Tanabe and Fukunaga 2014): SHADE whose population shrinks as the budget is spent.

    It falls linearly from `pop_size` (by default 18 D) to `min_size` at `max_evals`. With
    `used`, it starts with only that many members, so that sizes share one program.
    """

    archive_rate: float = _archive_rate(2.6)
    used: float | None = number(None, 4)

    def _usual_size(self, dim: int) -> int:
        return 18 * dim

    @property
    def _first_size(self) -> Any:
        return self.rows if self.used is None else jnp.clip(self.used, self.min_size, self.rows)

    def _elite_share(self, ctx: Context) -> Any:
        return self.p

    def _elite(self, scores: Scores, among: Array, ctx: Context) -> Array:
        return materialize(ctx.rng.integers(among, len(scores)))

    def _learned(self, memory: Memory, F: Array, CR: Array, gain: Array) -> Memory:
        settled = (memory.CR[memory.cursor] < 0) | (jnp.sum(gain * CR) == 0)
        return _remembered(
            memory, lehmer_mean(F, gain), jnp.where(settled, -1, lehmer_mean(CR, gain))
        )


class JSO(_ShrinkingDE):
    """jSO (Brest, Sepesy Maučec and Bošković 2017): L-SHADE with schedules for F, CR and p.

    Early in the budget CR is held high, F is capped, and the pull towards the best members is
    weak. So give it the `max_evals` that you mean to spend.

    Args:
        pop_size: The first population, by default 25 ln(D) sqrt(D). It shrinks linearly.
        archive_rate: The size of the archive of beaten parents, as a multiple of the population's.
        repair: The rule for coordinates that leave the box.
        sampling: How the first population is drawn.
        p: The share of the members that count as the best. It falls to half of this.
        memory_size: How many means of F and CR it remembers. The last pair is fixed at 0.9.
        min_size: The population at `max_evals`.
    """

    p: float = positive(0.25, 1)
    memory_size: int = count(5, low=2)

    _first_means = 0.3, 0.8

    def _usual_size(self, dim: int) -> int:
        dim = max(dim, 2)  # the formula gives no members in one dimension
        return round(25 * math.log(dim) * math.sqrt(dim))

    def setup(self, ctx: Context) -> Adaptive:
        search = super().setup(ctx)
        return search.replace(memory=_with_fixed_last(search.memory))

    def _scheduled(self, F: Array, CR: Array, ctx: Context) -> tuple[Array, Array]:
        least_CR = _in_stages(ctx, {0.25: 0.7, 0.5: 0.6}, 0)
        return jnp.minimum(F, _in_stages(ctx, {0.6: 0.7}, 1)), jnp.maximum(CR, least_CR)

    def _towards_elite(self, step: Array, ctx: Context) -> Array:
        return _in_stages(ctx, {0.2: 0.7, 0.4: 0.8}, 1.2) * step

    def _elite_share(self, ctx: Context) -> Any:
        return self.p * (1 - spent(ctx) / 2)

    def _elite(self, scores: Scores, among: Array, ctx: Context) -> Array:
        """In the first half of the budget, no member is drawn for itself."""
        row = jnp.arange(len(scores), dtype=jnp.int32)
        skips_own = (row < among) & (spent(ctx) < 0.5)
        drawn = ctx.rng.integers(among - skips_own, len(scores))
        return materialize(drawn + (skips_own & (drawn >= row)))

    def _learned(self, memory: Memory, F: Array, CR: Array, gain: Array) -> Memory:
        new_CR = jnp.where(jnp.sum(gain * CR) == 0, -1, lehmer_mean(CR, gain))
        old_F, old_CR = take((memory.F, memory.CR), memory.cursor)
        halfway = (old_F + lehmer_mean(F, gain)) / 2, (old_CR + new_CR) / 2
        return _with_fixed_last(_remembered(memory, *halfway))


def _with_fixed_last(memory: Memory) -> Memory:
    is_last = np.arange(len(memory.F)) == len(memory.F) - 1
    F, CR = (jnp.where(is_last, 0.9, means) for means in (memory.F, memory.CR))
    return memory.replace(F=F, CR=CR)


def _in_stages(ctx: Context, before: dict[float, float], then: float) -> Array:
    """The value for the first share of the budget that is not yet spent."""
    value = jnp.asarray(then, ctx.domain.dtype)
    for share in sorted(before, reverse=True):
        value = jnp.where(spent(ctx) < share, before[share], value)
    return value
