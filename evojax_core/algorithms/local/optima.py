"""The best few of the distinct local optima that a search has met."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Survivors
from evojax_core.core.context import Context
from evojax_core.core.convergence import is_same_optimum
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, select, take

CAPACITY = 10


class Optima(Record):
    x: Array
    value: Array  # infinite in a place that is free

    @staticmethod
    def none(ctx: Context) -> Optima:
        x = jnp.broadcast_to(ctx.domain.centre, (CAPACITY, ctx.domain.dim))
        return Optima(x, ctx.unscored(CAPACITY).value)

    @property
    def cutoff(self) -> Array:
        """The value that a new optimum has to beat."""
        return jnp.max(self.value)

    def listed(self) -> Survivors:
        return Survivors(self.x, Scores(self.value), CAPACITY)

    def entered(self, x: Array, value: Array, ctx: Context) -> Optima:
        """With the best new one of these points. Any others will be met again, if they matter."""

        def enter(old: Optima) -> Optima:
            is_known = is_same_optimum(x[:, None], value[:, None], old.x, old.value, ctx.domain)
            unknown = jnp.where(is_known.any(axis=1), jnp.inf, value)
            point, lowest = take((x, unknown), Scores(unknown).best())
            place = (jnp.arange(CAPACITY) == Scores(-old.value).best()) & (lowest < old.value)
            return Optima(*select(place, (point[None], lowest), (old.x, old.value)))

        return when(jnp.any(value < self.cutoff), enter, self)
