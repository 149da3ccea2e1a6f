"""CR-FM-NES (Nomura and Ono 2022, arXiv 2201.11422).

The covariance is `sigma**2 D (I + v v^T) D` for a diagonal D, so it learns the scale of each
coordinate and one direction askew to them, at a cost that is linear in the dimension.
"""

import functools
import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import default_pop_size
from evojax_core.algorithms.distribution import Around, _Distribution
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores
from evojax_core.core.space import Space
from evojax_core.core.tree import optional, select
from evojax_core.operators.antithetic import check_even, mirrored, weighted_sum
from evojax_core.operators.folding import fold, unfold
from evojax_core.operators.shaping import log_merits


class Stretched(Around):
    mean: Array
    centre: Array  # the mean before it is folded into the box
    sigma: Array
    scales: Array  # the diagonal of D
    v: Array
    path_sigma: Array
    path_c: Array
    noise_words: Array
    refined: Array | None = optional()


class CRFMNES(_Distribution):
    """The cost-reduced fast moving natural evolution strategy.

    It follows a narrow ridge in thousands of dimensions, where `SepCMAES` and `SNES` cannot, and
    `CMAES` is too slow.

    Args:
        pop_size: An even number; by default `4 + 3 ln D`, rounded up to one.
        sigma: The first step size; by default 0.1, times the width of the box if there is one. A
            schedule scales the learned one.
    """

    def check(self) -> None:
        check_even(self.pop_size or 0)

    def suited_to(self, space: Space) -> Self:
        size = default_pop_size(space.size)
        return self if self.pop_size else self.replace(pop_size=size + size % 2)

    def setup(self, ctx: Context) -> Stretched:
        domain, mean = ctx.domain, ctx.start_point()
        sigma, zeros = self.sigma_setting(domain, ctx.generation), jnp.zeros_like(mean)
        v = ctx.rng.normal(domain.dim) / math.sqrt(domain.dim)
        centre, ones = unfold(mean, domain), jnp.ones_like(mean)
        return Stretched(mean, centre, sigma, ones, v, zeros, zeros, ctx.rng.words)

    def _steps(self, search: Stretched, z: Array, domain: Domain) -> Array:
        return search.sigma * domain.aspect * search.scales * _stretched(z, search.v, 0.5)

    def _draws_of(self, search: Stretched, steps: Array, domain: Domain) -> Array:
        return _stretched(super()._draws_of(search, steps, domain) / search.scales, search.v, -0.5)

    def propose(self, search: Stretched, ctx: Context) -> tuple[Array, Stretched]:
        search = search.replace(noise_words=ctx.rng.fold(0).words)
        steps = self._steps(search, self._draws(search).z, ctx.domain)
        return fold(mirrored(search.centre, steps), ctx.domain), search

    def update(self, search: Stretched, x: Array, scores: Scores, ctx: Context) -> Stretched:
        domain, n, size, draws = ctx.domain, ctx.domain.dim, self.rows, self._draws(search)
        z, sound = draws.z, jnp.sum(scores.value < jnp.inf).astype(domain.dtype)
        merits = materialize(log_merits(scores.ranks(), domain.dtype))
        by_rank = merits / jnp.sum(merits) - 1 / size
        mu_eff = _effective_size(size)

        def cumulated(path: Array, c: float, step: Array) -> Array:
            return (1 - c) * path + math.sqrt(c * (2 - c) * mu_eff) * step

        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        path_sigma = cumulated(search.path_sigma, c_sigma, weighted_sum(draws.odd(by_rank), z))
        expected = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        speed = jnp.linalg.norm(path_sigma) / expected

        # While the mean is on the move, good draws count the more the longer they are.
        squares = materialize(jnp.sum(z**2, axis=1))
        lengths = draws.for_each_candidate(jnp.sqrt(squares))
        alpha = _distance_weight(n) * min(1, math.sqrt(size / n)) * jnp.sqrt(sound / size)
        favoured = merits * jnp.exp(alpha * (lengths - lengths.max()))
        weights = jnp.where(speed >= 1, favoured / jnp.sum(favoured) - 1 / size, by_rank)
        odd, even = materialize((draws.odd(weights), draws.even(weights)))

        y = _stretched(z, search.v, 0.5)
        step = search.scales * weighted_sum(odd, y)
        path_c = cumulated(search.path_c, (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n), step)
        centre = search.centre + search.sigma * domain.aspect * step

        rate = jnp.tanh((jnp.minimum(0.02 * sound, 3 * math.log(n)) + 5) / (0.23 * n + 25))
        c_1 = 2 / ((n + 1.3) ** 2 + mu_eff) * max(n - 5, 0) / 6 * sound / size
        scales, v = _adapted(search, y, rate * even, path_c / search.scales, c_1)

        stagnating = jnp.tanh((0.024 * sound + 0.7 * n + 20) / (n + 12))
        converging = 2 * jnp.tanh((0.025 * sound + 0.75 * n + 10) / (n + 4))
        sigma_rate = jnp.where(speed >= 1, 1, jnp.where(speed >= 0.1, stagnating, converging))
        sigma = search.sigma * jnp.exp(sigma_rate / 2 * jnp.sum(even * (squares - n)) / n)
        sigma, mean = self._next_sigma(sigma, ctx), fold(centre, domain)
        return Stretched(mean, centre, sigma, scales, v, path_sigma, path_c, search.noise_words)


def _stretched(z: Array, v: Array, power: float) -> Array:
    """Each row times `(I + v v^T) ** power`."""
    square = jnp.sum(v**2)
    along = materialize(jnp.sum(z * v, axis=1) * (jnp.expm1(power * jnp.log1p(square)) / square))
    return z + along[:, None] * v


def _adapted(search: Stretched, y: Array, weights: Array, path: Array, c_1: Array) -> Any:
    """D and v after a step along the natural gradient (Akimoto, Auger and Hansen 2014).

    The paper finds each sample's gradient `(s, t)` and then their weighted sum. Those steps are
    linear, so here the sum comes first and they are taken once.
    """
    square = jnp.sum(search.v**2)
    unit, gamma = search.v / jnp.sqrt(square), 1 + square
    shares, along, path_along = unit**2, materialize(jnp.sum(y * unit, 1)), jnp.sum(path * unit)
    total = jnp.sum(weights) + c_1
    tilt = weighted_sum(weights * along, y) + c_1 * path_along * path
    spread = weighted_sum(weights, y**2) + c_1 * path**2
    reach = jnp.sum(weights * along**2) + c_1 * path_along**2

    alpha = jnp.sqrt(square**2 + (2 * gamma - jnp.sqrt(gamma)) / shares.max()) / (2 + square)
    alpha = jnp.minimum(alpha, 1)
    b = 2 * alpha**2 - (1 - alpha**2) * square**2 / gamma
    diagonal = 2 - (b + 2 * alpha**2) * shares
    t = materialize(tilt - unit * (reach + gamma * total) / 2)
    s = spread - square / gamma * unit * tilt - total
    s -= alpha / gamma * ((2 + square) * unit * t - square * shares * jnp.sum(unit * t))
    s, solved = materialize((s / diagonal, shares / diagonal))
    s -= b / (1 + b * jnp.sum(shares * solved)) * jnp.sum(shares * s) * solved
    t -= alpha * ((2 + square) * unit * s - jnp.sum(shares * s) * unit)

    v, scales = materialize((search.v + t / jnp.sqrt(square), search.scales * (1 + s)))
    square, logs = jnp.sum(v**2), jnp.log(scales)
    volume = jnp.mean(logs) + jnp.log1p(square) / (2 * len(v))
    # Without selection the shape drifts, and in a few dimensions one step can turn it inside out.
    most = -math.log(jnp.finfo(v.dtype).eps)
    is_sound = jnp.maximum(abs(logs - volume).max(), abs(jnp.log(square)) / 1.5) < most
    is_sound &= jnp.isfinite(volume)
    return select(is_sound, (scales * jnp.exp(-volume), v), (search.scales, search.v))


def _effective_size(size: int) -> float:
    merits = [math.log((size / 2 + 1) / rank) for rank in range(1, size // 2 + 1)]
    return sum(merits) ** 2 / sum(merit**2 for merit in merits)


@functools.cache
def _distance_weight(n: int) -> float:
    """The positive root of `(1 + a**2) exp(a**2 / 2) = 0.24 (10 + n)`, by Newton's method."""
    square = 0.0
    for _ in range(50):
        excess = math.log1p(square) + square / 2 - math.log(0.24 * (10 + n))
        square -= excess / (1 / (1 + square) + 0.5)
    return math.sqrt(square)
