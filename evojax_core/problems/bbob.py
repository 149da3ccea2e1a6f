"""The 24 noiseless BBOB functions (Hansen, Finck, Ros and Auger 2009, INRIA report RR-6829).

Each function here gives the error, to which its instance's `f_opt` is added. An instance enters
only through arrays, which become inputs of a program, so all instances share one.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.elementary import sin2_pi, sin_pi
from evojax_core.core.problem import Problem
from evojax_core.core.tree import matmul
from evojax_core.problems.bbob_instances import Instance
from evojax_core.problems.landscapes import (
    katsuura_ripples,
    lunacek_funnels,
    schaffer_ripples,
    weierstrass_ripples,
)
from evojax_core.problems.multimodal import rastrigin, rosenbrock
from evojax_core.problems.registry import ENTRIES, Entry

type Function = Callable[[Array, Instance], Array]

_DIMS = (2, 3, 5, 10, 20, 40)
_LAST_OF_GROUP = {
    "separable": 5,
    "moderate": 9,
    "ill-conditioned": 14,
    "multimodal": 19,
    "weak-structure": 24,
}


def _bbob(number: int) -> Callable[[Function], Function]:
    def register(error: Function) -> Function:
        def build(dim: int, seed: int, instance: int) -> Problem:
            data = Instance(number, instance, dim)
            offset = np.array([data.f_opt])  # a scalar would be a constant of the program

            def objective(x: Array) -> Array:
                return (error(jnp.asarray(x), data) + offset)[0]

            objective.__name__ = objective.__qualname__ = error.__name__
            return Problem(
                objective, Box(-5, 5, dim), optimum=data.f_opt, solutions=data.x_opt[None]
            )

        group = next(name for name, last in _LAST_OF_GROUP.items() if number <= last)
        tags = ("bbob", f"bbob-{group}")
        ENTRIES[f"bbob_{number}"] = Entry(build, tags, None, least_dim=2, suite_dims=_DIMS)
        return error

    return register


def _ramp(x: Any) -> np.ndarray:
    """From 0 at the first coordinate to 1 at the last."""
    return np.linspace(0, 1, len(x))


def _conditioned(x: Any, condition: float) -> Array:
    """The report's diagonal matrix Lambda."""
    return condition ** (_ramp(x) / 2) * x


def _oscillated(x: Array) -> Array:
    """The report's T_osz, which adds small, smooth irregularities."""
    turns = jnp.log(jnp.where(x == 0, 1, abs(x))) / math.pi
    fast, slow = (
        jnp.where(x > 0, up * turns, down * turns) for up, down in ((10, 5.5), (7.9, 3.1))
    )
    return x * jnp.exp(0.049 * (sin_pi(fast) + sin_pi(slow)))


def _skewed(x: Array, beta: float) -> Array:
    """The report's T_asy, which breaks the symmetry."""
    positive = jnp.where(x > 0, x, 1)
    return x * jnp.exp(beta * _ramp(x) * jnp.sqrt(positive) * jnp.log(positive))


def _penalty(x: Array, bound: float = 5) -> Array:
    return jnp.sum(jnp.maximum(abs(x) - bound, 0) ** 2)


def _turned(x: Array, data: Instance) -> Array:
    return matmul(data.R, x - data.x_opt)


def _mixed(x: Array, data: Instance, condition: float) -> Array:
    return matmul(data.R, _conditioned(matmul(data.Q, x), condition))


@_bbob(1)
def sphere(x: Array, data: Instance) -> Array:
    return jnp.sum((x - data.x_opt) ** 2)


@_bbob(2)
def separable_ellipsoid(x: Array, data: Instance) -> Array:
    return jnp.sum(1e6 ** _ramp(x) * _oscillated(x - data.x_opt) ** 2)


@_bbob(3)
def separable_rastrigin(x: Array, data: Instance) -> Array:
    return rastrigin(_conditioned(_skewed(_oscillated(x - data.x_opt), 0.2), 10))


@_bbob(4)
def bueche_rastrigin(x: Array, data: Instance) -> Array:
    z = _conditioned(_oscillated(x - data.x_opt), 10)
    is_steep = (z > 0) & (np.arange(len(x)) % 2 == 0)
    return rastrigin(jnp.where(is_steep, 10 * z, z)) + 100 * _penalty(x)


@_bbob(5)
def linear_slope(x: Array, data: Instance) -> Array:
    return jnp.sum(10 ** _ramp(x) * jnp.maximum(5 - np.sign(data.x_opt) * x, 0))


@_bbob(6)
def attractive_sector(x: Array, data: Instance) -> Array:
    z = _mixed(x - data.x_opt, data, 10)
    return _oscillated(jnp.sum(jnp.where(z * data.x_opt > 0, 100 * z, z) ** 2)) ** 0.9


@_bbob(7)
def step_ellipsoid(x: Array, data: Instance) -> Array:
    smooth = _conditioned(matmul(data.Q, x - data.x_opt), 10)
    steps = jnp.where(abs(smooth) > 0.5, jnp.floor(smooth + 0.5), jnp.floor(10 * smooth + 0.5) / 10)
    bowl = jnp.sum(100 ** _ramp(x) * matmul(data.R, steps) ** 2)
    return 0.1 * jnp.maximum(abs(smooth[0]) / 1e4, bowl) + _penalty(x)


@_bbob(8)
def original_rosenbrock(x: Array, data: Instance) -> Array:
    return rosenbrock(data.stretch * (x - data.x_opt) + 1)


@_bbob(9)
def rotated_rosenbrock(x: Array, data: Instance) -> Array:
    return rosenbrock(data.stretch * matmul(data.Q, x) + 0.5)


@_bbob(10)
def ellipsoid(x: Array, data: Instance) -> Array:
    return jnp.sum(1e6 ** _ramp(x) * _oscillated(_turned(x, data)) ** 2)


@_bbob(11)
def discus(x: Array, data: Instance) -> Array:
    z = _oscillated(_turned(x, data))
    return 1e6 * z[0] ** 2 + jnp.sum(z[1:] ** 2)


@_bbob(12)
def bent_cigar(x: Array, data: Instance) -> Array:
    z = matmul(data.R, _skewed(_turned(x, data), 0.5))
    return z[0] ** 2 + 1e6 * jnp.sum(z[1:] ** 2)


@_bbob(13)
def sharp_ridge(x: Array, data: Instance) -> Array:
    """As in ioh, the ridge has one dimension for every 40. The report stops at 40."""
    squares, along = _mixed(x - data.x_opt, data, 10) ** 2, math.ceil(len(x) / 40)
    return jnp.sum(squares[:along]) / along + 100 * jnp.sqrt(jnp.sum(squares[along:]) / along)


@_bbob(14)
def different_powers(x: Array, data: Instance) -> Array:
    return jnp.sqrt(jnp.sum(abs(_turned(x, data)) ** (2 + 4 * _ramp(x))))


@_bbob(15)
def rotated_rastrigin(x: Array, data: Instance) -> Array:
    return rastrigin(_mixed(_skewed(_oscillated(_turned(x, data)), 0.2), data, 10))


@_bbob(16)
def weierstrass(x: Array, data: Instance) -> Array:
    z = _mixed(_oscillated(_turned(x, data)), data, 0.01)
    return 10 * jnp.mean(weierstrass_ripples(z, 12)) ** 3 + 10 / len(x) * _penalty(x)


def _schaffer(x: Array, data: Instance, condition: float) -> Array:
    z = _conditioned(matmul(data.Q, _skewed(_turned(x, data), 0.5)), condition)
    return jnp.mean(schaffer_ripples(z[:-1], z[1:])) ** 2 + 10 * _penalty(x)


@_bbob(17)
def schaffer(x: Array, data: Instance) -> Array:
    return _schaffer(x, data, 10)


@_bbob(18)
def ill_conditioned_schaffer(x: Array, data: Instance) -> Array:
    return _schaffer(x, data, 1000)


@_bbob(19)
def griewank_rosenbrock(x: Array, data: Instance) -> Array:
    z = data.stretch * matmul(data.Q, x) + 0.5
    valley = 100 * (z[:-1] ** 2 - z[1:]) ** 2 + (z[:-1] - 1) ** 2
    return 10 * jnp.mean(valley / 4000 + 2 * sin2_pi(valley / math.tau))


@_bbob(20)
def schwefel(x: Array, data: Instance) -> Array:
    centre = 2 * abs(data.x_opt)
    offset = 2 * np.sign(data.x_opt) * x - centre
    z = 100 * (_conditioned(offset + jnp.append(0.0, offset[:-1]) / 4, 10) + centre)
    waves = jnp.mean(z * sin_pi(jnp.sqrt(abs(z)) / math.pi))
    return (418.9828872724339 - waves + _penalty(z, 500)) / 100


@_bbob(21)
@_bbob(22)
def gallagher(x: Array, data: Instance) -> Array:
    """With 101 peaks, or with 21."""
    peaks = data.peaks
    offsets = matmul(data.Q, x)[None] - matmul(peaks.centres, data.Q.T)
    distances = jnp.sum(peaks.curvatures * offsets**2, axis=1) / (2 * len(x))
    highest = jnp.exp(jnp.max(np.log(peaks.heights) - distances))
    return _oscillated(10 - highest) ** 2 + _penalty(x)


@_bbob(23)
def katsuura(x: Array, data: Instance) -> Array:
    dim, z = len(x), _mixed(x - data.x_opt, data, 100)
    logarithm = jnp.sum(jnp.log1p(np.arange(1.0, dim + 1) * katsuura_ripples(z)))
    return 10 / dim**2 * jnp.expm1(10 / dim**1.2 * logarithm) + _penalty(x)


@_bbob(24)
def lunacek_bi_rastrigin(x: Array, data: Instance) -> Array:
    offset = 2 * np.sign(data.x_opt) * x - 2.5
    ripples = 20 * jnp.sum(sin2_pi(_mixed(offset, data, 100)))
    return lunacek_funnels(offset, len(x), jnp.sum) + ripples + 1e4 * _penalty(x)
