"""A space as algorithms see it: flat rows between two bounds."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.random import Rng
from evojax_core.core.space import Space
from evojax_core.core.tree import Record
from evojax_core.core.unbounded import Unbounded


class Domain(Record):
    space: Space
    lower: Array
    upper: Array

    @staticmethod
    def of(space: Space, dtype: Any) -> Domain:
        lower, upper = space.limits()
        return Domain(space, jnp.asarray(lower, dtype), jnp.asarray(upper, dtype))

    @property
    def dim(self) -> int:
        return self.space.size

    @property
    def dtype(self) -> Any:
        return self.lower.dtype

    @property
    def bounded(self) -> bool:
        return not isinstance(self.space, Unbounded)

    @property
    def width(self) -> Array:
        """The scale of each coordinate: 0 where it is fixed, and 1 where it has no bounds."""
        return self.upper - self.lower if self.bounded else jnp.ones_like(self.lower)

    @property
    def extent(self) -> Array:
        """The width of the widest coordinate, which is the one that step sizes refer to."""
        widest = jnp.max(self.width)
        return jnp.where(widest > 0, widest, 1)

    @property
    def aspect(self) -> Array:
        """Multiplies a step size, so that narrower coordinates take narrower steps."""
        return self.width / self.extent

    @property
    def centre(self) -> Array:
        if isinstance(self.space, Unbounded):
            return self.space.origin(self.dtype)
        return jnp.broadcast_to(self.lower + self.width / 2, self.dim)

    def in_widths(self, step: Array) -> Array:
        """A difference of rows as a share of each coordinate's width, and 0 for a fixed one."""
        return jnp.where(self.width > 0, step / self.width, 0)

    def clip(self, x: Array) -> Array:
        """The nearest point within the bounds. Even NaN ends up within them."""
        if not self.bounded:
            return x
        x = jnp.where(x > self.lower, x, self.lower)
        return jnp.where(x < self.upper, x, self.upper)

    def sample(self, n: int, rng: Rng) -> Array:
        """`n` uniform points; without bounds, standard normal steps from the parameters."""
        if self.space.kind == "permutation":
            return rng.permutations(n, self.dim).astype(self.dtype)
        if not self.bounded:
            return self.centre + rng.normal((n, self.dim))
        return self.clip(rng.uniform((n, self.dim), self.lower, self.upper))

    def test_points(self, n: int) -> Array:
        """`n` scattered rows that are the same in every run, at which to look at a function."""
        return self.sample(n, Rng(jnp.array([1, 2], jnp.uint32), self.dtype))

    def inner_point(self, rng: Rng) -> Array:
        """One random row, away from the walls where half of all steps would leave the box."""
        x = self.sample(1, rng)
        return x if self.space.kind == "permutation" else self.centre + 0.8 * (x - self.centre)

    def sane_step(self, sigma: Array) -> Array:
        """Without selection, as on a plateau, step sizes drift towards zero or infinity."""
        least = float(jnp.finfo(self.dtype).tiny) ** 0.45
        return jnp.clip(sigma, least * self.extent, self.extent if self.bounded else 1 / least)
