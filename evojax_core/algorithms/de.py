"""Differential evolution (Storn and Price 1997)."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import checked, choice, count, number, part, positive
from evojax_core.core.tree import Record, select, take
from evojax_core.operators.differential import DONORS, MASKS, pbest
from evojax_core.operators.repair import REPAIRS
from evojax_core.operators.sampling import SAMPLINGS

_BASES = ("rand", "best", "current-to-best", "rand-to-best", "current-to-pbest")
STRATEGIES = [f"{base}/{k}/{mask}" for base in _BASES for k in (1, 2) for mask in MASKS]


def _weight(name: str, value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return checks.real(name, value, 0, 2)
    if len(value) != 2:
        raise ValueError(f"{name} must be a number or a (low, high) range, got {value!r}.")
    low, high = (checks.real(name, end, 0, 2) for end in value)
    if not checks.is_traced(low, high) and low > high:
        raise ValueError(f"The range of {name} must rise, got {value!r}.")
    return low, high


class Population(Record):
    population: Array
    scores: Scores


class DE(Algorithm):
    """Differential evolution. A trial replaces its target when it is no worse.

    With `strategy="rand/1/bin"` the mutant is `x[a] + F * (x[b] - x[c])`, and the trial takes
    each coordinate from it with probability `CR`. A range for `F` is drawn from once per
    `dither` (generation or vector). `jitter` scales F by `1 + jitter * (u - 0.5)` for each
    coordinate. `p` is the share of the population that "pbest" draws from.
    """

    pop_size: int = count(50, low=2)
    F: Any = checked(0.5, _weight, "[0, 2], or a (low, high) range within it")
    CR: float = number(0.9, 0, 1)
    strategy: str = choice("rand/1/bin", STRATEGIES)
    p: float = positive(0.1, 1)
    dither: str = choice("generation", ["generation", "vector"])
    jitter: float | None = number(None, 0, 2)
    donors: str = choice("distinct", DONORS)
    repair: Any = part("clip", REPAIRS)
    sampling: Any = part("uniform", SAMPLINGS)

    updates_from_part = True
    keeps_best = True
    starts_proposed = math.inf
    padded_dims = range(9, 257)

    @property
    def laned_dims(self) -> range:
        """With "pbest" each cell has donors of its own, which cannot be loaded together."""
        return range(0) if "pbest" in self.strategy else range(1, 13)

    def check(self) -> None:
        if self.donors == "distinct" and self.pop_size <= self._donor_count:
            raise ValueError(
                f"pop_size must be at least {self._donor_count + 1} for {self.strategy} with "
                f"distinct donors, got {self.pop_size}."
            )

    @property
    def _donor_count(self) -> int:
        base, differences, _ = self.strategy.split("/")
        return 2 * int(differences) + base.startswith("rand")

    def setup(self, ctx: Context) -> Population:
        x = ctx.with_x0(self.sampling(self.pop_size, ctx.domain, ctx.rng))
        return Population(x, ctx.unscored(self.pop_size))

    def propose(self, search: Population, ctx: Context) -> tuple[Array, Population]:
        x, rng = search.population, ctx.rng
        mutant = self.repair(self._mutant(search, rng), x, ctx.domain, rng)
        crossed = MASKS[self.strategy[-3:]](x.shape, self.CR, rng, is_due=ctx.generation > 0)
        return jnp.where(crossed, mutant, x), search

    def update(self, search: Population, x: Array, scores: Scores, ctx: Context) -> Population:
        return select(materialize(scores.no_worse(search.scores)), Population(x, scores), search)

    def _mutant(self, search: Population, rng: Rng) -> Array:
        x, n, F = search.population, self.pop_size, self._draw_F(search.population.shape, rng)
        donors = [take(x, i) for i in DONORS[self.donors](n, [n] * self._donor_count, rng)]

        def pick(name: str) -> Array:
            if name == "best":
                return take(x, materialize(search.scores.best()))
            if name == "pbest":
                return take(x, pbest(search.scores, jnp.maximum(jnp.round(self.p * n), 1), rng))
            return x if name == "current" else donors.pop()

        origin, _, goal = self.strategy.split("/")[0].partition("-to-")
        mutant = pick(origin)
        if goal:
            mutant += F * (pick(goal) - mutant)
        while donors:
            mutant += F * (donors.pop() - donors.pop())
        return mutant

    def _draw_F(self, shape: tuple[int, ...], rng: Rng) -> Array:
        F = self.F
        if isinstance(F, tuple):
            F = materialize(rng.uniform((shape[0], 1) if self.dither == "vector" else (), *F))
        if self.jitter is not None:
            F *= 1 + self.jitter * (rng.uniform(shape) - 0.5)
        return F
