"""CMA-ES, L-SHADE and basin hopping in turns, since they fail on different problems."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.adaptive_de import LSHADE
from evojax_core.algorithms.cmaes import INITIAL_SHARE, default_pop_size, gaussian_for
from evojax_core.algorithms.hopping import allowance
from evojax_core.algorithms.hopping.basin_hopping import BasinHopping, Hopping
from evojax_core.algorithms.local.descent import is_clearly_better
from evojax_core.algorithms.succession import (
    Attempt,
    Plan,
    Turns,
    _Succession,
    evals_left,
    planned,
    stagnation,
)
from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.context import Context
from evojax_core.core.derivatives import Offer
from evojax_core.core.domain import Domain
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, flag, number, positive
from evojax_core.core.space import Space
from evojax_core.core.transitions import EVALS_PER_DIMENSION
from evojax_core.core.tree import Record, select
from evojax_core.operators import magnitudes

_LOCAL, _WIDE, _DIFFERENTIAL, _HOPPING = range(4)
_FIRST_WIDE, _WIDEST = 8, 32  # populations, as multiples of the local one
_POLISH_SHARE, _POLISH_REACH = 0.03, 1e-3
_NEAR_REACH = 0.3
_SAME_POINT = 1e-3  # relative
_MATCH = 1e-6  # relative, between the best values of two attempts
_TIGHTENING = 0.9
_PLATEAU = 15  # generations that only equal the best
_PATIENCE = 0.4  # of a lone CMA-ES run's, as other attempts are waiting


class Ledger(Record):
    """What the attempts so far have cost and found."""

    spent: Any  # evaluations of each member
    tries: Any
    best: Any  # the best attempt's score, its member and its knee
    leader: Any
    knee: Any
    hopping_share: Any = None  # None without derivatives


class Notes(Record):
    size: Any
    reach: Any  # multiplies the usual first step size
    knee: Any  # see `magnitudes`
    is_polish: Any
    ledger: Ledger


class Portfolio(_Succession):
    """CMA-ES, L-SHADE and, if there are derivatives, basin hopping, in turns.

    Three members share the evaluations: CMA-ES with a small population, CMA-ES with a growing one,
    and L-SHADE. With derivatives, basin hopping has the first turn. Its share then grows while the
    others fail to match it, and all but ends once one does, or once its hops find nothing new.

    It spends the whole budget, except on a sum of squares, where it ends when several descents
    have reached the same best fit.

    Args:
        pop_size: Of the small CMA-ES, and the most walkers that hop. By default it is `4 + 3 ln D`.
        local_share: Of the evaluations, for CMA-ES with that population.
        wide_share: For CMA-ES with a growing population.
        de_share: For L-SHADE.
        favour: It multiplies the share of whichever of those three holds the best point.
        give_up: An attempt is abandoned when its gap to the best value so far exceeds this many
            times the range of its population's values.
        whole_generations: Whether `ask` is large enough for a whole generation of any member,
            which suits `host` functions.
    """

    pop_size: int | None = count(None, low=4)
    local_share: float = positive(0.3, 1)
    wide_share: float = number(0.43, 0, 1)
    de_share: float = number(0.27, 0, 1)
    favour: float = positive(1.5)
    give_up: float = positive(15.0)
    whole_generations: bool = flag(False)

    starts_proposed = 1
    prefers_tapes = True
    why_converged = "several descents from different points have reached the same best fit"

    def suited_to(self, space: Space) -> Self:
        return self if self.pop_size else self.replace(pop_size=default_pop_size(space.size))

    @property
    def _local_size(self) -> int:
        assert self.pop_size is not None
        return self.pop_size

    @property
    def rows(self) -> int:
        return self._local_size * (_WIDEST if self.whole_generations else 1)

    def differentiated_rows(self, offer: Offer, dim: int) -> int:
        return allowance.walkers(offer, dim, self._local_size)

    def _hopper(self, ctx: Context) -> BasinHopping:
        assert ctx.offer is not None
        return BasinHopping(self.differentiated_rows(ctx.offer, ctx.domain.dim))

    def members(self, notes: Notes, ctx: Context) -> tuple[Algorithm, ...]:
        domain, gaussian = ctx.domain, gaussian_for(ctx.domain.dim)
        sigma = notes.reach * INITIAL_SHARE * self.inner_domain(notes, domain).extent
        return (
            gaussian(self._local_size, sigma),
            gaussian(_WIDEST * self._local_size, sigma, used=notes.size),
            LSHADE(min(max(18 * domain.dim, 60), 400), used=notes.size),
            *(() if ctx.offer is None else (self._hopper(ctx),)),
        )

    def setup(self, ctx: Context) -> Turns:
        search = super().setup(ctx)
        if ctx.offer is None:
            return search
        hopping = self._hopper(ctx).setup(dataclasses.replace(ctx, x0=search.plan.x0))
        return search.replace(searches=(*search.searches[:_HOPPING], hopping))

    def begun(self, member: Algorithm, own: Any, inner: Context) -> Any:
        """Basin hopping goes on from where its last turn ended."""
        if isinstance(member, BasinHopping):
            return member.resumed(own, inner)
        return member.setup(inner)

    def is_spent(self, member: Algorithm, own: Hopping, inner: Context) -> Any:
        assert inner.offer is not None
        if inner.offer.residuals:  # while its descents settle, nothing else comes near it
            return own.tally.is_stalled(inner) & (own.tally.found_at == 0)
        return own.tally.is_stalled(inner)

    def has_converged(self, search: Turns, ctx: Context) -> Any:
        if ctx.offer is None or not ctx.offer.residuals:
            return False
        is_confirmed = search.searches[_HOPPING].tally.is_confirmed(ctx)
        return is_confirmed & (ctx.nfev >= allowance.least_for_a_fit(ctx))

    def local_optima(self, search: Turns) -> Survivors | None:
        return search.searches[_HOPPING].optima.listed() if search.searches[_HOPPING:] else None

    def inner_domain(self, notes: Notes, domain: Domain) -> Domain:
        return magnitudes.compressed(domain, notes.knee)

    def outward(self, notes: Notes, x: Array, domain: Domain) -> Array:
        return magnitudes.expand(x, notes.knee) if domain.bounded else x

    def is_hopeless(self, plan: Plan, attempt: Attempt, x: Array, ctx: Context) -> Array:
        record = plan.notes.ledger.best
        trails = attempt.best.value - record.value > self.give_up * attempt.span
        if (whole := ctx.domain.space.whole()).any():
            # Attempts often return to the best integers so far, and need not refine them again.
            same_integers = jnp.round(x) == jnp.round(ctx.best_row)
            close = abs(x - ctx.best_row) <= _SAME_POINT * abs(ctx.best_row)
            returned = jnp.all(jnp.where(whole, same_integers, close))
            trails |= returned & record.no_worse(attempt.best) & (plan.notes.is_polish == 0)
        comparable = record.feasible & attempt.best.feasible & (attempt.span > 0)
        on_plateau = (attempt.repeats > _PLATEAU) & (plan.member != _DIFFERENTIAL)
        is_hopeless = on_plateau | (comparable & trails & (attempt.generation > 10))
        return is_hopeless if ctx.offer is None else is_hopeless & (plan.member != _HOPPING)

    def relaxed(self, scores: Scores, count: Array, attempt: Attempt) -> tuple[Scores, Attempt]:
        """Tolerate a violation, which shrinks whenever half of the members keep within it.

        A distribution that met a thin feasible set at once would shrink too soon to follow it.
        """
        assert scores.violation is not None
        least = jnp.nan_to_num(jnp.min(scores.violation), posinf=0)
        slack = jnp.where(attempt.generation == 0, least, attempt.slack)
        within = scores.violation <= slack
        tighten = 2 * jnp.sum(within) >= count
        # Tightening is progress, though it finds no better point.
        progress = tighten & jnp.any(within & (scores.violation > 0))
        return scores.replace(violation=jnp.where(within, 0, scores.violation)), attempt.replace(
            slack=jnp.where(tighten, _TIGHTENING * slack, slack),
            improved_at=jnp.where(progress, attempt.generation, attempt.improved_at),
        )

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        # Short steps from near the centre keep clear of the walls, where folding slows learning.
        if ctx.x0 is None:
            x0 = ctx.domain.centre + _NEAR_REACH * (x0 - ctx.domain.centre)
        linear, unscored = jnp.zeros(ctx.domain.dim), ctx.unscored(1)[0]
        if ctx.offer is None:
            ledger = Ledger(jnp.zeros(3), jnp.zeros(3), unscored, 0, linear)
            return self._first_gaussian(x0, ledger, ctx)
        share = allowance.MOST_SHARE if ctx.offer.residuals else allowance.FIRST_SHARE
        ledger = Ledger(jnp.zeros(4), jnp.zeros(4), unscored, 0, linear, share)
        # A fit that has not been confirmed by half time may need another kind of search.
        evals = jnp.maximum(allowance.turn(False, ctx), ctx.budget / 2 * bool(ctx.offer.residuals))
        return self._hopping(x0, ledger, evals, ctx)

    def _first_gaussian(self, x0: Array, ledger: Ledger, ctx: Context) -> Plan:
        notes = Notes(self.pop_size, _NEAR_REACH, jnp.zeros(ctx.domain.dim), 0, ledger)
        patience = stagnation(ctx.domain.dim, self.pop_size)
        return planned(_LOCAL, x0, _longest(ctx.domain), patience, notes, ctx)

    def _hopping(self, x0: Array, ledger: Ledger, evals: Array, ctx: Context) -> Plan:
        notes = Notes(self.pop_size, 1, jnp.zeros(ctx.domain.dim), 0, ledger)
        return planned(_HOPPING, x0, evals / ctx.evals_per_derivative, jnp.inf, notes, ctx)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        domain, ledger = ctx.domain, _entered(plan, ended, ctx)
        # The last evaluations go to a small search about the best point.
        left, reserve = evals_left(ctx), jnp.minimum(_POLISH_SHARE * ctx.budget, 500 * domain.dim)
        closing = left <= 1.5 * reserve
        polish = closing & (plan.notes.is_polish == 0)
        room, owed = jnp.where(closing, left, left - reserve), self._most_owed(ledger)
        member = jnp.where(polish, _LOCAL, owed)
        if ctx.offer is not None:
            share, is_planned = ledger.hopping_share, member == _DIFFERENTIAL
            room = jnp.minimum(room, allowance.longest_other_turn(share, is_planned, ctx))
        evolving = jnp.minimum(member, _DIFFERENTIAL)
        following = self._evolution(plan, ledger, evolving, room, polish, ctx)
        if ctx.offer is None:
            return following
        # Descents refine whatever another member finds, if there is time.
        has_gained = is_clearly_better(ended.best, plan.notes.ledger.best)
        refines = has_gained & (plan.member != _HOPPING) & ~closing
        evals = jnp.minimum(allowance.turn(member != _HOPPING, ctx), room)
        hopping = self._hopping(plan.x0, ledger, evals, ctx)
        following = select(refines | (member == _HOPPING), hopping, following)
        is_first = (ledger.tries[_LOCAL] == 0) & ~polish
        return select(is_first, self._first_gaussian(plan.x0, ledger, ctx), following)

    def _evolution(
        self, plan: Plan, ledger: Ledger, member: Array, room: Array, polish: Array, ctx: Context
    ) -> Plan:
        """The plan for an attempt of CMA-ES or L-SHADE."""
        domain, (size, budget) = ctx.domain, self._sized(member, ledger, room, ctx)

        # Every other attempt searches by magnitude, if anything hints at that, and every other
        # wide one looks around the best point.
        is_second = ledger.tries[member] % 2 == 1
        hinted = magnitudes.suggested(domain, ctx.best_row) | jnp.any(ledger.knee > 0)
        knee = jnp.where(hinted & (is_second == (member == _LOCAL)), magnitudes.knees(domain), 0)
        from_best = polish | _starts_at_best(member, ledger)
        knee = jnp.where(from_best, ledger.knee, knee)
        anywhere = magnitudes.compressed(domain, knee).inner_point(ctx.rng)
        x0 = jnp.where(from_best, magnitudes.compress(ctx.best_row, knee), anywhere)
        reach = jnp.where(member == _LOCAL, 10 ** (-1.5 * ctx.rng.uniform()), 1)
        reach = jnp.where(from_best, jnp.where(polish, _POLISH_REACH, _NEAR_REACH), reach)

        patience = jnp.where(
            member == _DIFFERENTIAL, jnp.inf, _PATIENCE * stagnation(domain.dim, size)
        )
        notes = Notes(size, reach, knee, polish, ledger)
        return planned(member, jnp.broadcast_to(x0, plan.x0.shape), budget, patience, notes, ctx)

    def _most_owed(self, ledger: Ledger) -> Array:
        shares = jnp.stack([self.local_share, self.wide_share, self.de_share])
        shares *= jnp.where(jnp.arange(3) == ledger.leader, self.favour, 1)
        if ledger.hopping_share is not None:
            shares = jnp.append(shares, ledger.hopping_share)
        # Of those that have had nothing, L-SHADE goes first.
        order = jnp.arange(len(shares))
        return jnp.argmin(jnp.where(shares > 0, ledger.spent / shares - order, jnp.inf))

    def _sized(
        self, member: Array, ledger: Ledger, room: Array, ctx: Context
    ) -> tuple[Array, Array]:
        """The population and the budget of an attempt that must fit in `room` evaluations."""
        dim, local = ctx.domain.dim, self._local_size
        share = self.de_share / (self.local_share + self.wide_share + self.de_share)
        # On much less than 400 D evaluations it gets nowhere.
        de_budget = jnp.minimum(
            jnp.clip(share * ctx.budget, 400 * dim, EVALS_PER_DIMENSION * dim), room
        )
        # The paper's 18 D at the paper's budget, and fewer for less.
        de = jnp.maximum(18 * dim * jnp.sqrt(de_budget / (EVALS_PER_DIMENSION * dim)), 12)
        wide = jnp.minimum(
            local * _FIRST_WIDE * 2 ** (ledger.tries[_WIDE] // 2),
            room / (60 + 10 * dim),
        )
        size = jnp.stack([local, jnp.clip(wide, local, _WIDEST * local), de])[member]
        room = jnp.minimum(room, _longest(ctx.domain))
        return jnp.floor(size), jnp.where(member == _DIFFERENTIAL, de_budget, room)


def _longest(domain: Domain) -> float:
    """Evaluations for one CMA-ES run. With integers it can creep on without ever converging."""
    return jnp.inf if domain.space.real().all() else 300.0 * max(domain.dim, 4) ** 2


def _starts_at_best(member: Array, ledger: Ledger) -> Array:
    return (member == _WIDE) & (ledger.tries[_WIDE] % 2 == 1)


def _entered(plan: Plan, ended: Attempt, ctx: Context) -> Ledger:
    ledger = plan.notes.ledger
    was = jnp.arange(len(ledger.spent)) == plan.member
    best, leader, knee = select(
        ended.best.beats(ledger.best),
        (ended.best, plan.member, plan.notes.knee),
        (ledger.best, ledger.leader, ledger.knee),
    )
    cost: Any = 1
    share = None
    if ctx.offer is not None:
        cost = jnp.where(plan.member == _HOPPING, allowance.price(ctx), 1)
        share = _hopping_share(plan, ended)
    return Ledger(
        ledger.spent + was * ended.nfev * cost, ledger.tries + was, best, leader, knee, share
    )


def _hopping_share(plan: Plan, ended: Attempt) -> Array:
    ledger, share = plan.notes.ledger, plan.notes.ledger.hopping_share
    has_gained = is_clearly_better(ended.best, ledger.best)
    has_matched = ~is_clearly_better(ledger.best, ended.best, _MATCH * abs(ledger.best.value))
    has_matched &= has_gained | ~_starts_at_best(plan.member, ledger)
    was_thorough = (ledger.leader == _HOPPING) & (plan.member != _LOCAL)
    return jnp.where(
        plan.member == _HOPPING,
        allowance.share_after_own_turn(share, has_gained, ended.convergence.converged),
        allowance.share_after_another(share, has_matched, was_thorough),
    )
