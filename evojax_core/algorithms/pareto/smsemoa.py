"""Selection by hypervolume."""

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.pareto.elitist import _Elitist, last_front
from evojax_core.core.context import Context
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import keyword, positive
from evojax_core.operators.contributions import thinned
from evojax_core.operators.crowding import crowding_distance

MOST_RIVALS = 2000  # with three objectives or more, whose cells grow with the square of this


class SMSEMOA(_Elitist):
    """SMS-EMOA (Beume, Naujoks and Emmerich 2007), which gives the best fronts, at most cost.

    It is NSGA-II, but from the front that does not fit it drops the member that adds the least
    hypervolume, until the rest do. That is exact for two and three objectives, and an estimate for
    more. Parents are chosen as in NSGA-II, and not at random as in the paper, since that extends
    the front's ends. The paper's steady state is `offspring=1`.

    Args:
        margin: How far its reference point lies beyond that front, as a share of the front's range
            in each objective. A larger one gives the edges more members.
        **others: Those of `NSGA2`.
    """

    margin: float = keyword(positive(1.0))

    def first_frame(self, ctx: Context) -> None:
        if ctx.objectives > 2 and self.pop_size + self.rows > MOST_RIVALS:
            raise ValueError(
                f"With {ctx.objectives} objectives, SMSEMOA's pop_size and offspring may add up to "
                f"{MOST_RIVALS:,}. Use NSGA3 for more."
            )

    def merit(self, scores: Scores, front: Array, frame: None, ctx: Context) -> tuple[Array, None]:
        kept, last = last_front(front)
        assert scores.values is not None
        # Halves, since the difference of two finite values may overflow.
        half, counted = scores.values / 2, last[:, None]
        half -= jnp.min(half, axis=0, where=counted, initial=jnp.inf)
        span = jnp.max(half, axis=0, where=counted, initial=0)
        points, reference = half / jnp.where(span > 0, span, 1), jnp.ones_like(span) + self.margin
        stays = thinned(points, last, reference, jnp.sum(kept | last) - self.pop_size)
        return jnp.where(last & ~stays, jnp.inf, -crowding_distance(scores.values, front)), None
