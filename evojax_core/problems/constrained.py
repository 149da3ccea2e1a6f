"""Constrained problems: six from CEC 2006, and three engineering designs.

Each function returns the objective and the constraints, which are feasible at <= 0.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.problem import Problem
from evojax_core.problems.registry import ENTRIES, Entry

Model = Callable[[Array], tuple[Any, list[Any]]]


def _constrained(box: Box, optimum: float) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        problem = Problem(lambda x: model(x)[0], box, (), lambda x: model(x)[1], optimum)
        ENTRIES[model.__name__] = Entry(lambda dim, seed: problem, ("constrained",), box.size)
        return model

    return register


@_constrained(Box(0, [1] * 9 + [100] * 3 + [1]), -15.0)
def g01(x: Array) -> tuple[Any, list[Any]]:
    cost = 5 * jnp.sum(x[:4] - x[:4] ** 2) - jnp.sum(x[4:])
    pairs = [2 * (x[i] + x[j]) + x[9 + i] + x[9 + j] - 10 for i, j in ((0, 1), (0, 2), (1, 2))]
    return cost, [*pairs, x[9:12] - 8 * x[:3], x[9:12] - 2 * x[3:9:2] - x[4:9:2]]


@_constrained(Box([78, 33, 27, 27, 27], [102, 45, 45, 45, 45]), -30665.538671783)
def g04(x: Array) -> tuple[Any, list[Any]]:
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    cost = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return cost, [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w]


@_constrained(Box([13, 0], 100), -6961.813875580)
def g06(x: Array) -> tuple[Any, list[Any]]:
    a, b = x
    cost = (a - 10) ** 3 + (b - 20) ** 3
    return cost, [100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81]


@_constrained(Box(-10, 10, 10), 24.306209068)
def g07(x: Array) -> tuple[Any, list[Any]]:
    a, b, c, d, e, f, g, h, i, j = x
    cost = a**2 + b**2 + a * b - 14 * a - 16 * b + (c - 10) ** 2 + 4 * (d - 5) ** 2 + (e - 3) ** 2
    cost += 2 * (f - 1) ** 2 + 5 * g**2 + 7 * (h - 11) ** 2 + 2 * (i - 10) ** 2 + (j - 7) ** 2 + 45
    return cost, [
        4 * a + 5 * b - 3 * g + 9 * h - 105,
        10 * a - 8 * b - 17 * g + 2 * h,
        -8 * a + 2 * b + 5 * i - 2 * j - 12,
        3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c**2 - 7 * d - 120,
        5 * a**2 + 8 * b + (c - 6) ** 2 - 2 * d - 40,
        a**2 + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
        0.5 * (a - 8) ** 2 + 2 * (b - 4) ** 2 + 3 * e**2 - f - 30,
        -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
    ]


@_constrained(Box(0, 10, 2), -0.095825041418)
def g08(x: Array) -> tuple[Any, list[Any]]:
    a, b = x
    cost = -(jnp.sin(2 * math.pi * a) ** 3) * jnp.sin(2 * math.pi * b) / (a**3 * (a + b))
    return cost, [a**2 - b + 1, 1 - a + (b - 4) ** 2]


@_constrained(Box(-10, 10, 7), 680.630057374)
def g09(x: Array) -> tuple[Any, list[Any]]:
    a, b, c, d, e, f, g = x
    cost = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6
    cost += 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g
    return cost, [
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    ]


@_constrained(Box(0.1, [2, 10, 10, 2]), 1.724852)
def welded_beam(x: Array) -> tuple[Any, list[Any]]:
    weld, length, height, thickness = x
    load, overhang, young, rigidity = 6000, 14, 30e6, 12e6
    half_depth = (weld + height) / 2
    radius = jnp.sqrt(length**2 / 4 + half_depth**2)
    inertia = 2 * math.sqrt(2) * weld * length * (length**2 / 12 + half_depth**2)
    direct = load / (math.sqrt(2) * weld * length)
    twisting = load * (overhang + length / 2) * radius / inertia
    shear = jnp.sqrt(direct**2 + direct * twisting * length / radius + twisting**2)
    buckling = 4.013 * young * height * thickness**3 / (6 * overhang**2)
    buckling *= 1 - height / (2 * overhang) * math.sqrt(young / (4 * rigidity))
    bar = 0.04811 * height * thickness * (overhang + length)
    return 1.10471 * weld**2 * length + bar, [
        shear - 13600,
        6 * load * overhang / (thickness * height**2) - 30000,
        weld - thickness,
        0.10471 * weld**2 + bar - 5,
        0.125 - weld,
        4 * load * overhang**3 / (young * height**3 * thickness) - 0.25,
        load - buckling,
    ]


@_constrained(
    Box([1, 1, 10, 10], [99, 99, 200, 200], integer=[True, True, False, False]), 6059.714335
)
def pressure_vessel(x: Array) -> tuple[Any, list[Any]]:
    """The two thicknesses are counted in steps of 0.0625."""
    shell, head, radius, length = 0.0625 * x[0], 0.0625 * x[1], x[2], x[3]
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = math.pi * radius**2 * (length + 4 / 3 * radius)
    return cost, [0.0193 * radius - shell, 0.00954 * radius - head, 1296000 - volume, length - 240]


@_constrained(Box([0.05, 0.25, 2], [2, 1.3, 15]), 0.012665233)
def tension_spring(x: Array) -> tuple[Any, list[Any]]:
    wire, coil, turns = x
    return (turns + 2) * coil * wire**2, [
        1 - coil**3 * turns / (71785 * wire**4),
        (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4))
        + 1 / (5108 * wire**2)
        - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    ]
