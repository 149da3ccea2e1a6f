"""The state that `init`, `ask` and `tell` pass along."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.derivatives import Offer
from evojax_core.core.domain import Domain
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, optional, static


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
    # These three are None unless the run uses derivatives.
    offer: Offer | None = static(None)
    differentiated: Array | None = optional()  # how many leading rows of the last `ask` need theirs
    njev: Array | None = optional()
    sigma_setting: Array | None = optional()  # as `ask` last saw it, so that it notices a new one
    carry: Any = optional()  # of a problem that has a `Carry`

    source: ClassVar[Any] = None

    @staticmethod
    def deferred(source: Callable[[], State]) -> State:
        """A state that gets its fields from `source` when one of them is first read."""
        state = object.__new__(State)
        vars(state)["source"] = source
        return state

    def replace(self, **changes: Any) -> State:
        """A copy with other fields.

        `mean` moves a distribution to a point in the user's structure. `sigma` gives it a new step
        size: a number or, where each coordinate has its own, an array like `state.sigma`.
        """
        mean, sigma = changes.pop("mean", None), changes.pop("sigma", None)
        for name in changes.keys() - self.__dataclass_fields__.keys():  # type: ignore[attr-defined]
            raise TypeError(f"A state has no field {name!r}. Of its search, replace mean or sigma.")
        state = dataclasses.replace(self, **changes)  # type: ignore[type-var]
        if mean is None and sigma is None:
            return state
        with state.own_precision(), numpys_rules():
            return state.replace(search=state._redistributed(mean, sigma))

    def _redistributed(self, mean: Any, sigma: Any) -> Any:
        search, domain = self.search, self.domain
        if not hasattr(search, "moved"):
            raise ValueError(
                "Only the state of CMAES, SepCMAES, OpenES, PGPE, ARS, SNES or CRFMNES has a mean "
                "and a sigma to replace. To start another from given points, use x0."
            )
        if self.candidates is not None:
            raise ValueError("Replace mean or sigma after tell: the candidates came from the old.")
        if self.generation.ndim:
            raise ValueError("This is a stack of states: replace mean or sigma under jax.vmap.")
        if mean is not None:
            if len(rows := self.flat(mean, "mean")) != 1:
                raise ValueError(f"mean must be one point, but there are {len(rows)}.")
            search = search.moved(domain.clip(rows[0].astype(domain.dtype)), domain)
        if sigma is None:
            return search
        if not checks.is_traced(sigma):
            for extreme in (np.min(sigma), np.max(sigma)) if np.ndim(sigma) else (sigma,):
                checks.real("sigma", extreme, 0, open_low=True)
        return search.resized(jnp.asarray(sigma, domain.dtype), domain)

    def flat(self, points: Any, name: str) -> Array:
        """Flat rows for points in the user's structure, which an error calls by `name`."""
        try:
            with numpys_rules():
                return self.domain.space.encode(points)
        except ValueError as error:
            text = str(error)
            raise ValueError(
                text.replace("x0", name) if "x0" in text else f"{name}: {text}"
            ) from None

    @property
    def needs_x64(self) -> bool:
        """Whether it has left the 64-bit mode in which it was made, as that of a result has."""
        return self.best_row.dtype == np.float64 and not jax.enable_x64.value

    def own_precision(self) -> Any:
        return jax.enable_x64(self.needs_x64 or jax.enable_x64.value)

    @property
    def active(self) -> Array:
        """Which rows of the last `ask` count. The rest are padding that `tell` ignores."""
        with numpys_rules():
            return jnp.arange(self.rows) < self.count[..., None]

    @property
    def objectives(self) -> int:
        return 1 if self.told.values is None else self.told.values.shape[-1]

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
        scores = getattr(self.search, "scores", self.told)
        return scores.value if scores.values is None else scores.values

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
        with self.own_precision(), numpys_rules():
            arrays = unpack(self.domain.space, flat)
        return self.domain.space.assemble(jax.device_get(arrays) if self.needs_x64 else arrays)


# A default that stayed on the class would hide the field of a deferred state.
for _name in ("offer", "differentiated", "njev", "sigma_setting", "carry"):
    delattr(State, _name)
