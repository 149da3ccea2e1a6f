"""Separable natural evolution strategies (Schaul, Glasmachers and Schmidhuber 2011)."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import default_pop_size
from evojax_core.algorithms.distribution import Around, _Distribution
from evojax_core.core.context import Context
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import number
from evojax_core.core.space import Space
from evojax_core.core.tree import optional
from evojax_core.operators.antithetic import weighted_sum
from evojax_core.operators.folding import fold, unfold
from evojax_core.operators.shaping import log_merits


class Separable(Around):
    mean: Array
    centre: Array  # the mean before it is folded into the box
    sigma: Array
    noise_words: Array
    refined: Array | None = optional()


class SNES(_Distribution):
    """Natural gradient steps on a mean and on a sigma for each coordinate.

    Args:
        pop_size: By default `4 + 3 ln D`.
        sigma: The first of each coordinate; by default 0.1, times the width of the box if there is
            one. A schedule scales the learned ones.
        learning_rate: Of the mean.
        sigma_learning_rate: By default `(3 + ln D) / (5 sqrt D)`.
    """

    learning_rate: float = number(1.0)
    sigma_learning_rate: float | None = number(None)

    _is_mirrored = False

    def suited_to(self, space: Space) -> Self:
        return self if self.pop_size else self.replace(pop_size=default_pop_size(space.size))

    def setup(self, ctx: Context) -> Separable:
        domain, mean = ctx.domain, ctx.start_point()
        sigma = jnp.full_like(mean, self.sigma_setting(domain, ctx.generation))
        return Separable(mean, unfold(mean, domain), sigma, ctx.rng.words)

    def propose(self, search: Separable, ctx: Context) -> tuple[Array, Separable]:
        search = search.replace(noise_words=ctx.rng.fold(0).words)
        x = search.centre + self._steps(search, self._draws(search).z, ctx.domain)
        return fold(x, ctx.domain), search

    def update(self, search: Separable, x: Array, scores: Scores, ctx: Context) -> Separable:
        domain, n, noise = ctx.domain, self.rows, self._draws(search).z
        merit = log_merits(scores.ranks(), domain.dtype)
        utility = merit / jnp.sum(merit) - 1 / n
        rate = self.sigma_learning_rate
        rate = (3 + math.log(domain.dim)) / (5 * math.sqrt(domain.dim)) if rate is None else rate

        step = self.learning_rate * search.sigma * domain.aspect * weighted_sum(utility, noise)
        sigma = search.sigma * jnp.exp(rate / 2 * weighted_sum(utility, noise**2 - 1))
        centre, sigma = search.centre + step, self._next_sigma(sigma, ctx)
        return Separable(fold(centre, domain), centre, sigma, search.noise_words)
