"""Solution quality on the 24 BBOB functions, beside pycma's BIPOP-CMA-ES.

    python -m bench.bbob --dim 10 --budget 10000 --instances 1 2 3

The score is the share of 51 targets, from 1e2 to 1e-8 above the optimum, that are reached.
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import ioh
import numpy as np

TARGETS = np.logspace(2, -8, 51)


def default(problem, dim, max_evals, seed, algorithm=None):
    import evojax_core as ec

    fn = ec.host(problem, vectorized=True)
    target = problem.optimum.y + TARGETS[-1]
    ec.minimize(
        fn, [(-5, 5)] * dim, algorithm=algorithm, max_evals=max_evals, seed=seed, target=target
    )


def bipop(problem, dim, max_evals, seed):
    import cma

    rng = np.random.default_rng(seed)
    options = {
        "bounds": [-5, 5],
        "maxfevals": max_evals,
        "ftarget": problem.optimum.y + TARGETS[-1],
        "seed": seed + 1,
        "verbose": -9,
    }

    def within_budget(x):
        return problem(x) if problem.state.evaluations < max_evals else 1e30

    cma.fmin2(within_budget, lambda: rng.uniform(-4, 4, dim), 2, options, restarts=9, bipop=True)


def score(solver, function, instance, dim, budget, seed=0, **settings):
    problem = ioh.get_problem(function, instance, dim)
    solver(problem, dim, budget * dim, 1000 * seed + 24 * instance + function, **settings)
    assert problem.state.evaluations <= budget * dim
    return np.mean(problem.state.current_best.y - problem.optimum.y <= TARGETS)


def main():
    solvers = {"default": default, "bipop": bipop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dim", type=int, nargs="+", default=[10])
    parser.add_argument("--budget", type=int, nargs="+", default=[1000, 10000], help="times D")
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--solvers", nargs="+", choices=solvers, default=list(solvers))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()

    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        for dim, budget, name in itertools.product(args.dim, args.budget, args.solvers):
            cases = itertools.product(range(1, 25), args.instances)
            jobs = [pool.submit(score, solvers[name], *c, dim, budget, args.seed) for c in cases]
            by_function = np.reshape([job.result() for job in jobs], (24, -1)).mean(axis=1)
            each = " ".join(f"{100 * share:3.0f}" for share in by_function)
            print(f"D={dim} {budget:>5}*D {name:8} {by_function.mean():.3f} | {each}", flush=True)


if __name__ == "__main__":
    main()
