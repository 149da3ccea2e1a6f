"""The algorithm: when a descent ends, whether its walker moves, and how the hops adapt."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import default_pop_size
from evojax_core.algorithms.hopping.tally import Tally
from evojax_core.algorithms.hopping.walkers import NUDGE, REDRAW, RESTART, SHAKE, Walkers
from evojax_core.algorithms.local.choice import local_method
from evojax_core.algorithms.local.descent import (
    FIRST_RADIUS,
    GOING,
    SETTLED,
    STUCK,
    Descents,
    is_clearly_better,
)
from evojax_core.algorithms.local.optima import Optima
from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.context import Context
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, number
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, select

_FIRST_REACH = 0.1
_FAR_REACH = 0.3  # a shake this long is as good as a restart
_RETURN_RATE = 0.3  # the share of the shakes that should lead back to the same optimum
_HOME = 0.05  # of a shake's length: a descent that comes this close to its home is returning
_HOPE = 10  # times its outlook is how far a descent's value may still fall
_FRESH = 4  # hops for each dimension, during which the best optimum is new
_GREEDY = 3  # one walker in so many hops from the best optimum that any has found


class Hopping(Record):
    descents: Descents
    walkers: Walkers
    tally: Tally
    optima: Optima
    reach: Array  # of a shake, as a share of the box
    temperature: Array  # 0 until a hop has led uphill
    used: Array  # how many of the walkers the budget allows
    turn: Array


class BasinHopping(Algorithm):
    """Hops from one local optimum to another, with a descent by derivatives after each hop.

    The descents are those of `SQP` if there are constraints, of `LevenbergMarquardt` if there are
    residuals, and of `LBFGS` otherwise. The length of the hops adapts to the size of the basins.

    Args:
        pop_size: How many walkers hop side by side; by default `4 + 3 ln D`. A small budget leaves
            some of them out, so that the others get far enough.
        acceptance: The share of the hops to a worse optimum that are accepted. The temperature
            adapts to it. With 0, a walker moves only downhill, until it is restarted.
    """

    pop_size: int | None = count(None)
    acceptance: float = number(0.15, 0, 1)

    space_kinds = ("box", "unbounded")
    needs_derivatives = updates_from_part = True
    converges = False
    starts_proposed = 1

    def suited_to(self, space: Space) -> Self:
        return self if self.pop_size else self.replace(pop_size=default_pop_size(space.size))

    def setup(self, ctx: Context) -> Hopping:
        walkers = Walkers.scattered(self.rows, ctx)
        descents = local_method(ctx).begun(walkers.home, ctx)
        enough = min(ctx.evals_per_derivative * (60 + 30 * ctx.domain.dim), 2**31 - 1)
        return Hopping(
            descents=descents.replace(scale=walkers.scale(walkers.home, ctx)),
            walkers=walkers,
            tally=Tally.blank(ctx),
            optima=Optima.none(ctx),
            reach=jnp.asarray(_FIRST_REACH, ctx.domain.dtype),
            temperature=jnp.zeros((), ctx.domain.dtype),
            used=jnp.clip(ctx.budget // enough, 1, self.rows).astype(jnp.int32),
            turn=jnp.int32(0),
        )

    def resumed(self, search: Hopping, ctx: Context) -> Hopping:
        """After another search has had a turn. The first walker refines what that has found."""
        assert ctx.best is not None
        walkers, tally = search.walkers, search.tally
        takes_over = (jnp.arange(self.rows) == 0) & is_clearly_better(ctx.best, tally.scores)
        x = jnp.broadcast_to(ctx.best_row, walkers.home.shape)
        bar, move = select(takes_over, (jnp.inf, REDRAW), (walkers.bar, walkers.move))
        return search.replace(
            descents=search.descents.restarted(takes_over, x, walkers.scale(x, ctx)),
            walkers=walkers.replace(bar=bar, move=move),
            tally=tally.replace(idle=jnp.int32(0)),
        )

    def wanted(self, search: Hopping, ctx: Context) -> Array:
        return search.used

    def propose(self, search: Hopping, ctx: Context) -> tuple[Array, Hopping]:
        return search.descents.trial, search

    def update(self, search: Hopping, x: Array, scores: Scores, ctx: Context) -> Hopping:
        descents = local_method(ctx).advanced(search.descents, scores, search.turn, ctx)
        # The models are large, and a hop leaves them as they are.
        search = search.replace(descents=descents.replace(model=None), turn=search.turn + 1)
        has_returned, is_futile = self._prospects(search, ctx)
        ends = (descents.status != GOING) | has_returned | is_futile
        ends &= jnp.arange(self.rows) < search.used
        # Once the neighbours of the best optimum are tried, all but one are of more use elsewhere.
        is_fresh = search.tally.hops - search.tally.found_at < _FRESH * ctx.domain.dim
        is_greedy = jnp.arange(self.rows) < search.used // _GREEDY
        is_kept = is_fresh | search.tally.is_stuck | bool(ctx.offer and ctx.offer.residuals)
        is_kept |= jnp.arange(self.rows) == 0
        is_released, is_greedy = is_greedy & ~is_kept, is_greedy & is_kept

        def hop(search: Hopping) -> Hopping:
            search = self._landed(search, ends, has_returned, is_greedy, ctx)
            return self._hopped(search, ends, is_greedy, is_released, ctx)

        search = when(jnp.any(ends), hop, search)
        return search.replace(descents=search.descents.replace(model=descents.model))

    def _prospects(self, search: Hopping, ctx: Context) -> tuple[Array, Array]:
        """Which descents are on their way home, and which others are not worth finishing."""
        assert ctx.best is not None
        descents, walkers = search.descents, search.walkers
        value, outlook = descents.scores.value, descents.outlook
        is_near = walkers.distance_from_home(descents.x, ctx) < _HOME**2 * walkers.distance
        has_returned = (is_near & (walkers.move == SHAKE)) | (walkers.move == NUDGE)
        has_returned &= walkers.level.no_worse(descents.scores)
        is_hopeless = value - _HOPE * outlook > walkers.bar
        # Only an optimum that will be reported needs all its digits.
        is_close_enough = (outlook < 1e-4 * search.temperature) & (value > search.optima.cutoff)
        is_crawling = descents.steps > local_method(ctx).usual_steps(ctx.domain.dim)
        is_futile = (descents.steps > 4) & (is_hopeless | is_close_enough | is_crawling)
        return has_returned, is_futile & ctx.best.beats(descents.scores)

    def _landed(
        self, search: Hopping, ends: Array, has_returned: Array, is_greedy: Array, ctx: Context
    ) -> Hopping:
        """Move the walkers whose descents have ended, and learn from where they did."""
        descents, walkers = search.descents, search.walkers
        x, scores, status, level = descents.x, descents.scores, descents.status, walkers.level
        is_restart, is_shake = walkers.move == RESTART, ends & (walkers.move == SHAKE)
        slack = jnp.where(status == GOING, 1e-3 * search.temperature, 0)
        is_lower = is_clearly_better(scores, level, slack) & ~has_returned
        is_higher = is_clearly_better(level, scores, slack) & ~has_returned
        passes = scores.feasible & (scores.value < walkers.bar)
        moves = ends & ~has_returned & (passes | scores.no_worse(level) | is_restart)

        # Without useful derivatives a shake is a plain mutation, whose successes lengthen it.
        is_short = ~(is_lower | is_higher) | (is_lower & (status == STUCK))
        climbs = ends & is_higher & scores.feasible & ~is_restart & ~is_greedy
        errors = [
            is_shake * (is_short - _RETURN_RATE) / 2,
            1.5 * climbs * (self.acceptance - passes),
        ]
        rates = jnp.sum(jnp.stack(errors), axis=1) / search.used
        widening, warming = jnp.exp(rates).astype(x.dtype)
        least_rise = jnp.min(jnp.where(climbs, scores.value - level.value, jnp.inf))
        first = jnp.where(least_rise < jnp.inf, 2 * self.acceptance * least_rise, 0)

        is_new_low = moves & is_lower & scores.feasible & (scores.value < walkers.lowest)
        home, level = select(moves, (x, scores), (walkers.home, level))
        is_far = is_restart | (is_shake & (search.reach > _FAR_REACH)) | (is_lower & ~is_greedy)
        listed = jnp.where(ends & (status == SETTLED), scores.value, jnp.inf)
        return search.replace(
            walkers=walkers.replace(
                home=home,
                level=level,
                lowest=jnp.where(is_new_low, scores.value, walkers.lowest),
                stale=jnp.where(is_new_low, 0, walkers.stale + ends),
            ),
            tally=search.tally.counted(descents, ends, is_far, ctx),
            optima=search.optima.entered(x, listed, ctx),
            reach=jnp.clip(search.reach * widening, 1e-9, 1),
            temperature=jnp.where(search.temperature > 0, search.temperature * warming, first),
        )

    def _hopped(
        self, search: Hopping, ends: Array, is_greedy: Array, is_released: Array, ctx: Context
    ) -> Hopping:
        """Start a new descent for each walker whose last one has ended."""
        walkers, tally = search.walkers, search.tally
        home, level = select(
            is_greedy & tally.scores.beats(walkers.level),
            (tally.x[None], tally.scores),
            (walkers.home, walkers.level),
        )
        is_crowding = is_released & ~is_clearly_better(tally.scores, level)
        moved = walkers.replace(home=home, level=level.only(~is_crowding))  # which restarts those
        x, moved = moved.hopped(is_greedy, tally.is_stuck, search.reach, search.temperature, ctx)
        length = search.reach * ctx.domain.dim**0.5
        radius = FIRST_RADIUS * jnp.where(moved.move == RESTART, 1, length)
        return search.replace(
            walkers=select(ends, moved, walkers),
            descents=search.descents.restarted(ends, x, moved.scale(x, ctx), radius),
        )

    def survivors(self, search: Hopping) -> Survivors:
        return Survivors(search.descents.x, search.descents.scores, search.used)

    def local_optima(self, search: Hopping) -> Survivors:
        return search.optima.listed()
