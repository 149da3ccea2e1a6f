"""The multimodal test functions. Cosines are written as squared sines where they would cancel."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.elementary import cos_pi, sin2_pi, sin_pi
from evojax_core.problems.registry import benchmark
from evojax_core.problems.unimodal import index

_SUM = ("multimodal", "l-separable")
_ONE_AT_A_TIME = ("multimodal", "nl-separable")
_COUPLED = ("multimodal", "non-separable")


@benchmark(_SUM, (-10, 10), at=(-1.0466805318046022, 0), optimum=-0.35238607380003645, dim=2)
def aluffi_pentini(x: Array) -> Array:
    return x[0] ** 4 / 4 - x[0] ** 2 / 2 + x[0] / 10 + x[1] ** 2 / 2


@benchmark(_SUM, (-10, 10), at=[(5, 5), (-5, -5), (5, -5), (-5, 5)], dim=2)
def becker_lago(x: Array) -> Array:
    return jnp.sum((abs(x) - 5) ** 2)


@benchmark(_SUM, (-50, 50), dim=2)
def bohachevsky_1(x: Array) -> Array:
    return x[0] ** 2 + 2 * x[1] ** 2 + 0.6 * sin2_pi(1.5 * x[0]) + 0.8 * sin2_pi(2 * x[1])


@benchmark(_SUM, (-1, 1), optimum=lambda dim: -dim / 10)
def cosine_mixture(x: Array) -> Array:
    return jnp.sum(x**2 - 0.1 * cos_pi(5 * x))


@benchmark(_SUM, (-5.12, 5.12))
def rastrigin(x: Array) -> Array:
    return jnp.sum(x**2 + 20 * sin2_pi(x))


@benchmark(_SUM, (-500, 500), at=420.96874635998205, optimum=lambda dim: -418.9828872724337 * dim)
def schwefel(x: Array) -> Array:
    # Beyond its domain, which shifted and rotated forms reach, the formula falls without limit.
    inside = jnp.clip(x, -500, 500)
    return jnp.sum((x - inside) ** 2 - inside * sin_pi(jnp.sqrt(abs(inside)) / math.pi))


@benchmark(_ONE_AT_A_TIME, (-32, 32))
def ackley(x: Array) -> Array:
    funnel = -20 * jnp.expm1(-0.2 * jnp.sqrt(jnp.mean(x**2)))
    return funnel - math.e * jnp.expm1(-2 * jnp.mean(sin2_pi(x)))


@benchmark(_ONE_AT_A_TIME, (-600, 600))
def griewank(x: Array) -> Array:
    return jnp.sum(x**2) / 4000 + (1 - jnp.prod(cos_pi(x / (math.pi * np.sqrt(index(x))))))


def _levy_terms(d: Array) -> Array:
    """The part that Levy and the first penalized function share; `d` is 0 at the optimum."""
    return jnp.sum(d[:-1] ** 2 * (1 + 10 * sin2_pi(d[1:]))) + d[-1] ** 2


def _penalty(x: Array, beyond: float) -> Array:
    return 100 * jnp.sum(jnp.maximum(abs(x) - beyond, 0) ** 4)


@benchmark(_ONE_AT_A_TIME, (-10, 10), at=1.0)
def levy(x: Array) -> Array:
    d = (x - 1) / 4
    return sin2_pi(d[0]) + _levy_terms(d)


@benchmark(_ONE_AT_A_TIME, (-50, 50), at=-1.0)
def penalized_1(x: Array) -> Array:
    d = (x + 1) / 4
    return math.pi / len(x) * (10 * sin2_pi(d[0]) + _levy_terms(d)) + _penalty(x, 10)


@benchmark(_ONE_AT_A_TIME, (-50, 50), at=1.0)
def penalized_2(x: Array) -> Array:
    d = x - 1
    chain = jnp.sum(d[:-1] ** 2 * (1 + sin2_pi(3 * d[1:])))
    ends = sin2_pi(3 * d[0]) + d[-1] ** 2 * (1 + sin2_pi(2 * d[-1]))
    return 0.1 * (chain + ends) + _penalty(x, 5)


@benchmark(_COUPLED, (-4.5, 4.5), at=(3, 0.5), dim=2)
def beale(x: Array) -> Array:
    a, b = x
    return (1.5 - a + a * b) ** 2 + (2.25 - a + a * b**2) ** 2 + (2.625 - a + a * b**3) ** 2


@benchmark(_COUPLED, (-50, 50), dim=2)
def bohachevsky_2(x: Array) -> Array:
    return x[0] ** 2 + 2 * x[1] ** 2 + 0.3 * (1 - cos_pi(3 * x[0]) * cos_pi(4 * x[1]))


_DEKKERS_AARTS = [(0, 14.945112151891959), (0, -14.945112151891959)]


@benchmark(_COUPLED, (-20, 20), at=_DEKKERS_AARTS, optimum=-24776.51834231769, dim=2)
def dekkers_aarts(x: Array) -> Array:
    r = jnp.sum(x**2)
    return 1e5 * x[0] ** 2 + x[1] ** 2 - r**2 + 1e-5 * r**4


@benchmark(_COUPLED, (-2, 2), at=(0, -1), optimum=3.0, dim=2)
def goldstein_price(x: Array) -> Array:
    a, b = x
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2)
    second = 30 + (2 * a - 3 * b) ** 2 * (18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2)
    return first * second


def _hartman(x: Array, scales: Any, centres: Any) -> Array:
    distances = jnp.sum(np.array(scales) * (x[None] - np.array(centres)) ** 2, axis=1)
    return -jnp.sum(np.array([1, 1.2, 3, 3.2]) * jnp.exp(-distances))


_HARTMAN_3 = (0.11461433858967197, 0.5556488499718569, 0.8525469535208657)
_HARTMAN_6 = (
    *(0.20168951100670543, 0.15001069182345797, 0.476873974221897),
    *(0.2753324304940561, 0.31165161660011326, 0.6573005340656203),
)


@benchmark(_COUPLED, (0, 1), at=_HARTMAN_3, optimum=-3.8627821478207554, dim=3)
def hartman_3(x: Array) -> Array:
    scales = [[3.0, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]
    centres = [
        [0.3689, 0.1170, 0.2673],
        [0.4699, 0.4387, 0.7470],
        [0.1091, 0.8732, 0.5547],
        [0.03815, 0.5743, 0.8828],
    ]
    return _hartman(x, scales, centres)


@benchmark(_COUPLED, (0, 1), at=_HARTMAN_6, optimum=-3.3223680114155147, dim=6)
def hartman_6(x: Array) -> Array:
    scales = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return _hartman(x, scales, centres)


@benchmark(_COUPLED, (-30, 30), at=1.0, least_dim=2)
def rosenbrock(x: Array) -> Array:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2)


_KOWALIK = (0.1928334529825086, 0.19083623878262915, 0.12311729627785713, 0.13576598998153702)


@benchmark(_COUPLED, (-5, 5), at=_KOWALIK, optimum=0.00030748598780560606, dim=4)
def kowalik(x: Array) -> Array:
    a = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    b = 1 / np.array([0.25, 0.5, 1, 2, 4, 6, 8, 10, 12, 14, 16])
    return jnp.sum((a - x[0] * (b**2 + b * x[1]) / (b**2 + b * x[2] + x[3])) ** 2)


def _shekel(x: Array, wells: int) -> Array:
    first = [[4, 4], [1, 1], [8, 8], [6, 6], [3, 7], [2, 9], [5, 5], [8, 1], [6, 2], [7, 3.6]]
    centres = np.tile(np.array(first), 2)
    centres[6, 2:] = 3
    widths = np.array([0.1, 0.2, 0.2, 0.4, 0.4, 0.6, 0.3, 0.7, 0.5, 0.5])
    return -jnp.sum(1 / (jnp.sum((x[None] - centres[:wells]) ** 2, axis=1) + widths[:wells]))


_SHEKEL_5 = (4.000037152819676, 4.00013327659156, 4.000037152819676, 4.00013327659156)
_SHEKEL_7 = (4.000572916185823, 4.000689366185305, 3.9994897088591506, 3.9996061588586316)
_SHEKEL_10 = (4.000746531592046, 4.000592934138532, 3.9996633980403224, 3.9995098005868077)


@benchmark(_COUPLED, (0, 10), at=_SHEKEL_5, optimum=-10.153199679058227, dim=4)
def shekel_5(x: Array) -> Array:
    return _shekel(x, 5)


@benchmark(_COUPLED, (0, 10), at=_SHEKEL_7, optimum=-10.40294056681866, dim=4)
def shekel_7(x: Array) -> Array:
    return _shekel(x, 7)


@benchmark(_COUPLED, (0, 10), at=_SHEKEL_10, optimum=-10.536409816692043, dim=4)
def shekel_10(x: Array) -> Array:
    return _shekel(x, 10)


_FOXHOLE = (-31.97833483565697, -31.978334837300796)


@benchmark(_COUPLED, (-65.536, 65.536), at=_FOXHOLE, optimum=0.9980038377944502, dim=2)
def shekel_foxholes(x: Array) -> Array:
    k = np.arange(25.0)
    depths = k + 1 + (x[0] - (16 * (k % 5) - 32)) ** 6 + (x[1] - (16 * (k // 5) - 32)) ** 6
    return 1 / (1 / 500 + jnp.sum(1 / depths))


_CAMEL = np.array([[1], [-1]]) * [0.08984201310031806, -0.7126564030207396]


@benchmark(_COUPLED, (-5, 5), at=_CAMEL, optimum=-1.0316284534898774, dim=2)
def six_hump_camel(x: Array) -> Array:
    a, b = x
    return 4 * a**2 - 2.1 * a**4 + a**6 / 3 + a * b - 4 * b**2 + 4 * b**4
