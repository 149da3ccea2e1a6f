"""Mutations for genetic algorithms: `mutation(x, ctx)` changes some genes of each row.

A `rate` is a chance for each gene; the default changes one gene in a row, on average.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core import elementary
from evojax_core.core.context import Context
from evojax_core.core.platform import materialize
from evojax_core.core.settings import Settings, number, positive
from evojax_core.operators.crossover import two_positions


def _genes(rate: Any, x: Array, ctx: Context) -> Array:
    return ctx.rng.bernoulli(1 / x.shape[1] if rate is None else rate, x.shape)


def _at_least_one(step: Array, ctx: Context) -> Array:
    """A mutated integer coordinate moves by a unit or more, or it would seldom change."""
    whole = ctx.domain.space.whole()
    if not whole.any():
        return step
    return jnp.where(whole, jnp.sign(step) * jnp.maximum(abs(step), 1), step)


class Gaussian(Settings):
    """Normal steps of size `sigma`, by default a tenth of the box."""

    sigma: float | None = number(None)
    rate: float | None = number(None, 0, 1)

    def __call__(self, x: Array, ctx: Context) -> Array:
        sigma = 0.1 * ctx.domain.extent if self.sigma is None else self.sigma
        step = _at_least_one(sigma * ctx.domain.aspect * ctx.rng.normal(x.shape), ctx)
        return jnp.where(_genes(self.rate, x, ctx), x + step, x)


class Polynomial(Settings):
    """Deb's polynomial mutation. A larger `eta` takes shorter steps."""

    eta: float = number(20.0)
    rate: float | None = number(None, 0, 1)

    def __call__(self, x: Array, ctx: Context) -> Array:
        u = ctx.rng.uniform(x.size, -1.0, 1.0)  # flat, as in `SBX`
        share = jnp.sign(u) * (1 - elementary.power(1 - abs(u), 1 / (self.eta + 1)))
        share = materialize(share).reshape(x.shape)
        step = _at_least_one(share * ctx.domain.width, ctx)
        return jnp.where(_genes(self.rate, x, ctx), x + step, x)


class BitFlip(Settings):
    """Flips bits at `rate * decay**generation`, but at no less than `min_rate`."""

    rate: float | None = number(None, 0, 1)
    decay: float = positive(1.0, 1)
    min_rate: float = number(0.0, 0, 1)

    def __call__(self, x: Array, ctx: Context) -> Array:
        first = 1 / x.shape[1] if self.rate is None else self.rate
        rate = jnp.maximum(
            first * self.decay ** (ctx.generation - 1).astype(x.dtype), self.min_rate
        )
        return jnp.where(_genes(rate, x, ctx), 1 - x, x)


def swap(x: Array, ctx: Context) -> Array:
    """Exchanges two items."""
    first, last = two_positions(x.shape, ctx.rng)
    position = jnp.arange(x.shape[1])
    return _mirrored(x, (position == first) | (position == last), first + last)


def inversion(x: Array, ctx: Context) -> Array:
    """Reverses a stretch."""
    first, last = two_positions(x.shape, ctx.rng)
    position = jnp.arange(x.shape[1])
    return _mirrored(x, (position >= first) & (position <= last), first + last)


def _mirrored(x: Array, moved: Array, ends: Array) -> Array:
    position = jnp.arange(x.shape[1])
    return jnp.take_along_axis(x, jnp.where(moved, ends - position, position), 1, mode="clip")


MUTATIONS = {
    "gaussian": Gaussian,
    "polynomial": Polynomial,
    "bit_flip": BitFlip,
    "swap": swap,
    "inversion": inversion,
}
