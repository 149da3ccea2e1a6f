"""A memory of the points that have been paid for, so that they are not proposed again."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.tree import Record


class Seen(Record):
    marks: Array  # of the latest points, in a ring
    count: Array  # of the distinct ones

    @staticmethod
    def nothing(capacity: int) -> Seen:
        return Seen(jnp.zeros(capacity, jnp.uint32), jnp.int32(0))

    def are_new(self, x: Array) -> Array:
        """For each row, whether it is neither known nor a copy of an earlier row."""
        marks = _marks(x)
        is_copy = jnp.any(jnp.tril(marks[:, None] == marks, -1), axis=1)
        return ~is_copy & ~jnp.any(marks[:, None] == self.marks, axis=1)

    def having(self, x: Array, count: Any) -> Seen:
        """With the first `count` rows of `x`."""
        is_new, capacity = self.are_new(x) & (jnp.arange(len(x)) < count), len(self.marks)
        numbers = self.count + jnp.cumsum(is_new, dtype=jnp.int32)
        slots = jnp.where(is_new, numbers % capacity, capacity)
        return Seen(self.marks.at[slots].set(_marks(x), mode="drop"), numbers[-1])


def _marks(x: Array) -> Array:
    """A word for each row that is not 0, and is the same only for rows that agree to 7 digits."""
    words = lax.bitcast_convert_type(jnp.where(x == 0, 0, x).astype(jnp.float32), jnp.uint32)
    odd = np.random.default_rng(0).integers(2**31, size=x.shape[1], dtype=np.uint32) * 2 + 1
    words = (words ^ (words >> 15)) * odd
    return jnp.sum(words ^ (words >> 13), axis=1, dtype=jnp.uint32) | 1
