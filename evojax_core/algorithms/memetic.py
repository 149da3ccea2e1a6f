"""Evolution in which local search refines every candidate before it is judged."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.local.choice import local_method
from evojax_core.algorithms.local.descent import GOING, SETTLED, STUCK, Descents, real_width
from evojax_core.algorithms.local.optima import Optima
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.algorithms.wrapping import _Wrapping
from evojax_core.core.algorithm import Survivors, members
from evojax_core.core.context import Context
from evojax_core.core.convergence import Convergence
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import number, part
from evojax_core.core.tree import Record, select

_REST = 20  # generations without refinement, after one in which it helped few candidates


class Refining(Record):
    inner: Any
    generation: Array  # of the inner search
    descents: Descents
    unrefined: Scores
    steps: Array  # that this generation's descents have taken
    rest: Array  # generations that are still to go unrefined
    optima: Optima
    convergence: Convergence


class Memetic(_Wrapping):
    """An algorithm whose candidates are replaced by the points that descents from them reach.

    The descents are those of `SQP` if there are constraints, of `LevenbergMarquardt` if there are
    residuals, and of `LBFGS` otherwise. Each of their steps is one generation of the run. While
    they help few candidates, as when the derivatives are zero or wrong, most are left out.

    Args:
        algorithm: Any that can take in edited candidates, such as `DE`, `GA` or `CMAES`, or one
            of your own that has survivors.
        steps: The most evaluations that one candidate's descent may take. The descents also stop
            when three quarters of them have ended.
    """

    algorithm: Any = part("DE", ALGORITHMS)
    steps: float = number(100.0, 1)

    space_kinds = ("box", "unbounded")
    needs_derivatives = updates_from_part = True
    converges = False

    def check(self) -> None:
        super().check()
        if self.algorithm.needs_derivatives:
            raise ValueError(f"{type(self.algorithm).__name__} already follows derivatives.")

    def setup(self, ctx: Context) -> Refining:
        x, zero = jnp.broadcast_to(ctx.domain.centre, (self.rows, ctx.domain.dim)), jnp.int32(0)
        return Refining(
            inner=self.algorithm.setup(dataclasses.replace(ctx, offer=None)),
            generation=ctx.generation,
            descents=local_method(ctx).begun(x, ctx),
            unrefined=ctx.unscored(self.rows),
            steps=zero,
            rest=zero,
            optima=Optima.none(ctx),
            convergence=Convergence.fresh(),
        )

    def wanted(self, search: Refining, ctx: Context) -> Any:
        return self.algorithm.wanted(search.inner, _inner(search, ctx))

    def wants_derivatives(self, search: Refining, ctx: Context) -> Array:
        return search.rest == 0

    def propose(self, search: Refining, ctx: Context) -> tuple[Array, Refining]:
        def breed(search: Refining) -> Refining:
            x, inner = self.algorithm.propose(search.inner, _inner(search, ctx))
            descents = search.descents.restarted(True, ctx.domain.clip(x), real_width(ctx.domain))
            return search.replace(inner=inner, descents=descents)

        search = when(search.steps == 0, breed, search)
        return search.descents.trial, search

    def update(self, search: Refining, x: Array, scores: Scores, ctx: Context) -> Refining:
        descents = local_method(ctx).advanced(search.descents, scores, search.steps, ctx)
        unrefined = select(search.steps == 0, scores, search.unrefined)
        search = search.replace(descents=descents, unrefined=unrefined, steps=search.steps + 1)
        inner_ctx, count = _inner(search, ctx), self.wanted(search, ctx)

        def select_among_refined(search: Refining) -> Refining:
            x, scores = descents.x, descents.scores
            inner = self.algorithm.with_refined(search.inner, x, inner_ctx)
            inner = self.algorithm.update(inner, x, scores, inner_ctx)
            has_helped = 4 * jnp.sum(scores.beats(unrefined) & (descents.status != STUCK)) >= count
            alive = members(self.algorithm, inner, x, scores, count)
            return search.replace(
                inner=inner,
                generation=search.generation + 1,
                steps=0,
                rest=jnp.where(search.rest > 0, search.rest - 1, jnp.where(has_helped, 0, _REST)),
                optima=search.optima.entered(x, scores.only(descents.status == SETTLED).value, ctx),
                convergence=search.convergence.update(alive, ctx.domain),
            )

        is_over = 4 * jnp.sum(descents.status == GOING) < count
        is_over |= (search.steps >= self.steps) | (search.rest > 0)
        return when(is_over, select_among_refined, search)

    def has_converged(self, search: Refining, ctx: Context) -> Array:
        return search.convergence.converged

    def survivors(self, search: Refining) -> Survivors | None:
        return self.algorithm.survivors(search.inner)

    def local_optima(self, search: Refining) -> Survivors:
        return search.optima.listed()


def _inner(search: Refining, ctx: Context) -> Context:
    return dataclasses.replace(ctx, generation=search.generation, offer=None, derivatives=None)
