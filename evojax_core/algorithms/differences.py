"""Finite differences, for an algorithm that needs derivatives of a problem that has none.

Each of its generations is followed by one more for each real coordinate. So the extra points are
ordinary candidates: they are counted, stay within the bounds and the budget, and can be resumed.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.algorithms.wrapping import _Wrapping
from evojax_core.core.algorithm import Survivors
from evojax_core.core.context import Context
from evojax_core.core.derivatives import Derivatives, Offer, nudges
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, select


class Differencing(Record):
    inner: Any
    generation: Array  # of the inner search
    column: Array  # how many of the real coordinates have been nudged; -1 while `x` itself is out
    x: Array
    scores: Scores
    terms: Array  # at `x`: the value or the residuals, and then the margins
    slopes: Array  # of the terms, with a row for each coordinate


class _Differenced(_Wrapping):
    updates_from_part = True
    converges = False

    def differentiated_rows(self, offer: Offer, dim: int) -> int:
        return self.algorithm.differentiated_rows(offer, dim)

    def survivors(self, search: Differencing) -> Survivors | None:
        return self.algorithm.survivors(search.inner)

    def local_optima(self, search: Differencing) -> Survivors | None:
        return self.algorithm.local_optima(search.inner)

    def has_converged(self, search: Differencing, ctx: Context) -> Any:
        return self.algorithm.has_converged(search.inner, _inner(search, ctx))

    def setup(self, ctx: Context) -> Differencing:
        assert ctx.offer is not None
        dim, dtype = ctx.domain.dim, ctx.domain.dtype
        n, terms = self.differentiated_rows(ctx.offer, dim), _leading(ctx.offer) + ctx.offer.margins
        slopes = jnp.zeros((n, dim, terms), dtype)
        x, inner = jnp.zeros((self.rows, dim), dtype), self.algorithm.setup(ctx)
        unscored = ctx.unscored(self.rows)
        return Differencing(inner, ctx.generation, jnp.int32(-1), x, unscored, slopes[:, 0], slopes)

    def wanted(self, search: Differencing, ctx: Context) -> Any:
        count = self.algorithm.wanted(search.inner, _inner(search, ctx))
        return jnp.where(search.column < 0, count, jnp.minimum(count, len(search.terms)))

    def propose(self, search: Differencing, ctx: Context) -> tuple[Array, Differencing]:
        def ask_inner(held: tuple[Array, Any]) -> tuple[Array, Any]:
            x, inner = self.algorithm.propose(held[1], _inner(search, ctx))
            return ctx.domain.clip(x), inner

        x, inner = when(search.column < 0, ask_inner, (search.x, search.inner))
        is_nudged = (jnp.arange(ctx.domain.dim) == _coordinate(search, ctx)) & (search.column >= 0)
        space = ctx.domain.space
        here, lower, upper = map(space.straightened, (x, ctx.domain.lower, ctx.domain.upper))
        nudged = space.bent(here + nudges(here, lower, upper, jnp))
        return jnp.where(is_nudged, nudged, x), search.replace(inner=inner, x=x)

    def update(self, search: Differencing, x: Array, scores: Scores, ctx: Context) -> Differencing:
        assert ctx.offer is not None
        n, leading, found = len(search.terms), _leading(ctx.offer), ctx.derivatives or Derivatives()
        terms = scores.value[:, None] if found.residuals is None else found.residuals
        terms = terms[:n] if found.margins is None else jnp.hstack([terms[:n], found.margins[:n]])
        scores, base = select(search.column < 0, (scores, terms), (search.scores, search.terms))
        i = _coordinate(search, ctx)
        # The length of the nudge along the straight line that a descent will follow.
        straightened = ctx.domain.space.straightened
        here, stretch = jax.jvp(straightened, (search.x,), (jnp.ones_like(x),))
        lengths = ((straightened(x) - here) / stretch)[:n, i, None]
        slopes = search.slopes.at[:, i].set((terms - base) / lengths)
        inner_ctx = _inner(search, ctx)
        is_complete = search.column == len(_real(ctx)) - 1
        is_complete |= jnp.logical_not(self.algorithm.wants_derivatives(search.inner, inner_ctx))

        def tell_inner(inner: Any) -> Any:
            assert ctx.offer is not None
            if ctx.offer.residuals:
                found = Derivatives.of_residuals(base[:, :leading], slopes[..., :leading], jnp)
            else:
                found = Derivatives(slopes[..., 0])
            if ctx.offer.margins:
                found = found.replace(margins=base[:, leading:], jacobian=slopes[..., leading:].mT)
            told = dataclasses.replace(inner_ctx, derivatives=found)
            return self.algorithm.update(inner, search.x, scores, told)

        return Differencing(
            when(is_complete, tell_inner, search.inner),
            search.generation + is_complete,
            jnp.where(is_complete, -1, search.column + 1),
            search.x,
            scores,
            base,
            slopes,
        )


def _inner(search: Differencing, ctx: Context) -> Context:
    return dataclasses.replace(ctx, generation=search.generation, derivatives=None)


def _leading(offer: Offer) -> int:
    return max(offer.residuals, 1)


def _real(ctx: Context) -> np.ndarray:
    real = np.flatnonzero(ctx.domain.space.real())
    return real if len(real) else np.zeros(1, int)


def _coordinate(search: Differencing, ctx: Context) -> Array:
    return jnp.asarray(_real(ctx), jnp.int32)[jnp.maximum(search.column, 0)]
