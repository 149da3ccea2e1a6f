"""Counter-based random numbers, which XLA fuses into the code that consumes them.

Element `i` of a draw is `mix(mix(i + a) ^ b)`. The words `a` and `b` differ for every run,
generation and draw. `mix` is a 32-bit permutation with constants from Wellons's hash prospector.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core import checks, elementary
from evojax_core.core.platform import materialize

Shape = int | tuple[int, ...]
MAX_SEED = 2**32 - 1
# Folders record this. It rises when a seed's draws change, which tests/test_golden.py notices.
DRAWS_VERSION = 1

_u32 = np.uint32
# Odd constants (the fractions of the golden ratio and of sqrt 3) that set draws far apart.
_DRAW_STRIDES = (0x9E3779B9, 0xBB67AE85)
_LONG_ROW = 9  # on shorter rows, a word for each saves little


def run_key(seed: Any, run: Any = 0) -> Array:
    """The `jax.random` key of run number `run` in every driver that is given `seed`."""
    words = [
        word if checks.is_traced(word) else _u32(checks.integer(name, word, 0, MAX_SEED))
        for name, word in (("seed", seed), ("run", run))
    ]
    data = jnp.stack([jnp.asarray(word).astype(_u32) for word in words])
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _scramble(x: Array) -> Array:
    x *= _u32(0x21F0AAAD)
    return (x ^ (x >> _u32(15))) * _u32(0x735A2D97)


def _mix(x: Array) -> Array:
    x = _scramble(x ^ (x >> _u32(16)))
    return x ^ (x >> _u32(15))


@functools.partial(jax.jit, static_argnums=2)  # so that draws of one shape are traced only once
def _counted_bits(a: Array, b: Array, shape: tuple[int, ...]) -> Array:
    counter = jnp.zeros(shape, _u32)
    for axis, size in enumerate(shape):
        counter = counter * _u32(size % 2**32) + lax.broadcasted_iota(_u32, shape, axis)
    return _mix(_mix(counter + a) ^ b)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def key_words(key: Array) -> Array:
    """The two words that start a run's stream, from a `jax.random` key of any kind."""
    data = jax.random.key_data(key) if is_key(key) else jnp.asarray(key)
    if data.dtype != _u32 or data.shape not in ((2,), (4,)):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0); got {key!r}.")
    left, right = data[0], data[1]
    # Feistel rounds: neighbouring keys end far apart, and no two keys meet.
    for turn in range(4):
        salt = data[2 + turn % 2] if len(data) == 4 else _u32(0)
        left, right = right, left ^ _mix(right + salt + _u32(turn + 1))
    return jnp.stack([left, right])


class Rng:
    """The random numbers of one step. Each call gives a new, independent draw.

    Draws are numbered while tracing, so the body of a `scan` or `vmap` would repeat one draw:
    give it `rng.fold(index)`.
    """

    def __init__(self, words: Array, dtype: Any) -> None:
        self.words = words
        self.dtype = jnp.dtype(dtype)
        self._draws = 0

    def _next_words(self) -> tuple[Array, Array]:
        self._draws += 1
        a, b = (_u32(self._draws * stride % 2**32) for stride in _DRAW_STRIDES)
        return self.words[0] + a, self.words[1] + b

    def fold(self, index: Any) -> Rng:
        """An independent source for each value of the integer `index`."""
        a, b = self._next_words()
        pair = jnp.stack([a, b])
        words = _mix(_mix(jnp.asarray(index).astype(_u32) + pair) ^ pair[::-1])
        return Rng(materialize(words), self.dtype)

    def key(self) -> Array:
        """A key for `jax.random`."""
        return jax.random.wrap_key_data(self.bits(2), impl="threefry2x32")

    def bits(self, shape: Shape = ()) -> Array:
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        if math.prod(shape) > 2**32:
            return self._by_row(Rng.bits, shape)
        return _counted_bits(*self._next_words(), shape)

    def _by_row(self, draw: Any, shape: Any) -> Array:
        """One counter would wrap, so every row gets its own."""
        return jax.vmap(lambda row: draw(self.fold(row), shape[1:]))(jnp.arange(shape[0]))

    def uniform(self, shape: Shape = (), low: Any = 0.0, high: Any = 1.0) -> Array:
        """Uniform on [low, high), from 24 bits in float32 and 53 in float64."""
        unit = self._leading(24, shape) * 2.0**-24
        if self.dtype == jnp.float64:
            unit += self._leading(29, shape) * 2.0**-53
        return low + (high - low) * unit

    def _leading(self, bits: int, shape: Shape) -> Array:
        # Signed integers convert to floats in one instruction; unsigned ones may not.
        return (self.bits(shape) >> _u32(32 - bits)).astype(jnp.int32).astype(self.dtype)

    def normal(self, shape: Shape = ()) -> Array:
        """By Box and Muller's method. Flat arrays vectorise whatever the shape."""
        n = int(np.prod(shape))
        if n > 2**32:
            return self._by_row(Rng.normal, shape)
        pairs = -(-n // 2)
        radius = jnp.sqrt(-2 * elementary.log(1 - self.uniform(pairs)))
        radius, angle = materialize((radius, self.uniform(pairs, -0.5, 1.5)))
        # sin(pi angle) and -cos(pi angle), as cosines of the distances from their peaks.
        turns = abs(angle[None] - np.array([[0.5], [1.0]], self.dtype))
        both = radius[None] * elementary.sin_pi_near_zero(0.5 - jnp.minimum(turns, 2 - turns))
        return materialize(both).ravel()[:n].reshape(shape)

    def bernoulli(self, p: Any, shape: Shape = (), always: Any = None) -> Array:
        """True where `always`, and else with probability `p`: to 2**-30, and exactly at 0 and 1."""
        threshold = jnp.asarray(p * 2.0**30).astype(jnp.int32)
        coins = (self.coin_bits(shape) >> _u32(2)).astype(jnp.int32)
        # The cells of a grid share the coins, so this leaves each with just one comparison.
        return (coins if always is None else jnp.where(always, -1, coins)) < threshold

    def coin_bits(self, shape: Shape) -> Array:
        """Words of which only the leading bits count.

        A table of them is made from a word for each row and one for each column. Those are random
        already, so a third of the mixing will do.
        """
        if isinstance(shape, int) or len(shape) != 2 or shape[1] < _LONG_ROW:
            return self.bits(shape)
        rows, columns = materialize((self.bits(shape[0]), self.bits(shape[1])))
        return _scramble(rows[:, None] ^ columns[None])

    def integers(self, n: Any, shape: Shape = ()) -> Array:
        """Uniform on 0 .. n - 1, to within n / 2**32."""
        bits = self.bits(shape)
        return lax.rem(bits, jnp.broadcast_to(n, bits.shape).astype(_u32)).astype(jnp.int32)

    def permutations(self, rows: int, n: int) -> Array:
        return jnp.argsort(self.bits((rows, n))).astype(jnp.int32)
