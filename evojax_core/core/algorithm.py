"""The `init`/`ask`/`tell` transition, which every algorithm shares."""

import dataclasses
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, stepping
from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng, key_words
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Settings
from evojax_core.core.spaces import Space, as_space
from evojax_core.core.state import State
from evojax_core.core.tree import materialize, select, take
from evojax_core.core.unbounded import Unbounded

EVALS_PER_DIMENSION = 10_000  # the default budget
# A run's stream has a separate part for each of these, in each generation.
SETUP, PROPOSE, UPDATE, EVALUATE = range(4)
ALGORITHMS: dict[str, type["Algorithm"]] = {}  # by name, as configs refer to them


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

    def unscored(self, n: int) -> Scores:
        """Scores that any evaluated candidate equals or beats."""
        return Scores.worst(n, self.domain.dtype, self.constrained)

    def start_point(self) -> Array:
        """Where a distribution starts: at the user's first point, or at a random one."""
        return (self.domain.inner_point(self.rng) if self.x0 is None else self.x0)[0]

    def with_x0(self, sample: Array) -> Array:
        """`sample` with the start points in its first rows. Copies of the first are left out."""
        if self.x0 is None:
            return sample
        n = len(self.x0)
        if n > len(sample):
            raise ValueError(f"x0 has {n} points, but the population has room for {len(sample)}.")
        fresh = jnp.any(self.x0 != self.x0[0], axis=1).at[0].set(True)
        return sample.at[:n].set(select(fresh, self.x0, sample[:n]))


class Algorithm(Settings):
    """Base of the algorithms. A subclass has a `pop_size`, `setup`, `propose` and `update`.

    Those three see flat rows and always minimise. Their own state, the *search*, is any pytree.
    Drivers read its `population` and `scores` if it has survivors, and its `mean` if it has one.
    """

    space_kinds: ClassVar[tuple[str, ...]] = ("box", "bits", "unbounded")
    # Whether `update` is sound when a budget cuts the generation short. If not, it is skipped.
    updates_from_part: ClassVar[bool] = False
    # Whether members that have met mean that the search is over. Restarts begin again instead.
    converges: ClassVar[bool] = True
    # The dimensions at which a CPU runs it faster with its rows padded to whole vector registers.
    padded_dims: ClassVar[range] = range(0)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls.__name__.startswith("_"):
            ALGORITHMS.setdefault(cls.__name__, cls)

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
        return start(self, key, space.rounded(dtype), x0, max_evals, dtype, constrained)

    def ask(self, state: State) -> tuple[Any, State]:
        """Candidates, along the leading axis. Asking again before `tell` repeats them."""
        space = _outline(state).domain.space
        arrays, state = stepping.make(_ask, self, state)
        return space.assemble(arrays), state

    def tell(self, state: State, fitness: Any, violation: Any = None) -> State:
        """Learn from the candidates' objective values and their total constraint violations."""
        shapes = _outline(state)
        if shapes.candidates is None:
            raise ValueError("tell needs the state that ask returned: x, state = alg.ask(state).")
        if violation is not None and shapes.best_violation is None:
            raise ValueError("tell got a violation, but init was given constrained=False.")
        results = _per_row("fitness", fitness, shapes), _per_row("violation", violation, shapes)
        return stepping.make(_tell, self, state, *results)[1]


def members(search: Any, x: Any, scores: Scores, count: Any) -> tuple[Array, Scores, Array]:
    """A generation's members, their scores and which count: the survivors, else the candidates."""
    if hasattr(search, "population"):
        x, scores = search.population, search.scores
        count = getattr(search, "size", len(x))
    return x, scores, jnp.arange(len(x)) < count


def search_dtype(dtype: Any, space: Space) -> np.dtype:
    if dtype is None:
        own = space.dtype if isinstance(space, Unbounded) else float
        return jax.dtypes.canonicalize_dtype(own)
    dtype = float_dtype(dtype)
    if dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError("dtype float64 needs JAX's x64 mode: use `with jax.enable_x64():`.")
    return dtype


def float_dtype(dtype: Any) -> np.dtype:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return np.dtype(checks.one_of("dtype", name, ["float32", "float64"]))


def limit(name: str, value: Any, low: int) -> Any:
    """A budget as a counter of JAX's integer type. None is the largest."""
    counter = jax.dtypes.canonicalize_dtype(int)
    if checks.is_traced(value):
        return value.astype(counter)
    most = np.iinfo(counter).max
    return np.asarray(most if value is None else checks.integer(name, value, low, most), counter)


def stream(state: State, part: int) -> Rng:
    """The random numbers for one part of the current generation."""
    words = state.key ^ np.uint32(part * 0x3C6EF372)
    return Rng(words, state.domain.dtype).fold(state.generation)


def _outline(state: Any) -> State:
    if not isinstance(state, State):
        raise TypeError(f"Expected the state from init, ask or tell; got a {type(state).__name__}.")
    return stepping.outline(state)


def _per_row(name: str, values: Any, state: State) -> Any:
    if values is None and name == "violation":
        return None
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


def _bound(algorithm: Algorithm, domain: Domain) -> Algorithm:
    if domain.space.kind not in algorithm.space_kinds:
        raise ValueError(
            f"{type(algorithm).__name__} cannot search a {type(domain.space).__name__}; GA can."
        )
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves(algorithm)):
        raise ValueError("These settings are a stack: map over it with jax.vmap.")
    return algorithm.suited_to(domain.space).astype(domain.dtype)


def _context(state: State, part: int) -> Context:
    unlimited = state.max_evals == jnp.iinfo(state.max_evals.dtype).max
    default = min(EVALS_PER_DIMENSION * state.domain.dim, 2**31 - 1)
    budget = jnp.where(unlimited, default, state.max_evals)
    constrained = state.best_violation is not None
    rng = stream(state, part)
    return Context(
        state.domain, rng, state.generation, state.nfev, budget, constrained, state.best_row
    )


@partial(jax.jit, static_argnames=("dtype", "constrained"))
def start(
    algorithm: Algorithm,
    key: Array,
    space: Space,
    x0: Array | None,
    max_evals: Array,
    dtype: np.dtype,
    constrained: bool,
) -> State:
    """`init`, once its arguments are checked and flat."""
    domain = Domain.of(space, dtype)
    algorithm = _bound(algorithm, domain)
    zero, worst = jnp.zeros((), int), Scores.worst((), dtype, constrained)
    state = State(
        key=key_words(key),
        domain=domain,
        search=None,
        best_row=domain.centre,
        best_f=worst.value,
        best_violation=worst.violation,
        told=Scores.worst(algorithm.rows, dtype, constrained),
        generation=zero,
        improved_at=zero,
        nfev=zero,
        failures=jnp.zeros(algorithm.rows, jnp.int32),
        max_evals=max_evals,
        count=jnp.asarray(algorithm.rows, jnp.int32),
        rows=algorithm.rows,
        candidates=None,
    )
    if x0 is not None:
        x0 = domain.clip(x0.astype(dtype))
    elif not domain.bounded:
        x0 = domain.centre[None]
    return state.replace(search=algorithm.setup(dataclasses.replace(_context(state, SETUP), x0=x0)))


@jax.jit
def _ask(algorithm: Algorithm, state: State) -> tuple[list[Array], State]:
    if state.candidates is None:
        algorithm, ctx = _bound(algorithm, state.domain), _context(state, PROPOSE)
        x, search = algorithm.propose(state.search, ctx)
        if x.shape != (state.rows, ctx.domain.dim):
            raise ValueError(
                f"{type(algorithm).__name__} proposed shape {x.shape}, but the state was made "
                f"for {(state.rows, ctx.domain.dim)}."
            )
        count = jnp.minimum(algorithm.wanted(search, ctx), state.max_evals - state.nfev)
        x = ctx.domain.clip(x.astype(ctx.domain.dtype))
        # A model's candidates are better written straight into their leaves.
        x = materialize(x) if ctx.domain.bounded else x
        state = state.replace(search=search, candidates=x, count=count.astype(jnp.int32))
    assert state.candidates is not None
    return state.domain.space.unpack(state.candidates), state


@jax.jit
def _tell(
    algorithm: Algorithm, state: State, fitness: Array, violation: Array | None
) -> tuple[None, State]:
    algorithm, x, dtype = _bound(algorithm, state.domain), state.candidates, state.domain.dtype
    assert x is not None
    fitness = materialize(fitness.astype(dtype))
    if state.best_violation is not None:
        violation = jnp.zeros_like(fitness) if violation is None else violation.astype(dtype)
    scores = Scores.of(fitness, violation, state.active)

    # The first generation always gives a best, so that `best_f` is the objective at `best_x`.
    leader = materialize(scores.best())
    improved = take(scores, leader).beats(state.best) | (state.generation == 0)
    best_row, best_f, best_violation = select(
        improved,
        take((x, fitness, None if violation is None else violation.clip(0)), leader),
        (state.best_row, state.best_f, state.best_violation),
    )
    state = state.replace(
        candidates=None,
        told=scores,
        best_row=best_row,
        best_f=best_f,
        best_violation=best_violation,
        improved_at=jnp.where(improved, state.generation, state.improved_at),
        nfev=state.nfev + state.count,
        failures=state.failures + (state.active & ~jnp.isfinite(fitness)),
    )

    ctx = _context(state, UPDATE)
    search = algorithm.update(state.search, x, scores, ctx)
    if not algorithm.updates_from_part:
        search = select(state.count == algorithm.wanted(state.search, ctx), search, state.search)
    return None, state.replace(search=search, generation=state.generation + 1)
