"""The first evaluations of a run, planned by its budget, before another algorithm takes over."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import CMAES, default_pop_size
from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.algorithms.frugal.bayesian import Bayesian, _Hypercube
from evojax_core.algorithms.frugal.coordinates import CoordinateSearch
from evojax_core.algorithms.frugal.quasi_newton import QuasiNewton
from evojax_core.algorithms.frugal.surrogate import Surrogate
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.algorithms.succession import (
    Attempt,
    Plan,
    Turns,
    _Succession,
    evals_left,
    planned,
    stagnation,
)
from evojax_core.algorithms.wrapping import _Wrapping
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.settings import count, derived, part
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, select

_MODEL, _DESCENT, _LINES, _SURROGATE, _GAUSSIAN, _REST = range(6)
_HYPERCUBE = 6  # a phase: a turn of the model that ends before there is anything to fit
MODELLED = 300  # evaluations, beyond which a Gaussian process gains little

# These are evaluations for each dimension.
_DESCENT_EVALS = 250  # the most of one descent
_SHORT_DESCENT = 50  # the most of one from a random point
_RESTARTS_EVALS = 600  # of all such, as far as the budget allows
_LETDOWN_EVALS = 2500  # of the budget, for each such descent that may disappoint
_LINE_EVALS = 60  # the fewest with which the searches along the coordinates get anywhere
_SURVEY_EVALS, _CLOSE_EVALS = 600, 1400  # for CMA-ES, with long first steps and with short ones
_WIDENING_EVALS = 100  # for each multiple of the survey's smallest population

_WIDEST, _CLOSE_WIDENING = 3, 6  # the most such multiples, and those for the short steps
_NEAR, _FAR, _CLOSE = 0.1, 0.15, 0.003  # the first step sizes, as shares of the box
_WIDE_DIM = 14  # beyond it, the surrogate holds too few points to smooth a rugged function
_RESTARTS = 4  # their place in the order of play


class Turn(NamedTuple):
    """A member's turn as it would be if it came next. With no evaluations it is skipped."""

    member: Any
    evals: Any
    x0: Any
    size: Any = 4  # of a population
    reach: Any = _FAR


class Notes(Record):
    index: Any  # in the order of play
    size: Any
    reach: Any
    sampled: Any  # the best value before any descent
    letdowns: Any  # descents in a row that were long, or did not get deep
    is_valley_long: Any  # whether a descent was still under way when its turn ended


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

    def suited_to(self, space: Space) -> Opening:
        return super().suited_to(space).replace(dim=space.size)

    @property
    def _model(self) -> Bayesian:
        return (_Hypercube if self.only == _HYPERCUBE else Bayesian)(self.batch, dim=self.dim)

    @property
    def _population(self) -> int:
        return whole_batches(round(1.4 * default_pop_size(self.dim)), self.batch)

    @property
    def rows(self) -> int:
        differences = whole_batches(2 * self.dim + 1, self.batch)
        return max(self.algorithm.rows, differences, _WIDEST * self._population)

    def members(self, notes: Notes, ctx: Context) -> tuple[Algorithm, ...]:
        space, batch, sigma = ctx.domain.space, self.batch, notes.reach * ctx.domain.extent
        return (
            self._model,
            QuasiNewton(batch).suited_to(space),
            CoordinateSearch(batch).suited_to(space),
            Surrogate(CMAES(_WIDEST * self._population, sigma, used=notes.size), batch),
            CMAES(_CLOSE_WIDENING * self._population, sigma, used=notes.size),
            self.algorithm,
        )

    def playing(self, notes: Notes, ctx: Context) -> list[tuple[int, Algorithm]]:
        only = _MODEL if self.only == _HYPERCUBE else self.only
        return [pair for pair in super().playing(notes, ctx) if only in (None, pair[0])]

    def phase(self, search: Turns) -> Array:
        plan, is_first = search.plan, search.searches[_MODEL].told == 0
        return jnp.where(is_first & (plan.budget <= self._model.rows), _HYPERCUBE, plan.member)

    def only_in(self, phase: int) -> Opening:
        return self.replace(only=phase)

    def judges_itself(self, member: Algorithm) -> bool:
        """Each does, if only by going on to the end, except for plain CMA-ES."""
        return member is self.algorithm or not isinstance(member, CMAES)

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
        notes = Notes(0, self._population, _FAR, 0, 0, 0)
        return planned(_MODEL, x0[:1], self._modelled(ctx), jnp.inf, notes, ctx)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        assert ctx.best is not None
        notes = self._noted(plan, ended, ctx)
        turns = Turn(*map(jnp.array, zip(*self._order_of_play(plan, notes, ended, ctx))))
        index = jnp.arange(len(turns.evals))
        is_to_come = (index > notes.index) | ((index == _RESTARTS) & (notes.index == _RESTARTS))
        is_always_open = (turns.member == _MODEL) | (turns.member == _REST)
        index = jnp.argmax(((is_to_come & ctx.best.feasible) | is_always_open) & (turns.evals >= 1))
        turn = Turn(*(column[index] for column in turns))
        notes = notes.replace(index=index, size=turn.size, reach=turn.reach)
        patience = jnp.where(turn.member == _GAUSSIAN, stagnation(self.dim, turn.size), jnp.inf)
        return planned(turn.member, turn.x0[None], turn.evals, patience, notes, ctx)

    def _noted(self, plan: Plan, ended: Attempt, ctx: Context) -> Notes:
        """Descents are worth repeating while they are short, and end far below any sample."""
        assert ctx.best is not None
        best, notes, was_descent = ctx.best.value, plan.notes, plan.member == _DESCENT
        sampled = jnp.where(plan.member == _MODEL, best, notes.sampled)
        is_deep = ended.best.value < (sampled + best) / 2
        is_hopeful = is_deep & (ended.nfev < _SHORT_DESCENT * self.dim)
        is_long = was_descent & (ended.nfev >= _DESCENT_EVALS * self.dim)
        return notes.replace(
            sampled=sampled,
            letdowns=jnp.where(was_descent & is_hopeful, 0, notes.letdowns + was_descent),
            is_valley_long=is_long | (notes.is_valley_long > 0),
        )

    def _order_of_play(self, plan: Plan, notes: Notes, ended: Attempt, ctx: Context) -> list[Turn]:
        dim, left, best = self.dim, evals_left(ctx), ctx.best_row
        anywhere = ctx.domain.inner_point(ctx.rng)[0]
        central = ctx.domain.centre + 0.3 * (anywhere - ctx.domain.centre)
        descent = self._descent_evals(ctx)
        were_lines_of_use = (plan.member == _LINES) & (ended.nfev > _LINE_EVALS / 2 * dim)
        has_room = ctx.nfev < jnp.clip(_RESTARTS_EVALS * dim, 0.15 * ctx.budget, 0.35 * ctx.budget)
        is_hopeful = notes.letdowns <= ctx.budget // (_LETDOWN_EVALS * dim)
        restart = jnp.minimum(descent, _SHORT_DESCENT * dim) * is_hopeful
        # If a function is rugged at every scale, a large population with short steps can go deep.
        close = _CLOSE_EVALS * dim * (ctx.budget > 3 * _CLOSE_EVALS * dim)
        return [
            Turn(_MODEL, (self._modelled(ctx) - ctx.nfev) * ~ended.convergence.converged, best),
            Turn(_DESCENT, descent, best),
            Turn(_LINES, left * (left > _LINE_EVALS * dim), best),
            Turn(_DESCENT, descent * were_lines_of_use, best),
            Turn(_DESCENT, restart * has_room, anywhere),
            self._survey(notes, central, ctx),
            Turn(_GAUSSIAN, close, central, _CLOSE_WIDENING * self._population, _CLOSE),
            Turn(_REST, left, central),
        ]

    def _descent_evals(self, ctx: Context) -> Array:
        """BFGS takes a few steps for each dimension to gain on the surrogate."""
        left, reals = evals_left(ctx), int(ctx.domain.space.real().sum())
        steps = left / (whole_batches(reals, self.batch) + self.batch)
        is_affordable = (steps >= min(4 * reals, 40)) & (2 * reals >= self.batch)
        most = max(_DESCENT_EVALS, 20 * self.dim) * self.dim
        return jnp.minimum(0.8 * left, most) * is_affordable

    def _survey(self, notes: Notes, central: Array, ctx: Context) -> Turn:
        """With evaluations to spare, a larger population looks for a better basin.

        But if the descent did not reach the bottom of its own, a small one goes on from there.
        """
        dim, left = self.dim, evals_left(ctx)
        usual = _SURVEY_EVALS * dim
        evals = jnp.where(left < 1.5 * usual, left, jnp.clip(0.15 * left, usual, 3 * usual))
        widening = jnp.clip(evals // (_WIDENING_EVALS * dim), 1, _WIDEST)
        # A valley that has defeated BFGS is far from quadratic too, and would mislead the model.
        is_plain = (widening == _WIDEST) & (notes.is_valley_long | (dim > _WIDE_DIM))
        is_wide = (widening > 1) & ~notes.is_valley_long
        size = self._population * jnp.where(is_wide, widening, 1)
        x0, reach = select(is_wide, (central, _FAR), (ctx.best_row, _NEAR))
        return Turn(jnp.where(is_plain, _GAUSSIAN, _SURROGATE), evals, x0, size, reach)
