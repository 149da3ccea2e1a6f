"""Bayesian optimisation by expected improvement (Jones, Schonlau and Welch 1998)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from evojax_core.algorithms.frugal import gaussian_process
from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.algorithms.frugal.gaussian_process import Hyperparameters, Process
from evojax_core.core import varying
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, derived
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, concatenate, matmul, select, take
from evojax_core.operators.sampling import latin
from evojax_core.operators.seen import Seen

_CANDIDATES = 192
_DECADES = 2  # over which the lengths of their steps are spread
_TYPICAL = 0.7  # the quantile of the values above which their differences count less and less
_MARGIN = 0.3  # deviations that every other improvement must exceed, to keep exploring
_LISTED = 320  # in a grid of up to so many points, each is a candidate
_REMEMBERED = 512  # points that are never proposed again


class Belief(Record):
    design: Array  # the space-filling start
    points: Array  # that the model sees
    results: Scores
    seen: Seen
    told: Array
    hyperparameters: Hyperparameters


class Bayesian(Algorithm):
    """For a few hundred evaluations at most: a Gaussian process of all so far chooses the next.

    It starts with a Latin hypercube, and takes real, log, integer and categorical coordinates.

    Args:
        batch: The points in each generation after the first. Fewer are chosen more wisely.
        memory: How many points the model holds. Its time grows with the cube of this.
    """

    batch: int = count(1)
    memory: int = count(96, low=8)
    dim: int = derived(0)  # follows from the space

    space_kinds = ("box",)
    updates_from_part = has_own_test = True
    converges = False
    starts_proposed = 5
    why_converged = "every point of the space has been evaluated"

    def suited_to(self, space: Space) -> Bayesian:
        return self.replace(dim=space.size)

    @property
    def rows(self) -> int:
        """The first generation is the whole hypercube, and each later one a batch."""
        return whole_batches(min(self.dim + 4, 20), self.batch)

    def setup(self, ctx: Context) -> Belief:
        domain, zero = ctx.domain, jnp.int32(0)
        design = latin(self.rows, domain, ctx.rng)
        design = ctx.with_starts(design.at[0].set(domain.centre))
        points = jnp.broadcast_to(domain.centre, (self.memory, domain.dim))
        seen = Seen.nothing(_REMEMBERED)
        usual = Hyperparameters.usual(domain.dim, domain.dtype)
        return Belief(design, points, ctx.unscored(self.memory), seen, zero, usual)

    def wanted(self, search: Belief, ctx: Context) -> Array:
        most = jnp.where(search.told == 0, self.rows, self.batch)
        return jnp.clip(_grid_size(ctx) - search.told, 1, most).astype(jnp.int32)

    def propose(self, search: Belief, ctx: Context) -> tuple[Array, Belief]:
        is_starting = search.told == 0
        candidates = self._candidates(search, is_starting, ctx)
        leading = jnp.where(is_starting, search.design, candidates[: self.rows])
        candidates = candidates.at[: self.rows].set(leading)
        snapped = ctx.domain.space.snapped(candidates)
        is_new = search.seen.are_new(snapped)
        promising, search = self._chosen(search, snapped, is_new, ctx)
        first_new = jnp.nonzero(is_new, size=self.rows)[0]
        chosen = jnp.where(is_starting, first_new, jnp.resize(promising, (self.rows,)))
        return take(candidates, chosen), search

    def _chosen(
        self, search: Belief, x: Array, is_new: Array, ctx: Context
    ) -> tuple[Array, Belief]:
        """The places of the most promising of `x`, and the search with its model refined."""
        process, hyperparameters = gaussian_process.fitted(
            ctx.domain.in_widths(search.points - ctx.best_row),
            self._warped(search.results),
            jnp.arange(self.memory) < search.told,
            _is_unordered(ctx),
            search.hyperparameters,
        )
        points = ctx.domain.in_widths(x - ctx.best_row)
        promising = self._most_promising(process, points, is_new, search.told)
        return promising, search.replace(hyperparameters=hyperparameters)

    def _candidates(self, search: Belief, is_starting: Array, ctx: Context) -> Array:
        """Points around the best few, which differ from them in a few coordinates or in all."""
        domain, rng, n = ctx.domain, ctx.rng, max(_CANDIDATES, 4 * self.rows)
        n = max(n, _LISTED + self.rows) if domain.space.whole().all() else n
        shape = n, domain.dim
        rank, length, share, luck = rng.uniform((4, n))
        rank = jnp.minimum((8 * rank**3).astype(jnp.int32), jnp.maximum(search.told - 1, 0))
        parents = take(search.points, take(search.results.order(), rank))
        reach = 0.5 * 10 ** (-_DECADES * length)[:, None] * domain.width
        whole = domain.space.whole()
        moved = parents + jnp.maximum(reach, 0.5 * whole.astype(reach.dtype)) * rng.normal(shape)
        anywhere = domain.sample(n, rng)
        is_moved = rng.uniform(shape) < share[:, None] / (
            1 + 2 * _is_unordered(ctx).astype(reach.dtype)
        )
        is_moved |= jnp.arange(domain.dim) == rng.integers(domain.dim, (n, 1))
        x = jnp.where(is_moved, jnp.where(_is_unordered(ctx), anywhere, moved), parents)
        x = select((luck < 0.1) | is_starting, anywhere, x)
        if whole.all():
            counts = jnp.maximum(jnp.round(domain.width), 1)
            steps = (jnp.arange(n)[:, None] // (jnp.cumprod(counts) / counts)) % counts
            x = jnp.where(_grid_size(ctx) < jnp.inf, domain.lower + steps.astype(x.dtype) + 0.5, x)
        return domain.clip(x)

    def _warped(self, results: Scores) -> Array:
        """Values on a scale on which a few terrible ones cannot flatten the good.

        Failures count as the worst so far, and so do infeasible points if there are others.
        """
        key, counts = results.value, results.feasible
        if results.violation is not None:
            key, counts = select(
                jnp.any(counts), (key, counts), (results.violation, results.violation < jnp.inf)
            )
        key = jnp.where(counts, key - jnp.min(key, where=counts, initial=jnp.inf), jnp.inf)
        n = jnp.sum(counts)
        typical = take(key, take(Scores(key).order(), (_TYPICAL * n).astype(jnp.int32)))
        worst = jnp.max(key, where=counts, initial=0)
        typical = jnp.where(
            (typical > 0) & (typical < jnp.inf), typical, jnp.where(worst > 0, worst, 1)
        )
        ratio = jnp.where(counts, key, worst + typical) / typical
        return jnp.log1p(jnp.log1p(ratio))

    def _most_promising(self, process: Process, points: Array, is_new: Array, told: Array) -> Array:
        """Each choice counts as evaluated for the next, which keeps a batch apart."""
        mean, explained = process.foreseen(points)
        row = jnp.arange(len(points))

        def choose(held: Any, k: Array) -> tuple[Any, Array]:
            variance, columns, is_new = held
            spread = process.deviation * jnp.sqrt(jnp.maximum(variance, 1e-12))
            best = jnp.min(mean) - _MARGIN * process.deviation * (k % 2)
            z = jnp.maximum((best - mean) / spread, -30)
            gain = jnp.nan_to_num(spread * (z * norm.cdf(z) + norm.pdf(z)))
            i = jnp.argmax(jnp.where(is_new, gain, -1))
            if self.batch == 1:
                return held, i
            column = process.covariance(points, points[i, None])[:, 0]
            column -= matmul(explained, explained[i]) + matmul(columns[:, i], columns)
            column /= jnp.sqrt(jnp.maximum(variance[i], 0) + 1e-6)
            return (
                variance - column**2,
                columns.at[k - told].set(column),
                is_new & (row != i),
            ), i

        columns = jnp.zeros((self.batch, len(points)), points.dtype)
        start = 1 - jnp.sum(explained**2, axis=1), columns, is_new
        return varying.scan(choose, start, told + jnp.arange(self.batch, dtype=told.dtype))[1]

    def update(self, search: Belief, x: Array, scores: Scores, ctx: Context) -> Belief:
        x, count = ctx.domain.space.snapped(x), self.wanted(search, ctx)
        points, results = concatenate((x, scores), (search.points, search.results))
        # The newest come first, and a full memory drops the oldest that are not among the best.
        age = jnp.arange(len(points))
        is_padding = (age >= count) & (age < self.rows)
        is_elite = (results.ranks() < self.memory // 2) & (age < search.told + self.rows)
        is_elite, is_other = is_elite & ~is_padding, ~is_elite & ~is_padding
        is_kept = is_elite | (is_other & (jnp.cumsum(is_other) <= self.memory - jnp.sum(is_elite)))
        points, results = take((points, results), jnp.nonzero(is_kept, size=self.memory)[0])
        seen = search.seen.having(x, count)
        return search.replace(points=points, results=results, seen=seen, told=search.told + count)

    def has_converged(self, search: Belief, ctx: Context) -> Array:
        return search.told >= _grid_size(ctx)


class _Hypercube(Bayesian):
    """Its first generation alone, which compiles much sooner without the model."""

    def _chosen(
        self, search: Belief, x: Array, is_new: Array, ctx: Context
    ) -> tuple[Array, Belief]:
        return jnp.arange(self.batch), search


def _grid_size(ctx: Context) -> Any:
    """How many points the space has, if they are few enough to list; else infinity."""
    if not ctx.domain.space.whole().all():
        return jnp.inf
    size = jnp.prod(jnp.maximum(jnp.round(ctx.domain.width), 1))
    return jnp.where(size <= _LISTED, size, jnp.inf)


def _is_unordered(ctx: Context) -> np.ndarray:
    named = [at for at, choice in ctx.domain.space.choices().items() if not choice.is_numeric]
    return np.isin(np.arange(ctx.domain.dim), named)
