"""Levenberg and Marquardt's method for a sum of squares, within the bounds.

The damping follows Nielsen (1999). The bounds enter as in Coleman and Li (1996), by a term that
slows a coordinate as it nears one. Clipping would instead put amplitudes at exactly zero in the
first step, where the other parameters of their term no longer have any effect.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.local.descent import FIRST_RADIUS, Probed, Step, Trial, _LocalSearch
from evojax_core.core.context import Context
from evojax_core.core.derivatives import DENSE_DIM
from evojax_core.core.state import State
from evojax_core.core.tree import Record, select
from evojax_core.operators.matrices import solve_positive, times

_FIRST_DAMPING = 0.1
# A coordinate is damped by the largest curvature that it has had, so that it does not run off
# when its effect fades. That memory decays, as the first points can be steeper by far.
_MEMORY = 0.25
_MOST_OF_THE_WAY = 0.9  # to a bound


class Linearised(Record):
    gradient: Array
    curvature: Array
    stiffness: Array
    growth: Array  # of the damping at the next failure


class LevenbergMarquardt(_LocalSearch):
    """A descent for residuals within the bounds, from `x0` or from a random point.

    Args:
        pop_size: How many independent descents to run side by side.
    """

    def init(self, key: Array, space: Any, **options: Any) -> State:
        return super().init(key, space, **{"residuals": True} | options)

    def setup(self, ctx: Context) -> Probed:
        if ctx.offer is None or not ctx.offer.residuals:
            raise ValueError(
                "LevenbergMarquardt needs residuals: call least_squares, or give the Problem "
                f"squares=Squares(). It takes up to {DENSE_DIM} parameters."
            )
        if ctx.offer.margins:
            raise ValueError("LevenbergMarquardt cannot follow constraints. SQP can.")
        return super().setup(ctx)

    def is_on_plateau(self, model: Linearised, sizes: Array, value: Array) -> Array:
        effects = _diagonal(model.curvature) * sizes**2
        return jnp.any((sizes > 0) & (effects < jnp.finfo(value.dtype).eps ** 0.6 * value))

    def usual_steps(self, dim: int) -> int:
        return 24 + 8 * dim

    def overhead(self, ctx: Context) -> float:
        return (ctx.domain.dim + 10) * ctx.domain.dim**2

    def blank(self, ctx: Context) -> Linearised:
        square = jnp.zeros((ctx.domain.dim,) * 2, ctx.domain.dtype)
        return Linearised(square[0], square, square[0], square[0, 0])

    def learn(
        self, model: Linearised, radius: Array, trial: Trial
    ) -> tuple[Array, Linearised, Array]:
        """The radius stands for the inverse of the damping."""
        found, moves = trial.found, trial.is_first | trial.is_better
        agreement = jnp.clip(-trial.rise / _gain(model, trial.step), 0, 1)
        relaxed = radius / jnp.maximum(1 - (2 * jnp.nan_to_num(agreement) - 1) ** 3, 1 / 5)
        relaxed = jnp.minimum(relaxed, 1 / jnp.finfo(radius.dtype).eps)
        remembered = jnp.where(trial.is_first, 0, _MEMORY * model.stiffness)
        stiffness = jnp.maximum(_diagonal(found.curvature), remembered)
        moved = Linearised(found.gradient, found.curvature, stiffness, jnp.full_like(radius, 2))
        resized = jnp.where(moves, relaxed, radius / model.growth)
        model = select(moves, moved, model.replace(growth=2 * model.growth))
        return moves, model, jnp.where(trial.is_first, FIRST_RADIUS, resized)

    def next_step(
        self, model: Linearised, radius: Array, low: Array, high: Array, turn: Array
    ) -> tuple[Step, Linearised]:
        gradient, damping = model.gradient, _FIRST_DAMPING * FIRST_RADIUS / radius
        wall = jnp.where(gradient > 0, low, high)
        added = damping * model.stiffness + abs(gradient / wall)
        diagonal = _diagonal(model.curvature) + added
        # With a unit diagonal, the elimination does not depend on the parameters' scales.
        is_free = (diagonal > 0) & (diagonal < jnp.inf)
        unit = jnp.where(is_free, diagonal**-0.5, 0)
        matrix = jnp.where(
            jnp.eye(len(unit), dtype=bool), 1, model.curvature * unit * unit[:, None]
        )
        step = -unit * solve_positive(matrix, unit * gradient)
        # Rounding can spoil the solve if the damping is slight. A failed step then raises that.
        step = jnp.where(jnp.isfinite(step), step, -gradient * unit**2)
        arrives = abs(step / wall - 1) < 0.01
        within = jnp.clip(step, _MOST_OF_THE_WAY * low, _MOST_OF_THE_WAY * high)
        slope = jnp.where(is_free, gradient, 0)
        gain = abs(_gain(model, step))
        return Step(jnp.where(arrives, wall, within), gain, slope, damping > 1e-4), model


def _gain(model: Linearised, step: Array) -> Array:
    return -jnp.sum(step * (model.gradient + times(model.curvature, step) / 2))


def _diagonal(matrix: Array) -> Array:
    return jnp.sum(jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0), axis=0)
