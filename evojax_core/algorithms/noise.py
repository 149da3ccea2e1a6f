"""Selection under noise."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.context import Context
from evojax_core.core.random import run_key
from evojax_core.core.ranking import Scores
from evojax_core.core.space import Space
from evojax_core.core.tree import concatenate, select, static, take


def for_noise(algorithm: Algorithm, space: Space) -> Algorithm:
    """`algorithm` as it should run on a noisy problem."""
    if algorithm.needs_derivatives:
        raise ValueError(
            f"{type(algorithm).__name__} keeps a step only if the value falls, which is luck on a "
            "noisy problem or one with a carry. Use the default, or CMAES."
        )
    if not algorithm.converges:
        raise ValueError(
            f"{type(algorithm).__name__} goes by its best draw, which is luck on a noisy problem "
            "or one with a carry. Use the default, or one population without restarts, such as "
            "CMAES or GA."
        )
    survivors = jax.eval_shape(
        lambda: algorithm.survivors(algorithm.init(run_key(0), space).search)
    )
    return algorithm if survivors is None else _Reevaluate(algorithm, len(survivors.x))


class _Reevaluate(Algorithm):
    """Asks for the survivors again with each generation, so that no lucky draw lives on."""

    algorithm: Any
    capacity: int = static()  # rows of survivors

    space_kinds = ("box", "bits", "permutation", "unbounded")

    @property
    def rows(self) -> int:
        return self.algorithm.rows + self.capacity

    @property
    def escapes_collapse(self) -> bool:  # type: ignore[override]
        return self.algorithm.escapes_collapse

    def survivors(self, search: Any) -> Survivors:
        return self.algorithm.survivors(search)

    def answer(self, search: Any, best_row: Array) -> Array:
        return self.algorithm.answer(search, best_row)

    def wanted(self, search: Any, ctx: Context) -> Any:
        again = jnp.where(ctx.generation > 0, self.survivors(search).count, 0)
        return self.algorithm.wanted(search, ctx) + again

    def setup(self, ctx: Context) -> Any:
        return self.algorithm.setup(ctx)

    def propose(self, search: Any, ctx: Context) -> tuple[Array, Any]:
        x, search = self.algorithm.propose(search, ctx)
        old, first = self.survivors(search).x, self.algorithm.wanted(search, ctx)
        return lax.dynamic_update_slice_in_dim(concatenate(x, old), old, first, 0), search

    def update(self, search: Any, x: Array, scores: Scores, ctx: Context) -> Any:
        n, wanted = self.algorithm.rows, self.algorithm.wanted(search, ctx)
        fresh = take(scores, wanted + jnp.arange(self.capacity))
        own = select(jnp.arange(n) < wanted, scores[:n], ctx.unscored(n))
        return self.algorithm.update(self.algorithm.rescored(search, fresh), x[:n], own, ctx)
