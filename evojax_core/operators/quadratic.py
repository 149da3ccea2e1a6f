"""A small quadratic programme in a few plain iterations, so that many run side by side.

It is solved by a primal-dual interior-point method (Nocedal and Wright 2006, section 16.6). The
constraints are *elastic*: they may be violated at a high price, so that there is always a solution.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from evojax_core.core.platform import repeat
from evojax_core.operators.matrices import gram, solve_positive, times

ITERATIONS = 24


class Solution(NamedTuple):
    x: Array
    multipliers: Array
    is_elastic: Array  # whether a constraint is violated


def minimum(g: Array, h: Array, c: Array, a: Array, low: Array, high: Array) -> Solution:
    """The `x` between `low` and `high` that minimises `g.x + x.h.x / 2` with `c + a x <= 0`.

    The bounds must lie within [-1, 1] and apart. `g` and the rows of `a` should have 1-norms of
    about 1.
    """
    eps, (m, n) = float(jnp.finfo(g.dtype).eps), a.shape
    price, smallest_gap = eps**-0.25, eps**0.6
    c = jnp.clip(c, -2, 2)  # no `x` reaches further

    def parts(joined: Array) -> list[Array]:
        """For the room left by each constraint, its violation, and the room to the two bounds."""
        return jnp.split(joined, [m, 2 * m, 2 * m + n])

    def iterate(held: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array, Array]]:
        slacks, duals, centring = held
        gap = jnp.mean(slacks * duals)
        (room, excess, above, below), (pull, spare, floor, ceiling) = parts(slacks), parts(duals)
        target = centring * gap
        stiffness = 1 / (room / pull + excess / spare)
        offset = target / pull - room - target / spare + excess
        matrix = (
            h + gram(a, stiffness) + jnp.eye(n, dtype=g.dtype) * (floor / above + ceiling / below)
        )
        force = target / above - target / below - g - times(h, low + above)
        dx = solve_positive(matrix, force - times(a.T, pull + stiffness * offset))
        dpull = stiffness * (times(a, dx) + offset)
        dslacks = jnp.concatenate(
            [
                (target - room * dpull) / pull - room,
                (target + excess * dpull) / spare - excess,
                dx,
                -dx,
            ]
        )
        dduals = jnp.concatenate(
            [
                dpull,
                -dpull,
                (target - floor * dx) / above - floor,
                (target + ceiling * dx) / below - ceiling,
            ]
        )
        worst = jnp.max(jnp.maximum(-dslacks / slacks, -dduals / duals))
        length = 0.995 / jnp.maximum(worst, 0.995)
        goes_on = (gap > smallest_gap) & jnp.isfinite(jnp.sum(dslacks + dduals))
        return goes_on, (
            jnp.where(goes_on, slacks + length * dslacks, slacks),
            jnp.where(goes_on, duals + length * dduals, duals),
            jnp.clip((1 - length) ** 2, 0.02, 0.5),
        )

    half = (high - low) / 2
    miss = c + times(a, low + half)
    slacks = jnp.concatenate([jnp.maximum(-miss, 0) + 1, jnp.maximum(miss, 0) + 1, half, half])
    start = slacks, jnp.full_like(slacks, price / 2), jnp.asarray(0.1, g.dtype)
    slacks, duals, _ = repeat(iterate, start, ITERATIONS)
    (_, _, above, below), pull = parts(slacks), parts(duals)[0]
    x = jnp.where(above < below, low + above, high - below)
    return Solution(x, pull, jnp.max(pull) > 0.9 * price)
