"""The state that `init`, `ask` and `tell` pass along."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core.domain import Domain
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, static


class State(Record):
    """Everything about a run, its random stream included.

    The algorithm's own fields, which live in `search`, can be read from here too. Of those,
    `mean`, `population` and `children` come in the user's structure.
    """

    key: Array  # two plain words, so that any checkpointer can store them
    domain: Domain
    search: Any
    best_row: Array
    best_f: Array
    best_violation: Array | None
    told: Scores  # of the last generation's candidates
    generation: Array  # calls of `tell` so far
    improved_at: Array
    nfev: Array
    failures: Array  # for each row, so that counting them needs no reduction in the loop
    max_evals: Array
    count: Array  # how many leading rows of the last `ask` count
    rows: int = static()
    candidates: Array | None = None  # only between `ask` and `tell`

    @property
    def active(self) -> Array:
        """Which rows of the last `ask` count. The rest are padding that `tell` ignores."""
        return jnp.arange(self.rows) < self.count[..., None]

    @property
    def nit(self) -> Array:
        """Generations after the initial population."""
        return jnp.maximum(self.generation - 1, 0)

    @property
    def nfail(self) -> Array:
        """Evaluations that were NaN or infinite."""
        return jnp.sum(self.failures, axis=-1).astype(self.nfev.dtype)

    @property
    def best(self) -> Scores:
        return Scores.of(self.best_f, self.best_violation)

    @property
    def best_x(self) -> Any:
        return self._decode(self.best_row)

    @property
    def fitness(self) -> Array:
        """The objective values of `population`, or else of the last candidates."""
        return getattr(self.search, "scores", self.told).value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__dict__.get("search"), name):
            raise AttributeError(f"This algorithm's state has no {name!r}.")
        value = getattr(self.search, name)
        return self._decode(value) if name in ("mean", "population", "children") else value

    def _decode(self, flat: Array) -> Any:
        def unpack(space: Any, flat: Array) -> list[Array]:
            return space.unpack(flat)

        for _ in range(self.generation.ndim):  # a state that came out of `vmap`
            unpack = jax.vmap(unpack)
        return self.domain.space.assemble(unpack(self.domain.space, flat))
