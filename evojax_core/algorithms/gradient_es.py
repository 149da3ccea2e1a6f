"""Evolution strategies that estimate a gradient and hand it to optax: OpenES, PGPE and ARS."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.distribution import Around, _Distribution
from evojax_core.algorithms.optimizer import Optimizer
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import checked, count, keyword, number, part, positive, scheduled
from evojax_core.core.tree import optional, select
from evojax_core.operators.antithetic import check_even, mirrored, weighted_sum
from evojax_core.operators.shaping import SHAPINGS, finite_values, standardized

_OPTIMIZERS = "an optax name, factory or result; or a table with its name and keywords"


class Descent(Around):
    mean: Array
    sigma: Array
    optimizer_state: Any
    noise_words: Array
    refined: Array | None = optional()

    def moved(self, mean: Array, domain: Domain) -> Descent:
        return self.replace(mean=mean)


class _GradientES(_Distribution):
    """Antithetic samples, shaped values, and an optimiser that sees the user's pytree."""

    pop_size: int = count(128, low=2)
    learning_rate: Any = scheduled(None)
    optimizer: Any = checked("adam", Optimizer.of, _OPTIMIZERS)
    shaping: Any = keyword(part(None, SHAPINGS))

    hints = (("weight_decay", 'optimizer="adamw", and then "optimizer.weight_decay"'),)

    def check(self) -> None:
        check_even(self.pop_size)
        if self.optimizer.is_finished and self.learning_rate is not None:
            raise ValueError(
                "A finished optax transformation has its own learning rate. To set or sweep "
                "learning_rate, give a factory such as optax.adam."
            )

    def _transformation(self, domain: Domain) -> Any:
        rate = self.learning_rate
        return self.optimizer.transformation(0.01 * domain.extent if rate is None else rate)

    def setup(self, ctx: Context) -> Descent:
        domain, mean = ctx.domain, ctx.start_point()
        optimizer_state = self._transformation(domain).init(domain.space.as_tree(mean))
        sigma = self.sigma_setting(domain, ctx.generation)
        return Descent(mean, sigma, optimizer_state, ctx.rng.words)

    def propose(self, search: Descent, ctx: Context) -> tuple[Array, Descent]:
        search = search.replace(noise_words=ctx.rng.fold(0).words)
        return mirrored(search.mean, self._steps(search, self._draws(search).z, ctx.domain)), search

    def _steps_to(self, search: Descent, x: Array, domain: Domain) -> Array:
        return x - search.mean

    def _shaped(self, scores: Scores) -> Array:
        """Weights that sum to zero, which takes the baseline off."""
        if self.shaping is None:
            return scores.centred_ranks()
        values = finite_values(scores)
        weights = jnp.asarray(self.shaping(values), values.dtype)
        if weights.shape != values.shape:
            raise ValueError(
                f"shaping must return shape {values.shape}, a weight for each candidate; got "
                f"{weights.shape}."
            )
        return select(jnp.isfinite(mean := weights.mean()), weights - mean, jnp.zeros_like(weights))

    def _descended(self, search: Descent, gradient: Array, sigma: Array, ctx: Context) -> Descent:
        domain, space = ctx.domain, ctx.domain.space
        updates, optimizer_state = self._transformation(domain).update(
            space.as_tree(gradient), search.optimizer_state, space.as_tree(search.mean)
        )
        mean = search.mean + domain.aspect * space.from_tree(updates).astype(domain.dtype)
        sigma = self._next_sigma(sigma, ctx)
        return Descent(domain.clip(mean), sigma, optimizer_state, search.noise_words)


class OpenES(_GradientES):
    """The evolution strategy of Salimans et al. (2017).

    Args:
        pop_size: An even number, as the candidates come in mirrored pairs.
        sigma: A number, or a schedule: a function of the generation, such as one of optax's. By
            default it is 0.1, times the width of the box if there is one.
        learning_rate: A number or a schedule. By default 0.01, times the width of any box.
        optimizer: The name of an optax optimiser, a factory that takes `learning_rate`, or a
            finished transformation. `{"name": "adamw", "weight_decay": 0.01}` gives a factory
            more keywords, which a grid calls "optimizer.weight_decay".
        sigma_decay: `sigma` is multiplied by it in each generation.
        shaping: How values become weights: "centred_ranks" (the default), "log_ranks",
            "standardized", "raw", or a function of a generation's values. Lower is better in both.
    """

    sigma_decay: float = positive(1.0, 1)

    def update(self, search: Descent, x: Array, scores: Scores, ctx: Context) -> Descent:
        draws = self._draws(search)
        slopes = draws.odd(self._shaped(scores)) / (self.pop_size * search.sigma)
        gradient = weighted_sum(slopes, draws.z)
        return self._descended(search, gradient, search.sigma * self.sigma_decay, ctx)


class PGPE(_GradientES):
    """Parameter-exploring policy gradients (Sehnke et al. 2010): a learned sigma per coordinate.

    It has the settings of `OpenES` but for `sigma_decay`. A schedule scales the learned sigmas.

    Args:
        sigma_learning_rate: The size of the steps on the sigmas.
        max_sigma_change: The largest share by which a sigma changes in one generation.
    """

    sigma_learning_rate: float = number(0.1)
    max_sigma_change: float = number(0.2, 0, 0.9)

    def setup(self, ctx: Context) -> Descent:
        search = super().setup(ctx)
        return search.replace(sigma=jnp.broadcast_to(search.sigma, ctx.domain.dim))

    def update(self, search: Descent, x: Array, scores: Scores, ctx: Context) -> Descent:
        weights, draws = self._shaped(scores) / self.pop_size, self._draws(search)
        gradient = search.sigma * weighted_sum(draws.odd(weights), draws.z)
        widening = weighted_sum(draws.even(weights), draws.z**2 - 1)
        limit = self.max_sigma_change
        sigma = search.sigma * (1 - jnp.clip(self.sigma_learning_rate * widening, -limit, limit))
        return self._descended(search, gradient, sigma, ctx)


class ARS(_GradientES):
    """Augmented random search (Mania, Guy and Recht 2018, algorithm 2).

    It steps along the best directions only, by the differences of their values over the standard
    deviation of those values. The paper's normalisation of observations is a `Carry` here. It has
    the settings of `OpenES` but for `sigma_decay`; by default the optimiser is "sgd", and the
    values are not shaped.

    Args:
        elite_share: The share of the `pop_size / 2` directions that count, at least one. A
            direction is as good as the better of its two candidates.
    """

    optimizer: Any = checked("sgd", Optimizer.of, _OPTIMIZERS)
    elite_share: float = positive(0.5, 1)

    def update(self, search: Descent, x: Array, scores: Scores, ctx: Context) -> Descent:
        values = finite_values(scores) if self.shaping is None else self._shaped(scores)
        values = materialize(values)
        pairs, draws = values.reshape(2, -1), self._draws(search)
        elites = jnp.maximum(jnp.round(self.elite_share * pairs.shape[1]), 1)
        is_elite = Scores(pairs.min(axis=0)).ranks() < elites
        forward, backward = standardized(values, jnp.tile(is_elite, 2)).reshape(2, -1)
        slopes = (forward - backward) / (2 * elites)
        weights = materialize(draws.odd(jnp.concatenate([slopes, -slopes])))
        gradient = weighted_sum(weights, draws.z)
        return self._descended(search, gradient, search.sigma, ctx)
