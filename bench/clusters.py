"""Lennard-Jones clusters: the default beside scipy's basin hopping with a jitted gradient.

    python -m bench.clusters [--runs 25] [--scipy-runs 9] [13 19 26 38]

Both get the same function, start at random points in the same box, are warm, and stop at the known
optimum. A run that misses it counts as infinitely slow. scipy gets `--patience` seconds, and is
timed with its default step and temperature, which are close to those of Wales and Doye.
"""

import argparse
import time

import jax
import numpy as np
import scipy.optimize

import evojax_core as ec


def ours(problem, target, runs, seed):
    ec.minimize(problem, max_evals=10, target=target)
    for run in range(runs):
        began = time.perf_counter()
        fit = ec.minimize(problem, target=target, seed=seed, run=run, progress=False)
        yield time.perf_counter() - began if fit.success else np.inf, fit.nfev


def scipys(problem, target, runs, seed, patience):
    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(problem.fn))
        both(np.arange(problem.dim, dtype=float))

        def evaluate(x):
            value, gradient = both(x)
            return float(value), np.asarray(gradient)

        for run in range(runs):
            rng, began = np.random.default_rng([seed, run]), time.perf_counter()
            deadline = began + patience
            found = scipy.optimize.basinhopping(
                evaluate,
                rng.uniform(problem.space.lower, problem.space.upper),
                niter=10**6,
                minimizer_kwargs={"method": "L-BFGS-B", "jac": True},
                callback=lambda x, f, _, end=deadline: f <= target or time.perf_counter() > end,
                rng=rng,
            )
            yield time.perf_counter() - began if found.fun <= target else np.inf, found.nfev


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("atoms", nargs="*", type=int, default=[13, 19, 26, 38])
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--scipy-runs", type=int, default=9)
    parser.add_argument("--patience", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("atoms  solver      solved  median seconds  median evaluations")
    for atoms in given.atoms:
        problem = ec.problems.get("lennard_jones", 3 * atoms)
        target = problem.optimum + 1e-4
        solvers = {
            "default": ours(problem, target, given.runs, given.seed),
            "scipy": scipys(problem, target, given.scipy_runs, given.seed, given.patience),
        }
        for name, runs in solvers.items():
            if found := list(runs):
                seconds, evals = np.transpose(found)
                solved = f"{np.isfinite(seconds).sum()} of {len(seconds)}"
                print(
                    f"{atoms:5}  {name:8}{solved:>10}{np.median(seconds):16.3f}"
                    f"{np.median(evals):20,.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
