"""Separable natural evolution strategies (Schaul, Glasmachers and Schmidhuber 2011)."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.cmaes import default_pop_size
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, number, positive
from evojax_core.core.space import Space
from evojax_core.core.tree import Record
from evojax_core.operators.antithetic import weighted_sum
from evojax_core.operators.folding import fold, unfold


class Separable(Record):
    mean: Array
    centre: Array  # the mean before it is folded into the box
    sigma: Array
    noise_words: Array


class SNES(Algorithm):
    """Natural gradient steps on a mean and on a sigma for each coordinate.

    By default `pop_size` is `4 + 3 ln D`, `sigma` is 0.1 (times the width of the box if there is
    one), and `sigma_learning_rate` is `(3 + ln D) / (5 sqrt D)`.
    """

    pop_size: int | None = count(None, low=2)
    sigma: float | None = positive(None)
    learning_rate: float = number(1.0)
    sigma_learning_rate: float | None = number(None)

    def suited_to(self, space: Space) -> Self:
        return self if self.pop_size else self.replace(pop_size=default_pop_size(space.size))

    def setup(self, ctx: Context) -> Separable:
        domain, mean = ctx.domain, ctx.start_point()
        sigma = jnp.full_like(mean, 0.1 * domain.extent if self.sigma is None else self.sigma)
        return Separable(mean, unfold(mean, domain), sigma, ctx.rng.words)

    def _noise(self, search: Separable) -> Array:
        return Rng(search.noise_words, search.mean.dtype).normal((self.rows, len(search.mean)))

    def propose(self, search: Separable, ctx: Context) -> tuple[Array, Separable]:
        search = search.replace(noise_words=ctx.rng.fold(0).words)
        x = search.centre + search.sigma * ctx.domain.aspect * self._noise(search)
        return fold(x, ctx.domain), search

    def update(self, search: Separable, x: Array, scores: Scores, ctx: Context) -> Separable:
        domain, n, noise = ctx.domain, self.rows, self._noise(search)
        merit = jnp.maximum(jnp.log((n / 2 + 1) / (scores.ranks() + 1).astype(domain.dtype)), 0)
        utility = merit / jnp.sum(merit) - 1 / n
        rate = self.sigma_learning_rate
        rate = (3 + math.log(domain.dim)) / (5 * math.sqrt(domain.dim)) if rate is None else rate

        step = self.learning_rate * search.sigma * domain.aspect * weighted_sum(utility, noise)
        sigma = search.sigma * jnp.exp(rate / 2 * weighted_sum(utility, noise**2 - 1))
        centre = search.centre + step
        return Separable(fold(centre, domain), centre, domain.sane_step(sigma), search.noise_words)
