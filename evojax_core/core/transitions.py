"""The bodies of `init`, `ask` and `tell`, once their arguments are checked and flat."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import varying
from evojax_core.core.context import Context
from evojax_core.core.derivatives import Offer
from evojax_core.core.domain import Domain
from evojax_core.core.dtypes import is_unlimited
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.platform import materialize
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.random import Rng, key_words
from evojax_core.core.ranking import Scores
from evojax_core.core.space import Space
from evojax_core.core.state import State
from evojax_core.core.told import Edits
from evojax_core.core.tree import select, take

if TYPE_CHECKING:
    from evojax_core.core.algorithm import Algorithm

EVALS_PER_DIMENSION = 10_000  # the default budget
# A run's stream has a separate part for each of these, in each generation.
SETUP, PROPOSE, UPDATE, EVALUATE = range(4)
_afresh = contextvars.ContextVar("afresh", default=False)


@contextlib.contextmanager
def traced_afresh(wanted: bool) -> Iterator[None]:
    """Bypass the traces that `jit` keeps, which hold the old values of an operator's globals."""
    token = _afresh.set(wanted)
    try:
        yield
    finally:
        _afresh.reset(token)


def current(transition: Any) -> Any:
    """One of the jitted functions below, or its plain form within `traced_afresh`."""
    return transition.__wrapped__ if _afresh.get() else transition


def stream(state: State, part: int) -> Rng:
    """The random numbers for one part of the current generation."""
    words = state.key ^ np.uint32(part * 0x3C6EF372)
    return Rng(words, state.domain.dtype).fold(state.generation)


def _bound(algorithm: "Algorithm", domain: Domain) -> "Algorithm":
    if domain.space.kind not in algorithm.space_kinds:
        raise ValueError(
            f"{type(algorithm).__name__} cannot search a {type(domain.space).__name__}; GA can."
        )
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves(algorithm)):
        raise ValueError("These settings are a stack: map over it with jax.vmap.")
    return algorithm.suited_to(domain.space).astype(domain.dtype)


def _context(state: State, part: int) -> Context:
    default = min(EVALS_PER_DIMENSION * state.domain.dim, 2**31 - 1)
    budget = jnp.where(is_unlimited(state.max_evals), default, state.max_evals)
    constrained = state.best_violation is not None
    rng = stream(state, part)
    return Context(
        state.domain,
        rng,
        state.generation,
        state.nfev,
        budget,
        constrained,
        state.best_row,
        best=state.best,
        offer=state.offer,
        objectives=state.objectives,
    )


def has_converged(algorithm: "Algorithm", state: State) -> Any:
    """The algorithm's own verdict on a state that `tell` returned."""
    if state.offer is None and not algorithm.has_own_test:  # this saves the tracing
        return False
    return _bound(algorithm, state.domain).has_converged(state.search, _context(state, UPDATE))


@partial(jax.jit, static_argnames=("dtype", "constrained", "offer", "objectives"))
@numpys_rules()
@varying.like_its_inputs
def start(
    algorithm: "Algorithm",
    key: Array,
    space: Space,
    x0: Array | None,
    max_evals: Array,
    dtype: np.dtype,
    constrained: bool,
    offer: Offer | None = None,
    objectives: int = 1,
) -> State:
    algorithm.check_objectives(objectives)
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
        told=Scores.worst(algorithm.rows, dtype, constrained, objectives),
        generation=zero,
        improved_at=zero,
        nfev=zero,
        failures=jnp.zeros(algorithm.rows, jnp.int32),
        max_evals=max_evals,
        count=jnp.asarray(algorithm.rows, jnp.int32),
        rows=algorithm.rows,
        candidates=None,
        sigma_setting=algorithm.sigma_setting(domain, zero),
    )
    if offer is not None:
        state = state.replace(offer=offer, differentiated=jnp.int32(0), njev=zero)
    if x0 is not None:
        x0 = domain.clip(x0.astype(dtype))
    elif not domain.bounded:
        x0 = domain.centre[None]
    return state.replace(search=algorithm.setup(dataclasses.replace(_context(state, SETUP), x0=x0)))


def following_sigma(algorithm: "Algorithm", state: State) -> State:
    """The state rescaled by any change in the setting `sigma` since it was last used."""
    setting = _bound(algorithm, state.domain).sigma_setting(state.domain, state.generation)
    if setting is None:
        return state
    if state.sigma_setting is not None:
        state = state.replace(search=state.search.scaled(setting / state.sigma_setting))
    return state.replace(sigma_setting=setting)


@jax.jit
@numpys_rules()
@varying.like_its_inputs
def ask(algorithm: "Algorithm", state: State) -> tuple[list[Array], State]:
    if state.candidates is None:
        if state.sigma_setting is not None:
            state = following_sigma(algorithm, state)
        algorithm, ctx = _bound(algorithm, state.domain), _context(state, PROPOSE)
        x, search = algorithm.propose(state.search, ctx)
        if x.shape != (state.rows, ctx.domain.dim):
            raise ValueError(
                f"{type(algorithm).__name__} proposed shape {x.shape}, but the state was made "
                f"for {(state.rows, ctx.domain.dim)}."
            )
        x = ctx.domain.clip(x.astype(ctx.domain.dtype))
        # A model's candidates are better written straight into their leaves.
        x = materialize(x) if ctx.domain.bounded else x
        state = _counted(algorithm, state.replace(search=search, candidates=x), ctx)
    assert state.candidates is not None
    return state.domain.space.unpack(state.candidates), state


def recounted(algorithm: "Algorithm", state: State) -> State:
    """A state that `ask` returned, after its `max_evals` has changed."""
    return _counted(_bound(algorithm, state.domain), state, _context(state, PROPOSE))


def _counted(algorithm: "Algorithm", state: State, ctx: Context) -> State:
    count = jnp.minimum(algorithm.wanted(state.search, ctx), state.max_evals - state.nfev)
    state = state.replace(count=count.astype(jnp.int32))
    if state.offer is None or not state.offer.is_exact:
        return state
    most = jnp.minimum(state.count, algorithm.differentiated_rows(state.offer, ctx.domain.dim))
    return state.replace(differentiated=most * algorithm.wants_derivatives(state.search, ctx))


@jax.jit
@numpys_rules()
@varying.like_its_inputs
def tell(
    algorithm: "Algorithm", state: State, evaluation: Evaluation, edits: Edits | None
) -> tuple[None, State]:
    algorithm, x, dtype = _bound(algorithm, state.domain), state.candidates, state.domain.dtype
    assert x is not None
    if evaluation.value.ndim == 2:
        evaluation = Evaluation.of_several(evaluation.value.astype(dtype), evaluation.violation)
    fitness, violation = materialize(evaluation.value.astype(dtype)), evaluation.violation
    if edits is not None:
        x, fitness = edits.rows, jnp.where(edits.is_in_space, fitness, jnp.nan)
    if state.best_violation is not None:
        violation = jnp.zeros_like(fitness) if violation is None else violation.astype(dtype)
    ranked = evaluation.replace(value=fitness, violation=violation, derivatives=None, aux=None)
    scores = Scores.from_evaluation(ranked, state.active)

    # The first evaluations always give a best, so that `best_f` is the objective at `best_x`.
    leader = materialize(scores.best())
    improved = take(scores, leader).beats(state.best) | (state.nfev == 0)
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
    if (derivatives := evaluation.derivatives) is not None:
        derivatives = jax.tree.map(lambda leaf: leaf.astype(dtype), derivatives)
        if derivatives.gradient is not None:
            assert state.njev is not None and state.differentiated is not None
            slopes = state.domain.space.slopes(x[: len(derivatives.gradient)])
            derivatives = derivatives if slopes is None else derivatives.rescaled(slopes)
            state = state.replace(njev=state.njev + jnp.minimum(state.differentiated, state.count))
        ctx = dataclasses.replace(ctx, derivatives=derivatives)
    search = state.search
    if edits is not None:
        search = algorithm.with_refined(search, x, dataclasses.replace(ctx, edited=edits.edited))
    search = algorithm.update(search, x, scores, ctx)
    if state.sigma_setting is not None and callable(getattr(algorithm, "sigma", None)):
        # The update has followed a schedule, so `ask` must not take its next value for a change.
        now, then = (algorithm.sigma_setting(ctx.domain, ctx.generation + i) for i in (0, 1))
        assert now is not None and then is not None
        state = state.replace(sigma_setting=state.sigma_setting / now * then)
    if not algorithm.updates_from_part:
        search = select(state.count == algorithm.wanted(state.search, ctx), search, state.search)
    return None, state.replace(search=search, generation=state.generation + 1)
