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
from evojax_core.core.settings import count, number, part
from evojax_core.core.space import Space
from evojax_core.core.tree import static

_MODEL, _DESCENT, _LINES, _SURROGATE, _REST = range(5)
MODELLED = 300  # evaluations, beyond which a Gaussian process gains little


class Opening(_Wrapping, _Succession):
    """Searches that need few evaluations have their turns first, and `algorithm` has the rest.

    Args:
        algorithm: By default a `Portfolio`. It is given no derivatives.
        batch: How many points can be evaluated at once.
    """

    algorithm: Any = part("Portfolio", ALGORITHMS)
    batch: int = count(1)
    descent_share: float = number(0.8, 0, 1)
    surrogate_evals: float = number(150.0)
    sigma: float = number(0.15)
    agreement: float = number(0.7)
    blur: float = number(1e-3)
    dim: int = static(0)  # follows from the space

    space_kinds = ("box",)
    starts_proposed = 1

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
        return whole_batches(default_pop_size(self.dim), self.batch)

    @property
    def rows(self) -> int:
        return max(
            self.algorithm.rows, whole_batches(2 * self.dim + 1, self.batch), self._population
        )

    def members(self, notes: Any, ctx: Context) -> tuple[Algorithm, ...]:
        space, batch = ctx.domain.space, self.batch
        gaussian = CMAES(self._population, self.sigma * ctx.domain.extent)
        return (
            Bayesian(batch),
            QuasiNewton(batch).suited_to(space),
            CoordinateSearch(batch).suited_to(space),
            Surrogate(gaussian, batch, self.agreement, self.blur),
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

    def _modelled(self, ctx: Context) -> Array:
        """The evaluations for the Gaussian process."""
        is_real = ctx.domain.space.real().all()
        most = min(30 * self.dim, MODELLED) if is_real else MODELLED
        start = Bayesian(self.batch).start_size(self.dim) if is_real else most
        return jnp.where(ctx.budget <= most, ctx.budget, start)

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        return planned(_MODEL, x0[:1], self._modelled(ctx), jnp.inf, None, ctx)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        dim, left, reals = self.dim, evals_left(ctx), int(ctx.domain.space.real().sum())
        is_short = left < 2 * self.surrogate_evals * dim
        evals = jnp.stack(
            [
                (self._modelled(ctx) - ctx.nfev) * ~ended.convergence.converged,
                jnp.minimum(self.descent_share * left, 300 * dim) * (2 * reals >= self.batch),
                left * (left > 60 * dim),
                jnp.where(is_short, left, self.surrogate_evals * dim),
                left,
            ]
        )
        member = jnp.arange(len(evals))
        is_next = (member > plan.member) | (member == _MODEL) | (member == _REST)
        if ctx.constrained:
            is_next &= (member == _MODEL) | (member == _REST)
        member = jnp.argmax(is_next & (evals >= 1))
        fresh = ctx.domain.centre + 0.3 * (ctx.domain.inner_point(ctx.rng) - ctx.domain.centre)
        x0 = jnp.where(member == _REST, fresh, ctx.best_row)
        return planned(member, x0, evals[member], jnp.inf, None, ctx)
