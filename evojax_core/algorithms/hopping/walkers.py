"""Where walkers sit, and where they hop to."""

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.local.descent import real_width
from evojax_core.core.context import Context
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, select
from evojax_core.operators import magnitudes

# A hop shakes every coordinate, draws a few of them anew, or draws them all anew. A nudge is a
# shake of any length, which is followed by a descent only if it has landed lower.
SHAKE, REDRAW, RESTART, NUDGE = range(4)


class Walkers(Record):
    """Each field has a row for each walker."""

    home: Array  # the optimum that it sits in
    level: Scores  # of that optimum
    bar: Array  # the value below which its descent will be accepted
    move: Array
    distance: Array  # the square of the hop's length
    by_magnitude: Array  # whether it searches by orders of magnitude
    lowest: Array  # value that it has reached since it was restarted
    stale: Array  # hops since that last fell

    @staticmethod
    def scattered(n: int, ctx: Context) -> Walkers:
        """At the user's start points, and then at random ones."""
        by_magnitude = _by_magnitude(n, ctx.domain.upper, ctx)
        x, unscored = ctx.with_starts(_anywhere(by_magnitude, ctx)), ctx.unscored(n)
        high, zeros = unscored.value, jnp.zeros(n, jnp.int32)
        return Walkers(x, unscored, high, zeros + RESTART, high, by_magnitude, high, zeros)

    def scale(self, x: Array, ctx: Context, least: float = 1e-3) -> Array:
        """The natural unit of each real coordinate at `x`, down to the `least` share of the box.

        In too small a unit, a descent would take a coordinate that is near zero for a flat one.
        """
        width = real_width(ctx.domain)
        own = jnp.minimum(4 * abs(x) + least * width, width)
        return jnp.where(self.by_magnitude[:, None], own, width)

    def hopped(
        self, is_greedy: Array, is_stuck: Array, reach: Array, temperature: Array, ctx: Context
    ) -> tuple[Array, Walkers]:
        """A new start point for every walker, and the walkers on their way there.

        `is_stuck` says that no descent has settled at the best point, which nudges may refine.
        """
        assert ctx.offer is not None
        domain, rng, (n, dim) = ctx.domain, ctx.rng, self.home.shape
        # The optima of an energy form funnels, which shakes follow. Those of a fit share some of
        # their parameters, such as a peak that is in its place, and otherwise lie anywhere.
        patience, redraws = (4, 0.8) if ctx.offer.residuals else (3 * dim, 0.0)
        restarts = (~is_greedy & (self.stale >= patience)) | (self.level.value == jnp.inf)
        choice, length, luck = rng.uniform((3, n))
        move = jnp.where(choice < jnp.where(is_greedy, max(redraws, 0.5), redraws), REDRAW, SHAKE)
        move = jnp.where(is_greedy & is_stuck & (luck < 0.8), NUDGE, move)
        move = jnp.where(restarts, RESTART, move)
        by_magnitude = jnp.where(restarts, _by_magnitude(n, ctx.best_row, ctx), self.by_magnitude)

        # A redraw takes one to four neighbouring coordinates, since those often belong together.
        place = jnp.arange(dim) - rng.integers(dim, (n, 1))
        is_in_run = jnp.where(place < 0, place + dim, place) <= 4 * length[:, None] ** 2
        is_drawn = restarts[:, None] | ((move == REDRAW)[:, None] & is_in_run)
        unit = jnp.where(domain.space.real(), self.scale(self.home, ctx, 1e-9), domain.width)
        reach = jnp.where(move == NUDGE, 0.1 * jnp.exp(-18 * length), (move == SHAKE) * reach)
        shake = reach[:, None] * unit * rng.uniform((n, dim), -1, 1)
        x = domain.clip(jnp.where(is_drawn, _anywhere(by_magnitude, ctx), self.home + shake))

        # Metropolis's test has its random number drawn now, so that a descent can give up early.
        bar = self.level.value - jnp.where(is_greedy, 0, temperature * jnp.log(1 - luck))
        lowest, stale = select(restarts, (jnp.inf, 0), (self.lowest, self.stale))
        return x, self.replace(
            bar=jnp.where(restarts | ~self.level.feasible, jnp.inf, bar),
            move=move,
            distance=self.distance_from_home(x, ctx),
            by_magnitude=by_magnitude,
            lowest=lowest,
            stale=stale,
        )

    def distance_from_home(self, x: Array, ctx: Context) -> Array:
        return jnp.sum(ctx.domain.in_widths(x - self.home) ** 2, axis=-1)


def _by_magnitude(n: int, best: Array, ctx: Context) -> Array:
    """The bounds of a fit are usually guesses that are far too wide."""
    assert ctx.offer is not None
    if not ctx.domain.bounded:
        return jnp.zeros(n, bool)
    share = 0.8 if ctx.offer.residuals else 0.5 * magnitudes.suggested(ctx.domain, best)
    return ctx.rng.bernoulli(share, n)


def _anywhere(by_magnitude: Array, ctx: Context) -> Array:
    x = ctx.domain.sample(len(by_magnitude), ctx.rng)
    return magnitudes.shrunk(x, by_magnitude, ctx.domain, ctx.rng)
