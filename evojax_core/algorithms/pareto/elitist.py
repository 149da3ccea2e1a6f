"""What NSGA-II, NSGA-III and SMS-EMOA share: children and parents compete, front by front."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.core import dominance
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores, lexicographic_order
from evojax_core.core.settings import choice, count, keyword, number, part
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, concatenate, select, take
from evojax_core.operators.crossover import CROSSOVERS, SBX
from evojax_core.operators.differential import binomial
from evojax_core.operators.mutation import MUTATIONS
from evojax_core.operators.repair import REPAIRS
from evojax_core.operators.sampling import SAMPLINGS
from evojax_core.operators.seen import Seen
from evojax_core.operators.selection import Tournament
from evojax_core.operators.suited import SUITED, default_operators

_LEAST_SHARE = 0.1  # of the children, for either kind of variation
_HORIZON = 1000  # children, over which the record of the two kinds fades
_SPARES = 4  # children that are bred for each that is wanted, where repeats are to be avoided


class Mixture(Record):
    """The record of the two kinds of variation, the genetic one first."""

    tried: Array
    succeeded: Array
    is_differential: Array  # for each of the present children

    @property
    def share(self) -> Array:
        rates = (self.succeeded + 0.5) / (self.tried + 1)
        return jnp.clip(rates[1] / rates.sum(), _LEAST_SHARE, 1 - _LEAST_SHARE)

    def after(self, succeeded: Array, counted: Array) -> Mixture:
        kinds = jnp.stack([~self.is_differential, self.is_differential]) & counted
        kept = math.exp(-len(succeeded) / _HORIZON)
        return self.replace(
            tried=kept * self.tried + kinds.sum(axis=1),
            succeeded=kept * self.succeeded + (kinds & succeeded).sum(axis=1),
        )


class Archive(Record):
    """The members, from best to worst."""

    population: Array
    scores: Scores
    front: Array  # see `dominance.fronts`
    starts: Array  # (generations, children, dim): the sample with which the run opens
    mixture: Mixture | None
    seen: Seen | None
    frame: Any  # whatever the choice within a front carries between generations


class _Elitist(Algorithm):
    """A subclass says how to choose among the members of a front."""

    pop_size: int = count(100, low=2)
    offspring: int | None = keyword(count(None))
    variation: str = keyword(choice("genetic", ["genetic", "de", "mixed"]))
    crossover: Any = keyword(part(None, CROSSOVERS))
    crossover_rate: float = keyword(number(0.9, 0, 1))
    gene_rate: float | None = keyword(number(None, 0, 1))
    mutation: Any = keyword(part(None, MUTATIONS))
    mutation_rate: float = keyword(number(0.9, 0, 1))
    F: float = keyword(number(0.5, 0, 2))
    CR: float = keyword(number(0.9, 0, 1))
    parents: int | None = keyword(count(None, low=2))
    memory: int = keyword(count(0, low=0))
    repair: Any = keyword(part("approach", REPAIRS))
    sampling: Any = keyword(part("uniform", SAMPLINGS))

    space_kinds = tuple(SUITED)
    is_multi_objective = True
    updates_from_part = True
    converges = False
    starts_proposed = math.inf

    def merit(self, scores: Scores, front: Array, frame: Any, ctx: Context) -> tuple[Array, Any]:
        """A number for each member, by which the lowest of a front survive; and the new frame."""
        raise NotImplementedError

    def first_frame(self, ctx: Context) -> Any:
        return None

    def standing(self, search: Archive) -> Scores:
        """What decides a tournament between two members. By default it is their order."""
        return Scores(jnp.arange(self.pop_size, dtype=jnp.int32))

    @property
    def rows(self) -> int:
        return self.offspring or self.pop_size

    def suited_to(self, space: Space) -> Self:
        if space.kind in ("bits", "permutation") and self.variation != "genetic":
            raise ValueError(
                f'A {type(space).__name__} has no differences: use variation="genetic".'
            )
        if space.kind == "permutation" and self.gene_rate is not None:
            raise ValueError("A permutation is crossed as a whole, so it takes no gene_rate.")
        defaults = default_operators(self, space, "sbx", "polynomial")
        is_sbx = isinstance(self.crossover, SBX) or defaults.get("crossover") == "sbx"
        if is_sbx and self.gene_rate is None:
            defaults["gene_rate"] = 0.5
        return self.replace(**defaults) if defaults else self

    def setup(self, ctx: Context) -> Archive:
        n, domain = self.pop_size, ctx.domain
        if ctx.objectives == 1:
            raise ValueError(f"{type(self).__name__} needs several objectives.")
        opening = max(min(self.parents or n, n), 0 if ctx.x0 is None else len(ctx.x0))
        starts = ctx.with_x0(self.sampling(-(-opening // self.rows) * self.rows, domain, ctx.rng))
        zeros = jnp.zeros(2, domain.dtype)
        mixture = Mixture(zeros, zeros, jnp.zeros(self.rows, bool))
        return Archive(
            population=jnp.resize(starts, (n, domain.dim)),
            scores=ctx.unscored(n),
            front=jnp.full(n, n + self.rows + 1, jnp.int32),
            starts=starts.reshape(-1, self.rows, domain.dim),
            mixture=mixture if self.variation == "mixed" else None,
            seen=Seen.nothing(self.memory) if self.memory else None,
            frame=self.first_frame(ctx),
        )

    def propose(self, search: Archive, ctx: Context) -> tuple[Array, Archive]:
        n, rng = self.rows * (1 if search.seen is None else _SPARES), ctx.rng
        is_differential = search.mixture and rng.bernoulli(search.mixture.share, n)
        # The lengths of the steps need few digits, and their powers take most of the time.
        quick = dataclasses.replace(ctx, rng=Rng(rng.fold(0).words, jnp.float32))
        x = self._children(search, n, is_differential, quick)
        if search.seen is not None:
            is_new = search.seen.are_new(ctx.domain.space.snapped(ctx.domain.clip(x)))
            chosen = lexicographic_order((~is_new).astype(jnp.int32))[: self.rows]
            x, is_differential = take((x, is_differential), chosen)
        if search.mixture is not None:
            search = search.replace(mixture=search.mixture.replace(is_differential=is_differential))
        rounds = len(search.starts)
        starts = search.starts[0 if rounds == 1 else jnp.minimum(ctx.generation, rounds - 1)]
        return jnp.where(ctx.generation < rounds, starts, x), search

    def _children(self, search: Archive, n: int, is_differential: Any, ctx: Context) -> Array:
        x, rng, pool = search.population, ctx.rng, self._pool(search)
        standing = self.standing(search)

        def selected() -> Array:
            return take(x, Tournament(2)(standing, n, rng, among=pool))

        def genetic(a: Array) -> Array:
            is_crossed = materialize(rng.bernoulli(self.crossover_rate, (n, 1)))
            if self.gene_rate is not None:
                is_crossed &= rng.bernoulli(self.gene_rate, a.shape)
            return jnp.where(is_crossed, self.crossover(a, selected(), rng), a)

        def differential(a: Array) -> Array:
            b, c = rng.integers(pool, n), rng.integers(pool - 1, n)
            b, c = (take(x, i) for i in materialize((b, c + (c >= b))))
            return jnp.where(binomial(a.shape, self.CR, rng), a + self.F * (b - c), a)

        parent = selected()
        if self.variation == "mixed":
            children = select(is_differential, differential(parent), genetic(parent))
        else:
            children = (differential if self.variation == "de" else genetic)(parent)
        # Each step is repaired from where it began, as Deb's operators keep within the bounds.
        children = self.repair(children, parent, ctx.domain, rng)
        mutants = self.repair(self.mutation(children, ctx), children, ctx.domain, rng)
        return select(materialize(rng.bernoulli(self.mutation_rate, n)), mutants, children)

    def _pool(self, search: Archive) -> Any:
        """How many of the best members may breed."""
        if self.parents is None or self.parents >= self.pop_size:
            return self.pop_size
        return jnp.maximum(jnp.sum(search.front == 0, dtype=jnp.int32), self.parents)

    def update(self, search: Archive, x: Array, scores: Scores, ctx: Context) -> Archive:
        n, rivals = self.pop_size, materialize(concatenate(search.scores, scores))
        front = dominance.fronts(rivals, needed=n)
        merit, frame = self.merit(rivals, front, search.frame, ctx)
        kept = materialize(dominance.ranked(rivals, front, merit)[:n])
        if search.mixture is not None:
            survives = jnp.zeros(len(rivals), bool).at[kept].set(True)[n:]
            is_bred = ctx.generation >= len(search.starts)
            search = search.replace(mixture=search.mixture.after(survives, is_bred))
        if search.seen is not None:
            search = search.replace(seen=search.seen.having(ctx.domain.space.snapped(x), len(x)))
        x, scores, front = take((concatenate(search.population, x), rivals, front), kept)
        return search.replace(population=x, scores=scores, front=front, frame=frame)

    def on_front(self, search: Archive) -> Array:
        return search.front == 0


def last_front(front: Array) -> tuple[Array, Array]:
    """Which members are sure of a place, and which are on the front that gets the last ones."""
    last = jnp.max(front, where=front < len(front), initial=0)
    return front < last, front == last
