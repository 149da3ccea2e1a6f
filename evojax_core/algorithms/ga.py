"""The generational genetic algorithm, on reals, integers, bits and permutations."""

import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.de import Population
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, number, part
from evojax_core.core.space import Space
from evojax_core.core.tree import select, take
from evojax_core.operators.crossover import CROSSOVERS
from evojax_core.operators.mutation import MUTATIONS
from evojax_core.operators.repair import REPAIRS
from evojax_core.operators.sampling import SAMPLINGS
from evojax_core.operators.selection import SELECTIONS, best
from evojax_core.operators.suited import SUITED, default_operators


class GA(Algorithm):
    """A genetic algorithm. The crossover and the mutation follow from the space, unless given.

    Each child has two selected parents, is their crossover with chance `crossover_rate`, and goes
    through the mutation with chance `mutation_rate`. The best `elites` survive unchanged.
    """

    pop_size: int = count(100, low=2)
    elites: int = count(1, low=0)
    crossover_rate: float = number(0.9, 0, 1)
    mutation_rate: float | None = number(None, 0, 1)
    selection: Any = part("tournament", SELECTIONS)
    crossover: Any = part(None, CROSSOVERS)
    mutation: Any = part(None, MUTATIONS)
    repair: Any = part("clip", REPAIRS)
    sampling: Any = part("uniform", SAMPLINGS)

    space_kinds = tuple(SUITED)
    escapes_collapse = True
    starts_proposed = math.inf
    padded_dims = range(24, 257)

    def check(self) -> None:
        if self.elites >= self.pop_size:
            raise ValueError(f"pop_size must be at least {self.elites + 1}, one more than elites.")

    def suited_to(self, space: Space) -> Self:
        defaults = default_operators(self, space)
        if self.mutation_rate is None:
            defaults["mutation_rate"] = 1.0 if space.kind == "bits" else 0.3
        return self.replace(**defaults) if defaults else self

    def wanted(self, search: Population, ctx: Context) -> Array:
        return self.pop_size - self.elites * (ctx.generation > 0)

    def setup(self, ctx: Context) -> Population:
        x = ctx.with_x0(self.sampling(self.pop_size, ctx.domain, ctx.rng))
        return Population(x, ctx.unscored(self.pop_size))

    def propose(self, search: Population, ctx: Context) -> tuple[Array, Population]:
        n, rng = self.pop_size, ctx.rng
        a, b = (take(search.population, self.selection(search.scores, n, rng)) for _ in range(2))
        crossed, mutated = (
            materialize(rng.bernoulli(rate, n))
            for rate in (self.crossover_rate, self.mutation_rate)
        )
        x = select(crossed, self.crossover(a, b, rng), a)
        x = self.repair(select(mutated, self.mutation(x, ctx), x), a, ctx.domain, rng)
        return jnp.where(ctx.generation > 0, x, search.population), search

    def update(self, search: Population, x: Array, scores: Scores, ctx: Context) -> Population:
        children = Population(x, scores)
        if not self.elites:
            return children
        # The elites take the places of the padding.
        place = jnp.arange(self.pop_size) - self.wanted(search, ctx)
        elites = take(best(search.scores, self.elites, ctx.rng), jnp.maximum(place, 0))
        return select(place < 0, children, take(search, materialize(elites)))
