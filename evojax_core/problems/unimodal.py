"""The unimodal test functions."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.tree import matmul
from evojax_core.problems.registry import benchmark

_SUM = ("unimodal", "l-separable")
_ONE_AT_A_TIME = ("unimodal", "nl-separable")
_COUPLED = ("unimodal", "non-separable")


def index(x: Array) -> np.ndarray:
    """1 .. D."""
    return np.arange(1.0, len(x) + 1)


@benchmark(_SUM, (-100, 100))
def axis_parallel(x: Array) -> Array:
    return jnp.sum(index(x) * x**2)


@benchmark(_SUM, (-10, 10))
def schwefel_2_22(x: Array) -> Array:
    return jnp.sum(abs(x)) + jnp.prod(abs(x))


@benchmark(_SUM, (-100, 100))
def sphere(x: Array) -> Array:
    return jnp.sum(x**2)


@benchmark(_SUM, (-100, 100))
def step(x: Array) -> Array:
    return jnp.sum(jnp.floor(x + 0.5) ** 2)


@benchmark(_SUM, (-1, 1))
def sum_of_different_powers(x: Array) -> Array:
    return jnp.sum(abs(x) ** index(x))


@benchmark(_ONE_AT_A_TIME, (-100, 100), at=math.pi, optimum=-1.0, dim=2)
def easom(x: Array) -> Array:
    return -jnp.cos(x[0]) * jnp.cos(x[1]) * jnp.exp(-jnp.sum((x - math.pi) ** 2))


@benchmark(_ONE_AT_A_TIME, (-100, 100))
def schwefel_2_21(x: Array) -> Array:
    return jnp.max(abs(x))


@benchmark(_COUPLED, (-10, 10), at=1.0, dim=4)
def colville(x: Array) -> Array:
    a, b, c, d = x
    valleys = 100 * (a**2 - b) ** 2 + (a - 1) ** 2 + (c - 1) ** 2 + 90 * (c**2 - d) ** 2
    return valleys + 10.1 * ((b - 1) ** 2 + (d - 1) ** 2) + 19.8 * (b - 1) * (d - 1)


@benchmark(_COUPLED, (-10, 10), dim=2)
def matyas(x: Array) -> Array:
    return 0.26 * (x[0] ** 2 + x[1] ** 2) - 0.48 * x[0] * x[1]


@benchmark(_COUPLED, lambda dim: (-dim, dim), at=lambda dim: 1 / np.arange(1, dim + 1))
def perm(x: Array) -> Array:
    """The "Perm 0, D, beta" form, with beta = 0.5."""
    high, low = _powers(x)
    sums = matmul(jnp.stack(high), jnp.stack(low, axis=1))
    at_solution = np.einsum("aj,bj->ab", *_powers(1 / index(x)))
    return jnp.sum((sums - at_solution).ravel()[: len(x)] ** 2)


def _powers(x: Any) -> tuple[list[Any], list[Any]]:
    """Two short lists whose products give `(j + beta) * x_j**k` for every k in turn."""
    high, low = [index(x) + 0.5], [x]
    for _ in range(math.isqrt(len(x))):
        low.append(low[-1] * x)
    while len(high) * len(low) < len(x):
        high.append(high[-1] * low[-1])
    return high, low


@benchmark(_COUPLED, (-100, 100))
def schwefel_1_2(x: Array) -> Array:
    return jnp.sum(jnp.cumsum(x) ** 2)


@benchmark(_COUPLED, (-5, 10))
def zakharov(x: Array) -> Array:
    s = jnp.sum(0.5 * index(x) * x)
    return jnp.sum(x**2) + s**2 + s**4
