"""Hard least-squares fits, in two halves: one on which the defaults were tuned, and one held out.

The data are a model's own values with noise. Each box is linear, and reaches 10 to 1,000 times as
far as the true parameter. Where a model has the name of one in NIST's Statistical Reference
Datasets, it has that model's form and about its parameters, but not its data.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec


class Case(NamedTuple):
    model: Any
    t: Any
    truth: list[float]
    width: float  # of the box, in multiples of each true parameter
    noise: float  # as a share of the data's spread
    signed: tuple[int, ...] = ()  # the parameters whose sign is not known

    def problem(self, name):
        truth = np.array(self.truth, float)
        with jax.enable_x64():
            exact = np.asarray(self.model(jnp.asarray(truth), self.t))
        rng = np.random.default_rng(list(name.encode()))
        data = exact + self.noise * exact.std() * rng.normal(size=exact.shape)
        upper = self.width * abs(truth)
        lower = np.where(np.isin(np.arange(len(truth)), self.signed) | (truth < 0), -upper, 0)

        def residuals(p):
            return (self.model(p, self.t) - data).ravel()

        return ec.Problem(residuals, ec.Box(lower, upper), name=name, squares=ec.Squares())


def exponentials(p, t):
    return jnp.sum(p[0::2, None] * jnp.exp(-p[1::2, None] * t), axis=0)


def offset_exponentials(p, t):
    return p[0] + exponentials(p[1:], t)


def gaussians(p, t):
    return jnp.sum(p[0::3, None] * jnp.exp(-(((t - p[1::3, None]) / p[2::3, None]) ** 2)), axis=0)


def gaussians_on_decay(p, t):
    return exponentials(p[:2], t) + gaussians(p[2:], t)


def lorentzians(p, t):
    return p[0] + jnp.sum(p[1::3, None] / (1 + ((t - p[2::3, None]) / p[3::3, None]) ** 2), axis=0)


def rational(p, t):
    top = (len(p) + 1) // 2
    powers = t ** np.arange(top)[:, None]
    return p[:top] @ powers / (1 + p[top:] @ powers[1:])


def enzyme(p, t):
    return p[0] * (t**2 + p[1] * t) / (t**2 + p[2] * t + p[3])


def periods(p, t):
    phase = 2 * np.pi * t / p[1::3, None]
    return p[0] + jnp.sum(p[2::3, None] * jnp.cos(phase) + p[3::3, None] * jnp.sin(phase), axis=0)


def damped_sine(p, t):
    return p[0] * jnp.exp(-p[1] * t) * jnp.sin(p[2] * t + p[3]) + p[4]


def sine(p, t):
    return p[0] * jnp.sin(p[1] * t + p[2]) + p[3]


def two_powers(p, t):
    return p[0] * t ** p[1] + p[2] * t ** -p[3]


def shifted_power(p, t):
    return p[0] * (p[1] + t) ** (-1 / p[2])


def broken_power(p, t):
    return p[0] * t ** -p[1] * (1 + (t / p[2]) ** 2) ** (-p[3] / 2)


def meyer(p, t):
    return p[0] * jnp.exp(p[1] / (t + p[2]))


def richards(p, t):
    return p[0] / (1 + jnp.exp(p[1] - p[2] * t)) ** (1 / p[3])


def runge_kutta(slope, start, t, substeps=4):
    """The solution at the equally spaced times `t`."""
    h = (t[1] - t[0]) / substeps

    def substep(_, y):
        a = slope(y)
        b = slope(y + h / 2 * a)
        c = slope(y + h / 2 * b)
        return y + h / 6 * (a + 2 * b + 2 * c + slope(y + h * c))

    def step(y, _):
        return jax.lax.fori_loop(0, substeps, substep, y), y

    return jax.lax.scan(step, start, length=len(t))[1]


def epidemic(p, t):
    def slope(y):
        return jnp.array([-p[0] * y[0] * y[1], p[0] * y[0] * y[1] - p[1] * y[1]])

    return p[3] * runge_kutta(slope, jnp.array([1 - p[2], p[2]]), t)[:, 1]


def fitzhugh_nagumo(p, t):
    def slope(y):
        return jnp.array([p[2] * (y[0] - y[0] ** 3 / 3 + y[1]), (p[0] - y[0] - p[1] * y[1]) / p[2]])

    return runge_kutta(slope, jnp.array([-1.0, 1.0]), t)


def duffing(p, t):
    def slope(y):
        return jnp.array([y[1], -p[0] * y[1] - p[1] * y[0] - p[2] * y[0] ** 3])

    return runge_kutta(slope, jnp.array([p[3], 0.0]), t)[:, 0]


def brusselator(p, t):
    def slope(y):
        made = p[2] * y[0] ** 2 * y[1] - p[1] * y[0]
        return jnp.array([p[0] - y[0] + made, -made])

    return runge_kutta(slope, jnp.array([1.0, 1.0]), t)


line, decades = np.linspace, np.geomspace
UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 40, 70))

TUNING = {
    "lanczos": Case(exponentials, line(0, 1.15, 24), [0.095, 1, 0.86, 3, 1.56, 5], 10, 1e-5),
    "mgh17": Case(
        offset_exponentials, line(0, 320, 33), [0.375, 1.94, 0.0129, -1.46, 0.0221], 100, 5e-3
    ),
    "gauss2": Case(
        gaussians_on_decay, line(1, 250, 125), [99, 0.011, 102, 107, 23.6, 72, 153, 19.5], 10, 0.05
    ),
    "two lorentzians": Case(lorentzians, line(0, 50, 150), [0.4, 6, 14, 0.8, 2.5, 33, 2], 10, 0.05),
    "thurber": Case(
        rational, line(-3, 2.2, 37), [1288, 1491, 583, 75.4, 0.966, 0.398, 0.0497], 10, 0.02
    ),
    "mgh09": Case(
        enzyme,
        1 / np.array([0.25, 0.5, 1, 2, 4, 6, 8, 10, 12, 14, 16]),
        [0.193, 0.191, 0.123, 0.136],
        1000,
        0.05,
    ),
    "damped sine": Case(damped_sine, line(0, 20, 120), [3, 0.15, 1.7, 0.8, 0.5], 10, 0.1, (4,)),
    "enso": Case(
        periods,
        line(1, 168, 168),
        [10.5, 12, 3, 0.5, 44.3, -1.6, 0.5, 26.9, 0.2, 1.5],
        10,
        0.5,
        (2, 3, 6, 8, 9),
    ),
    "bennett5": Case(shifted_power, line(7, 12, 80), [-2524, 46.7, 0.932], 100, 1e-3),
    "mgh10": Case(meyer, line(50, 125, 16), [5.6e-3, 6181, 345], 1000, 3e-4),
    "epidemic": Case(epidemic, line(0, 60, 31), [0.45, 0.12, 1e-3, 8000], 10, 0.05),
    "fitzhugh-nagumo": Case(fitzhugh_nagumo, line(0, 20, 81), [0.2, 0.2, 3], 10, 0.2),
}
HELD_OUT = {
    "three decays": Case(
        exponentials, decades(0.01, 300, 60), [500, 4, 80, 0.3, 12, 0.01], 100, 5e-3
    ),
    "rise and decay": Case(
        offset_exponentials, line(0, 48, 40), [0.2, 14, 0.09, -14, 0.8], 100, 0.03
    ),
    "three gaussians": Case(gaussians, line(0, 100, 160), [5, 25, 4, 8, 42, 9, 3, 70, 5], 10, 0.05),
    "three lorentzians": Case(
        lorentzians, line(0, 30, 180), [1, 9, 8, 0.7, 5, 11, 1.2, 7, 22, 0.9], 10, 0.04
    ),
    "hahn1": Case(
        rational,
        line(15, 850, 100),
        [1.08, -0.123, 4.09e-3, -1.43e-6, -5.76e-3, 2.41e-4, -1.23e-7],
        10,
        0.01,
    ),
    "kirby2": Case(
        rational, line(10, 370, 90), [1.67, -0.139, 2.6e-3, -1.72e-3, 2.17e-5], 100, 5e-3
    ),
    "uneven sine": Case(sine, UNEVEN, [1.2, 2.3, 1, 4], 10, 0.3, (3,)),
    "two periods": Case(
        periods, line(0, 100, 150), [2, 7.3, 1, -0.6, 17, 0.5, 0.9], 10, 0.3, (0, 2, 5, 6)
    ),
    "two powers": Case(two_powers, decades(0.1, 100, 50), [0.04, 1.6, 9, 0.7], 100, 0.02),
    "broken power": Case(broken_power, decades(1, 1000, 60), [300, 0.3, 40, 1.4], 100, 0.01),
    "rat43": Case(richards, line(1, 15, 15), [700, 5.28, 0.76, 1.28], 1000, 0.05),
    "duffing": Case(duffing, line(0, 20, 101), [0.15, 1.5, 0.6, 1.8], 10, 0.1),
    "brusselator": Case(brusselator, line(0, 20, 81), [1, 3, 1], 10, 0.1),
}
