"""Lotka and Volterra's equations, fitted through diffrax to the Hudson's Bay Company's pelts.

    python -m bench.lynx_and_hare [--runs 10] [--box near | wide]

The counts, in thousands for 1900 to 1920, are those of the Stan case study by Carpenter (2018).
The residuals are differences of logarithms, and their least sum of squares is 2.0186612.
"""

import argparse
import itertools
import time
from functools import partial

import diffrax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec

HARES = [30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1, 40.3, 57, 76.6, 52.3, 19.5]
HARES += [11.2, 7.6, 14.6, 16.2, 24.7]
LYNXES = [4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4, 8, 12.3, 19.5, 45.7, 51.1, 29.7]
LYNXES += [15.8, 9.7, 10.1, 8.6]
BOXES = {
    "near": [(0, 2), (0, 0.2), (0, 2), (0, 0.2), (1, 100), (1, 50)],
    "wide": [(0, 6), (0, 0.3), (0, 8), (0, 0.3), (1, 350), (1, 60)],
}
LEAST = 2.0186612


def slope(t, y, p):
    return y * jnp.array([p[0] - p[1] * y[1], p[3] * y[0] - p[2]])


def residuals(p):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(slope),
        diffrax.Tsit5(),
        t0=0,
        t1=20,
        dt0=0.1,
        y0=p[4:],
        args=p,
        saveat=diffrax.SaveAt(ts=np.arange(21.0)),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        max_steps=1000,
        throw=False,
    )
    return jnp.log(solution.ys) - np.log([HARES, LYNXES]).T


def total(p):
    return jnp.sum(residuals(p) ** 2)


SOLVERS = {
    "least_squares": partial(ec.least_squares, residuals),
    "least_squares, gradient=False": partial(ec.least_squares, residuals, gradient=False),
    "minimize, gradient=False": partial(ec.minimize, total, gradient=False),
    "minimize": partial(ec.minimize, total),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--box", choices=BOXES, nargs="*", default=list(BOXES))
    given = parser.parse_args()
    print(f"{'solver':32}box   solved  median evaluations  median seconds  first call")
    for (name, solve), box in itertools.product(SOLVERS.items(), given.box):
        fits, seconds = [], []
        for seed in [0, *range(given.runs)]:
            began = time.perf_counter()
            fits.append(solve(BOXES[box], seed=seed, progress=False))
            seconds.append(time.perf_counter() - began)
        print(
            f"{name:32}{box:6}{sum(fit.fun <= LEAST * (1 + 1e-6) for fit in fits[1:]):6}"
            f"{np.median([fit.nfev for fit in fits[1:]]):20,.0f}"
            f"{np.median(seconds[1:]):16.2f}{seconds[0]:12.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
