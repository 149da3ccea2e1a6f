"""The self-adaptive evolution strategy (Schwefel 1981; Beyer and Schwefel 2002)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import choice, count, part
from evojax_core.core.tree import Record, concatenate, select, take
from evojax_core.operators import self_adaptation as parts
from evojax_core.operators.crossover import CROSSOVERS
from evojax_core.operators.repair import REPAIRS
from evojax_core.operators.sampling import SAMPLINGS
from evojax_core.operators.selection import SURVIVALS
from evojax_core.operators.self_adaptation import Members


class Families(Record):
    population: Array  # the parents
    sigma: Array
    scores: Scores
    children: Array
    children_sigma: Array
    children_fitness: Array


class ES(Algorithm):
    """A (mu + lambda) or (mu, lambda) evolution strategy, with lambda = `pop_size`.

    `mu` is by default about a seventh of lambda. The first parents are the best `mu` of
    `initial_size` points (by default, `mu`). `variation` composes the crossovers and mutations.
    """

    pop_size: int = count(100)
    mu: int | None = count(None)
    scheme: str = choice("plus", ["plus", "comma"])
    step_sizes: str = choice("per_coordinate", ["per_coordinate", "one"])
    initial_size: int | None = count(None)
    crossover: Any = part("discrete", CROSSOVERS)
    sigma_crossover: Any = part("intermediate", CROSSOVERS)
    mutation: Any = part("gaussian", parts.STEP_MUTATIONS)
    sigma_mutation: Any = part("lognormal", parts.SIGMA_MUTATIONS)
    variation: Any = part("recombine_then_mutate", parts.VARIATIONS)
    repair: Any = part("clip", REPAIRS)
    survival: Any = part("best", SURVIVALS)
    sampling: Any = part("uniform", SAMPLINGS)
    sigma_sampling: Any = part("uniform", parts.SIGMA_SAMPLINGS)

    starts_proposed = math.inf
    padded_dims = range(24, 257)

    def check(self) -> None:
        if self.scheme == "comma" and self.pop_size < self.parents:
            raise ValueError(f"A comma strategy needs a pop_size of at least mu, {self.parents}.")
        if self._starters < self.parents:
            raise ValueError(f"initial_size must be at least mu, {self.parents}.")

    @property
    def parents(self) -> int:
        return self.mu or max(round(0.15 * self.pop_size), 1)

    @property
    def _starters(self) -> int:
        return self.initial_size or self.parents

    @property
    def rows(self) -> int:
        return max(self.pop_size, self._starters)

    def wanted(self, search: Families, ctx: Context) -> Array:
        return jnp.where(ctx.generation == 0, self._starters, self.pop_size)

    def setup(self, ctx: Context) -> Families:
        domain, mu = ctx.domain, self.parents
        x = ctx.with_x0(self.sampling(self._starters, domain, ctx.rng))
        x = jnp.pad(x, ((0, self.rows - len(x)), (0, 0)), mode="edge")
        shape = self.rows, 1 if self.step_sizes == "one" else domain.dim
        sigma = self.sigma_sampling(shape, domain, ctx.rng).astype(domain.dtype)
        return Families(
            x[:mu], sigma[:mu], ctx.unscored(mu), x, sigma, ctx.unscored(self.rows).value
        )

    def propose(self, search: Families, ctx: Context) -> tuple[Array, Families]:
        domain, rng, parents = ctx.domain, ctx.rng, Members(search.population, search.sigma)
        first = rng.integers(self.parents, self.rows)
        second = (first + 1 + rng.integers(max(self.parents - 1, 1), self.rows)) % self.parents
        a, b = take(parents, materialize(first)), take(parents, materialize(second))
        child = self.variation(self, a, b, domain, rng)
        x, sigma = select(
            ctx.generation > 0,
            (domain.clip(self.repair(child.x, a.x, domain, rng)), child.sigma),
            (search.children, search.children_sigma),
        )
        x, sigma = materialize((x.astype(domain.dtype), sigma.astype(domain.dtype)))
        return x, search.replace(children=x, children_sigma=sigma)

    def mutated(self, members: Members, domain: Domain, rng: Rng) -> Members:
        """Mutate the step sizes, then the points with the new step sizes."""
        sigma = materialize(domain.sane_step(self.sigma_mutation(members.sigma, domain, rng)))
        return Members(self.mutation(members.x, sigma, domain, rng), sigma)

    def update(self, search: Families, x: Array, scores: Scores, ctx: Context) -> Families:
        children = x, search.children_sigma, scores
        pool = jax.tree.map(lambda leaf: leaf[: self.pop_size], children)
        if self.scheme == "plus":  # children come first, and so win ties
            pool = concatenate(pool, (search.population, search.sigma, search.scores))
        survivors = take(pool, self.survival(pool[2], self.parents, ctx.rng))
        founders = jnp.arange(self.parents)
        if self._starters > self.parents:
            founders = scores.order()[: self.parents]
        parents, sigma, kept = select(ctx.generation > 0, survivors, take(children, founders))
        return search.replace(
            population=parents, sigma=sigma, scores=kept, children_fitness=scores.value
        )
