"""Linear population size reduction, which L-SHADE, jSO and L-SRTDE share."""

from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.space import Space


def spent(ctx: Context) -> Array:
    """The share of the budget that is gone."""
    return jnp.minimum(ctx.nfev / ctx.budget, 1)


class Shrinking(Algorithm):
    """Its population falls linearly from `pop_size` to `min_size` as the budget is spent."""

    if TYPE_CHECKING:  # subclasses declare these, each at its own place among their settings
        pop_size: int | None = None
        min_size: int = 4

    shrinks = True

    def check(self) -> None:
        if self.pop_size is not None and self.pop_size < self.min_size:
            raise ValueError(f"pop_size must be at least min_size, {self.min_size}.")

    def _usual_size(self, dim: int) -> int:
        raise NotImplementedError

    def suited_to(self, space: Space) -> Self:
        if self.pop_size:
            return self
        return self.replace(pop_size=max(self._usual_size(space.size), self.min_size))

    @property
    def _first_size(self) -> Any:
        return self.rows

    def _size_at(self, share: Any) -> Array:
        """The population's size once this `share` of the budget is spent."""
        first = self._first_size
        return jnp.round(first + (self.min_size - first) * share).astype(jnp.int32)
