"""Selection under noise."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm, Context
from evojax_core.core.random import run_key
from evojax_core.core.ranking import Scores
from evojax_core.core.spaces import Space
from evojax_core.core.tree import concatenate, select, static, take


def for_noise(algorithm: Algorithm, space: Space) -> Algorithm:
    """`algorithm` as it should run on a noisy problem."""
    if not algorithm.converges:
        raise ValueError(
            f"{type(algorithm).__name__} picks among runs by their best draw, which is luck on a "
            "noisy problem. Use the algorithm without restarts."
        )
    search = jax.eval_shape(lambda: algorithm.init(run_key(0), space)).search
    if not hasattr(search, "population"):
        return algorithm
    return _Reevaluate(algorithm, len(search.population))


class _Reevaluate(Algorithm):
    """Asks for the survivors again with each generation, so that no lucky draw lives on."""

    algorithm: Any
    survivors: int = static()

    space_kinds = ("box", "bits", "permutation", "unbounded")

    @property
    def rows(self) -> int:
        return self.algorithm.rows + self.survivors

    def _survivors(self, search: Any, ctx: Context) -> Array:
        return jnp.where(ctx.generation > 0, getattr(search, "size", self.survivors), 0)

    def wanted(self, search: Any, ctx: Context) -> Any:
        return self.algorithm.wanted(search, ctx) + self._survivors(search, ctx)

    def setup(self, ctx: Context) -> Any:
        return self.algorithm.setup(ctx)

    def propose(self, search: Any, ctx: Context) -> tuple[Array, Any]:
        x, search = self.algorithm.propose(search, ctx)
        rows = concatenate(x, search.population)
        first = self.algorithm.wanted(search, ctx)
        return lax.dynamic_update_slice_in_dim(rows, search.population, first, 0), search

    def update(self, search: Any, x: Array, scores: Scores, ctx: Context) -> Any:
        n, wanted = self.algorithm.rows, self.algorithm.wanted(search, ctx)
        fresh = take(scores, wanted + jnp.arange(self.survivors))
        own = select(jnp.arange(n) < wanted, scores[:n], ctx.unscored(n))
        return self.algorithm.update(search.replace(scores=fresh), x[:n], own, ctx)
