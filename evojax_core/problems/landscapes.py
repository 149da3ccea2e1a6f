"""The building blocks that the BBOB and CEC suites share. Each is 0 at the origin."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.elementary import sin2_pi


def weierstrass_ripples(z: Array, scales: int) -> Array:
    """For each coordinate, the sum of (cos(2 pi 3^k (z + 1/2)) - cos(pi 3^k)) / 2^k."""
    return sum((2.0 ** (1 - k) * sin2_pi(3.0**k * z) for k in range(scales)), jnp.zeros_like(z))


def katsuura_ripples(z: Array) -> Array:
    """For each coordinate, the sum of its distances to the grids of spacing 2^-1 to 2^-32."""
    nearest = partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN)
    distances = (2.0**-k * abs(2.0**k * z - nearest(2.0**k * z)) for k in range(1, 33))
    return sum(distances, jnp.zeros_like(z))


def schaffer_ripples(a: Array, b: Array) -> Array:
    """The terms of Schaffer's F7, for each pair of neighbouring coordinates."""
    squared = a**2 + b**2
    return jnp.sqrt(jnp.sqrt(squared)) * (
        1 + sin2_pi(50 / math.pi * jnp.exp(jnp.log(squared) / 10))
    )


def lunacek_funnels(z: Array, n: Any, total: Callable[[Array], Array]) -> Array:
    """The lower of two bowls in `n` coordinates, which `total` sums. The wider one misleads."""
    width = 1 - 1 / (2 * (n + 20) ** 0.5 - 8.2)
    apart = 2.5 + ((2.5**2 - 1) / width) ** 0.5
    return jnp.minimum(total(z**2), n + width * total((z + apart) ** 2))
