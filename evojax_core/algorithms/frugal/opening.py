"""The first evaluations of a run, planned by its budget, before another algorithm takes over."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import CMAES, default_pop_size
from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.algorithms.frugal.bayesian import Bayesian
from evojax_core.algorithms.frugal.coordinates import CoordinateSearch
from evojax_core.algorithms.frugal.quasi_newton import QuasiNewton
from evojax_core.algorithms.frugal.surrogate import Surrogate
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.algorithms.succession import Attempt, Plan, Turns, _Succession, evals_left, planned
from evojax_core.algorithms.wrapping import _Wrapping
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.settings import count, derived, part
from evojax_core.core.space import Space
from evojax_core.core.tree import Record

_MODEL, _DESCENT, _LINES, _SURROGATE, _REST = range(5)
MODELLED = 300  # evaluations, beyond which a Gaussian process gains little
# For each dimension: the most evaluations of a descent and of the surrogate, and the fewest with
# which the searches along the coordinates get anywhere.
_DESCENT_EVALS, _SURROGATE_EVALS, _LINE_EVALS = 250, 300, 60
_SHORT_DESCENT, _RESTARTS_EVALS = 50, 600  # the same, for descents from random points
_RESTARTS = 4  # their place in the order of play
_WIDE_DIM = 14  # beyond it, the surrogate holds too few points to smooth a rugged function
_REACH = 0.15  # of the box, for the surrogate's first step size
_WIDEST = 3  # the surrogate's largest population, in multiples of its smallest


class Turn(Record):
    index: Any  # in the order of play
    widening: Any  # of the surrogate's population
    sampled: Any  # the best value before any descent
    are_descents_hopeful: Any


class Opening(_Wrapping, _Succession):
    """Searches that need few evaluations have their turns first, and `algorithm` has the rest.

    Args:
        algorithm: By default a `Portfolio`. It is given no derivatives.
        batch: How many points can be evaluated at once.
    """

    algorithm: Any = part("Portfolio", ALGORITHMS)
    batch: int = count(1)
    dim: int = derived(0)  # follows from the space
    only: int | None = derived(None)  # see `only_in`

    space_kinds = ("box",)
    starts_proposed, why_converged = Bayesian.starts_proposed, Bayesian.why_converged
    has_own_test = True

    def check(self) -> None:
        super().check()
        if self.algorithm.needs_derivatives:
            raise ValueError(
                f"Opening gives no derivatives, which {type(self.algorithm).__name__} needs."
            )

    def suited_to(self, space: Space) -> "Opening":
        return super().suited_to(space).replace(dim=space.size)

    @property
    def _model(self) -> Bayesian:
        return Bayesian(self.batch, dim=self.dim)

    @property
    def _population(self) -> int:
        return whole_batches(round(1.4 * default_pop_size(self.dim)), self.batch)

    @property
    def rows(self) -> int:
        differences = whole_batches(2 * self.dim + 1, self.batch)
        return max(self.algorithm.rows, differences, _WIDEST * self._population)

    def members(self, notes: Turn, ctx: Context) -> tuple[Algorithm, ...]:
        space, batch, size = ctx.domain.space, self.batch, self._population
        sigma: Any = _REACH * ctx.domain.extent
        gaussian = CMAES(_WIDEST * size, sigma, used=size * notes.widening)
        return (
            self._model,
            QuasiNewton(batch).suited_to(space),
            CoordinateSearch(batch).suited_to(space),
            Surrogate(gaussian, batch),
            self.algorithm,
        )

    def playing(self, notes: Turn, ctx: Context) -> list[tuple[int, Algorithm]]:
        return [pair for pair in super().playing(notes, ctx) if self.only in (None, pair[0])]

    def phase(self, search: Turns) -> Array:
        return search.plan.member

    def only_in(self, phase: int) -> "Opening":
        return self.replace(only=phase)

    def judges_itself(self, member: Algorithm) -> bool:
        return True

    def setup(self, ctx: Context) -> Turns:
        search = super().setup(ctx)
        model = self._model.setup(ctx)
        return search.replace(searches=(model, *search.searches[1:]))

    def begun(self, member: Algorithm, own: Any, inner: Context) -> Any:
        """The model goes on with what it knows, if a larger budget gives it another turn."""
        return own if isinstance(member, Bayesian) else member.setup(inner)

    def has_converged(self, search: Turns, ctx: Context) -> Array:
        return self._model.has_converged(search.searches[_MODEL], ctx)

    def _modelled(self, ctx: Context) -> Array:
        """The evaluations for the Gaussian process."""
        is_real = ctx.domain.space.real().all()
        most = min(30 * self.dim, MODELLED) if is_real else MODELLED
        start = self._model.rows if is_real else most
        return jnp.where(ctx.budget <= most, ctx.budget, start)

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        return planned(_MODEL, x0[:1], self._modelled(ctx), jnp.inf, Turn(0, 1, 0, 0), ctx)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        assert ctx.best is not None
        notes = self._noted(plan, ended, ctx)
        members, evals = map(jnp.array, zip(*self._order_of_play(plan, notes, ended, ctx)))
        index = jnp.arange(len(evals))
        is_to_come = (index > notes.index) | ((index == _RESTARTS) & (notes.index == _RESTARTS))
        is_open = (is_to_come & ctx.best.feasible) | (members == _MODEL) | (members == _REST)
        index = jnp.argmax(is_open & (evals >= 1))
        member, evals = members[index], evals[index]

        # With evaluations to spare, a search looks for a better basin than the one that is known.
        widening = jnp.clip(_WIDEST * evals // (_SURROGATE_EVALS * self.dim), 1, _WIDEST)
        is_global = (member == _REST) | ((member == _SURROGATE) & (widening > 1))
        centre, anywhere = ctx.domain.centre, ctx.domain.inner_point(ctx.rng)
        x0 = jnp.where(is_global, centre + 0.3 * (anywhere - centre), ctx.best_row)
        x0 = jnp.where(index == _RESTARTS, anywhere, x0)
        return planned(
            member, x0, evals, jnp.inf, notes.replace(index=index, widening=widening), ctx
        )

    def _noted(self, plan: Plan, ended: Attempt, ctx: Context) -> Turn:
        """Descents are worth repeating while they are short, and end far below any sample."""
        assert ctx.best is not None
        best, notes = ctx.best.value, plan.notes
        sampled = jnp.where(plan.member == _MODEL, best, notes.sampled)
        is_deep = ended.best.value < (sampled + best) / 2
        is_hopeful = is_deep & (ended.nfev < _SHORT_DESCENT * self.dim)
        is_hopeful = jnp.where(plan.member == _DESCENT, is_hopeful, notes.are_descents_hopeful)
        return notes.replace(sampled=sampled, are_descents_hopeful=is_hopeful)

    def _order_of_play(self, plan: Plan, notes: Turn, ended: Attempt, ctx: Context) -> Any:
        """Each turn's member, and the evaluations that it would have if it came next."""
        dim, left, reals = self.dim, evals_left(ctx), int(ctx.domain.space.real().sum())
        # BFGS takes a few steps for each dimension to gain on the surrogate.
        steps = left / (whole_batches(reals, self.batch) + self.batch)
        is_affordable = (steps >= min(4 * reals, 40)) & (2 * reals >= self.batch)
        descent = jnp.minimum(0.8 * left, _DESCENT_EVALS * dim) * is_affordable
        were_lines_of_use = (plan.member == _LINES) & (ended.nfev > _LINE_EVALS / 2 * dim)
        has_room = ctx.nfev < jnp.minimum(0.35 * ctx.budget, _RESTARTS_EVALS * dim)
        restart = jnp.minimum(descent, _SHORT_DESCENT * dim) * notes.are_descents_hopeful
        is_short = left < 1.5 * _SURROGATE_EVALS * dim
        return (
            (_MODEL, (self._modelled(ctx) - ctx.nfev) * ~ended.convergence.converged),
            (_DESCENT, descent),
            (_LINES, left * (left > _LINE_EVALS * dim)),
            (_DESCENT, descent * were_lines_of_use),
            (_DESCENT, restart * has_room),
            (_SURROGATE, jnp.where(is_short, left, _SURROGATE_EVALS * dim * (dim <= _WIDE_DIM))),
            (_REST, left),
        )
