"""Restarts: plain ones for any algorithm, and IPOP and BIPOP for CMA-ES."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import CMAES, INITIAL_SHARE, SepCMAES
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.algorithms.succession import (
    Attempt,
    Plan,
    _Succession,
    evals_left,
    planned,
    stagnation,
)
from evojax_core.algorithms.wrapping import _Wrapping
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.settings import count, part, positive
from evojax_core.core.tree import Record, select

_RUNG = 8  # populations within this factor share a compiled member


class _Restarting(_Wrapping, _Succession):
    algorithm: Any = part("CMAES", ALGORITHMS)


def _elsewhere(plan: Plan, ctx: Context) -> Array:
    return jnp.broadcast_to(ctx.domain.inner_point(ctx.rng), plan.x0.shape)


class Restart(_Restarting):
    """Starts `algorithm` afresh whenever it converges, or stalls for `patience` generations."""

    patience: float = positive(200.0)

    def members(self, notes: Any, ctx: Context) -> tuple[Algorithm, ...]:
        return (self.algorithm,)

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        return planned(0, x0, evals_left(ctx), self.patience, None, ctx)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        return self.first_plan(_elsewhere(plan, ctx), ctx)


class Sizing(Record):
    size: Any
    reach: Any  # multiplies sigma
    largest: Any  # population so far
    is_small: Any
    lead: Any  # evaluations that the large regime has had more than the small one
    last_large: Any  # evaluations of its last attempt


class IPOP(_Restarting):
    """CMA-ES that doubles its population at each restart (Auger and Hansen 2005)."""

    doublings: int = count(6, low=0)

    def check(self) -> None:
        if not isinstance(self.algorithm, CMAES | SepCMAES):
            raise TypeError(
                f"{type(self).__name__} needs CMAES or SepCMAES; Restart takes any algorithm."
            )
        if self.doublings > 12:
            raise ValueError(f"doublings must be at most 12, got {self.doublings}.")

    @property
    def _capacities(self) -> list[int]:
        rungs = math.ceil(self.doublings / math.log2(_RUNG))
        return [self.rows * min(_RUNG**rung, 2**self.doublings) for rung in range(rungs + 1)]

    def members(self, notes: Sizing, ctx: Context) -> tuple[Algorithm, ...]:
        given = self.algorithm.sigma
        sigma = notes.reach * (INITIAL_SHARE * ctx.domain.extent if given is None else given)
        return tuple(
            self.algorithm.replace(pop_size=capacity, used=notes.size, sigma=sigma)
            for capacity in self._capacities
        )

    def _plan(self, x0: Array, budget: Any, notes: Sizing, ctx: Context) -> Plan:
        member = sum(notes.size > capacity for capacity in self._capacities)
        return planned(member, x0, budget, stagnation(ctx.domain.dim, notes.size), notes, ctx)

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        return self._plan(x0, jnp.inf, Sizing(self.rows, 1, self.rows, 0, 0, 0), ctx)

    def _doubled(self, notes: Sizing) -> Sizing:
        size = jnp.minimum(2 * notes.largest, self._capacities[-1])
        return notes.replace(size=size, largest=size, reach=1, is_small=0)

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        return self._plan(_elsewhere(plan, ctx), jnp.inf, self._doubled(plan.notes), ctx)


class BIPOP(IPOP):
    """IPOP that shares the evaluations with small, local searches (Hansen 2009)."""

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        notes, u = plan.notes, ctx.rng.uniform(2)
        was_large = notes.size > self.rows
        was_large &= notes.is_small == 0
        notes = notes.replace(
            lead=notes.lead + jnp.where(was_large, ended.nfev, -ended.nfev),
            last_large=jnp.where(was_large, ended.nfev, notes.last_large),
        )
        size = jnp.floor(self.rows * jnp.maximum(notes.largest / (2 * self.rows), 1) ** u[0] ** 2)
        small = notes.replace(size=size, reach=10 ** (-2 * u[1]), is_small=1)
        budget, notes = select(
            notes.lead > 0, (notes.last_large / 2, small), (jnp.inf, self._doubled(notes))
        )
        return self._plan(_elsewhere(plan, ctx), budget, notes, ctx)
