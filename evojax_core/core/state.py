"""The state that `init`, `ask` and `tell` pass along."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core import checks
from evojax_core.core.derivatives import Offer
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
    candidates: Array | None  # only between `ask` and `tell`
    rows: int = static()
    # The rest are None unless the run uses derivatives.
    offer: Offer | None = static(None)
    differentiated: Array | None = None  # how many leading rows of the last `ask` need theirs
    njev: Array | None = None

    source: ClassVar[Any] = None

    @staticmethod
    def deferred(source: Callable[[], "State"]) -> "State":
        """A state that gets its fields from `source` when one of them is first read."""
        state = object.__new__(State)
        vars(state)["source"] = source
        return state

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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.replace())

    def __getattr__(self, name: str) -> Any:
        if self.source is not None and "search" not in vars(self) and not name.startswith("_"):
            whole = self.source()
            if not checks.is_traced(whole.key):  # as it is inside a function being traced
                vars(self).update(vars(whole))
            return getattr(whole, name)
        if name.startswith("_") or not hasattr(vars(self).get("search"), name):
            raise AttributeError(f"This algorithm's state has no {name!r}.")
        value = getattr(self.search, name)
        return self._decode(value) if name in ("mean", "population", "children") else value

    def _decode(self, flat: Array) -> Any:
        def unpack(space: Any, flat: Array) -> list[Array]:
            return space.unpack(flat)

        for _ in range(self.generation.ndim):  # a state that came out of `vmap`
            unpack = jax.vmap(unpack)
        return self.domain.space.assemble(unpack(self.domain.space, flat))
