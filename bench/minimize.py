"""`minimize` beside scipy's differential evolution, both with their defaults.

python -m bench.minimize
"""

import time

import numpy as np
from scipy.optimize import differential_evolution, rosen

import evojax_core as ec
from bench.objectives import rosenbrock
from bench.timing import OURS, machine, race, show


def first_call(dim=20, target=1e-8):
    bounds, began = [(-5, 10)] * dim, time.perf_counter()
    fit = ec.minimize(rosenbrock, bounds, target=target)
    middle = time.perf_counter()
    found = differential_evolution(
        rosen,
        bounds,
        maxiter=100_000,
        tol=0,
        polish=False,
        rng=0,
        callback=lambda intermediate_result: intermediate_result.fun <= target,
    )
    print(f"\n{dim}-D Rosenbrock to {target}, first call")
    for name, seconds, result in (
        (OURS, middle - began, fit),
        ("scipy", time.perf_counter() - middle, found),
    ):
        print(f"{name:12}{seconds:6.1f} s{result.nfev:9} evaluations  f = {result.fun:.2g}")


def cheap(x):
    return np.sum(x * x) + np.cos(7 * x[0])


def host_overhead(dim):
    bounds = [(-5, 5)] * dim

    def ours(algorithm):
        def call(brief):
            fit = ec.minimize(ec.host(cheap), bounds, algorithm=algorithm, until_converged=False)
            return fit.nfev, fit.fun

        return call

    def scipy(brief):
        found = differential_evolution(cheap, bounds, maxiter=60, tol=0, polish=False, rng=0)
        return found.nfev, found.fun

    field = {OURS: ours(None), "ours, DE(15 D)": ours(ec.DE(15 * dim)), "scipy": scipy}
    show(f"A cheap NumPy function, {dim}-D", race(field, repeats=3))


if __name__ == "__main__":
    print(machine())
    first_call()
    for dim in (2, 10, 30):
        host_overhead(dim)
