"""What an algorithm may read in one step."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.derivatives import Derivatives, Offer
from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import select


@dataclasses.dataclass(frozen=True)
class Context:
    """What an algorithm may read in one step."""

    domain: Domain
    rng: Rng
    generation: Array  # 0 while the initial population is out
    nfev: Array  # in `update`, this includes the candidates being told
    budget: Array  # evaluations to plan for
    constrained: bool
    best_row: Array  # so far; in `update`, this includes them too
    x0: Array | None = None  # the user's start points, in `setup` only
    best: Scores | None = None  # of `best_row`
    offer: Offer | None = None  # None unless the run uses derivatives
    derivatives: Derivatives | None = None  # of the leading candidates, in `update` only
    objectives: int = 1
    edited: Any = True  # in `with_refined`, which coordinates of which candidates have been moved

    @property
    def evals_per_derivative(self) -> int:
        """With the point itself. Finite differences take one more for each real coordinate."""
        is_exact = self.offer is None or self.offer.is_exact
        return 1 if is_exact else 1 + int(self.domain.space.real().sum())

    def unscored(self, n: int) -> Scores:
        """Scores that any evaluated candidate equals or beats."""
        return Scores.worst(n, self.domain.dtype, self.constrained, self.objectives)

    def start_point(self) -> Array:
        """Where a distribution starts: at the user's first point, or at a random one."""
        return (self.domain.inner_point(self.rng) if self.x0 is None else self.x0)[0]

    def known_value(self, row: Array) -> Array:
        """Its value if it is the best feasible point, so as not to pay for it again; else inf."""
        assert self.best is not None
        return self.best.only(self.best.feasible & jnp.all(row == self.best_row)).value

    def with_starts(self, sample: Array) -> Array:
        """`sample` with as many of the start points as it has room for in its first rows."""
        return dataclasses.replace(
            self, x0=None if self.x0 is None else self.x0[: len(sample)]
        ).with_x0(sample)

    def with_x0(self, sample: Array) -> Array:
        """`sample` with the start points in its first rows. Copies of the first are left out."""
        if self.x0 is None:
            return sample
        n = len(self.x0)
        if n > len(sample):
            raise ValueError(f"x0 has {n} points, but the population has room for {len(sample)}.")
        fresh = jnp.any(self.x0 != self.x0[0], axis=1).at[0].set(True)
        return sample.at[:n].set(select(fresh, self.x0, sample[:n]))
