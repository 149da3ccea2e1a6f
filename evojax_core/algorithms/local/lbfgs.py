"""Limited-memory BFGS, projected on the box (Nocedal and Wright 2006, algorithm 7.4).

A line search would make each descent wait for the slowest. So a step is cut to a trust radius, and
one that fails shrinks the radius for the next generation.
"""

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.local.descent import Probed, Step, Trial, _LocalSearch
from evojax_core.core import varying
from evojax_core.core.context import Context
from evojax_core.core.settings import count
from evojax_core.core.tree import Record, row_at, with_row


class Curvature(Record):
    gradient: Array
    steps: Array  # the last few, in a ring
    changes: Array  # of the gradient along each
    weights: Array  # 1 / (step . change), or 0 for a pair that does not count
    gamma: Array  # the inverse curvature in the directions that no pair covers; 0 if unknown
    is_free: Array


class LBFGS(_LocalSearch):
    """A quasi-Newton descent within the bounds, from `x0` or from a random point.

    Args:
        pop_size: How many independent descents to run side by side.
        memory: From how many of the last steps it estimates the curvature.
    """

    memory: int = count(8)

    def setup(self, ctx: Context) -> Probed:
        if ctx.offer is not None and ctx.offer.margins:
            raise ValueError("LBFGS cannot follow constraints. SQP can.")
        return super().setup(ctx)

    def usual_steps(self, dim: int) -> int:
        return 100 + 20 * dim

    def overhead(self, ctx: Context) -> float:
        return (8 * self.memory + 30) * ctx.domain.dim

    def blank(self, ctx: Context) -> Curvature:
        pairs = jnp.zeros((self.memory, ctx.domain.dim), ctx.domain.dtype)
        return Curvature(pairs[0], pairs, pairs, pairs[:, 0], pairs[0, 0], pairs[0] > 0)

    def learn(
        self, model: Curvature, radius: Array, trial: Trial
    ) -> tuple[Array, Curvature, Array]:
        moves, step = trial.is_first | trial.is_better, trial.step
        change = jnp.where(model.is_free, trial.found.gradient - model.gradient, 0)
        bend, size, length = jnp.sum(step * change), jnp.sum(change**2), jnp.linalg.norm(step)
        slope = jnp.sum(step * model.gradient)
        counts = trial.is_better & ~trial.is_first & (bend > 0) & (size < jnp.inf)
        counts &= 1 / bend < jnp.inf
        # After a failure, go to the lowest point of a parabola through what is known.
        back = jnp.clip(jnp.nan_to_num(slope / (2 * (slope - trial.rise))), 0.1, 0.5)
        resized = jnp.where(moves, jnp.maximum(radius, 2 * length), back * length)
        gamma = jnp.where(counts, bend / size, jnp.where(moves, 4, 1) * model.gamma)

        def entered(ring: Array, item: Array) -> Array:
            return with_row(ring, trial.turn % self.memory, jnp.where(counts, item, 0))

        model = model.replace(
            gradient=jnp.where(moves, trial.found.gradient, model.gradient),
            steps=entered(model.steps, step),
            changes=entered(model.changes, change),
            weights=entered(jnp.where(trial.is_first, 0, model.weights), 1 / bend),
            gamma=jnp.where(trial.is_first, 0, gamma),
        )
        return moves, model, jnp.where(trial.is_first, radius, resized)

    def next_step(
        self, model: Curvature, radius: Array, low: Array, high: Array, turn: Array
    ) -> tuple[Step, Curvature]:
        is_free = jnp.where(model.gradient > 0, low < 0, high > 0)
        downhill = jnp.where(is_free, -model.gradient, 0)
        steepness = jnp.linalg.norm(downhill)

        def pair(age: Array) -> list[Array]:
            place = (turn + self.memory - age) % self.memory
            return [row_at(ring, place) for ring in (model.steps, model.changes, model.weights)]

        def towards_oldest(direction: Array, age: Array) -> tuple[Array, Array]:
            step, change, weight = pair(age)
            alpha = weight * jnp.sum(step * direction)
            return direction - alpha * change, alpha

        def towards_newest(direction: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            step, change, weight = pair(item[0])
            return direction + (item[1] - weight * jnp.sum(change * direction)) * step, None

        ages = jnp.arange(self.memory, dtype=turn.dtype)
        direction, alphas = varying.scan(towards_oldest, downhill, ages)
        direction *= jnp.where(model.gamma > 0, model.gamma, radius / steepness)
        direction = varying.scan(towards_newest, direction, (ages, alphas), reverse=True)[0]
        direction = jnp.where(is_free, direction, 0)
        share = jnp.minimum(radius / jnp.linalg.norm(direction), 1)
        gain = jnp.sum(direction * downhill)
        step = Step(jnp.nan_to_num(share * direction), share * gain, downhill, share < 1)
        return step, model.replace(is_free=is_free)
