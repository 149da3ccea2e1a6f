"""Sines as polynomials, accurate to rounding. XLA vectorises these, but not always `sin`."""

import math

import jax.numpy as jnp
from jax import Array

_TAYLOR = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def _sin_pi_near_zero(r: Array) -> Array:
    """sin(pi r) for |r| <= 1/2."""
    *terms, total = _TAYLOR if r.dtype == jnp.float64 else _TAYLOR[:7]
    for term in reversed(terms):
        total = total * (r * r) + term  # type: ignore[assignment]
    return total * r


def sin_pi(x: Array) -> Array:
    r = x - 2 * jnp.floor(x / 2 + 0.25)  # in [-1/2, 3/2)
    return _sin_pi_near_zero(jnp.minimum(r, 1 - r))


def sin2_pi(x: Array) -> Array:
    """sin(pi x) squared."""
    return _sin_pi_near_zero(x - jnp.floor(x + 0.5)) ** 2


def cos_pi(x: Array) -> Array:
    return 1 - 2 * sin2_pi(x / 2)
