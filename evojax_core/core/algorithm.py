"""The `init`/`ask`/`tell` transition, which every algorithm shares."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core import checks, dominance, stepping, told, transitions
from evojax_core.core.context import Context
from evojax_core.core.derivatives import Offer
from evojax_core.core.domain import Domain
from evojax_core.core.dtypes import limit, search_dtype
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.objectives import MOST_OBJECTIVES
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.ranking import Scores
from evojax_core.core.serialisation import introduce_to_flax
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
    # Whether its `answer` is usually better than any candidate. The drivers then evaluate it last.
    answers_with_mean: ClassVar[bool] = False
    # The dimensions at which a CPU runs it faster with its rows padded to whole vector registers.
    padded_dims: ClassVar[range] = range(0)
    # Whether `wanted` falls far below `rows`, so that skipping the padding is worth a loop.
    shrinks: ClassVar[bool] = False
    # Whether it takes so long to compile, and to step, that a small objective is best interpreted.
    prefers_tapes: ClassVar[bool] = False
    # Whether it cannot work without derivatives. The drivers then fall back on finite differences.
    needs_derivatives: ClassVar[bool] = False
    # Whether `has_converged` ends its runs, also where they use no derivatives.
    has_own_test: ClassVar[bool] = False
    # Whether it is for several objectives, and not for one. Its scores then have `values`.
    is_multi_objective: ClassVar[bool] = False
    # What the result says when the run has converged.
    why_converged: ClassVar[str] = "the members have met, or their values no longer differ"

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

    @property
    def laned_dims(self) -> range:
        """The dimensions at which a CPU runs a grid faster with a cell in each vector lane."""
        return range(0)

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

    def on_front(self, search: Any) -> Array:
        """With several objectives, which survivors are feasible, undominated and no copies."""
        survivors = self.survivors(search)
        assert survivors is not None, "An algorithm for several objectives needs survivors."
        return dominance.fronts(survivors.scores.only(survivors.active), needed=1) == 0

    def check_objectives(self, objectives: int) -> None:
        name = type(self).__name__
        if objectives > 1 and not self.is_multi_objective:
            raise ValueError(
                f"{name} is for one objective, and there are several. Use NSGA2, NSGA3 or SMSEMOA, "
                'which take variation="de" too.'
            )
        if objectives == 1 and self.is_multi_objective:
            raise ValueError(
                f"{name} is for several objectives. Call pareto, or declare them: "
                "Problem(..., objectives=2)."
            )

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

    def differentiated_rows(self, offer: Offer, dim: int) -> int:
        """For how many leading rows `update` finds derivatives in its context. 0 declines them."""
        return self.rows if self.needs_derivatives else 0

    def wants_derivatives(self, search: Any, ctx: Context) -> Any:
        """Whether the present proposal needs them. If not, `update` must ignore what it finds."""
        return self.needs_derivatives

    def has_converged(self, search: Any, ctx: Context) -> Any:
        """Its own verdict that it has nothing more to give. See `has_own_test`."""
        return False

    def local_optima(self, search: Any) -> Survivors | None:
        """The distinct local optima that it has found, if it looks for any."""
        return None

    def with_refined(self, search: Any, x: Array, ctx: Context) -> Any:
        """The search as if it had proposed `x`, to which its candidates have been moved."""
        if self.survivors(search) is None or self.needs_derivatives or self.has_own_test:
            raise ValueError(
                f"{type(self).__name__} learns from its own proposals, so it cannot take in edited "
                "or refined candidates. DE and its adaptive forms, ES, GA, CMAES, SepCMAES, "
                "OpenES, PGPE, ARS, SNES and CRFMNES can. For restarts of refined ones, write "
                "Restart(Memetic(...))."
            )
        return search

    def sigma_setting(self, domain: Domain, generation: Any) -> Array | None:
        """Its setting `sigma`, if a new one is to rescale a running search through `scaled`."""
        return None

    def phase(self, search: Any) -> Any:
        """A number from 0, if it has a few long phases that are worth compiling apart."""
        return None

    def only_in(self, phase: int) -> Self:
        """A copy with the code of this phase alone. In any other, `propose` changes nothing."""
        return self

    @numpys_rules()
    def init(
        self,
        key: Array,
        space: Any,
        *,
        dtype: Any = None,
        max_evals: Any = None,
        x0: Any = None,
        constrained: bool = True,
        gradient: bool = False,
        residuals: bool = False,
        constraints: int = 0,
        objectives: int | None = None,
    ) -> State:
        """A state whose first `ask` gives the initial population. Nothing is evaluated.

        Args:
            key: A JAX key, which fixes all the random numbers of the run.
            space: A `(low, high)` pair for each coordinate, or a space.
            dtype: By default, JAX's own.
            max_evals: It caps the active rows.
            x0: A start point, or several.
            constrained: False saves the work of tracking violations.
            gradient: Whether `tell` will get gradients. Local search implies it.
            residuals: Whether `tell` will get residuals and their Jacobian instead.
            constraints: For how many constraints `tell` will get values and their Jacobian.
            objectives: How many values `tell` will get for each candidate. By default it is one,
                or two for an algorithm that needs several.
        """
        space, offer = as_space(space), None
        objectives = 1 + self.is_multi_objective if objectives is None else objectives
        objectives = checks.integer("objectives", objectives, 1, MOST_OBJECTIVES)
        dtype = search_dtype(dtype, space)
        x0 = None if x0 is None else space.encode(x0)
        max_evals = limit("max_evals", max_evals, low=1)
        if gradient or residuals or constraints or self.needs_derivatives:
            offer = Offer(checks.integer("constraints", constraints), int(residuals))
            offer = offer if self.suited_to(space).differentiated_rows(offer, space.size) else None
        start = transitions.current(transitions.start)
        introduce_to_flax()
        constrained = constrained or bool(constraints)
        given = space.rounded(dtype), x0, max_evals, dtype, constrained, offer, objectives
        return start(self, key, *given)

    def ask(self, state: State) -> tuple[Any, State]:
        """Candidates, along the leading axis. Asking again before `tell` repeats them."""
        shapes = _outline(state)
        if shapes.needs_x64:  # JAX would round the candidates with a warning, so they are NumPy's
            with jax.enable_x64():
                arrays, state = stepping.make(transitions.ask, self, state)
            return shapes.domain.space.assemble(jax.device_get(arrays)), state
        arrays, state = stepping.make(transitions.current(transitions.ask), self, state)
        return shapes.domain.space.assemble(arrays), state

    def tell(
        self,
        state: State,
        fitness: Any,
        violation: Any = None,
        *,
        candidates: Any = None,
        gradient: Any = None,
        residuals: tuple[Any, Any] | None = None,
        constraints: tuple[Any, Any] | None = None,
    ) -> State:
        """Learn from the results of the candidates. Each array has a row for each candidate.

        Args:
            state: The one that `ask` returned.
            fitness: The objective values, with a column for each objective if there are several.
            violation: The total constraint violations, which are 0 where a point is feasible.
            candidates: The points that were evaluated, if you have changed those that `ask` gave.
            gradient: The gradients of the objective, shaped like the candidates.
            residuals: If `fitness` is their sum of squares, the residuals and their Jacobian, as
                `jax.vmap(jax.jacfwd(fn))` gives it.
            constraints: Their values, which are feasible at <= 0, and their Jacobian.
        """
        shapes = _outline(state)
        if shapes.needs_x64:
            derivatives = {"gradient": gradient, "residuals": residuals, "constraints": constraints}
            with jax.enable_x64():
                return self.tell(state, fitness, violation, candidates=candidates, **derivatives)
        if shapes.candidates is None:
            raise ValueError("tell needs the state that ask returned: x, state = alg.ask(state).")
        if not isinstance(fitness, Evaluation):
            if constraints is not None and violation is None:
                violation = jnp.maximum(jnp.asarray(constraints[0]), 0)
                violation = violation.reshape(len(violation), -1).sum(axis=1)
            fitness = Evaluation(
                told.per_row("fitness", fitness, shapes, shapes.objectives),
                told.per_row("violation", violation, shapes),
                told.flat_derivatives(self, shapes, gradient, residuals, constraints),
            )
        if violation is not None and shapes.best_violation is None:
            raise ValueError("tell got a violation, but init was given constrained=False.")
        introduce_to_flax()
        edits = None if candidates is None else told.edits(candidates, state)
        return stepping.make(transitions.current(transitions.tell), self, state, fitness, edits)[1]


def members(algorithm: Algorithm, search: Any, x: Any, scores: Scores, count: Any) -> Survivors:
    """What stands for a generation: its survivors, or else these candidates."""
    return algorithm.survivors(search) or Survivors(x, scores, count)


def _outline(state: Any) -> State:
    if not isinstance(state, State):
        raise TypeError(f"Expected the state from init, ask or tell; got a {type(state).__name__}.")
    return stepping.outline(state)
