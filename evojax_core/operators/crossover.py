"""Recombination: `crossover(a, b, rng)` makes one child from each pair of rows."""

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core import elementary
from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.settings import Settings, number


def none(a: Array, b: Array, rng: Rng) -> Array:
    return a


def uniform(a: Array, b: Array, rng: Rng) -> Array:
    """Each coordinate from either parent. Evolution strategies call it discrete."""
    return jnp.where(rng.bernoulli(0.5, a.shape), a, b)


def intermediate(a: Array, b: Array, rng: Rng) -> Array:
    return a + (b - a) / 2


def one_point(a: Array, b: Array, rng: Rng) -> Array:
    """The head of `a` and the tail of `b`."""
    cut = materialize(1 + rng.integers(max(a.shape[1] - 1, 1), (len(a), 1)))
    return jnp.where(jnp.arange(a.shape[1], dtype=cut.dtype)[None] < cut, a, b)


def two_positions(shape: tuple[int, ...], rng: Rng) -> tuple[Array, Array]:
    """Two different positions in each row of `shape`, in order, as columns."""
    rows, n = shape
    first, second = rng.integers(n, (rows, 1)), rng.integers(max(n - 1, 1), (rows, 1))
    second += (second >= first).astype(second.dtype)
    return materialize((jnp.minimum(first, second), jnp.maximum(first, second)))


def two_point(a: Array, b: Array, rng: Rng) -> Array:
    """`a` with the stretch between two cuts from `b`."""
    after, last = two_positions(a.shape, rng)
    position = jnp.arange(a.shape[1], dtype=last.dtype)[None]
    return jnp.where((position > after) & (position <= last), b, a)


class Blend(Settings):
    """BLX-alpha: uniform on the parents' interval, widened by `alpha` of its length each way."""

    alpha: float = number(0.5)

    def __call__(self, a: Array, b: Array, rng: Rng) -> Array:
        return a + (b - a) * rng.uniform(a.shape, -self.alpha, 1 + self.alpha)


class SBX(Settings):
    """Simulated binary crossover (Deb and Agrawal 1995). A larger `eta` stays nearer a parent."""

    eta: float = number(15.0)

    def __call__(self, a: Array, b: Array, rng: Rng) -> Array:
        u = rng.uniform(a.size)  # flat, as the end of each row would run as scalar code
        exponent = jnp.where(u <= 0.5, 1, -1) / (self.eta + 1)
        spread = materialize(elementary.power(2 * jnp.minimum(u, 1 - u), exponent)).reshape(a.shape)
        side = jnp.where(rng.bernoulli(0.5, a.shape), spread, -spread)
        return (a + b) / 2 + side * (a - b) / 2


def order(a: Array, b: Array, rng: Rng) -> Array:
    """Order crossover: a stretch of `a`, then the other items as `b` has them from there on."""
    n = a.shape[1]
    position = jnp.arange(n)

    def child(a: Array, b: Array, first: Array, last: Array) -> Array:
        kept = (position >= first) & (position <= last)
        is_kept = jnp.zeros(n, bool).at[a.astype(jnp.int32)].set(kept)
        items = b[(position + last + 1) % n]
        free = ~is_kept[items.astype(jnp.int32)]
        return a.at[jnp.where(free, (last + jnp.cumsum(free)) % n, n)].set(items, mode="drop")

    return jax.vmap(child)(a, b, *two_positions(a.shape, rng))


CROSSOVERS = {
    "none": none,
    "discrete": uniform,
    "uniform": uniform,
    "intermediate": intermediate,
    "one_point": one_point,
    "two_point": two_point,
    "blend": Blend,
    "sbx": SBX,
    "order": order,
}
