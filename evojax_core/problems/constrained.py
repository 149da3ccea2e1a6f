"""Three engineering designs with constraints.

Each function returns the objective and the constraints, which are feasible at <= 0.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.box import Box
from evojax_core.problems.registry import constrained


@constrained(Box(0.1, [2, 10, 10, 2]), 1.724852)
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


@constrained(
    Box([1, 1, 10, 10], [99, 99, 200, 200], integer=[True, True, False, False]), 6059.714335
)
def pressure_vessel(x: Array) -> tuple[Any, list[Any]]:
    """The two thicknesses are counted in steps of 0.0625."""
    shell, head, radius, length = 0.0625 * x[0], 0.0625 * x[1], x[2], x[3]
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = math.pi * radius**2 * (length + 4 / 3 * radius)
    return cost, [0.0193 * radius - shell, 0.00954 * radius - head, 1296000 - volume, length - 240]


@constrained(Box([0.05, 0.25, 2], [2, 1.3, 15]), 0.012665233)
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
