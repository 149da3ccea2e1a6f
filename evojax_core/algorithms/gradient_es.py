"""Evolution strategies that estimate a gradient and hand it to optax: OpenES and PGPE."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Function, checked, count, number, positive
from evojax_core.core.tree import Record, static
from evojax_core.operators.antithetic import check_even, mirrored, pair_differences, weighted_sum


def _rate(name: str, value: Any) -> Any:
    if callable(value):
        return value if isinstance(value, Function) else Function(value)
    return checks.real(name, value, 0)


def _optimizer(name: str, value: Any) -> Any:
    if isinstance(value, str):
        known = ["adam", "adamw", "adabelief", "adagrad", "adamax", "lion", "rmsprop", "sgd"]
        return checks.one_of(name, value, known)
    if not (callable(value) or hasattr(value, "update")):
        raise TypeError(f"{name} must be an optax transformation or its factory, got {value!r}.")
    return value


class Descent(Record):
    mean: Array
    sigma: Array
    optimizer_state: Any
    noise_words: Array  # the draws are made again from these, since storing them costs more


class _GradientES(Algorithm):
    """Antithetic samples, centred ranks, and an optimiser that sees the user's pytree."""

    pop_size: int = count(128, low=2)
    sigma: float | None = positive(None)
    learning_rate: Any = checked(None, _rate, "[0, inf), or an optax schedule")
    optimizer: Any = static("adam", check=_optimizer, allowed="an optax name, factory or result")

    def check(self) -> None:
        check_even(self.pop_size)
        if hasattr(self.optimizer, "update") and self.learning_rate is not None:
            raise ValueError(
                "A finished optax transformation has its own learning rate. To set or sweep "
                "learning_rate, give a factory such as optax.adam."
            )

    def _transformation(self, domain: Domain) -> Any:
        import optax

        optimizer, rate = self.optimizer, self.learning_rate
        if hasattr(optimizer, "update"):
            return optimizer
        factory = getattr(optax, optimizer) if isinstance(optimizer, str) else optimizer
        return factory(learning_rate=0.01 * domain.extent if rate is None else rate)

    def _first_sigma(self, domain: Domain) -> Array:
        return 0.1 * domain.extent if self.sigma is None else jnp.asarray(self.sigma)

    def setup(self, ctx: Context) -> Descent:
        domain, mean = ctx.domain, ctx.start_point()
        optimizer_state = self._transformation(domain).init(domain.space.as_tree(mean))
        return Descent(mean, self._first_sigma(domain), optimizer_state, ctx.rng.words)

    def _noise(self, search: Descent) -> Array:
        rng = Rng(search.noise_words, search.mean.dtype)
        return rng.normal((self.pop_size // 2, len(search.mean)))

    def propose(self, search: Descent, ctx: Context) -> tuple[Array, Descent]:
        search = search.replace(noise_words=ctx.rng.fold(0).words)
        steps = search.sigma * ctx.domain.aspect * self._noise(search)
        return mirrored(search.mean, steps), search

    def _descended(self, search: Descent, gradient: Array, domain: Domain) -> Descent:
        space = domain.space
        updates, optimizer_state = self._transformation(domain).update(
            space.as_tree(gradient), search.optimizer_state, space.as_tree(search.mean)
        )
        mean = search.mean + domain.aspect * space.from_tree(updates).astype(domain.dtype)
        return search.replace(mean=domain.clip(mean), optimizer_state=optimizer_state)


class OpenES(_GradientES):
    """The evolution strategy of Salimans et al. (2017).

    `optimizer` is a factory that takes `learning_rate`, or a finished optax transformation. By
    default `sigma` is 0.1 and `learning_rate` 0.01, times the width of the box if there is one.
    `sigma` is multiplied by `sigma_decay` in each generation.
    """

    sigma_decay: float = positive(1.0, 1)

    def update(self, search: Descent, x: Array, scores: Scores, ctx: Context) -> Descent:
        slopes = pair_differences(scores.centred_ranks()) / (self.pop_size * search.sigma)
        search = self._descended(search, weighted_sum(slopes, self._noise(search)), ctx.domain)
        return search.replace(sigma=ctx.domain.sane_step(search.sigma * self.sigma_decay))


class PGPE(_GradientES):
    """Parameter-exploring policy gradients (Sehnke et al. 2010): a learned sigma per coordinate.

    A sigma changes by at most the share `max_sigma_change` in a generation. The other settings are
    those of `OpenES`.
    """

    sigma_learning_rate: float = number(0.1)
    max_sigma_change: float = number(0.2, 0, 0.9)

    def _first_sigma(self, domain: Domain) -> Array:
        return jnp.broadcast_to(super()._first_sigma(domain), domain.dim)

    def update(self, search: Descent, x: Array, scores: Scores, ctx: Context) -> Descent:
        ranks, noise = scores.centred_ranks() / self.pop_size, self._noise(search)
        gradient = search.sigma * weighted_sum(pair_differences(ranks), noise)
        # Centred ranks sum to zero, which is the baseline.
        widening = weighted_sum(ranks.reshape(2, -1).sum(axis=0), noise**2 - 1)
        limit = self.max_sigma_change
        sigma = search.sigma * (1 - jnp.clip(self.sigma_learning_rate * widening, -limit, limit))
        search = self._descended(search, gradient, ctx.domain)
        return search.replace(sigma=ctx.domain.sane_step(sigma))
