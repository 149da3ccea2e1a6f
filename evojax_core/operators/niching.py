"""NSGA-III's choice among the members of a front, by reference directions (Deb and Jain 2014)."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.random import Rng
from evojax_core.core.ranking import lexicographic_order, unsorted
from evojax_core.core.tree import Record, matmul, take
from evojax_core.operators.matrices import solve_positive

_NEGLIGIBLE = 1e-3  # of an objective's range, in the search for the point nearest to an axis
_PAIRS_AT_ONCE = 2**20  # of members and directions


class Frame(Record):
    """What puts the objectives on one scale. It is kept, so that the scale does not wander."""

    ideal: Array  # the least of each objective so far
    extremes: Array  # for each objective, the point nearest to its axis

    @staticmethod
    def unknown(objectives: int, dtype: np.dtype) -> Frame:
        infinite = jnp.full((objectives, objectives), jnp.inf, dtype)
        return Frame(infinite[0], infinite)

    def normalised(self, values: Array, counted: Array, leading: Array) -> tuple[Array, Frame]:
        """The values from the ideal point, in units of the intercepts of the extremes' plane.

        `leading` marks the first front. No threshold here depends on an objective's units.
        """

        def widest(rows: Array) -> Array:
            return jnp.max(values - ideal, axis=0, where=rows[:, None], initial=0)

        least = jnp.min(values, axis=0, where=counted[:, None], initial=jnp.inf)
        ideal = jnp.minimum(self.ideal, least)
        unit, most = widest(leading), widest(counted)
        unit = jnp.where(unit > 1e-6 * most, unit, jnp.where(most > 0, most, 1))
        points = jnp.vstack([self.extremes, jnp.where(leading[:, None], values, jnp.inf)])
        offsets = jnp.nan_to_num((points - ideal) / unit, nan=jnp.inf, posinf=jnp.inf)
        weights = np.where(np.eye(len(ideal)), 1, 1e6).astype(values.dtype)
        scaled = jnp.where(offsets < _NEGLIGIBLE, 0, offsets) * weights[:, None]
        nearest = jnp.argmin(jnp.max(scaled, axis=2), axis=1)
        corners = take(offsets, nearest)
        plane = solve_positive(matmul(corners.T, corners), corners.sum(axis=0))
        is_sound = jnp.all(abs(matmul(corners, plane) - 1) < 1e-3) & jnp.all(plane > 0)
        is_sound &= jnp.all(plane < 1e6)
        # An intercept far beyond the members comes from extremes that nearly coincide.
        unit *= jnp.where(is_sound, jnp.minimum(1 / plane, 2), 1)
        normalised = jnp.where(counted[:, None], (values - ideal) / unit, 0)
        return normalised, Frame(ideal, take(points, nearest))


def associated(points: Array, directions: np.ndarray) -> tuple[Array, Array]:
    """Each point's nearest line from the origin, and its squared distance from that."""
    lines = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(points.dtype)

    def nearest(point: Array) -> Array:
        along = sum(part * line for part, line in zip(point, lines.T))
        return lax.argmax(along, 0, jnp.int32)

    niche = lax.map(nearest, points, batch_size=min(-(-_PAIRS_AT_ONCE // len(lines)), len(points)))
    line = take(jnp.asarray(lines), niche)
    along = jnp.sum(points * line, axis=1, keepdims=True)
    return niche, jnp.sum((points - along * line) ** 2, axis=1)


def turns(niche: Array, distance: Array, kept: Array, open_: Array, rng: Rng) -> Array:
    """For each member that is `open_`, a number by which the lowest are to join those `kept`.

    The paper adds one member at a time, to a random one of the emptiest niches: the nearest if the
    niche is empty, and else any. So a member's turn is the number that its niche has before it,
    plus a random fraction.
    """
    n, niches = len(niche), jnp.where(kept | open_, niche, -1)
    index, luck = jnp.arange(n, dtype=jnp.int32), rng.uniform(n)

    def queued(priority: Array) -> Array:
        order = lexicographic_order(niches, jnp.where(kept, -jnp.inf, priority))
        is_head = jnp.diff(take(niches, order), prepend=-2) != 0
        return unsorted(index - lax.cummax(jnp.where(is_head, index, 0)), order)

    return queued(jnp.where(queued(distance) == 0, -1, luck)) + rng.uniform(n)
