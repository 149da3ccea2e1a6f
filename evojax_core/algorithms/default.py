"""What `minimize` runs when it is given no algorithm."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.adaptive_de import LSHADE
from evojax_core.algorithms.cmaes import CMAES, INITIAL_SHARE, SepCMAES, default_pop_size
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.restarts import Restart
from evojax_core.algorithms.succession import (
    Attempt,
    Plan,
    _Succession,
    evals_left,
    planned,
    stagnation,
)
from evojax_core.core import checks
from evojax_core.core.algorithm import EVALS_PER_DIMENSION, Algorithm, Context
from evojax_core.core.domain import Domain
from evojax_core.core.problem import Problem
from evojax_core.core.settings import count, flag, number, positive
from evojax_core.core.spaces import Space
from evojax_core.core.tree import Record, select
from evojax_core.operators import magnitudes

FULL_COVARIANCE_DIM = 200  # beyond this, a full matrix takes too long to learn and to update
_PORTFOLIO_DIM = 10_000  # beyond this, large populations take too much memory
_LOCAL, _WIDE, _DIFFERENTIAL = range(3)
_WIDEST = 32  # times the first population


def default_algorithm(problem: Problem, max_evals: Any = None) -> Algorithm:
    """An algorithm for the problem's space, dimension and noise, and for the budget."""
    dim = problem.dim
    if problem.space.kind in ("bits", "permutation"):
        return GA() if problem.noisy else Restart(GA())
    gaussian = CMAES if dim <= FULL_COVARIANCE_DIM else SepCMAES
    if problem.noisy:
        # One long run, whose population is as large as the budget allows, averages noise out.
        if max_evals is None or checks.is_traced(max_evals):
            max_evals = EVALS_PER_DIMENSION * dim
        size = min(max_evals // (60 + 20 * dim), 512)
        return gaussian(pop_size=max(size, default_pop_size(dim)))
    if dim > _PORTFOLIO_DIM:
        return Restart(gaussian())
    return Portfolio(
        whole_generations=problem.on_host, de_share=0.7 if problem.constraints else 0.25
    )


class Notes(Record):
    size: Any
    reach: Any  # multiplies the usual first step size
    knee: Any  # see `magnitudes`
    spent: Any  # evaluations of each member
    tries: Any  # attempts of each member
    best: Any  # the score of the best attempt
    best_knee: Any
    polished: Any


class Portfolio(_Succession):
    """CMA-ES and L-SHADE in turns, since they fail on different problems."""

    pop_size: int | None = count(None, low=4)
    local_share: float = positive(0.25, 1)
    de_share: float = number(0.25, 0, 1)
    de_size: float = positive(0.6)
    first_wide: float = number(8.0, 1)
    growth: float = number(2.0, 1)
    polish_share: float = number(0.03, 0, 1)
    patience: float = positive(0.5)
    resign: float = positive(20.0)
    wide_reach: float = positive(1.0)
    decades: float = number(1.5)
    wide_gens: float = number(10.0)

    refine_reach: float = positive(0.3)
    refine: float = number(1.0)
    whole_generations: bool = flag(False)

    @property
    def rows(self) -> int:
        return self.pop_size * (_WIDEST if self.whole_generations else 1)

    def suited_to(self, space: Space) -> Self:
        return self if self.pop_size else self.replace(pop_size=default_pop_size(space.size))

    def members(self, notes: Notes, domain: Domain) -> tuple[Algorithm, ...]:
        gaussian = CMAES if domain.dim <= FULL_COVARIANCE_DIM else SepCMAES
        sigma = notes.reach * INITIAL_SHARE * self.inner_domain(notes, domain).extent
        return (
            gaussian(self.pop_size, sigma),
            gaussian(_WIDEST * self.pop_size, sigma, used=notes.size),
            LSHADE(min(max(18 * domain.dim, 60), 400), used=notes.size),
        )

    def inner_domain(self, notes: Notes, domain: Domain) -> Domain:
        return magnitudes.compressed(domain, notes.knee)

    def outward(self, notes: Notes, x: Array, domain: Domain) -> Array:
        return magnitudes.expand(x, notes.knee) if domain.bounded else x

    def is_hopeless(self, plan: Plan, attempt: Attempt) -> Array:
        behind = attempt.best.value - plan.notes.best.value
        return (
            plan.notes.best.feasible
            & attempt.best.feasible
            & (behind > self.resign * attempt.span)
            & (attempt.span > 0)
            & (attempt.generation > 10)
        )

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        dim, none = ctx.domain.dim, jnp.zeros(3)
        knee = jnp.zeros(dim)
        notes = Notes(self.pop_size, 1, knee, none, none, ctx.unscored(1)[0], knee, 0)
        return planned(
            _LOCAL, x0, jnp.inf, self.patience * stagnation(dim, self.pop_size), notes, ctx
        )

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        domain, notes, dim, rng = ctx.domain, plan.notes, ctx.domain.dim, ctx.rng
        was = jnp.arange(3) == plan.member
        best, best_knee = select(
            ended.best.beats(notes.best), (ended.best, notes.knee), (notes.best, notes.best_knee)
        )
        spent, tries = notes.spent + was * ended.nfev, notes.tries + was
        reserve = jnp.minimum(self.polish_share * ctx.budget, 500 * dim)
        left = evals_left(ctx)
        polish = (left <= 1.5 * reserve) & (notes.polished == 0)
        room = jnp.where(left > 1.5 * reserve, left - reserve, left)

        shares = jnp.stack(
            [self.local_share, jnp.maximum(1 - self.local_share - self.de_share, 0), self.de_share]
        )
        member = jnp.argmin(jnp.where(shares > 0, spent / shares - jnp.arange(3), jnp.inf))
        member = jnp.where(polish, _LOCAL, member)
        de_budget = jnp.minimum(jnp.minimum(self.de_share * ctx.budget, 10_000 * dim), room)
        de_size = jnp.maximum(self.de_size * 0.18 * dim * jnp.sqrt(de_budget / dim), 12)
        wide = (
            self.pop_size
            * self.first_wide
            * self.growth ** jnp.where(self.refine > 0, tries[_WIDE] // 2, tries[_WIDE])
        )
        wide = jnp.clip(
            jnp.minimum(wide, room / (60 + self.wide_gens * dim)),
            self.pop_size,
            _WIDEST * self.pop_size,
        )
        size = jnp.floor(jnp.stack([self.pop_size, wide, de_size])[member])
        budget = jnp.where(member == _DIFFERENTIAL, de_budget, room)
        patience = jnp.where(
            member == _DIFFERENTIAL, jnp.inf, self.patience * stagnation(dim, size)
        )
        reach = jnp.where(member == _LOCAL, 10 ** (-self.decades * rng.uniform()), self.wide_reach)

        suggested = magnitudes.suggested(domain, ctx.best_row) | jnp.any(best_knee > 0)
        turn = tries[member] % 2 == (member == _LOCAL)
        knee = jnp.where(suggested & turn, magnitudes.knees(domain), 0)
        knee = jnp.where(polish, best_knee, knee)
        x0 = magnitudes.compressed(domain, knee).inner_point(rng)
        refine = (member == _WIDE) & (tries[_WIDE] % 2 == 1) & (self.refine > 0)
        reach = jnp.where(refine, self.refine_reach, reach)
        x0 = jnp.where(polish | refine, magnitudes.compress(ctx.best_row, knee), x0)
        reach = jnp.where(polish, 1e-3, reach)
        notes = Notes(size, reach, knee, spent, tries, best, best_knee, polish)
        return planned(member, jnp.broadcast_to(x0, plan.x0.shape), budget, patience, notes, ctx)
