"""The 24 problems of the CEC 2006 special session on constrained optimisation.

The formulas are those of Liang et al. (2006), "Problem Definitions and Evaluation Criteria for the
CEC 2006 Special Session on Constrained Real-Parameter Optimization". Each function returns the
objective, then its inequalities, which hold at <= 0, then its equalities, in the report's order. A
numbered name such as `x1` is the report's, which counts from one.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.tree import matmul
from evojax_core.problems.cec2006_points import BEST_POINTS
from evojax_core.problems.registry import constrained

# A box includes its bounds, so this stands for the open bound 0 < x. It is large enough that
# values and gradients stay finite in float32.
_ABOVE_ZERO = 1e-12


def _cec[F: Callable[..., Any]](
    box: Box, optimum: float | None, inequalities: bool = True, equalities: bool = False
) -> Callable[[F], F]:
    def register(model: F) -> F:
        solutions = None if optimum is None else np.array([BEST_POINTS[model.__name__]], float)
        return constrained(box, optimum, solutions, ("cec2006",), inequalities, equalities)(model)

    return register


@_cec(Box(0, [1] * 9 + [100] * 3 + [1]), -15.0)
def g01(x: Array) -> tuple[Any, list[Any]]:
    cost = 5 * jnp.sum(x[:4] - x[:4] ** 2) - jnp.sum(x[4:])
    pairs = [2 * (x[i] + x[j]) + x[9 + i] + x[9 + j] - 10 for i, j in ((0, 1), (0, 2), (1, 2))]
    return cost, [*pairs, x[9:12] - 8 * x[:3], x[9:12] - 2 * x[3:9:2] - x[4:9:2]]


@_cec(Box(_ABOVE_ZERO, 10, 20), -0.80361910412559)
def g02(x: Array) -> tuple[Any, list[Any]]:
    squares = jnp.cos(x) ** 2
    bumps = jnp.sum(squares**2) - 2 * jnp.prod(squares)
    cost = -jnp.abs(bumps) / jnp.sqrt(jnp.sum(np.arange(1.0, 21) * x**2))
    return cost, [0.75 - jnp.prod(x), jnp.sum(x) - 150]


@_cec(Box(0, 1, 10), -1.00050010001, inequalities=False, equalities=True)
def g03(x: Array) -> tuple[Any, list[Any]]:
    return -1e5 * jnp.prod(x), [jnp.sum(x**2) - 1]  # the factor is sqrt(n)^n


@_cec(Box([78, 33, 27, 27, 27], [102, 45, 45, 45, 45]), -30665.538671783)
def g04(x: Array) -> tuple[Any, list[Any]]:
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    cost = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return cost, [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w]


@_cec(Box([0, 0, -0.55, -0.55], [1200, 1200, 0.55, 0.55]), 5126.4967140071, equalities=True)
def g05(x: Array) -> tuple[Any, list[Any], list[Any]]:
    x1, x2, x3, x4 = x
    cost = 3 * x1 + 1e-6 * x1**3 + 2 * x2 + 2e-6 / 3 * x2**3
    equalities = [
        1000 * (jnp.sin(-x3 - 0.25) + jnp.sin(-x4 - 0.25)) + 894.8 - x1,
        1000 * (jnp.sin(x3 - 0.25) + jnp.sin(x3 - x4 - 0.25)) + 894.8 - x2,
        1000 * (jnp.sin(x4 - 0.25) + jnp.sin(x4 - x3 - 0.25)) + 1294.8,
    ]
    return cost, [x3 - x4 - 0.55, x4 - x3 - 0.55], equalities


@_cec(Box([13, 0], 100), -6961.813875580)
def g06(x: Array) -> tuple[Any, list[Any]]:
    a, b = x
    cost = (a - 10) ** 3 + (b - 20) ** 3
    return cost, [100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81]


@_cec(Box(-10, 10, 10), 24.306209068)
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


@_cec(Box(0, 10, 2), -0.095825041418)
def g08(x: Array) -> tuple[Any, list[Any]]:
    a, b = x
    cost = -(jnp.sin(2 * math.pi * a) ** 3) * jnp.sin(2 * math.pi * b) / (a**3 * (a + b))
    return cost, [a**2 - b + 1, 1 - a + (b - 4) ** 2]


@_cec(Box(-10, 10, 7), 680.630057374)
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


@_cec(Box([100, 1000, 1000] + [10] * 5, [10000] * 3 + [1000] * 5), 7049.24802052867)
def g10(x: Array) -> tuple[Any, list[Any]]:
    x1, x2, x3, x4, x5, x6, x7, x8 = x
    return x1 + x2 + x3, [
        0.0025 * (x4 + x6) - 1,
        0.0025 * (x5 + x7 - x4) - 1,
        0.01 * (x8 - x5) - 1,
        x1 * (100 - x6) + 833.33252 * x4 - 83333.333,
        x2 * (x4 - x7) + 1250 * (x5 - x4),
        x3 * (x5 - x8) + 1250000 - 2500 * x5,
    ]


@_cec(Box(-1, 1, 2), 0.7499, inequalities=False, equalities=True)
def g11(x: Array) -> tuple[Any, list[Any]]:
    x1, x2 = x
    return x1**2 + (x2 - 1) ** 2, [x2 - x1**2]


@_cec(Box(0, 10, 3), -1.0)
def g12(x: Array) -> tuple[Any, list[Any]]:
    """A point must lie in one of 729 balls on a grid. Rounding finds the nearest centre."""
    centre = jnp.clip(jnp.round(x), 1, 9)
    return jnp.sum((x - 5) ** 2) / 100 - 1, [jnp.sum((x - centre) ** 2) - 0.0625]


@_cec(
    Box([-2.3] * 2 + [-3.2] * 3, [2.3] * 2 + [3.2] * 3),
    0.053941514041898,
    inequalities=False,
    equalities=True,
)
def g13(x: Array) -> tuple[Any, list[Any]]:
    x1, x2, x3, x4, x5 = x
    return jnp.exp(jnp.prod(x)), [jnp.sum(x**2) - 10, x2 * x3 - 5 * x4 * x5, x1**3 + x2**3 + 1]


@_cec(Box(_ABOVE_ZERO, 10, 10), -47.7648884594915, inequalities=False, equalities=True)
def g14(x: Array) -> tuple[Any, list[Any]]:
    x1, x2, x3, x4, x5, x6, x7, x8, x9, x10 = x
    c = -np.array([6.089, 17.164, 34.054, 5.914, 24.721, 14.986, 24.1, 10.708, 26.662, 22.179])
    return jnp.sum(x * (c + jnp.log(x / jnp.sum(x)))), [
        x1 + 2 * x2 + 2 * x3 + x6 + x10 - 2,
        x4 + 2 * x5 + x6 + x7 - 1,
        x3 + x7 + x8 + 2 * x9 + x10 - 1,
    ]


@_cec(Box(0, 10, 3), 961.715022289961, inequalities=False, equalities=True)
def g15(x: Array) -> tuple[Any, list[Any]]:
    x1, x2, x3 = x
    cost = 1000 - x1**2 - 2 * x2**2 - x3**2 - x1 * x2 - x1 * x3
    return cost, [jnp.sum(x**2) - 25, 8 * x1 + 14 * x2 + 7 * x3 - 56]


# The least and the greatest value that each of y1 to y17 may take.
_G16_RANGES = np.array([
    (213.1, 405.23), (17.505, 1053.6667), (11.275, 35.03), (214.228, 665.585), (7.458, 584.463),
    (0.961, 265.916), (1.612, 7.046), (0.146, 0.222), (107.99, 273.366), (922.693, 1286.105),
    (926.832, 1444.046), (18.766, 537.141), (1072.163, 3247.039), (8961.448, 26844.086),
    (0.063, 0.386), (71084.33, 140000), (2802713, 12146108),
])  # fmt: skip


@_cec(
    Box([704.4148, 68.6, 0, 193, 25], [906.3855, 288.88, 134.75, 287.0966, 84.1988]),
    -1.90515525853479,
)
def g16(x: Array) -> tuple[Any, list[Any]]:
    x1, x2, x3, x4, x5 = x
    y1 = x2 + x3 + 41.6
    y2 = 12.5 / (0.024 * x4 - 4.62) + 12
    c2 = 0.0003535 * x1**2 + 0.5311 * x1 + 0.08705 * y2 * x1
    y3 = c2 / (0.052 * x1 + 78 + 0.002377 * y2 * x1)
    y4 = 19 * y3
    c4 = 0.04782 * (x1 - y3) + 0.1956 * (x1 - y3) ** 2 / x2 + 0.6376 * y4 + 1.594 * y3
    y5 = (x1 - y3 - y4) * (0.95 - c4 / (100 * x2))
    y6 = x1 - y5 - y4 - y3
    c8 = 0.995 * (y5 + y4)
    y7, y8 = c8 / y1, c8 / 3798
    y9 = 96.82 / (y7 - 0.0663 * y7 / y8 - 0.3153) + 0.321 * y1
    y10 = 1.29 * y5 + 1.258 * y4 + 2.29 * y3 + 1.71 * y6
    y11 = 1.71 * x1 - 0.452 * y4 + 0.58 * y3
    c12 = 0.995 * y10 + 1998
    y12 = 12.3 / 752.3 * x1 + 1.75 * y2 * 0.995 * x1 / c12
    y13 = c12 - 1.75 * y2
    y14 = 3623 + 64.4 * x2 + 58.4 * x3 + 146312 / (y9 + x5)
    y15 = y13 / (0.995 * y10 + 60.8 * x2 + 48 * x4 - 0.1121 * y14 - 5095)
    y16 = 148000 - 331000 * y15 + 40 * y13 - 61 * y15 * y13
    y17 = 14130000 - 1328 * y10 - 531 * y11 + (2324 * y10 - 28740000 * y2) / c12
    c15, c16 = y13 / y15 - y13 / 0.52, 1.104 - 0.72 * y15
    cost = 0.000117 * y14 + 0.1365 + 0.00002358 * y13 + 0.000001502 * y16 + 0.0321 * y12
    cost += 0.004324 * y5 + 0.0001 * c15 / c16 + 37.48 * y2 / c12 - 0.0000005843 * y17
    y = jnp.stack([y1, y2, y3, y4, y5, y6, y7, y8, y9, y10, y11, y12, y13, y14, y15, y16, y17])
    return cost, [
        0.28 / 0.72 * y5 - y4,
        x3 - 1.5 * x2,
        3496 * y2 / c12 - 21,
        110.6 + y1 - 62212 / (y9 + x5),
        ((y[:, None] - _G16_RANGES) * np.array([[-1.0, 1.0]])).ravel(),
    ]


@_cec(
    Box([0, 0, 340, 340, -1000, 0], [400, 1000, 420, 420, 1000, 0.5236]),
    8853.5338748065,
    inequalities=False,
    equalities=True,
)
def g17(x: Array) -> tuple[Any, list[Any]]:
    """The objective is the one that the report prints, and the optimum is that of this objective.

    The report's value of 8853.53967480648 belongs to a variant, which multiplies the rates not by
    x1 and x2 but by the values that the first two equalities give for them.
    """
    x1, x2, x3, x4, x5, x6 = x
    cost = jnp.where(x1 < 300, 30, 31) * x1
    cost += jnp.where(x2 < 100, 28, jnp.where(x2 < 200, 29, 30)) * x2
    mixed, third, fourth = x3 * x4 / 131.078, 0.90798 * x3**2 / 131.078, 0.90798 * x4**2 / 131.078
    return cost, [
        300 - x1 - mixed * jnp.cos(1.48477 - x6) + third * math.cos(1.47588),
        -x2 - mixed * jnp.cos(1.48477 + x6) + fourth * math.cos(1.47588),
        -x5 - mixed * jnp.sin(1.48477 + x6) + fourth * math.sin(1.47588),
        200 - mixed * jnp.sin(1.48477 - x6) + third * math.sin(1.47588),
    ]


@_cec(Box([-10] * 8 + [0], [10] * 8 + [20]), -0.866025403784439)
def g18(x: Array) -> tuple[Any, list[Any]]:
    x1, x2, x3, x4, x5, x6, x7, x8, x9 = x
    return -0.5 * (x1 * x4 - x2 * x3 + x3 * x9 - x5 * x9 + x5 * x8 - x6 * x7), [
        x3**2 + x4**2 - 1,
        x9**2 - 1,
        x5**2 + x6**2 - 1,
        x1**2 + (x2 - x9) ** 2 - 1,
        (x1 - x5) ** 2 + (x2 - x6) ** 2 - 1,
        (x1 - x7) ** 2 + (x2 - x8) ** 2 - 1,
        (x3 - x5) ** 2 + (x4 - x6) ** 2 - 1,
        (x3 - x7) ** 2 + (x4 - x8) ** 2 - 1,
        x7**2 + (x8 - x9) ** 2 - 1,
        x2 * x3 - x1 * x4,
        -x3 * x9,
        x5 * x9,
        x6 * x7 - x5 * x8,
    ]


@_cec(Box(0, 10, 15), 32.6555929502463)
def g19(x: Array) -> tuple[Any, list[Any]]:
    a = np.array(
        [
            [-16, 0, -3.5, 0, 0, 2, -1, -1, 1, 1],
            [2, -2, 0, -2, -9, 0, -1, -2, 2, 1],
            [0, 0, 2, 0, -2, -4, -1, -3, 3, 1],
            [1, 0.4, 0, -4, 1, 0, -1, -2, 4, 1],
            [0, 2, 0, -1, -2.8, 0, -1, -1, 5, 1],
        ]
    ).T
    b = np.array([-40, -2, -0.25, -4, -4, -1, -40, -60, 5, 1])
    c = np.array(
        [
            [30.0, -20, -10, 32, -10],
            [-20, 39, -6, -31, 32],
            [-10, -6, 10, -6, -10],
            [32, -31, -6, 39, -20],
            [-10, 32, -10, -20, 30],
        ]
    )
    d, e = np.array([4.0, 8, 10, 6, 2]), np.array([-15.0, -27, -36, -18, -12])
    head, tail = x[:10], x[10:]
    coupling = matmul(tail, c)
    cost = jnp.sum(coupling * tail + 2 * d * tail**3) - jnp.sum(b * head)
    return cost, [matmul(head, a) - 2 * coupling - 3 * d * tail**2 - e]


@_cec(Box(0, 10, 24), None, equalities=True)
def g20(x: Array) -> tuple[Any, list[Any], list[Any]]:
    """No feasible point is known. Both halves of x have the same coefficients a and b."""
    a = np.array([0.0693, 0.0577, 0.05, 0.2, 0.26, 0.55, 0.06, 0.1, 0.12, 0.18, 0.1, 0.09])
    b = np.array(
        [44.094, 58.12, 58.12, 137.4, 120.9, 170.9, 62.501, 84.94, 133.425, 82.507, 46.07, 60.097]
    )
    c = np.array([123.7, 31.7, 45.7, 14.7, 84.7, 27.7, 49.7, 7.1, 2.1, 17.7, 0.85, 0.64])
    d = np.array([31.244, 36.12, 34.784, 92.7, 82.7, 91.6, 56.708, 82.7, 80.8, 64.517, 49.4, 49.1])
    e, k = np.array([0.1, 0.3, 0.4, 0.3, 0.6, 0.3]), 0.7302 * 530 * 14.7 / 40
    both, total = x[:12] + x[12:], jnp.sum(x)
    first, second = x[:12] / b, x[12:] / b
    equalities = [
        second / jnp.sum(second) - c * first / (40 * jnp.sum(first)),
        total - 1,
        jnp.sum(x[:12] / d) + k * jnp.sum(second) - 1.671,
    ]
    return jnp.sum(a * both), [jnp.concatenate([both[:3], both[6:9]]) / (total + e)], equalities


@_cec(
    Box([0, 0, 0, 100, 6.3, 5.9, 4.5], [1000, 40, 40, 300, 6.7, 6.4, 6.25]),
    193.724510070035,
    equalities=True,
)
def g21(x: Array) -> tuple[Any, list[Any], list[Any]]:
    """The first two equalities are the report's in factors, which lose fewer digits."""
    x1, x2, x3, x4, x5, x6, x7 = x
    equalities = [
        (x4 - 300) * (x3 - 25 * (x5 - x6)),
        (100 - x4) * (x2 + 25 * x7 - 155.365),
        jnp.log(900 - x4) - x5,
        jnp.log(x4 + 300) - x6,
        jnp.log(700 - 2 * x4) - x7,
    ]
    return x1, [35 * (x2**0.6 + x3**0.6) - x1], equalities


@_cec(
    Box(
        [0] * 7 + [100, 100, 100.01, 100, 100, 0, 0, 0, 0.01, 0.01] + [-4.7] * 5,
        [2e4, 1e6, 1e6, 1e6, 4e7, 4e7, 4e7, 299.99, 399.99, 300, 400, 600, 500, 500, 500, 300, 400]
        + [6.25] * 5,
    ),
    236.430975504001,
    equalities=True,
)
def g22(x: Array) -> tuple[Any, list[Any], list[Any]]:
    x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x16, x17, x18, x19, x20, x21, x22 = x[4:]
    equalities = [
        x5 - 1e5 * x8 + 1e7,
        x6 + 1e5 * (x8 - x9),
        x7 + 1e5 * x9 - 5e7,
        x[4:7] + 1e5 * x[9:12] - np.array([3.3e7, 4.4e7, 6.6e7]),
        x[4:7] - np.array([120.0, 80, 40]) * x[1:4] * x[12:15],
        x8 - x11 + x16,
        x9 - x12 + x17,
        jnp.log(jnp.stack([x10 - 100, 300 - x8, x16, 400 - x9, x17])) - x[17:],
        400 - x8 - x10 + x13 * (x18 - x19),
        400 + x8 - x9 - x11 + x14 * (x20 - x21),
        100 + x9 - x12 + x15 * (x22 - 4.60517),
    ]
    return x[0], [jnp.sum(x[1:4] ** 0.6) - x[0]], equalities


@_cec(
    Box([0] * 8 + [0.01], [300, 300, 100, 200, 100, 300, 100, 200, 0.03]),
    -400.0551,
    equalities=True,
)
def g23(x: Array) -> tuple[Any, list[Any], list[Any]]:
    x1, x2, x3, x4, x5, x6, x7, x8, x9 = x
    cost = 6 * x1 + 16 * x2 - 9 * x5 + 10 * (x6 + x7) - 15 * x8
    inequalities = [x9 * x3 + 0.02 * x6 - 0.025 * x5, x9 * x4 + 0.02 * x7 - 0.015 * x8]
    equalities = [
        x1 + x2 - x3 - x4,
        0.03 * x1 + 0.01 * x2 - x9 * (x3 + x4),
        x3 + x6 - x5,
        x4 + x7 - x8,
    ]
    return cost, inequalities, equalities


@_cec(Box(0, [3, 4]), -5.50801327159536)
def g24(x: Array) -> tuple[Any, list[Any]]:
    x1, x2 = x
    return -x1 - x2, [
        -2 * x1**4 + 8 * x1**3 - 8 * x1**2 + x2 - 2,
        -4 * x1**4 + 32 * x1**3 - 88 * x1**2 + 96 * x1 + x2 - 36,
    ]
