"""Searches one after another: the machinery of every restart scheme and portfolio.

`ask` always has the same few rows. A member's generation is held in a buffer and handed out over
as many rounds as it takes, so that a small search never pays for a large one.
"""

import dataclasses
import operator
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm, members
from evojax_core.core.context import Context
from evojax_core.core.convergence import Convergence
from evojax_core.core.domain import Domain
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record, select, take


class Plan(Record):
    """How to make one attempt."""

    member: Array
    x0: Array
    budget: Array  # evaluations
    patience: Array  # generations without improvement
    notes: Any  # the scheme's own: this attempt's settings, and what it recalls of earlier ones


class Attempt(Record):
    generation: Array
    nfev: Array
    best: Scores
    improved_at: Array
    convergence: Convergence
    span: Array  # between the best and the worst value of the last generation's members
    ceiling: Array  # the lowest that a generation's worst value has been
    repeats: Array  # rounds that have equalled the best since it was found
    slack: Array  # the violation that still counts as none


class Turns(Record):
    searches: tuple[Any, ...]
    plan: Plan
    attempt: Attempt
    restarts: Array
    x: Array
    results: Scores
    cursor: Array
    total: Array


class _Succession(Algorithm):
    """A scheme gives its `members`, its `first_plan` and each `next_plan`."""

    updates_from_part = True
    converges = False

    def members(self, notes: Any, ctx: Context) -> tuple[Algorithm, ...]:
        raise NotImplementedError

    def first_plan(self, x0: Array, ctx: Context) -> Plan:
        raise NotImplementedError

    def next_plan(self, plan: Plan, ended: Attempt, ctx: Context) -> Plan:
        raise NotImplementedError

    def playing(self, notes: Any, ctx: Context) -> list[tuple[int, Algorithm]]:
        """The members that the program has to hold, with their numbers."""
        return list(enumerate(self.members(notes, ctx)))

    def begun(self, member: Algorithm, own: Any, inner: Context) -> Any:
        """A member's search as an attempt begins. `own` is what its last attempt left."""
        return member.setup(inner)

    def judges_itself(self, member: Algorithm) -> bool:
        """Whether `is_spent` ends its attempts. Its generation must then fit in one round."""
        return member.needs_derivatives or member.has_own_test

    def is_spent(self, member: Algorithm, own: Any, inner: Context) -> Any:
        """Whether a member that judges itself has come to the end of its attempt."""
        return member.has_converged(own, inner)

    def is_hopeless(self, plan: Plan, attempt: Attempt, x: Array, ctx: Context) -> Any:
        """Whether to give up an attempt before it converges. `x` is one of its last candidates."""
        return False

    def relaxed(self, scores: Scores, count: Array, attempt: Attempt) -> tuple[Scores, Attempt]:
        """The scores that a member without survivors learns from, if there are constraints."""
        return scores, attempt

    def inner_domain(self, notes: Any, domain: Domain) -> Domain:
        """Where the members search. `outward` maps their rows back."""
        return domain

    def outward(self, notes: Any, x: Array, domain: Domain) -> Array:
        return x

    def _inner(self, plan: Plan, attempt: Attempt, ctx: Context) -> Context:
        return dataclasses.replace(
            ctx,
            domain=self.inner_domain(plan.notes, ctx.domain),
            generation=attempt.generation,
            nfev=attempt.nfev,
            budget=plan.budget,
            x0=plan.x0,
        )

    def wanted(self, search: Turns, ctx: Context) -> Array:
        return jnp.minimum(search.total - search.cursor, self.rows)

    def wants_derivatives(self, search: Turns, ctx: Context) -> Any:
        plan, inner = search.plan, self._inner(search.plan, search.attempt, ctx)
        wishes = [
            (plan.member == i) & member.wants_derivatives(search.searches[i], inner)
            for i, member in enumerate(self.members(plan.notes, ctx))
            if member.needs_derivatives
        ]
        return reduce(operator.or_, wishes, False)

    def setup(self, ctx: Context) -> Turns:
        x0 = ctx.domain.inner_point(ctx.rng) if ctx.x0 is None else ctx.x0
        plan, attempt, zero = self.first_plan(x0, ctx), _new_attempt(ctx), jnp.int32(0)
        team, inner = self.members(plan.notes, ctx), self._inner(plan, attempt, ctx)
        # Each member is set up when its turn comes.
        shapes = jax.eval_shape(lambda: tuple(member.setup(inner) for member in team))
        searches = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        room = -(-max(member.rows for member in team) // self.rows) * self.rows
        x = jnp.broadcast_to(ctx.domain.centre, (room, ctx.domain.dim))
        return Turns(searches, plan, attempt, zero, x, ctx.unscored(room), zero, zero)

    def propose(self, search: Turns, ctx: Context) -> tuple[Array, Turns]:
        plan, inner = search.plan, self._inner(search.plan, search.attempt, ctx)

        def refill(member: Algorithm, held: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            own = when(inner.generation == 0, lambda own: self.begun(member, own, inner), held[0])
            x, own = member.propose(own, inner)
            x = held[1].at[: len(x)].set(inner.domain.clip(x))
            return own, x, jnp.asarray(member.wanted(own, inner), jnp.int32)

        searches, x, total = list(search.searches), search.x, search.total
        for i, member in self.playing(plan.notes, ctx):
            due = (plan.member == i) & (search.cursor == 0)
            searches[i], x, total = when(due, partial(refill, member), (searches[i], x, total))
        rows = lax.dynamic_slice_in_dim(x, search.cursor, self.rows)
        search = search.replace(searches=tuple(searches), x=x, total=total)
        return self.outward(plan.notes, rows, ctx.domain), search

    def update(self, search: Turns, x: Array, scores: Scores, ctx: Context) -> Turns:
        plan, attempt, count = search.plan, search.attempt, self.wanted(search, ctx)
        write = partial(lax.dynamic_update_slice_in_dim, start_index=search.cursor, axis=0)
        results = jax.tree.map(write, search.results, scores)
        leader = take(scores, scores.best())
        found = attempt.replace(
            best=leader, improved_at=attempt.generation, repeats=0 * attempt.repeats
        )
        missed = attempt.replace(repeats=attempt.repeats + leader.no_worse(attempt.best))
        attempt = select(leader.beats(attempt.best), found, missed).replace(
            nfev=attempt.nfev + count
        )
        inner, complete = self._inner(plan, attempt, ctx), search.cursor + count == search.total

        def learn(member: Algorithm, held: tuple[Any, Attempt]) -> tuple[Any, Attempt]:
            (own, attempt), n = held, member.rows
            scores = select(jnp.arange(n) < search.total, results[:n], ctx.unscored(n))
            if ctx.constrained and member.survivors(own) is None:
                scores, attempt = self.relaxed(scores, search.total, attempt)
            own = member.update(own, search.x[:n], scores, inner)
            alive = members(member, own, search.x[:n], scores, search.total)
            values = alive.scores.value
            top = jnp.max(values, where=alive.active, initial=-jnp.inf)
            return own, attempt.replace(
                generation=attempt.generation + 1,
                convergence=attempt.convergence.update(alive, inner.domain),
                span=jnp.where(top < jnp.inf, top - jnp.min(values), jnp.inf),
                # One lucky candidate can hide the steady progress of all the others for long.
                ceiling=jnp.minimum(top, attempt.ceiling),
                improved_at=jnp.where(
                    top < attempt.ceiling, attempt.generation, attempt.improved_at
                ),
            )

        def descend(member: Algorithm, held: tuple[Any, Attempt]) -> tuple[Any, Attempt]:
            own = member.update(held[0], x[: member.rows], scores[: member.rows], inner)
            convergence = attempt.convergence.replace(converged=self.is_spent(member, own, inner))
            return own, attempt.replace(generation=attempt.generation + 1, convergence=convergence)

        searches = list(search.searches)
        for i, member in self.playing(plan.notes, ctx):
            due, is_local = complete & (plan.member == i), self.judges_itself(member)
            learning = partial(descend if is_local else learn, member)
            searches[i], attempt = when(due, learning, (searches[i], attempt), is_costly=is_local)

        stalled = attempt.generation - attempt.improved_at > plan.patience
        over = attempt.convergence.converged | stalled | self.is_hopeless(plan, attempt, x[0], ctx)
        ended = complete & (over | (attempt.nfev >= plan.budget))
        plan, attempt = when(
            ended, lambda held: (self.next_plan(*held, ctx), _new_attempt(ctx)), (plan, attempt)
        )
        return search.replace(
            searches=tuple(searches),
            plan=plan,
            attempt=attempt,
            restarts=search.restarts + ended,
            results=results,
            cursor=jnp.where(complete, 0, search.cursor + count),
        )


def _new_attempt(ctx: Context) -> Attempt:
    zero = jnp.zeros_like(ctx.nfev)
    worst = ctx.unscored(1)[0]
    return Attempt(
        zero, zero, worst, zero, Convergence.fresh(), worst.value, worst.value, zero, worst.value
    )


def planned(member: Any, x0: Array, budget: Any, patience: Any, notes: Any, ctx: Context) -> Plan:
    """A plan with its numbers in the types that the state keeps."""
    counter, real = ctx.nfev.dtype, ctx.domain.dtype
    budget = jnp.minimum(jnp.asarray(budget, real), 0.99 * jnp.iinfo(counter).max).astype(counter)
    notes = jax.tree.map(lambda note: jnp.asarray(note, real), notes)
    return Plan(jnp.asarray(member, jnp.int32), x0, budget, jnp.asarray(patience, real), notes)


def evals_left(ctx: Context) -> Array:
    """Until the planned budget ends; past it, as in an open-ended loop, until it ends again."""
    return (ctx.budget - ctx.nfev % ctx.budget).astype(ctx.domain.dtype)


def stagnation(dim: int, size: Any) -> Any:
    """Generations without improvement after which CMA-ES is given up (Hansen 2009)."""
    return 120 + 30 * dim / size
