"""Badly scaled least-squares fits, solved with `minimize`'s defaults.

    python -m bench.wide_boxes

The data are exact, so the optimum is the true parameters. Every box is linear and many orders of
magnitude wider than its parameter: most of it is a plateau, and in part of it the model overflows.
"""

import jax.numpy as jnp
import numpy as np

import evojax_core as ec


def exponential(p, t, xp):
    return p[0] * xp.exp(-p[1] * t) + p[2] * xp.exp(p[3] * t)


def rational(p, t, xp):
    return (p[0] + p[1] * t + p[2] * t**2) / (1 + p[3] * t + p[4] * t**2)


def peaks(p, t, xp):
    return sum(a * xp.exp(-(((t - m) / s) ** 2)) for a, m, s in (p[:3], p[3:6])) + p[6] * t


def meyer(p, t, xp):
    return p[0] * xp.exp(p[1] / (t + p[2]))


def logistic(p, t, xp):
    return p[0] / (1 + xp.exp(p[1] - p[2] * t)) ** (1 / p[3])


# The model, its abscissae, the true parameters and the box.
FITS = {
    "exponential": (
        exponential,
        np.linspace(0, 2e4, 60),
        [2e4, 8e-4, 30, 2e-4],
        [(0, 1e6), (0, 10)] * 2,
    ),
    "signed": (
        exponential,
        np.linspace(0, 2e4, 60),
        [2e4, 8e-4, -30, 2e-4],
        [(-1e6, 1e6), (-1, 1)] * 2,
    ),
    "rational": (
        rational,
        np.geomspace(1, 3e3, 60),
        [1e3, -40, 0.2, 3e-3, 1e-5],
        [(-1e5, 1e5)] * 3 + [(0, 100)] * 2,
    ),
    "peaks": (
        peaks,
        np.linspace(0, 1e4, 120),
        [4e4, 2500, 300, 9e3, 7000, 800, 4e-4],
        [(0, 1e7), (0, 1e4), (1e-2, 1e4)] * 2 + [(0, 1e3)],
    ),
    "meyer": (
        meyer,
        np.arange(50.0, 130, 5),
        [5.6e-3, 6181, 345],
        [(1e-8, 1e3), (0, 1e6), (0, 1e5)],
    ),
    "logistic": (logistic, np.linspace(0, 3e4, 40), [7e4, 5.3, 4e-4, 1.3], [(1e-6, 1e6)] * 4),
}


def problem(name):
    model, t, truth, bounds = FITS[name]
    data = model(np.array(truth), t, np)
    return ec.Problem(lambda p: jnp.sum((model(p, t, jnp) - data) ** 2), bounds, name=name)


def solved(name, runs):
    """How many runs fit every parameter to 1e-6 relative, up to an exchange of like terms."""
    x = ec.sweep(problem(name), runs=runs)["x"].values
    found, truth = np.sort(abs(x)), np.sort(np.abs(FITS[name][2]))
    return int(np.all(abs(found / truth - 1) <= 1e-6, axis=1).sum())


if __name__ == "__main__":
    for name in FITS:
        print(f"{name:12}{solved(name, 25)} of 25", flush=True)
