"""How much of a portfolio's budget basin hopping gets.

Every rule here counts operations and evaluations, never seconds, so that a run can be repeated.
"""

import math

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.local.choice import local_method
from evojax_core.core.context import Context
from evojax_core.core.derivatives import DENSE_DIM, Offer

# Its share, beside the 1 that the other members have together.
LEAST_SHARE, FIRST_SHARE, MOST_SHARE = 0.02, 0.1, 4.0
_GROWTH = 4  # of the share, each time that another member fails to match it
_TURN = 0.08  # of the budget
# A step is charged for its work only beyond this many times that of another member's evaluation.
# Ordinary gradients are far below it, and so are small programmes of SQP, which earn their time.
_DISCOUNT = 80
_NUMBERS = 2**24  # in the derivatives of all the walkers together
_FACTORING_WORK = 3_000_000  # walkers times the cube of the dimension, for each step
_SQP_FACTORINGS = 15
_FIT_WORK = 1e8  # operations that a fit spends at least, which take a few tenths of a second


def walkers(offer: Offer, dim: int, most: int) -> int:
    """How many hop, or 0 if it does not pay. Finite differences pay only for residuals."""
    if not (offer.is_exact or offer.residuals) or (offer.margins and dim > DENSE_DIM):
        return 0
    most = min(most, _NUMBERS // max(offer.numbers, 1))
    if offer.margins or offer.residuals:
        most = min(most, _FACTORING_WORK // (dim**3 * (_SQP_FACTORINGS if offer.margins else 1)))
    return max(most, 1)


def price(ctx: Context) -> float:
    """How many evaluations of the other members one step of a descent is charged as."""
    offer, dim = ctx.offer, ctx.domain.dim
    assert offer is not None
    if offer.residuals:  # nothing else comes near it on a fit
        return ctx.evals_per_derivative
    if offer.work == math.inf:  # a loop is dear to differentiate, and a host function to call
        return offer.passes
    own = offer.passes * offer.work + local_method(ctx).overhead(ctx)
    others = offer.work + 40 * dim + 4 * min(dim, 200) ** 2
    return max(own / others / _DISCOUNT, 1)


def dear_hops(usual: int, ctx: Context) -> int | None:
    """How many hops may fail to beat the very first descent, or None if their steps are cheap.

    Dear steps come with many dimensions, where each descent also takes more of them.
    """
    assert ctx.offer is not None
    if ctx.offer.residuals or ctx.offer.work == math.inf or price(ctx) == 1:
        return None
    return max(int(usual / price(ctx) ** 2), 10)


def turn(is_polish: Array | bool, ctx: Context) -> Array:
    """The evaluations for one turn. A small budget is best spent on the first descents."""
    evals, discount = ctx.evals_per_derivative, ctx.evals_per_derivative / price(ctx)
    least = (ctx.domain.dim + 2) * evals * max(50.0 * discount, 10)
    return jnp.where(is_polish, least, jnp.maximum(_TURN * discount * ctx.budget, 4 * least))


def longest_other_turn(share: Array, is_planned: Array, ctx: Context) -> Array:
    """One long attempt of another member must not use up what hopping has earned.

    An attempt `is_planned` if it paces itself by its budget, and so looks hopeful until the end.
    """
    is_halved = is_planned & (share > LEAST_SHARE)
    return jnp.where(share > 1, _TURN, jnp.where(is_halved, 2 * _TURN, 1)) * ctx.budget


def share_after_own_turn(share: Array, has_gained: Array, is_stalled: Array) -> Array:
    share = jnp.where(has_gained, jnp.maximum(share, FIRST_SHARE), share)
    return jnp.where(is_stalled, LEAST_SHARE, share)


def share_after_another(share: Array, has_matched: Array, was_thorough: Array) -> Array:
    """Once another member has done as well without derivatives, they are not what counts."""
    grows = was_thorough & (share > LEAST_SHARE)
    share = jnp.where(grows, jnp.minimum(_GROWTH * share, MOST_SHARE), share)
    return jnp.where(has_matched, LEAST_SHARE, share)


def least_for_a_fit(ctx: Context) -> Array:
    """Evaluations before which a fit does not end, however often its optimum has been reached.

    A wide, wrong basin is reached again and again before a narrow, right one is found.
    """
    assert ctx.offer is not None
    dim = ctx.domain.dim
    steps = min(max(_FIT_WORK / (max(ctx.offer.work, 1) * dim), 150 * dim), 3000 * dim)
    return jnp.minimum(int(min(steps * ctx.evals_per_derivative, 2**31 - 1)), ctx.budget // 2)
