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
from evojax_core.core.settings import count, part
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, static

_MODEL, _DESCENT, _LINES, _SURROGATE, _REST = range(5)
MODELLED = 300  # evaluations, beyond which a Gaussian process gains little
# For each dimension: the most evaluations of a descent and of the surrogate, and the fewest with
# which the searches along the coordinates get anywhere.
_DESCENT_EVALS, _SURROGATE_EVALS, _LINE_EVALS = 250, 300, 60
_WIDEST = 3  # the surrogate's largest population, in multiples of its smallest


class Turn(Record):
    index: Any  # in the order of play
    widening: Any  # of the surrogate's population


class Opening(_Wrapping, _Succession):
    """Searches that need few evaluations have their turns first, and `algorithm` has the rest.

    Args:
        algorithm: By default a `Portfolio`. It is given no derivatives.
        batch: How many points can be evaluated at once.
    """

    algorithm: Any = part("Portfolio", ALGORITHMS)
    batch: int = count(1)
    dim: int = static(0)  # follows from the space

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
    def _population(self) -> int:
        return whole_batches(round(1.4 * default_pop_size(self.dim)), self.batch)

    @property
    def rows(self) -> int:
        differences = whole_batches(2 * self.dim + 1, self.batch)
        return max(self.algorithm.rows, differences, _WIDEST * self._population)

    def members(self, notes: Turn, ctx: Context) -> tuple[Algorithm, ...]:
        space, batch, size = ctx.domain.space, self.batch, self._population
        gaussian = CMAES(_WIDEST * size, 0.15 * ctx.domain.extent, used=size * notes.widening)
        return (
            Bayesian(batch),
            QuasiNewton(batch).suited_to(space),
            CoordinateSearch(batch).suited_to(space),
            Surrogate(gaussian, batch),
            self.algorithm,
        )

    def judges_itself(self, member: Algorithm) -> bool:
        return True

    def setup(self, ctx: Context) -> Turns:
        search = super().setup(ctx)
        model = Bayesian(self.batch).setup(ctx)
        return search.replace(searches=(model, *search.searches[1:]))

    def begun(self, member: Algorithm, own: Any, inner: Context) -> Any:
        """The model goes on with what it knows, if a larger budget gives it another turn."""
        return own if isinstance(member, Bayesian) else member.setup(inner)

    def has_converged(self, search: Turns, ctx: Context) -> Array:
        return Bayesian(self.batch).has_converged(search.searches[_MODEL], ctx)

    def _modelled(self, ctx: Context) -> Array:
        """The evaluations for the Gaussian process."""
        is_real = ctx.domain.space.real().all()
        most = min(30 * self.dim, MODELLED) if is_real else MODELLED
        start = Bayesian(self.batch).start_size(self.dim) if is_real else most
        return jnp.where(ctx.budget <= most, ctx.budget, start)

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        return planned(_MODEL, x0[:1], self._modelled(ctx), jnp.inf, Turn(0, 1), ctx)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        assert ctx.best is not None
        dim, left, reals = self.dim, evals_left(ctx), int(ctx.domain.space.real().sum())
        descent = jnp.minimum(0.8 * left, _DESCENT_EVALS * dim) * (2 * reals >= self.batch)
        were_lines_of_use = (plan.member == _LINES) & (ended.nfev > _LINE_EVALS / 2 * dim)
        surrogate = jnp.where(left < 1.5 * _SURROGATE_EVALS * dim, left, _SURROGATE_EVALS * dim)
        order_of_play = (
            (_MODEL, (self._modelled(ctx) - ctx.nfev) * ~ended.convergence.converged),
            (_DESCENT, descent),
            (_LINES, left * (left > _LINE_EVALS * dim)),
            (_DESCENT, descent * were_lines_of_use),
            (_SURROGATE, surrogate),
            (_REST, left),
        )
        members, evals = map(jnp.array, zip(*order_of_play))
        is_to_come = (jnp.arange(len(evals)) > plan.notes.index) & ctx.best.feasible
        turn = jnp.argmax((is_to_come | (members == _MODEL) | (members == _REST)) & (evals >= 1))

        # With evaluations to spare, a search looks for a better basin than the one that is known.
        widening = jnp.clip(_WIDEST * surrogate // (_SURROGATE_EVALS * dim), 1, _WIDEST)
        is_global = (members[turn] == _REST) | ((members[turn] == _SURROGATE) & (widening > 1))
        fresh = ctx.domain.centre + 0.3 * (ctx.domain.inner_point(ctx.rng) - ctx.domain.centre)
        x0 = jnp.where(is_global, fresh, ctx.best_row)
        return planned(members[turn], x0, evals[turn], jnp.inf, Turn(turn, widening), ctx)
