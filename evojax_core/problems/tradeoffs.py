"""Problems with several objectives: the ZDT and DTLZ suites, and five with constraints.

ZDT is from Zitzler, Deb and Thiele (2000), and DTLZ from Deb, Thiele, Laumanns and Zitzler (2005).
In both, the leading coordinates say where along the front a point is, and the others how far from
it. Each reference point lies beyond the worst values on the front by about a tenth of their range.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.directions import simplex_lattice
from evojax_core.core.indicators import is_nondominated
from evojax_core.core.problem import Problem
from evojax_core.problems.registry import ENTRIES, Entry

SEVERAL = "multi-objective"
_FRONT_POINTS = 1000  # at most, in a sample of a true front


def _zdt[F: Callable[..., Any]](
    dim: int, curve: Callable[[Any], Any], start: float = 0.0, bound: float | None = None
) -> Callable[[F], F]:
    """Register a function whose front is the undominated part of `curve`, from `start` to 1."""

    def register(fn: F) -> F:
        def build(dim: int, seed: int) -> Problem:
            low, high = (0, 1) if bound is None else (-bound, bound)
            box = Box([0] + [low] * (dim - 1), [1] + [high] * (dim - 1))
            first = np.linspace(start, 1, _FRONT_POINTS)
            points = np.column_stack([first, curve(first)])
            front = points[is_nondominated(points)]
            return Problem(fn, box, objectives=2, reference=[1.1, 1.1], front=front)

        ENTRIES[fn.__name__] = Entry(build, (SEVERAL, "zdt"), None, 2, usual_dim=dim)
        return fn

    return register


def _linear_distance(x: Array) -> Array:
    return 1 + 9 * jnp.mean(x[1:])


@_zdt(30, lambda f: 1 - f**0.5)
def zdt1(x: Array) -> list[Array]:
    g = _linear_distance(x)
    return [x[0], g - jnp.sqrt(x[0] * g)]


@_zdt(30, lambda f: 1 - f**2)
def zdt2(x: Array) -> list[Array]:
    g = _linear_distance(x)
    return [x[0], g - x[0] ** 2 / g]


@_zdt(30, lambda f: 1 - f**0.5 - f * np.sin(10 * np.pi * f))
def zdt3(x: Array) -> list[Array]:
    g = _linear_distance(x)
    return [x[0], g - jnp.sqrt(x[0] * g) - x[0] * jnp.sin(10 * jnp.pi * x[0])]


@_zdt(10, lambda f: 1 - f**0.5, bound=5)
def zdt4(x: Array) -> list[Array]:
    g = 1 + jnp.sum(10 + x[1:] ** 2 - 10 * jnp.cos(4 * jnp.pi * x[1:]))
    return [x[0], g - jnp.sqrt(x[0] * g)]


@_zdt(10, lambda f: 1 - f**2, start=0.2807753191)
def zdt6(x: Array) -> list[Array]:
    first = 1 - jnp.exp(-4 * x[0]) * jnp.sin(6 * jnp.pi * x[0]) ** 6
    g = 1 + 9 * jnp.mean(x[1:]) ** 0.25
    return [first, g - first**2 / g]


def _dtlz[F: Callable[..., Any]](
    distances: int, front_of: Callable[[int], np.ndarray]
) -> Callable[[F], F]:
    """Register a function of `x` and the number of objectives."""

    def register(fn: F) -> F:
        def build(dim: int, seed: int, objectives: int = 3) -> Problem:
            if dim < objectives:
                raise ValueError(f"{objectives} objectives need a dim of at least that, got {dim}.")
            front = front_of(objectives)
            reference = np.round(front.max(axis=0) + 0.1 * np.ptp(front, axis=0), 2)
            objective = functools.partial(fn, objectives=objectives)
            box = Box(0, 1, dim)
            return Problem(objective, box, objectives=objectives, reference=reference, front=front)

        tags = SEVERAL, "dtlz"
        ENTRIES[fn.__name__] = Entry(build, tags, None, 2, usual_dim=distances + 2)
        return fn

    return register


def _plane(objectives: int) -> np.ndarray:
    return simplex_lattice(objectives, _FRONT_POINTS) / 2


def _sphere(objectives: int) -> np.ndarray:
    points = _plane(objectives)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _patches(objectives: int) -> np.ndarray:
    """DTLZ7's front is a product of the stretches on which a coordinate's term sets a record."""
    line = np.linspace(0, 1, 10_001)
    term = line * (1 + np.sin(3 * np.pi * line))
    line = line[term >= np.maximum.accumulate(term)]
    each = max(int(_FRONT_POINTS ** (1 / (objectives - 1))), 2)
    axis = line[np.linspace(0, len(line) - 1, each).astype(int)]
    leading = np.stack(np.meshgrid(*[axis] * (objectives - 1)), -1).reshape(-1, objectives - 1)
    last = 2 * objectives - np.sum(leading * (1 + np.sin(3 * np.pi * leading)), axis=1)
    return np.column_stack([leading, last])


def _products(kept: Array, turned: Array, radius: Array) -> list[Array]:
    """The shape that all but DTLZ7 share. The last objective has the fewest factors."""
    values = []
    for keep, turn in zip(kept, turned):
        values.append(radius * turn)
        radius *= keep
    return [radius, *reversed(values)]


def _on_sphere(position: Array, g: Array) -> list[Array]:
    return _products(jnp.cos(position * jnp.pi / 2), jnp.sin(position * jnp.pi / 2), 1 + g)


def _rugged_distance(x: Array) -> Array:
    return 100 * jnp.sum(1 + (x - 0.5) ** 2 - jnp.cos(20 * jnp.pi * (x - 0.5)))


@_dtlz(5, _plane)
def dtlz1(x: Array, objectives: int) -> list[Array]:
    position, rest = x[: objectives - 1], x[objectives - 1 :]
    return _products(position, 1 - position, (1 + _rugged_distance(rest)) / 2)


@_dtlz(10, _sphere)
def dtlz2(x: Array, objectives: int) -> list[Array]:
    return _on_sphere(x[: objectives - 1], jnp.sum((x[objectives - 1 :] - 0.5) ** 2))


@_dtlz(10, _sphere)
def dtlz3(x: Array, objectives: int) -> list[Array]:
    return _on_sphere(x[: objectives - 1], _rugged_distance(x[objectives - 1 :]))


@_dtlz(10, _sphere)
def dtlz4(x: Array, objectives: int) -> list[Array]:
    return _on_sphere(x[: objectives - 1] ** 100, jnp.sum((x[objectives - 1 :] - 0.5) ** 2))


@_dtlz(20, _patches)
def dtlz7(x: Array, objectives: int) -> list[Array]:
    position, g = x[: objectives - 1], 1 + 9 * jnp.mean(x[objectives - 1 :])
    last = (1 + g) * objectives - jnp.sum(position * (1 + jnp.sin(3 * jnp.pi * position)))
    return [*position, last]


def _constrained[F: Callable[..., Any]](
    box: Box, names: list[str] | int, reference: list[float]
) -> Callable[[F], F]:
    """Register a function that returns the objectives, and constraints that hold at <= 0."""

    def register(model: F) -> F:
        declared: dict[str, Any] = {"objectives": names, "reference": reference}
        problem = Problem(lambda x: model(x)[0], box, (), lambda x: model(x)[1], **declared)
        ENTRIES[model.__name__] = Entry(lambda dim, seed: problem, (SEVERAL, "design"), box.size)
        return model

    return register


@_constrained(Box([0, 0, 1], [0.01, 0.01, 3]), ["volume", "stress"], [0.056, 109_000])
def two_bar_truss(x: Array) -> tuple[Any, Any]:
    """The cross-sections of two bars and their height (Deb 2001)."""
    left, right, height = x
    long, short = jnp.sqrt(16 + height**2), jnp.sqrt(1 + height**2)
    stress = jnp.maximum(20 * long / (height * left), 80 * short / (height * right))
    return [left * long + right * short, stress], stress / 1e5 - 1


@_constrained(Box([0.125, 0.1, 0.1, 0.125], [5, 10, 10, 5]), ["cost", "deflection"], [40, 0.0173])
def stiff_welded_beam(x: Array) -> tuple[Any, Any]:
    """The welded beam, with its deflection as a second objective (Deb 2001)."""
    weld, length, height, thickness = x
    load, overhang, half_depth = 6000, 14, (weld + height) / 2
    radius = jnp.sqrt(length**2 / 4 + half_depth**2)
    inertia = math.sqrt(2) * weld * length * (length**2 / 12 + half_depth**2)
    direct = load / (math.sqrt(2) * weld * length)
    twisting = load * (overhang + length / 2) * radius / inertia
    shear = jnp.sqrt(direct**2 + direct * twisting * length / radius + twisting**2)
    buckling = 64746.022 * (1 - 0.0282346 * height) * height * thickness**3
    cost = 1.10471 * weld**2 * length + 0.04811 * height * thickness * (overhang + length)
    return [cost, 2.1952 / (thickness * height**3)], [
        shear / 13600 - 1,
        6 * load * overhang / (thickness * height**2) / 30000 - 1,
        (weld - thickness) / 4.875,
        1 - buckling / load,
    ]


@_constrained(
    Box([0.5, 0.45, 0.5, 0.5, 0.875, 0.4, 0.4], [1.5, 1.35, 1.5, 1.5, 2.625, 1.2, 1.2]),
    ["weight", "force", "velocity"],
    [44.7, 4.04, 12.7],
)
def car_side_impact(x: Array) -> tuple[Any, Any]:
    """The thicknesses of seven parts of a car's side (Jain and Deb 2014).

    The constraints limit the load on a dummy's abdomen, the velocities and deflections of its chest
    and ribs, the force on its pelvis, and the velocities of the pillar and of the door.
    """
    pillar, brace, floor, cross, beam, belt, rail = x
    weight = 1.98 + 4.9 * pillar + 6.67 * brace + 6.98 * floor + 4.01 * cross + 1.78 * beam
    weight += 0.00001 * belt + 2.73 * rail
    force = 4.72 - 0.5 * cross - 0.19 * brace * floor
    at_pillar = 10.58 - 0.674 * pillar * brace - 0.67275 * brace
    at_door = 16.45 - 0.489 * floor * rail - 0.843 * beam * belt
    upper = 0.261 - 0.0159 * pillar * brace - 0.06486 * pillar - 0.019 * brace * rail
    upper += 0.0144 * floor * beam + 0.0154464 * belt
    middle = 0.214 + 0.00817 * beam - 0.0587118 * pillar + 0.03099 * brace * belt
    middle += 0.030408 * floor - 0.018 * brace * rail - 0.00364 * beam * belt - 0.018 * brace**2
    limited = [
        (1.16 - 0.3717 * brace * cross - 0.0092928 * floor, 1),
        (upper, 0.32),
        (middle, 0.32),
        (0.74 - 0.61 * brace - 0.031296 * floor - 0.031872 * rail + 0.227 * brace**2, 0.32),
        (28.98 + 3.818 * floor - 4.2 * pillar * brace + 1.27296 * belt - 2.68065 * rail, 32),
        (35.31728 + 2.95 * floor - 5.057 * pillar * brace - 3.795 * brace - 3.4431 * rail, 32),
        (46.36 - 9.9 * brace - 4.4505 * pillar, 32),
        (force, 4),
        (at_pillar, 9.9),
        (at_door, 15.7),
    ]
    return [weight, force, (at_pillar + at_door) / 2], [value / most - 1 for value, most in limited]


@_constrained(Box([0, 0, 1, 0, 1, 0], [10, 10, 5, 6, 5, 10]), 2, [-19, 83])
def osy(x: Array) -> tuple[Any, Any]:
    """Osyczka and Kundu (1995). Other constraints bind on each of its front's five stretches."""
    a, b, c, d, e, f = x
    gain = 25 * (a - 2) ** 2 + (b - 2) ** 2 + (c - 1) ** 2 + (d - 4) ** 2 + (e - 1) ** 2
    return [-gain, jnp.sum(x**2)], [
        1 - (a + b) / 2,
        (a + b) / 6 - 1,
        (b - a) / 2 - 1,
        (a - 3 * b) / 2 - 1,
        ((c - 3) ** 2 + d) / 4 - 1,
        1 - ((e - 3) ** 2 + f) / 4,
    ]


@_constrained(Box(0, math.pi, 2), 2, [1.14, 1.14])
def tnk(x: Array) -> tuple[Any, Any]:
    """Tanaka and others (1995). The front is parts of a constraint's wavy edge."""
    wave = 0.1 * jnp.cos(16 * jnp.arctan2(x[0], x[1]))
    return x, [1 + wave - jnp.sum(x**2), 2 * jnp.sum((x - 0.5) ** 2) - 1]
