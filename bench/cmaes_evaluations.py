"""Evaluations that CMA-ES needs to reach 1e-8, beside pycma's.

    python -m bench.cmaes_evaluations

Both start at 3 in every coordinate with a step size of 1. Medians are over the runs that arrive.
"""

import cma
import numpy as np

import evojax_core as ec

RUNS, START = 21, 3.0


def functions(dim):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0]
    scales = np.logspace(0, 6, dim)
    return {
        "sphere": lambda x: (x**2).sum(),
        "ellipsoid": lambda x: (scales * (x @ rotation) ** 2).sum(),
        "rosenbrock": lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    }


def pycma_median(fn, dim):
    options = {"ftarget": 1e-8, "verbose": -9}
    runs = [
        cma.fmin2(fn, [START] * dim, 1.0, options | {"seed": run + 1})[1] for run in range(RUNS)
    ]
    return np.median([run.result.evals_best for run in runs if run.result.fbest <= 1e-8])


def our_median(fn, dim):
    problem = ec.Problem(fn, ec.Box(-100, 100, dim))
    results = ec.sweep(problem, ec.CMAES(sigma=1.0), runs=101, x0=[START] * dim, target=1e-8)
    return np.median(results["evals_to_target"][results["success"]])


if __name__ == "__main__":
    for dim in (10, 30):
        for name, fn in functions(dim).items():
            ours, theirs = our_median(fn, dim), pycma_median(fn, dim)
            print(f"{name:11} D={dim}  {ours:8.0f}  pycma {theirs:8.0f}  ratio {ours / theirs:.2f}")
