"""L-SRTDE: differential evolution that sets F by the share of its trials that succeed."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.adaptive_de import SuccessHistoryDE, gains, lehmer_mean
from evojax_core.algorithms.shrinking import Shrinking, spent
from evojax_core.core import elementary
from evojax_core.core.context import Context
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores, inverse
from evojax_core.core.settings import count, part, positive
from evojax_core.core.tree import Record, select, take
from evojax_core.operators.differential import binomial
from evojax_core.operators.repair import REPAIRS
from evojax_core.operators.sampling import SAMPLINGS


class TwoPopulations(Record):
    population: Array  # the newest successes, with the latest generation first
    scores: Scores
    order: Array  # of those, from best to worst
    top: Array  # the best points so far, in order
    top_scores: Scores
    size: Array  # leading rows of both that are alive
    success_rate: Array
    memory: Array  # of successful crossover rates
    cursor: Array
    parents: Array  # of the current trials
    CR: Array  # the share of its coordinates that each trial took from its mutant


class LSRTDE(SuccessHistoryDE, Shrinking):
    """L-SRTDE (Stanovov and Semenkin 2024), which won the CEC 2024 competition.

    It keeps two populations, the newest successes and the best points so far, and both shrink as
    the budget is spent. So give it the `max_evals` that you mean to spend. The more trials succeed,
    the larger F is, and the fewer of the best points attract them. The paper's trials are made one
    by one; here a generation is made at once, so that it can be evaluated at once.

    Args:
        pop_size: The first size of each population, by default 20 D. It shrinks linearly.
        pressure: A donor's chance falls by the factor exp(-pressure) from the best to the worst.
        memory_size: How many means of CR it remembers.
        min_size: The size at `max_evals`.
        repair: The rule for coordinates that leave the box.
        sampling: How the first population is drawn.
    """

    pop_size: int | None = count(None, low=4)
    pressure: float = positive(3.0, 50)
    memory_size: int = count(5)
    min_size: int = count(4, low=4)
    repair: Any = part("redraw", REPAIRS)
    sampling: Any = part("uniform", SAMPLINGS)

    def _usual_size(self, dim: int) -> int:
        return 20 * dim

    def setup(self, ctx: Context) -> TwoPopulations:
        n, dtype = self.rows, ctx.domain.dtype
        x, rows = ctx.with_x0(self.sampling(n, ctx.domain, ctx.rng)), jnp.arange(n, dtype=jnp.int32)
        return TwoPopulations(
            population=x,
            scores=ctx.unscored(n),
            order=rows,
            top=x,
            top_scores=ctx.unscored(n),
            size=jnp.int32(n),
            success_rate=jnp.asarray(0.5, dtype),
            memory=jnp.ones(self.memory_size, dtype),
            cursor=jnp.int32(0),
            parents=rows,
            CR=jnp.zeros(n, dtype),
        )

    def propose(self, search: TwoPopulations, ctx: Context) -> tuple[Array, TwoPopulations]:
        """A random one of the newest moves towards one of the best, and along a difference."""
        n, size, rng, rate = self.rows, search.size, ctx.rng, search.success_rate
        F = 0.4 + 0.25 * jnp.tanh(5 * rate) + 0.02 * rng.normal(n)
        CR = take(search.memory, rng.integers(self.memory_size, n)) + 0.05 * rng.normal(n)
        among = jnp.maximum((0.7 * jnp.exp(-7 * rate) * size).astype(jnp.int32), 2)
        # The rank of the donor among the newest, by inverting its distribution.
        share = -elementary.log(1 + jnp.expm1(-self.pressure) * rng.uniform(n)) / self.pressure
        rank = materialize(jnp.clip((share * size).astype(jnp.int32), 0, size - 1))
        donor = take(search.order, rank)
        parent, elite, other = (rng.integers(pool, n) for pool in (size, among, size - 1))
        other += other >= elite
        parent = jnp.where(ctx.generation > 0, parent, jnp.arange(n, dtype=jnp.int32))
        F, CR, parent, elite, donor, other = materialize(
            (F, CR.clip(0, 1), parent, elite, donor, other)
        )

        x, newest, top = take(search.population, parent), search.population, search.top
        mutant = x + F[:, None] * (take(top, elite) - x + take(newest, donor) - take(top, other))
        crossed = binomial(x.shape, CR[:, None], rng, is_due=ctx.generation > 0)
        trial = jnp.where(crossed, self.repair(mutant, x, ctx.domain, rng), x)
        return trial, search.replace(parents=parent, CR=jnp.mean(crossed, 1, x.dtype))

    def update(
        self, search: TwoPopulations, x: Array, scores: Scores, ctx: Context
    ) -> TwoPopulations:
        rows, before = jnp.arange(self.rows, dtype=jnp.int32), take(search.scores, search.parents)
        won = materialize(scores.no_worse(before) & (scores.value < jnp.inf))
        successes = jnp.sum(won, dtype=jnp.int32)
        winners, trials = _chosen_first(won), (x, scores.only(won))
        size = self._size_at(spent(ctx))

        def queued(places: Array) -> tuple[Array, Scores]:
            """The successes go before the newest, and so push the oldest members out."""
            old = (search.population, search.scores), places - successes
            return _either(places < successes, (trials, take(winners, places)), old)

        def listed(places: Array) -> tuple[Array, Scores]:
            """The top, followed by the successes."""
            new = trials, take(winners, jnp.clip(places - search.size, 0, self.rows - 1))
            return _either(places < search.size, ((search.top, search.top_scores), places), new)

        ranks = queued(rows)[1].only(rows < search.size).ranks_of_first(search.size)
        kept = _chosen_first(ranks < size)
        population, newest_scores = queued(kept)
        rivals = listed(jnp.arange(2 * self.rows, dtype=jnp.int32))[1]
        rivals = rivals.only(jnp.arange(2 * self.rows) < search.size + successes)
        order = inverse(rivals.ranks_of_first(search.size + successes))
        top, top_scores = listed(order[: self.rows])

        learned = (search.memory + lehmer_mean(search.CR, gains(before, scores, won))) / 2
        learns = (successes > 0) & (ctx.generation > 0)
        here = learns & (jnp.arange(self.memory_size) == search.cursor)
        rate = (successes / search.size).astype(x.dtype)
        return search.replace(
            population=population,
            scores=newest_scores.only(rows < size),
            order=inverse(take(ranks, kept)),
            top=top,
            top_scores=top_scores.only(rows < size),
            size=size,
            success_rate=jnp.where(ctx.generation > 0, rate, search.success_rate),
            memory=jnp.where(here, learned, search.memory),
            cursor=(search.cursor + learns) % self.memory_size,
        )


def _either(is_first: Array, first: tuple[Any, Array], second: tuple[Any, Array]) -> Any:
    """Rows from one of two tables of points and scores, each of which comes with its indices."""

    def rows_of(table: Any, rows: Array) -> Any:
        return take(table, materialize(rows.clip(0, len(table[0]) - 1)))

    return select(is_first, rows_of(*first), rows_of(*second))


def _chosen_first(is_chosen: Array) -> Array:
    """The indices of the chosen rows, and then of the others, each in their order."""
    rows = jnp.arange(len(is_chosen), dtype=jnp.int32)
    so_far = jnp.cumsum(is_chosen, dtype=jnp.int32)
    return inverse(jnp.where(is_chosen, so_far - 1, so_far[-1] + rows - so_far))
