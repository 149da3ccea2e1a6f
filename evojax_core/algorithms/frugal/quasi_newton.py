"""BFGS on finite differences (Nocedal and Wright 2006, algorithm 6.1), projected on the box.

A gradient costs an evaluation for each coordinate, and a point on a line costs one. So unlike
`LBFGS`, this searches each line with care, and keeps all that it has learned of the curvature.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, derived
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, select, take
from evojax_core.operators.matrices import times

_LONGEST = 0.25  # of the box, for the first point on a line
# The lengths of the differences after each line without a gain: a sharp valley needs shorter ones,
# and a function that is rough in its last digits needs longer ones.
_NUDGES = (1, 1, 0.03, 1000)
_MOST_TRIES, _MOST_REFINEMENTS = 7, 4  # rounds on a line without a gain, and with one


class Line(Record):
    direction: Array  # in widths
    length: Array  # of the next trial, in directions
    rounds: Array  # -1 while the gradient is out
    x: Array  # the best point on it
    value: Array
    best_length: Array


class Newton(Record):
    x: Array
    value: Array  # infinite while it is not known
    gradient: Array  # by widths
    step: Array  # that led here, in widths
    inverse: Array  # of the Hessian
    line: Line
    failures: Array  # lines without a gain; after the first, differences are central


class QuasiNewton(Algorithm):
    """A descent for a smooth function without derivatives, which it finds by finite differences.

    It refines the real coordinates from `x0` or from a random point, and ends at a local optimum.
    It takes an infeasible point for a failure, so it cannot follow a constraint.

    Args:
        batch: Each generation is a multiple of this many points, as far as they are of use.
    """

    batch: int = count(1)
    reals: int = derived(0)  # follows from the space

    space_kinds = ("box",)
    updates_from_part = has_own_test = True
    converges = False
    starts_proposed = 1
    why_converged = "no step along the gradient is better"

    def suited_to(self, space: Space) -> QuasiNewton:
        return self.replace(reals=int(space.real().sum()))

    @property
    def rows(self) -> int:
        return max(2 * self.reals + 1, self.batch)

    def setup(self, ctx: Context) -> Newton:
        x, zero = ctx.start_point(), jnp.zeros((), ctx.domain.dtype)
        value = ctx.known_value(x)
        line = Line(0 * x, zero, jnp.int32(-1), x, value, zero)
        return Newton(x, value, 0 * x, 0 * x, jnp.zeros((len(x),) * 2, x.dtype), line, jnp.int32(0))

    def wanted(self, search: Newton, ctx: Context) -> Array:
        is_unknown = search.value == jnp.inf
        nudges = whole_batches(self.reals * (1 + (search.failures > 0)) + is_unknown, self.batch)
        nudges = jnp.minimum(nudges, 2 * self.reals + is_unknown).clip(1)
        return jnp.where(search.line.rounds < 0, nudges, self.batch)

    def _lengths(self, line: Line) -> Array:
        """Several workers try lengths on either side of the expected one, and mostly shorter."""
        powers = np.arange(self.rows) - (self.batch - 1) * 2 // 3
        ratio = 2.0 ** min(8 / self.batch, 1.5)
        return line.length * (ratio ** np.minimum(powers, self.batch)).astype(line.x.dtype)

    def propose(self, search: Newton, ctx: Context) -> tuple[Array, Newton]:
        domain, x, line = ctx.domain, search.x, search.line
        on_line = x + self._lengths(line)[:, None] * line.direction * domain.width
        size = jnp.minimum(domain.width, 10 * jnp.maximum(abs(x), 1))
        size *= float(jnp.finfo(x.dtype).eps) ** 0.54 * take(
            jnp.array(_NUDGES, x.dtype), search.failures % len(_NUDGES)
        )
        # The point itself comes first if its value is not known. Then each real coordinate is
        # nudged away from its nearer bound, and then each towards it.
        axes = np.eye(domain.dim, dtype=np.int8)[domain.space.real()]
        signs = np.vstack([np.zeros_like(axes, shape=(1, domain.dim)), axes, -axes])
        signs = np.pad(signs, ((0, self.rows + 1 - len(signs)), (0, 0)))
        away = jnp.where(x > domain.centre, -size, size)
        nudged = x + jnp.where(search.value == jnp.inf, signs[:-1], signs[1:]) * away
        return jnp.where(line.rounds < 0, nudged, on_line), search

    def update(self, search: Newton, x: Array, scores: Scores, ctx: Context) -> Newton:
        scores = Scores(scores.only(scores.feasible).value)
        with_gradient = self._with_gradient(search, x, scores.value, ctx)
        new = select(search.line.rounds < 0, with_gradient, self._along(search, x, scores, ctx))
        elsewhere = search.replace(x=ctx.domain.inner_point(ctx.rng)[0])
        return select(new.value < jnp.inf, new, elsewhere)  # a start that has failed leads nowhere

    def _with_gradient(self, search: Newton, x: Array, values: Array, ctx: Context) -> Newton:
        domain, value = ctx.domain, jnp.where(search.value == jnp.inf, values[0], search.value)
        is_sound = (values < jnp.inf)[:, None]
        offsets = jnp.where(is_sound, domain.in_widths(x - search.x), 0)
        rises = jnp.where(is_sound, (values - value)[:, None], 0)
        gradient = jnp.sum(jnp.sign(offsets) * rises, axis=0) / jnp.sum(abs(offsets), axis=0)
        gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
        is_free = jnp.where(gradient > 0, search.x > domain.lower, search.x < domain.upper)

        # BFGS soon corrects an inverse that is too large, but not one that is too small.
        identity, downhill = jnp.eye(domain.dim, dtype=x.dtype), jnp.where(is_free, -gradient, 0)
        inverse = jnp.where(search.inverse[0, 0] > 0, search.inverse, 0.01 * identity)
        step = search.step
        change = jnp.where(is_free | (step != 0), gradient - search.gradient, 0)
        bend, moved = jnp.sum(step * change), times(inverse, change)
        cross = jnp.outer(step, moved) / bend
        updated = inverse - cross - cross.T
        updated += (1 + jnp.sum(change * moved) / bend) * jnp.outer(step, step / bend)
        inverse = jnp.where((bend > 0) & jnp.isfinite(jnp.sum(updated)), updated, inverse)

        direction = jnp.where(is_free, times(inverse, downhill), 0)
        length = jnp.minimum(_LONGEST / jnp.max(abs(direction)), 1)
        line = Line(direction, length, jnp.int32(0), search.x, value, 0 * length)
        failures = jnp.where(jnp.any(direction != 0), search.failures, len(_NUDGES))
        return Newton(search.x, value, gradient, 0 * step, inverse, line, failures)

    def _along(self, search: Newton, x: Array, scores: Scores, ctx: Context) -> Newton:
        line, lengths, best = search.line, self._lengths(search.line), scores.best()
        is_better = take(scores.value, best) < line.value
        point, value, length = take((x, scores.value, lengths), jnp.where(is_better, best, 0))
        # The next trial is the lowest point of a parabola with the slope at the line's start.
        foreseen = jnp.sum(search.gradient * ctx.domain.in_widths(point - search.x))
        excess = value - search.value - foreseen
        factor = jnp.where(excess > 0, -foreseen / (2 * excess), jnp.inf)
        factor = jnp.clip(jnp.nan_to_num(factor), 0.02, jnp.where(is_better, 5, 0.5))
        found = line.replace(x=point, value=value, best_length=length)
        line = select(is_better, found, line).replace(
            length=length * factor, rounds=line.rounds + 1
        )

        has_gained = line.value < search.value
        is_near = (
            (abs(jnp.log(factor)) < 0.4) | (self.batch > 2) | (line.rounds >= _MOST_REFINEMENTS)
        )
        tries = line.rounds * min(self.batch, 3)
        is_over = jnp.where(has_gained, is_near | ~is_better, tries >= _MOST_TRIES)
        rounding = 100 * jnp.finfo(x.dtype).eps * abs(search.value)
        has_failed = ~(line.value < search.value - rounding)
        promise = -jnp.sum(search.gradient * line.direction)
        is_settled = has_failed & (promise < 100 * rounding)
        ended = search.replace(
            x=line.x,
            value=line.value,
            step=ctx.domain.in_widths(line.x - search.x),
            line=line.replace(rounds=jnp.int32(-1)),
            failures=jnp.where(is_settled, len(_NUDGES), search.failures + has_failed),
        )
        return select(is_over, ended, search.replace(line=line))

    def has_converged(self, search: Newton, ctx: Context) -> Array:
        return search.failures >= len(_NUDGES)
