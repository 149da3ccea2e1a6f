"""L-SHADE beside the independent C++ implementation in minionpy, at the paper's settings.

    python -m bench.lshade_agreement

The budget is short enough that neither has converged, so that any difference in pace shows.
"""

import minionpy
import numpy as np

import evojax_core as ec
from bench.objectives import BOUNDS, ackley, rastrigin, rosenbrock, sphere

DIM, MAX_EVALS, RUNS = 10, 15_000, 51


def theirs(fn, seed):
    options = {"population_size": 18 * DIM, "x_tol": -1.0, "bound_strategy": "reflect-random"}
    bounds = [BOUNDS[fn]] * DIM

    def evaluate(points):
        return fn(np.transpose(points), np).tolist()

    return (
        minionpy.LSHADE(evaluate, bounds, maxevals=MAX_EVALS, seed=seed, options=options)
        .optimize()
        .fun
    )


if __name__ == "__main__":
    for fn in (sphere, rosenbrock, ackley, rastrigin):
        problem = ec.Problem(fn, [BOUNDS[fn]] * DIM)
        ours = ec.sweep(problem, ec.LSHADE(), runs=RUNS, max_evals=MAX_EVALS)["fun"]
        for name, found in (("ours", ours), ("minionpy", [theirs(fn, i) for i in range(RUNS)])):
            quartiles = " / ".join(f"{q:.3g}" for q in np.quantile(found, [0.25, 0.5, 0.75]))
            print(f"{fn.__name__:11}{name:9}{quartiles}")
