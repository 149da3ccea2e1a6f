"""A global search along each coordinate: Brent-STEP (Baudiš and Pošík 2015).

If the objective is a sum of one term for each coordinate, the lines through any one point tell all
about it, and their best points combine into the optimum. One point in each generation tests that.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.core import varying
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, derived
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, take

_ADDITIVE = 0.01  # of the sum of the single effects, by which their joint effect may differ
_STRIKES = 2
_GLOBAL_EVERY = 4  # turns, so that parabolas cannot take them all


class Lines(Record):
    x: Array  # the point that they pass through
    value: Array  # infinite while it is not known
    places: Array  # a sorted row for each coordinate, filled up with infinities
    rises: Array
    turns: Array  # points on the lines so far
    record: Array  # the least value
    strikes: Array  # tests that have failed without finding a better point


class CoordinateSearch(Algorithm):
    """Searches the whole range of each coordinate in turn, through `x0` or a random point.

    It solves a sum of one-variable terms, however many optima each has, and tries every option of
    a choice. It ends within a few generations if the coordinates interact. It takes an infeasible
    point for a failure.

    Args:
        batch: Each generation is a multiple of this many points.
        points: The most that it evaluates on each line.
    """

    batch: int = count(1)
    points: int = count(200, low=4)
    dim: int = derived(0)  # follows from the space

    space_kinds = ("box",)
    updates_from_part = has_own_test = True
    converges = False
    starts_proposed = 1
    why_converged = "the coordinates interact, or their lines have been searched"

    def suited_to(self, space: Space) -> CoordinateSearch:
        return self.replace(dim=space.size)

    @property
    def rows(self) -> int:
        return whole_batches(self.dim + 1, self.batch)

    def setup(self, ctx: Context) -> Lines:
        start, zero = ctx.start_point(), jnp.int32(0)
        x, value = ctx.domain.space.snapped(start), ctx.known_value(start)
        free = jnp.full((self.dim, self.points), jnp.inf, x.dtype)
        return Lines(x, value, free.at[:, 0].set(x), free.at[:, 0].set(0), zero, value, zero)

    def _axes(self, search: Lines) -> Array:
        """The coordinate of each row but the first, which is the test."""
        return (search.turns + jnp.arange(self.rows - 1, dtype=jnp.int32)) % self.dim

    def propose(self, search: Lines, ctx: Context) -> tuple[Array, Lines]:
        domain, depth = ctx.domain, -(-(self.rows - 1) // self.dim)
        is_global = ctx.generation % _GLOBAL_EVERY == 0
        places = _next_places(search, is_global, depth, ctx)
        is_moved = self._axes(search)[:, None] == jnp.arange(self.dim)
        rows = jnp.where(is_moved, places[jnp.arange(self.rows - 1) // self.dim], search.x)
        best = jnp.take_along_axis(search.places, jnp.argmin(search.rises, 1)[:, None], 1)[:, 0]
        foreseen = search.value + jnp.sum(jnp.min(search.rises, axis=1))
        is_promising = (foreseen < search.record - _rounding(search)) & (ctx.generation % 2 == 1)
        is_promising &= jnp.sum(best != search.x) > 1
        test = jnp.where(is_promising, best, places[0])
        test = jnp.where(search.value == jnp.inf, search.x, test)
        return domain.clip(jnp.vstack([test, rows])), search

    def update(self, search: Lines, x: Array, scores: Scores, ctx: Context) -> Lines:
        values, axes = scores.only(scores.feasible).value, self._axes(search)
        value = jnp.where(search.value == jnp.inf, values[0], search.value)
        new = jnp.take_along_axis(x[1:], axes[:, None], 1)[:, 0], values[1:] - value
        new = new[0], jnp.where(jnp.isfinite(new[1]), new[1], jnp.inf)
        (places, rises), _ = varying.scan(_inserted, (search.places, search.rises), (axes, *new))
        effects = jnp.min(jnp.where(places == x[0, :, None], rises, jnp.inf), axis=1)
        holds = abs(values[0] - value - jnp.sum(effects)) <= _ADDITIVE * jnp.sum(abs(effects))
        has_failed = ~(holds & (values[0] < jnp.inf)) & ~(values[0] < search.record)
        return Lines(
            search.x,
            value,
            places,
            rises,
            search.turns + len(axes),
            jnp.minimum(search.record, jnp.min(values)),
            search.strikes + has_failed,
        )

    def has_converged(self, search: Lines, ctx: Context) -> Array:
        is_full = search.turns + self.rows > (self.points - 1) * self.dim
        return is_full | (search.strikes >= _STRIKES)


def _inserted(lines: Any, new: Any) -> tuple[Any, None]:
    """The places and the rises, with one more point on one coordinate's line."""
    axis, *items = new
    column, at = jnp.arange(lines[0].shape[1]), jnp.sum(lines[0][axis] <= items[0])

    def entered(table: Array, item: Array) -> Array:
        later = jnp.where(column == at, item, jnp.roll(table[axis], 1))
        return table.at[axis].set(jnp.where(column < at, table[axis], later))

    return tuple(map(entered, lines, items)), None


def _rounding(search: Lines) -> Array:
    return 100 * jnp.finfo(search.x.dtype).eps * abs(search.value)


def _next_places(search: Lines, is_global: Array, depth: int, ctx: Context) -> Array:
    """`depth` rows, each with a new place for every coordinate."""
    domain, places = ctx.domain, search.places.T
    heights = search.rises.T - jnp.min(search.rises, axis=1)
    tallest = jnp.max(jnp.where(heights < jnp.inf, heights, 0), axis=0)
    heights = jnp.where(heights < jnp.inf, heights, 2 * tallest + 1)  # where it has failed
    least_gain = _rounding(search) + jnp.finfo(places.dtype).tiny ** 0.5

    def snapped(rows: Array) -> Array:
        return domain.space.snapped(domain.clip(rows))

    # STEP halves the interval in which the flattest parabola would dip below the best value. Those
    # at the two ends are open, and lead to the bounds first.
    left = jnp.vstack([jnp.full_like(places[:1], -jnp.inf), places[:-1]])
    middle = snapped(left / 2 + places / 2)
    roots = jnp.sqrt(heights + 1e-8 * tallest + least_gain)
    ease = (places - left) / (roots + jnp.roll(roots, 1, axis=0))
    ease = jnp.where((middle > left) & (middle < places), ease, -1)
    chosen = jax.vmap(take, (1, 0), 1)(middle, lax.top_k(ease.T, depth)[1])

    # Brent's step goes to the lowest point that a parabola through three neighbours promises.
    (a, b, c), (fa, fb, fc) = ((each[:-2], each[1:-1], each[2:]) for each in (places, heights))
    falling, rising = (fb - fa) / (b - a), (fc - fb) / (c - b)
    bend = (rising - falling) / (c - a)
    lowest = snapped((a + b) / 2 - falling / (2 * bend))
    promise = fb + (lowest - b) * (falling + bend * (lowest - a))
    is_new = (lowest > a) & (lowest < c) & (lowest != b) & (c < jnp.inf)
    promise = jnp.where((falling < 0) & (rising > 0) & is_new, promise, jnp.inf)
    lowest = jnp.take_along_axis(lowest, jnp.argmin(promise, axis=0)[None], 0)[0]
    is_worthwhile = (jnp.min(promise, axis=0) < -least_gain) & ~is_global
    return chosen.at[0].set(jnp.where(is_worthwhile, lowest, chosen[0]))
