"""The best optimum that basin hopping has found, and how hard it has been to beat."""

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.hopping import allowance
from evojax_core.algorithms.local.descent import SETTLED, STUCK, Descents, is_clearly_better
from evojax_core.core.context import Context
from evojax_core.core.convergence import is_same_point
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, select, take

_CONFIRMATIONS = 4
_UNANIMOUS = 30  # more confirmations than dissents
_TELLING = 10  # idle hops that one counts for if it got stuck, or found the best optimum again


class Tally(Record):
    x: Array
    scores: Scores
    slack: Array  # by which its value is in doubt, which matters where a fit is exact
    is_stuck: Array  # whether no descent that saw every coordinate has settled there
    hops: Array
    found_at: Array  # hops
    idle: Array  # hops since then
    confirmations: Array  # descents that have reached it from elsewhere
    dissents: Array  # those that have reached another optimum

    @staticmethod
    def blank(ctx: Context) -> Tally:
        zero, slack = jnp.int32(0), jnp.zeros((), ctx.domain.dtype)
        return Tally(ctx.domain.centre, ctx.unscored(1)[0], slack, jnp.bool(False), *[zero] * 5)

    def counted(self, descents: Descents, ends: Array, is_far: Array, ctx: Context) -> Tally:
        """After the descents that `ends` marks. Those of `is_far` began in another basin."""
        scores, is_stuck = descents.scores.only(ends), descents.status == STUCK
        has_settled = descents.status >= SETTLED
        slack = jnp.where(has_settled, 4 * descents.outlook, 0)
        is_same = is_same_point(descents.x, self.x, ctx.domain) | ~(
            is_clearly_better(scores, self.scores, self.slack)
            | is_clearly_better(self.scores, scores, slack)
        )
        is_sure = has_settled & ~_is_blind(descents, ctx)
        fields = descents.x, scores, slack, is_same, is_stuck, is_stuck | (has_settled & ~is_sure)
        x, best, slack, is_old, is_luck, is_unsure = take(fields, scores.best())
        is_better, is_again = best.beats(self.scores), is_far & is_same
        is_new = is_better & ~is_old
        # A descent that got stuck owes its success to the hop, at which other searches are better.
        is_earned = is_new & ~is_luck
        marks = [ends, is_stuck | is_again, is_again & has_settled, is_far & ~is_same]
        counts = jnp.sum(ends & jnp.stack([*marks, is_same & is_sure]), axis=1, dtype=jnp.int32)
        hops, telling, arrivals, dissents, settled = counts
        x, best, slack = select(is_better, (x, best, slack), (self.x, self.scores, self.slack))
        return Tally(
            x=x,
            scores=best,
            slack=slack,
            is_stuck=jnp.where(is_new, is_unsure, self.is_stuck & (settled == 0)),
            hops=self.hops + hops,
            found_at=jnp.where(is_earned, self.hops + hops, self.found_at),
            idle=jnp.where(is_earned, 0, self.idle + hops + (_TELLING - 1) * telling),
            confirmations=jnp.where(is_new, 0, self.confirmations + arrivals),
            dissents=self.dissents + dissents,
        )

    def is_stalled(self, ctx: Context) -> Array:
        """Whether the hops have been idle for so long that they are unlikely to find more."""
        least = 30 * ctx.domain.dim + 160
        patience = jnp.where(self.found_at > 0, jnp.maximum(least, 2 * self.found_at), least // 3)
        if (patience_if_dear := allowance.dear_hops(least // 3, ctx)) is not None:
            patience = jnp.where(self.found_at > 1, patience, patience_if_dear)
        is_unimodal = self.confirmations >= _UNANIMOUS + self.dissents
        return ((self.idle > patience) | is_unimodal) & self._is_up_to_date(ctx)

    def is_confirmed(self, ctx: Context) -> Array:
        """Whether several descents have reached the best point, and long after it was found."""
        is_old = self.hops >= 2 * self.found_at
        return (self.confirmations >= _CONFIRMATIONS) & is_old & self._is_up_to_date(ctx)

    def _is_up_to_date(self, ctx: Context) -> Array:
        """Not while a descent that is still going, or another search, has a better point."""
        assert ctx.best is not None
        is_same = is_same_point(ctx.best_row, self.x, ctx.domain)
        return is_same | ~is_clearly_better(ctx.best, self.scores, self.slack)


def _is_blind(descents: Descents, ctx: Context) -> Array:
    """Whether a gradient has an exact zero, as it has for a coordinate that `round` hides from it.

    With constraints or residuals such zeros are common, and mean nothing.
    """
    assert ctx.offer is not None and ctx.derivatives is not None
    if ctx.offer.margins or ctx.offer.residuals:
        return jnp.zeros(len(descents.x), bool)
    return jnp.any((ctx.derivatives.gradient == 0) & (descents.scale > 0), axis=1)
