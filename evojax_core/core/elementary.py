"""Sines and logarithms as polynomials, accurate to rounding. XLA vectorises these on any CPU."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ARTANH = [1 / (2 * k + 1) for k in range(10)]
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def _horner(coefficients: list[float], x: Array) -> Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def log(x: Array) -> Array:
    """The logarithm of positive, finite, normal numbers."""
    wide, digits = x.dtype == jnp.float64, jnp.finfo(x.dtype).nmant
    bits = lax.bitcast_convert_type(x, jnp.int64 if wide else jnp.int32)
    # x = 2**exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(bits.dtype)) >> digits
    mantissa = lax.bitcast_convert_type(bits - (exponent << digits), x.dtype)
    s = (mantissa - 1) / (mantissa + 1)
    series = _horner(_ARTANH if wide else _ARTANH[:5], s * s)
    return exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) + 2 * s * series


def sin_pi_near_zero(r: Array) -> Array:
    """sin(pi r) for |r| <= 1/2."""
    return r * _horner(_SINE if r.dtype == jnp.float64 else _SINE[:7], r * r)


def sin_pi(x: Array) -> Array:
    r = x - 2 * jnp.floor(x / 2 + 0.25)  # in [-1/2, 3/2)
    return sin_pi_near_zero(jnp.minimum(r, 1 - r))


def sin2_pi(x: Array) -> Array:
    """sin(pi x) squared."""
    return sin_pi_near_zero(x - jnp.floor(x + 0.5)) ** 2


def cos_pi(x: Array) -> Array:
    return 1 - 2 * sin2_pi(x / 2)
