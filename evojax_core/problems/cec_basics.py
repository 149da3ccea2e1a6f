"""The basic functions from which the CEC 2017 and 2022 functions are made.

They take a whole population, with a candidate in each column. A CPU then has neighbouring
candidates in the lanes of a vector register, however few coordinates there are.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.elementary import cos_pi, sin2_pi, sin_pi
from evojax_core.core.platform import materialize
from evojax_core.problems import landscapes

_LARGEST_PART = 0.3  # of the coordinates, that a hybrid gives to a costly function


class Points(NamedTuple):
    """The argument of a basic function: the first `n` rows of `z`. The others are 0."""

    z: Array
    n: Array

    @property
    def place(self) -> Array:
        """1 .. D, as a column."""
        return lax.broadcasted_iota(self.z.dtype, (len(self.z), 1), 0) + 1

    @property
    def next(self) -> Array:
        """Each coordinate's neighbour. That of the last is the first."""
        return materialize(jnp.where(self.place == self.n, self.z[:1], jnp.roll(self.z, -1, 0)))

    @property
    def part(self) -> Points:
        """Without most of the zeros, for the costly functions, which only hybrids have."""
        return Points(self.z[: math.ceil(_LARGEST_PART * len(self.z))], self.n)

    def sum(self, values: Array) -> Array:
        return column_sums(jnp.where(self.place <= self.n, values, 0))

    def sum_but_last(self, values: Array) -> Array:
        return column_sums(jnp.where(self.place < self.n, values, 0))


def _down_columns(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """A reduction as a chain of operations on rows, which XLA vectorises, unlike its own."""
    return functools.reduce(combine, jnp.unstack(materialize(values)))


@jax.custom_jvp
def column_sums(values: Array) -> Array:
    return _down_columns(operator.add, values)


# The derivative of the chain would take long to compile.
column_sums.defjvps(lambda change, total, values: jnp.sum(change, 0))


def sphere(p: Points) -> Array:
    return p.sum(p.z**2)


def different_powers(p: Points) -> Array:
    return p.sum(abs(p.z) ** p.place)


def zakharov(p: Points) -> Array:
    tilt = p.sum(0.5 * p.place * p.z)
    return sphere(p) + tilt**2 + tilt**4


def _valley(p: Points) -> Array:
    return 100 * ((p.z + 1) ** 2 - (p.next + 1)) ** 2 + p.z**2


def rosenbrock(p: Points) -> Array:
    return p.sum_but_last(_valley(p))


def griewank_rosenbrock(p: Points) -> Array:
    valley = _valley(p)
    return p.sum(valley**2 / 4000 + 2 * sin2_pi(valley / math.tau))


def ripples(p: Points) -> Array:
    return 20 * p.sum(sin2_pi(p.z))


def rastrigin(p: Points) -> Array:
    return p.sum(p.z**2 + 20 * sin2_pi(p.z))


def funnels(p: Points) -> Array:
    return landscapes.lunacek_funnels(p.z, p.n, p.sum)


def schaffer_f6(p: Points) -> Array:
    squared = p.z**2 + p.next**2
    return p.sum(0.5 + (sin2_pi(jnp.sqrt(squared) / math.pi) - 0.5) / (1 + squared / 1000) ** 2)


def schaffer_f7(p: Points) -> Array:
    return (p.sum_but_last(landscapes.schaffer_ripples(p.z, p.next)) / (p.n - 1)) ** 2


def levy(p: Points) -> Array:
    d, is_last = p.z / 4, p.place == p.n
    waves = sin2_pi(jnp.where(is_last, 2 * d, d + 1 / math.pi))
    return sin2_pi(d[0]) + p.sum(d**2 * (1 + jnp.where(is_last, waves, 10 * waves)))


def schwefel(p: Points) -> Array:
    """Beyond 500 the waves are mirrored, and a penalty is added."""
    z = p.z + 420.9687462275036
    size = abs(z)
    folded = jnp.where(size > 500, 500 * (jnp.floor(size / 500) + 1) - size, size)
    waves = jnp.where(z < 0, -folded, folded) * sin_pi(jnp.sqrt(folded) / math.pi)
    return 418.9828872724338 * p.n + p.sum(jnp.maximum(size - 500, 0) ** 2 / (1e4 * p.n) - waves)


def ackley(p: Points) -> Array:
    funnel = 1 - jnp.exp(-0.2 * jnp.sqrt(sphere(p) / p.n))
    return 20 * funnel + math.e * (1 - jnp.exp(-2 * p.sum(sin2_pi(p.z)) / p.n))


def weierstrass(p: Points) -> Array:
    return p.part.sum(landscapes.weierstrass_ripples(p.part.z, 21))


def griewank(p: Points) -> Array:
    slowing = math.pi * np.sqrt(np.arange(1, len(p.z) + 1))
    return (
        1
        + sphere(p) / 4000
        - _down_columns(operator.mul, cos_pi(p.z * jnp.asarray(1 / slowing[:, None], p.z.dtype)))
    )


def katsuura(p: Points) -> Array:
    product = _down_columns(operator.mul, 1 + p.part.place * landscapes.katsuura_ripples(p.part.z))
    return 10 / p.n**2 * (jnp.exp(10 / p.n**1.2 * jnp.log(product)) - 1)


def happy_cat(p: Points) -> Array:
    squares, total = p.sum((p.z - 1) ** 2), p.sum(p.z - 1)
    return jnp.sqrt(jnp.sqrt(abs(squares - p.n))) + (squares / 2 + total) / p.n + 0.5


def hgbat(p: Points) -> Array:
    squares, total = p.sum((p.z - 1) ** 2), p.sum(p.z - 1)
    return jnp.sqrt(abs((squares - total) * (squares + total))) + (squares / 2 + total) / p.n + 0.5


BASIC_FUNCTIONS: list[Callable[[Points], Array]] = [
    *(sphere, different_powers, zakharov, rosenbrock, griewank_rosenbrock, ripples, rastrigin),
    *(funnels, schaffer_f6, schaffer_f7, levy, schwefel, ackley, weierstrass, griewank, katsuura),
    *(happy_cat, hgbat),
]
