"""A quadratic model that ranks a generation in the place of the objective (Hansen 2019).

The model is a regression in kernel form, so it needs no least number of points: with few, it is the
one that is closest to a sphere in the algorithm's own metric.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import Gaussian
from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.algorithms.wrapping import _Wrapping
from evojax_core.core.algorithm import Survivors, members
from evojax_core.core.context import Context
from evojax_core.core.convergence import Convergence
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, number, part
from evojax_core.core.tree import Record, matmul, select, take
from evojax_core.operators.matrices import run_by_run, solve_positive

_MOST_POINTS = 256  # beyond it, a fit takes more than a millisecond


class Quadratic(Record):
    centre: Array
    whitening: Array  # takes a step in widths to one of about unit length
    points: Array  # whitened
    weights: Array
    level: Array

    def __call__(self, x: Array, ctx: Context) -> Array:
        points = matmul(ctx.domain.in_widths(x - self.centre), self.whitening)
        return self.level + matmul(_kernel(points, self.points), self.weights)


class Screening(Record):
    inner: Any
    generation: Array  # of the inner search
    x: Array  # its candidates
    scores: Scores
    order: Array  # of the candidates: those that are evaluated, and then the most promising
    done: Array  # how many are
    archive: Array  # the latest points, in a ring
    values: Array
    misfit: Array  # of the latest predictions, beside the spread of those for their generation
    written: Array
    model: Quadratic
    convergence: Convergence


class Surrogate(_Wrapping):
    """An algorithm of whose candidates only the most promising are evaluated.

    A quadratic model ranks the others, as long as it has foreseen the latest evaluations. No
    value of the model is ever reported, or given to a survivor.

    Args:
        algorithm: `CMAES` gains the most. With constraints, every candidate is evaluated.
        batch: It evaluates a multiple of this many candidates at a time.
        tolerance: The model is believed while its errors are below this share of the standard
            deviation of its values for a generation.
    """

    algorithm: Any = part("CMAES", ALGORITHMS)
    batch: int = count(1)
    tolerance: float = number(1.0)

    space_kinds = ("box",)
    updates_from_part = has_own_test = True
    converges = False

    def check(self) -> None:
        super().check()
        if self.algorithm.needs_derivatives or not self.algorithm.converges:
            raise ValueError(
                "Surrogate takes an algorithm with one population, not "
                f"{type(self.algorithm).__name__}. For restarts, write Restart(Surrogate(...))."
            )

    def setup(self, ctx: Context) -> Screening:
        dim, dtype, zero = ctx.domain.dim, ctx.domain.dtype, jnp.int32(0)
        n = max(min((dim + 1) * (dim + 2), _MOST_POINTS), 2 * self.rows)
        archive, unknown = jnp.zeros((n, dim), dtype), jnp.full(n, jnp.inf, dtype)
        model = Quadratic(
            archive[0], jnp.eye(dim, dtype=dtype), archive, archive[:, 0], archive[0, 0]
        )
        return Screening(
            inner=self.algorithm.setup(ctx),
            generation=0 * ctx.generation,
            x=archive[: self.rows],
            scores=ctx.unscored(self.rows),
            order=jnp.arange(self.rows, dtype=jnp.int32),
            done=zero,
            archive=archive,
            values=unknown,
            misfit=jnp.ones((), dtype),
            written=zero,
            model=model,
            convergence=Convergence.fresh(),
        )

    def _size(self, search: Screening, ctx: Context) -> Any:
        return self.algorithm.wanted(search.inner, _inner(search, ctx))

    def wanted(self, search: Screening, ctx: Context) -> Array:
        left = self._size(search, ctx) - search.done
        some = whole_batches(jnp.maximum(search.done, 1), self.batch)
        return jnp.where(search.generation == 0, left, jnp.minimum(some, left)).astype(jnp.int32)

    def propose(self, search: Screening, ctx: Context) -> tuple[Array, Screening]:
        def breed(search: Screening) -> Screening:
            x, inner = self.algorithm.propose(search.inner, _inner(search, ctx))
            search = search.replace(
                inner=inner, x=ctx.domain.clip(x), scores=ctx.unscored(self.rows)
            )
            foreseen = jnp.nan_to_num(search.model(search.x, ctx))
            is_active = jnp.arange(self.rows) < self._size(search, ctx)
            return search.replace(order=Scores.of(foreseen, active=is_active).order())

        search = when(search.done == 0, breed, search)
        return take(search.x, self._places(search)), search

    def _places(self, search: Screening) -> Array:
        return jnp.roll(search.order, -search.done)

    def update(self, search: Screening, x: Array, scores: Scores, ctx: Context) -> Screening:
        count, n, row = self.wanted(search, ctx), len(search.values), jnp.arange(self.rows)
        places = jnp.where(row < count, self._places(search), self.rows)
        slots = jnp.where(row < count, (search.written + row) % n, n)
        search = search.replace(
            scores=jax.tree.map(
                lambda old, new: old.at[places].set(new, mode="drop"), search.scores, scores
            ),
            done=search.done + count,
            archive=search.archive.at[slots].set(x, mode="drop"),
            values=search.values.at[slots].set(scores.value, mode="drop"),
            misfit=_misfit(search, scores, self._size(search, ctx), count, ctx),
            written=search.written + count,
        )
        size = self._size(search, ctx)
        is_whole = search.done >= size

        def tell_inner(search: Screening) -> Screening:
            model, scores = self._fitted(search, ctx), search.scores
            if self.algorithm.survivors(search.inner) is None:
                guesses = scores.replace(
                    value=model(search.x, ctx),
                    violation=None if scores.violation is None else 0 * row.astype(x.dtype),
                )
                scores = select(is_whole, scores, Scores.from_evaluation(guesses, row < size))
            inner = self.algorithm.update(search.inner, search.x, scores, _inner(search, ctx))
            alive = members(self.algorithm, inner, search.x, scores, size)
            return search.replace(
                inner=inner,
                generation=search.generation + 1,
                done=0,
                model=model,
                convergence=search.convergence.update(alive, ctx.domain),
            )

        is_believed = search.misfit < self.tolerance
        if scores.violation is not None:
            is_believed &= jnp.all(
                (search.scores.violation == 0) | (search.scores.value == jnp.inf)
            )
        return when(is_whole | is_believed, tell_inner, search)

    def _fitted(self, search: Screening, ctx: Context) -> Quadratic:
        domain, is_known = ctx.domain, search.values < jnp.inf
        is_active = (jnp.arange(self.rows) < self._size(search, ctx))[:, None]
        centre = jnp.mean(search.x, axis=0, where=is_active)
        if isinstance(search.inner, Gaussian) and search.inner.factor.shape[1] == domain.dim:
            whitening = run_by_run(jnp.linalg.inv, search.inner.factor).T
        else:
            spread = jnp.std(domain.in_widths(search.x), axis=0, where=is_active)
            whitening = jnp.diag(jnp.where(spread > 0, 1 / spread, 0))
        whitening /= domain.dim**0.5
        points = matmul(domain.in_widths(search.archive - centre), whitening)
        points = jnp.where(is_known[:, None], points, 0)
        matrix, radius = _kernel(points, points), jnp.sum(points**2, axis=1)
        own = jnp.diagonal(matrix)
        # More of a ridge would flatten the steep directions that the model is there to find.
        eps = float(jnp.finfo(own.dtype).eps)
        noise = own * (eps**0.5 / (1 + radius) + 4 * len(own) * eps)
        unit = jnp.where(is_known, (own + noise) ** -0.5, 0)
        matrix = jnp.where(jnp.eye(len(own), dtype=bool), 1, matrix * unit * unit[:, None])
        level = jnp.nan_to_num(jnp.min(search.scores.value), posinf=0)
        weights = unit * solve_positive(
            matrix, jnp.where(unit > 0, unit * (search.values - level), 0)
        )
        return Quadratic(centre, whitening, points, weights, level)

    def has_converged(self, search: Screening, ctx: Context) -> Array:
        return search.convergence.converged

    def survivors(self, search: Screening) -> Survivors | None:
        return self.algorithm.survivors(search.inner)


def _kernel(a: Array, b: Array) -> Array:
    """A constant, a slope, a sphere, and any other quadratic."""
    products = matmul(a, b.T)
    spheres = jnp.outer(jnp.sum(a**2, axis=1), jnp.sum(b**2, axis=1))
    return 10 + 4 * products + 4 * spheres + products**2


def _misfit(search: Screening, scores: Scores, size: Any, count: Array, ctx: Context) -> Array:
    """A rank correlation over several generations would be high for any search that progresses."""
    row = jnp.arange(len(search.x))
    foreseen = search.model(search.x, ctx)
    errors = abs(scores.value - take(foreseen, jnp.roll(search.order, -search.done)))
    errors = jnp.nan_to_num(errors / jnp.std(foreseen, where=row < size), nan=2).clip(max=2)
    kept = 0.8 ** count.astype(errors.dtype)
    return kept * search.misfit + (1 - kept) * jnp.mean(errors, where=row < count)


def _inner(search: Screening, ctx: Context) -> Context:
    return dataclasses.replace(ctx, generation=search.generation)
