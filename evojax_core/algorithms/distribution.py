"""What the algorithms share that train a model by drawing candidates around a mean."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng
from evojax_core.core.settings import count, scheduled
from evojax_core.core.tree import Record
from evojax_core.operators.antithetic import Draws
from evojax_core.operators.folding import steps_to, unfold
from evojax_core.operators.injection import injected


class Around(Record):
    """Base of their searches, which have `mean`, `sigma`, `noise_words` and `refined`.

    The draws are made again from the words, since storing them costs more. Only between
    `with_refined` and `update` does `refined` hold any.
    """

    def moved(self: Any, mean: Array, domain: Domain) -> Any:
        return self.replace(mean=mean, centre=unfold(mean, domain))

    def resized(self: Any, sigma: Array, domain: Domain) -> Any:
        if sigma.shape not in ((), self.sigma.shape):
            raise ValueError(f"This state's sigma has shape {self.sigma.shape}; got {sigma.shape}.")
        return self.replace(sigma=jnp.broadcast_to(sigma, self.sigma.shape))

    def scaled(self: Any, ratio: Array) -> Any:
        return self.replace(sigma=self.sigma * ratio)


class _Distribution(Algorithm):
    pop_size: Any = count(None, low=2)
    sigma: Any = scheduled(None, open_low=True)

    answers_with_mean = True
    _is_mirrored: ClassVar[bool] = True

    def sigma_setting(self, domain: Domain, generation: Any) -> Array:
        if callable(self.sigma):
            return domain.sane_step(jnp.asarray(self.sigma(generation), domain.dtype))
        return 0.1 * domain.extent if self.sigma is None else jnp.asarray(self.sigma)

    def _next_sigma(self, sigma: Array, ctx: Context) -> Array:
        """The sigma that the update has found, times any change in its schedule."""
        if callable(self.sigma):
            now, then = (self.sigma_setting(ctx.domain, ctx.generation + i) for i in (0, 1))
            sigma = sigma / now * then
        return ctx.domain.sane_step(sigma)

    def _draws(self, search: Any) -> Draws:
        if search.refined is not None:
            return Draws(search.refined, False)
        shape = self.rows // (1 + self._is_mirrored), len(search.mean)
        return Draws(Rng(search.noise_words, search.mean.dtype).normal(shape), self._is_mirrored)

    def _steps(self, search: Any, z: Array, domain: Domain) -> Array:
        return search.sigma * domain.aspect * z

    def _draws_of(self, search: Any, steps: Array, domain: Domain) -> Array:
        """The inverse of `_steps`."""
        return domain.in_widths(steps) * domain.extent / search.sigma

    def _steps_to(self, search: Any, x: Array, domain: Domain) -> Array:
        return steps_to(x, search.centre, domain)

    def with_refined(self, search: Any, x: Array, ctx: Context) -> Any:
        domain, z = ctx.domain, self._draws(search).every
        own, new = self._steps(search, z, domain), self._steps_to(search, x, domain)
        z = injected(z, own, new, ctx.edited, lambda steps: self._draws_of(search, steps, domain))
        return search.replace(refined=z)
