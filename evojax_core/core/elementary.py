"""Sines, logarithms and exponentials as polynomials, which XLA vectorises on any CPU.

They are accurate to rounding.
"""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ARTANH = [1 / (2 * k + 1) for k in range(10)]
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
_TAYLOR = [(-1) ** (k // 2) / math.factorial(k) for k in range(18)]  # even: cosine; odd: sine
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436026")
_TURN_BITS = 10
LARGEST_ANGLE = 1500.0  # under 2**_TURN_BITS quarter turns


def _horner(coefficients: list[Any], x: Array) -> Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _estrin(coefficients: list[Any], x: Array) -> Array:
    """Estrin's scheme: in pairs, so that a CPU need not wait for each term before the next."""
    while len(coefficients) > 1:
        pairs = itertools.zip_longest(coefficients[::2], coefficients[1::2])
        coefficients, x = [low if high is None else low + high * x for low, high in pairs], x * x
    return coefficients[0]


def integer_power[T](x: T, exponent: int, times: Callable[[T, T], T]) -> T:
    """`x ** exponent` by repeated squaring, in any arithmetic. The exponent is at least 1."""
    if exponent == 1:
        return x
    lower = integer_power(x, exponent - 1 if exponent % 2 else exponent // 2, times)
    return times(lower, x if exponent % 2 else lower)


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


def exp(x: Array) -> Array:
    """For any `x`. Its last digit needs exact arithmetic, in which no sum is regrouped."""
    info, whole = jnp.finfo(x.dtype), jnp.dtype(f"int{8 * x.dtype.itemsize}")
    x = jnp.clip(x, -0.75 * info.maxexp, 0.75 * info.maxexp)  # beyond, it is 0 or infinite anyway
    doublings = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = _reduced(x, doublings, _LOG_2)
    series = [1 / math.factorial(k) for k in range(2, 14 if x.dtype == jnp.float64 else 8)]
    value = 1 + r
    value += ((1 - value) + r) + r * r * _estrin(series, r)  # with what that sum rounded away
    # In two factors, as the power of two alone may overflow where the result does not.
    exponent = doublings.astype(jnp.int32).astype(whole)
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        value *= lax.bitcast_convert_type((half + info.maxexp - 1) << info.nmant, x.dtype)
    return value


def power(x: Array, exponent: Any) -> Array:
    """For `x` that `log` takes. At 0 it is next to 0, and not 0 itself."""
    return jnp.exp(log(x) * jnp.asarray(exponent, x.dtype))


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


def sin(x: Array) -> Array:
    """For angles up to `LARGEST_ANGLE`."""
    return _turned_sine(x, 0)


def cos(x: Array) -> Array:
    """For angles up to `LARGEST_ANGLE`."""
    return _turned_sine(x, 1)


def _reduced(x: Array, turns: Array, period: Fraction) -> Array:
    """Cody and Waite's `x - turns * period`, in pieces so short that the first ones are exact."""
    digits = jnp.finfo(x.dtype).nmant
    for piece in (1, 2) if x.dtype == jnp.float64 else (1, 2, 3):
        unit = Fraction(1, 2 ** (piece * (digits - _TURN_BITS)))
        x, period = x - turns * float(period - period % unit), period % unit
    return x - turns * float(period)


def _turned_sine(x: Array, quarter_turns: int) -> Array:
    turns = lax.round(x * (2 / math.pi), lax.RoundingMethod.TO_NEAREST_EVEN)
    r, digits = _reduced(x, turns, _HALF_PI), jnp.finfo(x.dtype).nmant
    # Adding 1.5 * 2**digits leaves a whole number in the lowest bits.
    whole = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    quadrant = lax.bitcast_convert_type(turns + (1.5 * 2**digits + quarter_turns), whole)
    # Both series have the form first * (1 + r**2 * P(r**2)), so one P with chosen terms does.
    is_cosine, terms = quadrant & 1 == 1, _TAYLOR[: 18 if x.dtype == jnp.float64 else 11]
    pairs = itertools.zip_longest(terms[2::2], terms[3::2], fillvalue=0.0)
    series = [jnp.where(is_cosine, *np.array(pair, x.dtype)) for pair in pairs]
    first, square = jnp.where(is_cosine, 1, r), r * r
    value = first + first * square * _estrin(series, square)
    return jnp.where(quadrant & 2, -value, value)
