"""The `init`/`ask`/`tell` transition, which every algorithm shares."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, stepping, transitions
from evojax_core.core.context import Context
from evojax_core.core.dtypes import limit, search_dtype
from evojax_core.core.evaluation import Evaluation, as_numbers
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Settings
from evojax_core.core.space import Space
from evojax_core.core.spaces import as_space
from evojax_core.core.state import State


class Survivors(NamedTuple):
    """Flat rows with their scores. Only the first `count` are alive; the rest are padding."""

    x: Array
    scores: Scores
    count: Any

    @property
    def active(self) -> Array:
        return jnp.arange(len(self.x)) < self.count


class Algorithm(Settings):
    """Base of the algorithms. A subclass has a `pop_size`, `setup`, `propose` and `update`.

    Those three see flat rows and always minimise. Their own state, the *search*, is any pytree.
    Nothing else looks inside it: the drivers ask `survivors` and `answer`.
    """

    space_kinds: ClassVar[tuple[str, ...]] = ("box", "bits", "unbounded")
    # Whether `update` is sound when a budget cuts the generation short. If not, it is skipped.
    updates_from_part: ClassVar[bool] = False
    # Whether a collapsed population ends the run. Restart schemes set this to False and start
    # again.
    converges: ClassVar[bool] = True
    # Whether it can leave a point where all its members have met, as a mutation of fixed size can.
    escapes_collapse: ClassVar[bool] = False
    # How many of the user's start points its first generation holds. The drivers evaluate any
    # others first, so that the answer is never worse than a start point.
    starts_proposed: ClassVar[float] = 0
    # Whether its best survivor is always as good as any candidate so far, and is never cut.
    keeps_best: ClassVar[bool] = False
    # The dimensions at which a CPU runs it faster with its rows padded to whole vector registers.
    padded_dims: ClassVar[range] = range(0)

    def setup(self, ctx: Context) -> Any:
        """The search before any evaluation."""
        raise NotImplementedError

    def propose(self, search: Any, ctx: Context) -> tuple[Array, Any]:
        """Candidates of shape (rows, dim), which are then clipped to the bounds, and the search."""
        raise NotImplementedError

    def update(self, search: Any, x: Array, scores: Scores, ctx: Context) -> Any:
        """The search after seeing the scores of the candidates `x`."""
        raise NotImplementedError

    def suited_to(self, space: Space) -> Self:
        """A copy with the defaults that follow from the space filled in."""
        return self

    @property
    def rows(self) -> int:
        """How many rows `propose` returns."""
        return self.pop_size  # type: ignore[attr-defined]

    def wanted(self, search: Any, ctx: Context) -> Any:
        """How many leading rows of the proposal count."""
        return self.rows

    def survivors(self, search: Any) -> Survivors | None:
        """The members that live on between generations, or None if there are none.

        Histories and the convergence test read them, and noisy problems evaluate them again. By
        default they are the search's `population` and `scores`, if it has both.
        """
        x, scores = getattr(search, "population", None), getattr(search, "scores", None)
        if x is None or not isinstance(scores, Scores):
            return None
        return Survivors(x, scores, len(x))

    def rescored(self, search: Any, scores: Scores) -> Any:
        """The search with new scores for its survivors."""
        old = search.scores
        return jax.tree.map(
            lambda node: scores if node is old else node, search, is_leaf=lambda node: node is old
        )

    def answer(self, search: Any, best_row: Array) -> Array:
        """The flat row to report on a noisy problem, where `best_row` is only the luckiest draw.

        By default it is the search's `mean` if that is a row, or else the best survivor.
        """
        if jnp.shape(mean := getattr(search, "mean", 0)) == best_row.shape:
            return jnp.asarray(mean)
        survivors = self.survivors(search)
        return best_row if survivors is None else survivors.x[survivors.scores.best()]

    def init(
        self,
        key: Array,
        space: Any,
        *,
        dtype: Any = None,
        max_evals: Any = None,
        x0: Any = None,
        constrained: bool = True,
    ) -> State:
        """A state whose first `ask` gives the initial population. Nothing is evaluated.

        `max_evals` caps the active rows. `x0` is a start point, or several. `constrained=False`
        saves the work of tracking violations.
        """
        space = as_space(space)
        dtype = search_dtype(dtype, space)
        x0 = None if x0 is None else space.encode(x0)
        max_evals = limit("max_evals", max_evals, low=1)
        start = transitions.current(transitions.start)
        return start(self, key, space.rounded(dtype), x0, max_evals, dtype, constrained)

    def ask(self, state: State) -> tuple[Any, State]:
        """Candidates, along the leading axis. Asking again before `tell` repeats them."""
        space = _outline(state).domain.space
        arrays, state = stepping.make(transitions.current(transitions.ask), self, state)
        return space.assemble(arrays), state

    def tell(self, state: State, fitness: Any, violation: Any = None) -> State:
        """Learn from the candidates' objective values and their total constraint violations."""
        shapes = _outline(state)
        if shapes.candidates is None:
            raise ValueError("tell needs the state that ask returned: x, state = alg.ask(state).")
        if violation is not None and shapes.best_violation is None:
            raise ValueError("tell got a violation, but init was given constrained=False.")
        if not isinstance(fitness, Evaluation):
            fitness = Evaluation(
                _per_row("fitness", fitness, shapes), _per_row("violation", violation, shapes)
            )
        return stepping.make(transitions.current(transitions.tell), self, state, fitness)[1]


def members(algorithm: Algorithm, search: Any, x: Any, scores: Scores, count: Any) -> Survivors:
    """What stands for a generation: its survivors, or else these candidates."""
    return algorithm.survivors(search) or Survivors(x, scores, count)


def _outline(state: Any) -> State:
    if not isinstance(state, State):
        raise TypeError(f"Expected the state from init, ask or tell; got a {type(state).__name__}.")
    return stepping.outline(state)


def _per_row(name: str, values: Any, state: State) -> Any:
    if values is None and name == "violation":
        return None
    if isinstance(values, np.ma.MaskedArray):
        values = as_numbers(values, np)
    values = values if isinstance(values, jax.Array | np.ndarray) else jnp.asarray(values)
    if values.shape != (state.rows,):
        raise ValueError(
            f"{name} must have shape ({state.rows},), one value for each candidate; "
            f"got {values.shape}."
        )
    if not stepping.is_on_one_device(values) and any(
        (sharding := jax.typeof(values).sharding).spec
    ):
        # Ranking reads every value, and an explicit mesh gathers only when told to.
        mesh = sharding.mesh if checks.is_traced(values) else values.sharding.mesh  # type: ignore[attr-defined]
        return jax.sharding.reshard(values, jax.NamedSharding(mesh, jax.P()))
    return values
