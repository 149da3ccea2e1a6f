"""Sequential quadratic programming within a trust region (Nocedal and Wright 2006, chapter 18).

An equality is the pair of inequalities that its tolerance makes of it. A step is judged by the
Lagrangian, which a curved constraint does not penalise as a merit function would, or else by how
much of the violation it removes.
"""

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.local.descent import Step, Trial, _LocalSearch
from evojax_core.core.context import Context
from evojax_core.core.tree import Record, select
from evojax_core.operators import quadratic
from evojax_core.operators.matrices import times

_ROUNDINGS = 16  # that a step keeps clear of each constraint, so that it ends on the feasible side


class Programme(Record):
    gradient: Array
    margins: Array
    jacobian: Array
    hessian: Array  # of the Lagrangian
    multipliers: Array
    is_elastic: Array  # whether the last step could not meet the linearised constraints
    is_unscaled: Array  # whether the Hessian is still a guess


class SQP(_LocalSearch):
    """A descent that follows constraints by their Jacobian, from `x0` or from a random point.

    It need not start at a feasible point. A step takes time in proportion to the cube of the
    dimension.

    Args:
        pop_size: How many independent descents to run side by side.
    """

    def usual_steps(self, dim: int) -> int:
        return 60 + 8 * dim

    def overhead(self, ctx: Context) -> float:
        dim = ctx.domain.dim
        return quadratic.ITERATIONS * (dim + _margins(ctx) + 10) * dim**2

    def blank(self, ctx: Context) -> Programme:
        square = jnp.zeros((ctx.domain.dim,) * 2, ctx.domain.dtype)
        jacobian, no = jnp.zeros((_margins(ctx), len(square)), square.dtype), jnp.bool(False)
        return Programme(square[0], jacobian[:, 0], jacobian, square, jacobian[:, 0], no, no)

    def learn(
        self, model: Programme, radius: Array, trial: Trial
    ) -> tuple[Array, Programme, Array]:
        found, step, length = trial.found, trial.step, jnp.max(abs(trial.step))
        if found.margins is None:
            found = found.replace(margins=model.margins * 0 - 1, jacobian=model.jacobian * 0)
        # Violations are measured as distances, which makes all the constraints comparable.
        sizes = _row_sizes(model.jacobian, model.margins)
        before, after = (
            jnp.sum(jnp.maximum(margins, 0) / sizes) for margins in (model.margins, found.margins)
        )
        foreseen = jnp.sum(jnp.maximum(model.margins + times(model.jacobian, step), 0) / sizes)
        restores = (before - after > 0.1 * (before - foreseen)) & (before - after > 0.01 * length)
        rise = trial.rise + jnp.sum(model.multipliers * (found.margins - model.margins))
        descends = (rise < 0) & (after <= jnp.maximum(before, 0.3 * length))
        is_sound = trial.rise < jnp.inf
        moves = trial.is_first | is_sound & (restores | descends | trial.is_better)

        change = found.gradient - model.gradient
        change += times((found.jacobian - model.jacobian).T, model.multipliers)
        learns = is_sound & ~model.is_elastic
        hessian = jnp.where(learns, _damped_bfgs(model, step, change), model.hessian)
        guess = jnp.max(abs(found.gradient)) / radius * jnp.eye(len(step), dtype=step.dtype) / 2
        hessian = jnp.where(trial.is_first, guess, hessian)
        if found.curvature is not None:
            hessian = jnp.where(moves, found.curvature, model.hessian)
        here = found.gradient, found.margins, found.jacobian
        here = select(moves, here, (model.gradient, model.margins, model.jacobian))
        is_unscaled = trial.is_first | model.is_unscaled & ~learns
        model = Programme(*here, hessian, model.multipliers, model.is_elastic, is_unscaled)
        is_faithful = after - foreseen <= 0.25 * jnp.maximum(length, before - foreseen)
        resized = jnp.maximum(jnp.where(is_faithful, 2, 1) * length, radius / 2)
        resized = jnp.where(moves, resized, 0.4 * length)
        return moves, model, jnp.where(trial.is_first, radius, resized)

    def next_step(
        self, model: Programme, radius: Array, low: Array, high: Array, turn: Array
    ) -> tuple[Step, Programme]:
        eps, tiny = jnp.finfo(radius.dtype).eps, jnp.finfo(radius.dtype).tiny ** 0.5
        sizes, is_fixed = _row_sizes(model.jacobian, model.margins), low == high
        unit = jnp.sum(abs(model.gradient)) + 1e-3 * radius * jnp.max(model.hessian) + tiny
        distances = model.margins / sizes + _ROUNDINGS * eps
        solution = quadratic.minimum(
            model.gradient / unit,
            model.hessian * (radius / unit),
            distances / radius,
            model.jacobian / sizes[:, None],
            jnp.where(is_fixed, -1, jnp.maximum(low / radius, -1)),
            jnp.where(is_fixed, 1, jnp.minimum(high / radius, 1)),
        )
        step = jnp.where(is_fixed, 0, radius * solution.x)
        multipliers = solution.multipliers * unit / sizes
        slope = model.gradient + times(model.jacobian.T, multipliers)
        is_free = jnp.where(slope > 0, low < -(eps**0.5), high > eps**0.5)
        slope = jnp.where(is_free, slope, 0)

        before = jnp.sum(jnp.maximum(model.margins / sizes, 0))
        foreseen = jnp.sum(jnp.maximum((model.margins + times(model.jacobian, step)) / sizes, 0))
        # A point that no step brings closer to the constraints is a dead end.
        is_dead_end = solution.is_elastic & (foreseen > (1 - 1e-4 * radius) * before)
        gain = abs(jnp.sum(model.gradient * step))
        gain = jnp.where(before > 0, jnp.where(is_dead_end, 0, jnp.inf), gain)
        model = model.replace(multipliers=multipliers, is_elastic=solution.is_elastic)
        return Step(step, gain, slope, jnp.max(abs(solution.x)) > 0.9), model


def _margins(ctx: Context) -> int:
    """Without constraints it has one that always holds."""
    return max(ctx.offer.margins, 1) if ctx.offer else 1


def _row_sizes(jacobian: Array, margins: Array) -> Array:
    """How fast each margin can change. One without a slope, such as a boolean, is far away."""
    least = 1e-6 * abs(margins) + jnp.finfo(margins.dtype).tiny ** 0.5
    return jnp.maximum(jnp.sum(abs(jacobian), axis=1), least)


def _damped_bfgs(model: Programme, step: Array, change: Array) -> Array:
    """Powell's update (procedure 18.2), which stays positive definite."""
    bend, identity = jnp.sum(step * change), jnp.eye(len(step), dtype=step.dtype)
    hessian = jnp.where(
        model.is_unscaled & (bend > 0), bend / jnp.sum(step**2) * identity, model.hessian
    )
    expected = times(hessian, step)
    known = jnp.sum(step * expected)
    share = jnp.where(bend < 0.2 * known, 0.8 * known / (known - bend), 1)
    change = share * change + (1 - share) * expected
    updated = hessian - jnp.outer(expected, expected / known)
    updated += jnp.outer(change, change / jnp.sum(step * change))
    return jnp.where(jnp.isfinite(jnp.sum(updated)), updated, hessian)
