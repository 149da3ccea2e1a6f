"""Basin hopping (Wales and Doye 1997), with several walkers and no step size or temperature to set.

Each walker sits in a local optimum. It *hops* to another point, descends from there, and moves to
the optimum that it reaches if that is not much worse. Every generation is one step of each walker's
descent, so none waits for another.
"""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import default_pop_size
from evojax_core.algorithms.local.choice import local_method
from evojax_core.algorithms.local.descent import (
    FIRST_RADIUS,
    GOING,
    SETTLED,
    STUCK,
    Descents,
    is_clearly_better,
    real_width,
    starts,
)
from evojax_core.algorithms.optima import Optima
from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.context import Context
from evojax_core.core.convergence import is_same_point
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, number
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, select, take
from evojax_core.operators import magnitudes

# A hop shakes every coordinate, draws a few of them anew, or draws them all anew.
_SHAKE, _REDRAW, _RESTART = range(3)
_FIRST_REACH = 0.1  # of a shake, as a share of the box
_RETURN_RATE = 0.3  # of shakes that should lead back to the same optimum
_HOPE = 10  # times its outlook, by which a descent may still fall
_CONFIRMATIONS = 4


class Walkers(Record):
    """Each field has a row for each walker."""

    home: Array  # the optimum that it sits in
    level: Scores  # of that optimum
    bar: Array  # the value below which its descent would be accepted
    move: Array
    distance: Array  # the square of the hop's length
    by_magnitude: Array  # whether it searches by orders of magnitude
    lowest: Array  # value since it was restarted
    stale: Array  # hops since that fell


class Tally(Record):
    """The best optimum so far, and how hard it has been to beat."""

    x: Array
    scores: Scores
    hops: Array
    found_at: Array  # hops
    idle: Array  # hops since then, of which those that can teach nothing count several times
    confirmations: Array  # arrivals from elsewhere


class Hopping(Record):
    descents: Descents
    walkers: Walkers
    tally: Tally
    optima: Optima
    reach: Array
    temperature: Array
    used: Array  # walkers
    turn: Array


class BasinHopping(Algorithm):
    """Hops from one local optimum to another, with a descent by derivatives after each hop.

    The descents are those of `SQP` if there are constraints, of `LevenbergMarquardt` if there are
    residuals, and of `LBFGS` otherwise. The length of the hops adapts to the size of the basins.

    Args:
        pop_size: How many walkers hop side by side; by default `4 + 3 ln D`. A small budget leaves
            some of them out, so that the others get far enough.
        acceptance: The share of the hops to a worse optimum that are accepted. The temperature
            adapts to it. With 0, a walker only ever moves down.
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
        n, domain = self.rows, ctx.domain
        is_given = jnp.arange(n) < (0 if ctx.x0 is None else len(ctx.x0))
        by_magnitude = self._by_magnitude(domain.upper, ctx)
        x = select(is_given, starts(n, ctx), self._anywhere(by_magnitude, ctx))
        descents = local_method(ctx).begun(x, ctx).replace(scale=_scale(x, by_magnitude, ctx))
        unscored, zeros, zero = ctx.unscored(n), jnp.zeros(n, jnp.int32), jnp.int32(0)
        high = unscored.value
        walkers = Walkers(x, unscored, high, zeros + _RESTART, high, by_magnitude, high, zeros)
        tally = Tally(x[0], unscored[0], zero, zero, zero, zero)
        enough = evals_per_step(ctx) * (60 + 30 * domain.dim)
        used = jnp.clip(ctx.budget // min(enough, 2**31 - 1), 1, n).astype(jnp.int32)
        reach = jnp.asarray(_FIRST_REACH, domain.dtype)
        return Hopping(descents, walkers, tally, Optima.none(ctx), reach, 0 * reach, used, zero)

    def resumed(self, search: Hopping, ctx: Context) -> Hopping:
        """After another search has had a turn. The first walker refines what that has found."""
        assert ctx.best is not None
        takes_over = (jnp.arange(self.rows) == 0) & is_clearly_better(ctx.best, search.tally.scores)
        x = jnp.broadcast_to(ctx.best_row, search.descents.x.shape)
        scale = _scale(x, search.walkers.by_magnitude, ctx)
        return search.replace(
            descents=search.descents.restarted(takes_over, x, scale, FIRST_RADIUS / 100),
            walkers=search.walkers.replace(bar=jnp.where(takes_over, jnp.inf, search.walkers.bar)),
            tally=search.tally.replace(idle=0 * search.tally.idle),
        )

    def wanted(self, search: Hopping, ctx: Context) -> Array:
        return search.used

    def propose(self, search: Hopping, ctx: Context) -> tuple[Array, Hopping]:
        return search.descents.trial, search

    def update(self, search: Hopping, x: Array, scores: Scores, ctx: Context) -> Hopping:
        descents = local_method(ctx).advanced(search.descents, scores, search.turn, ctx)
        search = search.replace(descents=descents.replace(model=None), turn=search.turn + 1)
        has_returned, is_futile = self._prospects(search, ctx)
        ends = (descents.status != GOING) | has_returned | is_futile
        ends &= jnp.arange(self.rows) < search.used

        def hop(search: Hopping) -> Hopping:
            return self._hopped(self._landed(search, ends, has_returned, ctx), ends, ctx)

        search = when(jnp.any(ends), hop, search)
        return search.replace(descents=search.descents.replace(model=descents.model))

    def _prospects(self, search: Hopping, ctx: Context) -> tuple[Array, Array]:
        """Which descents are on their way home, and which others are not worth finishing."""
        assert ctx.best is not None
        descents, walkers = search.descents, search.walkers
        value, outlook = descents.scores.value, descents.outlook
        has_returned = _distance(descents.x, walkers.home, ctx) < walkers.distance / 400
        has_returned &= (walkers.move == _SHAKE) & walkers.level.no_worse(descents.scores)
        is_hopeless = value - _HOPE * outlook > walkers.bar
        # Only an optimum that will be reported needs all its digits.
        is_close_enough = (outlook < 1e-4 * search.temperature) & (value > search.optima.cutoff)
        is_crawling = descents.steps > local_method(ctx).usual_steps(ctx.domain.dim)
        is_futile = (descents.steps > 4) & (is_hopeless | is_close_enough | is_crawling)
        return has_returned, is_futile & ctx.best.beats(descents.scores)

    def _landed(self, search: Hopping, ends: Array, has_returned: Array, ctx: Context) -> Hopping:
        """Move the walkers whose descents have ended, and learn from where they did."""
        descents, walkers, rate = search.descents, search.walkers, 1 / search.used
        x, scores, level = descents.x, descents.scores, walkers.level
        is_stuck = descents.status == STUCK
        slack = jnp.where(descents.status == GOING, 1e-3 * search.temperature, 0)
        is_lower = is_clearly_better(scores, level, slack) & ~has_returned
        is_higher = is_clearly_better(level, scores, slack) & ~has_returned
        is_accepted = jnp.where(level.feasible, scores.feasible & (scores.value < walkers.bar), True)
        is_accepted &= level.feasible | scores.no_worse(level)
        moves = ends & ~has_returned & (is_accepted | is_lower | (walkers.move == _RESTART))

        # Without useful derivatives a shake is a plain mutation, whose successes lengthen it.
        is_short = (~is_lower & ~is_higher) | (is_stuck & is_lower)
        shaken = ends & (walkers.move == _SHAKE)
        reach = search.reach * jnp.exp(0.5 * rate * jnp.sum(shaken * (is_short - _RETURN_RATE)))
        climbs = ends & is_higher & scores.feasible & (walkers.move != _RESTART)
        climbs &= ~self._is_greedy(search)
        warming = jnp.exp(1.5 * rate * jnp.sum(climbs * (self.acceptance - is_accepted)))
        rise = jnp.min(jnp.where(climbs, scores.value - level.value, jnp.inf))
        first = jnp.where(rise < jnp.inf, 2 * self.acceptance * rise, 0)
        temperature = jnp.where(search.temperature > 0, search.temperature * warming, first)

        is_new_low = moves & scores.feasible & (scores.value < walkers.lowest) & is_lower
        home, level = select(moves, (x, scores), (walkers.home, level))
        walkers = walkers.replace(
            home=home,
            level=level,
            lowest=jnp.where(is_new_low, scores.value, walkers.lowest),
            stale=jnp.where(is_new_low, 0, walkers.stale + ends),
        )
        is_listed = ends & (descents.status == SETTLED) & (scores.value < search.optima.cutoff)
        value = jnp.where(is_listed, scores.value, jnp.inf)
        is_far = (search.walkers.move == _RESTART) | (shaken & (search.reach > 0.3))
        return search.replace(
            walkers=walkers,
            tally=_tallied(search, ends, is_lower & ~self._is_greedy(search), is_far, ctx),
            optima=when(is_listed.any(), lambda old: old.entered(x, value, ctx), search.optima),
            reach=jnp.clip(reach, 1e-9, 1).astype(x.dtype),
            temperature=temperature.astype(x.dtype),
        )

    def _is_greedy(self, search: Hopping) -> Array:
        """Some walkers always hop from the best optimum that any of them has found."""
        return jnp.arange(self.rows) < search.used // G[0]

    def _hopped(self, search: Hopping, ends: Array, ctx: Context) -> Hopping:
        """Start a new descent for each walker whose last one has ended."""
        assert ctx.offer is not None
        walkers, tally, rng, (n, dim) = search.walkers, search.tally, ctx.rng, search.descents.x.shape
        is_greedy = self._is_greedy(search)
        home, level = select(
            is_greedy & tally.scores.beats(walkers.level),
            (tally.x[None], tally.scores),
            (walkers.home, walkers.level),
        )
        # The optima of a fit say little about each other, whereas those of an energy form funnels.
        patience, redraws = (G[1], G[2]) if ctx.offer.residuals else (2 * dim, G[3])
        restarts = (~is_greedy & (walkers.stale >= patience)) | ~(level.value < jnp.inf)
        choice, draw, luck = rng.uniform((3, n))
        move = jnp.where(choice < jnp.where(is_greedy, G[4], redraws), _REDRAW, _SHAKE)
        move = jnp.where(restarts, _RESTART, move)
        by_magnitude = jnp.where(restarts, self._by_magnitude(tally.x, ctx), walkers.by_magnitude)

        # A redraw takes a short run of coordinates, since neighbours often belong together.
        run = (jnp.arange(dim) - rng.integers(dim, (n, 1))) % dim <= 4 * draw[:, None] ** 2 - 1e-9
        run |= (jnp.arange(dim) == rng.integers(dim, (n, 1))) & ~run.any(axis=1, keepdims=True)
        is_drawn = restarts[:, None] | ((move == _REDRAW)[:, None] & run)
        width = jnp.where(ctx.domain.space.real(), _scale(home, by_magnitude, ctx), ctx.domain.width)
        shake = ((move == _SHAKE) * search.reach)[:, None] * width * rng.uniform((n, dim), -1, 1)
        x = ctx.domain.clip(jnp.where(is_drawn, self._anywhere(by_magnitude, ctx), home + shake))

        # Metropolis's test, with its random number drawn now, so that a descent can give up early.
        bar = level.value - jnp.where(is_greedy, 0, search.temperature * jnp.log(1 - luck))
        bar = jnp.where(restarts | ~level.feasible, jnp.inf, bar)
        lowest, stale = select(restarts, (jnp.inf, 0), (walkers.lowest, walkers.stale))
        hopping = Walkers(home, level, bar, move, _distance(x, home, ctx), by_magnitude, lowest, stale)
        radius = jnp.where(restarts, FIRST_RADIUS, G[5] * search.reach * dim**0.5)
        return search.replace(
            walkers=select(ends, hopping, walkers),
            descents=search.descents.restarted(ends, x, _scale(x, by_magnitude, ctx), radius),
        )

    def _by_magnitude(self, best: Array, ctx: Context) -> Array:
        assert ctx.offer is not None
        if not ctx.domain.bounded:
            return jnp.zeros(self.rows, bool)
        share = G[6] if ctx.offer.residuals else 0.5 * magnitudes.suggested(ctx.domain, best)
        return ctx.rng.bernoulli(share, self.rows)

    def _anywhere(self, by_magnitude: Array, ctx: Context) -> Array:
        x = ctx.domain.sample(self.rows, ctx.rng)
        return magnitudes.shrunk(x, by_magnitude, ctx.domain, ctx.rng)

    def is_stalled(self, search: Hopping, ctx: Context) -> Array:
        """Whether the hops have failed for so long that another search should have a turn."""
        tally = search.tally
        assert ctx.best is not None
        is_busy = jnp.any((search.descents.status == GOING) & (search.descents.steps > 0) & search.descents.scores.no_worse(ctx.best) & is_clearly_better(search.descents.scores, tally.scores))
        return (tally.idle > jnp.maximum(G[7] * (ctx.domain.dim + 2), 2 * tally.found_at)) & ~is_busy

    def is_confirmed(self, search: Hopping, ctx: Context) -> Array:
        """Whether the best point so far is an optimum that several descents have reached."""
        assert ctx.best is not None
        tally = search.tally
        is_best = ~is_clearly_better(ctx.best, tally.scores)
        is_best |= is_same_point(ctx.best_row, tally.x, ctx.domain)
        return (tally.confirmations >= _CONFIRMATIONS) & is_best

    def survivors(self, search: Hopping) -> Survivors:
        return Survivors(search.descents.x, search.descents.scores, search.used)

    def local_optima(self, search: Hopping) -> Survivors:
        return search.optima.listed()


import os
G = eval(os.environ.get("G", "[4,2,.6,.1,.5,.1,.75,10]"))


def evals_per_step(ctx: Context) -> int:
    """Finite differences take an evaluation more for each real coordinate."""
    assert ctx.offer is not None
    return 1 if ctx.offer.is_exact else 1 + int(ctx.domain.space.real().sum())


def _tallied(search: Hopping, ends: Array, is_lower: Array, is_far: Array, ctx: Context) -> Tally:
    tally, descents = search.tally, search.descents
    scores = descents.scores.only(ends)
    is_same = ~is_clearly_better(scores, tally.scores) & ~is_clearly_better(tally.scores, scores)
    is_same |= is_same_point(descents.x, tally.x, ctx.domain)
    leader = scores.best()
    x, best, is_old = take((descents.x, scores, is_same), leader)
    is_better = best.beats(tally.scores)
    is_new = is_better & ~is_old
    x, best = select(is_better, (x, best), (tally.x, tally.scores))

    def total(mask: Array) -> Array:
        return jnp.sum(ends & mask, dtype=jnp.int32)

    hops, is_stuck = tally.hops + total(ends), descents.status == STUCK
    idle = total(ends) + 9 * total(is_stuck | (is_far & is_same))
    arrivals = total(is_same & (descents.status == SETTLED) & (is_lower | is_far))
    # A descent that got stuck owes its success to the hop, which other searches do better.
    is_earned = is_new & ~take(is_stuck, leader)
    return Tally(
        x,
        best,
        hops,
        jnp.where(is_earned, hops, tally.found_at),
        jnp.where(is_earned, 0, tally.idle + idle),
        jnp.where(is_new, 0, tally.confirmations + arrivals),
    )


def _scale(x: Array, by_magnitude: Array, ctx: Context) -> Array:
    width = real_width(ctx.domain)
    return jnp.where(by_magnitude[:, None], jnp.minimum(4 * abs(x) + 1e-9 * width, width), width)


def _distance(a: Array, b: Array, ctx: Context) -> Any:
    width = ctx.domain.width
    return jnp.sum(jnp.where(width > 0, (a - b) / width, 0) ** 2, axis=-1)
