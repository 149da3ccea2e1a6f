"""How often `least_squares` reaches the best known fit, and how its standard errors compare.

    python -m bench.fits [--runs 100] [tuning | held-out | the names of fits]

The best known sum of squares is the least of that which scipy's `least_squares` reaches from the
true parameters, and those of all the runs. A run succeeds within 1e-6 of it, relatively. The
standard errors are compared with those of scipy's `curve_fit`, started at the best fit.
"""

import argparse
import time

import jax
import numpy as np
import scipy.optimize

import evojax_core as ec
from bench.fit_problems import HELD_OUT, TUNING

HALVES = {"tuning": TUNING, "held-out": HELD_OUT}


def scipys_fit(problem, start):
    """The sum of squares and the standard errors, with JAX's exact Jacobian."""
    with jax.enable_x64():
        residuals, jacobian = jax.jit(problem.fn), jax.jit(jax.jacfwd(problem.fn))
        zeros = 0 * np.asarray(residuals(start))
        x, covariance = scipy.optimize.curve_fit(
            lambda _, *p: residuals(np.array(p)),
            zeros,
            zeros,
            start,
            bounds=(problem.space.lower, problem.space.upper),
            jac=lambda _, *p: jacobian(np.array(p)),
            x_scale="jac",
            max_nfev=10**4,
            **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15),
        )
        return float(np.sum(np.asarray(residuals(x)) ** 2)), np.sqrt(np.diag(covariance))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["held-out"])
    parser.add_argument("--runs", type=int, default=100)
    given, solved = parser.parse_args(), []
    print(
        "fit                 solved  median evaluations  median seconds  standard errors differ by"
    )
    for name in (name for asked in given.names for name in HALVES.get(asked, [asked])):
        case = (TUNING | HELD_OUT)[name]
        problem, fits, seconds = case.problem(name), [], []
        for seed in range(given.runs):
            began = time.perf_counter()
            fits.append(ec.least_squares(problem.fn, problem.space, seed=seed, progress=False))
            seconds.append(time.perf_counter() - began)
        best = min(fits, key=lambda fit: fit.fun)
        least = min(best.fun, scipys_fit(problem, np.array(case.truth, float))[0])
        difference = np.max(abs(best.stderr / scipys_fit(problem, best.x)[1] - 1))
        solved.append(sum(fit.fun <= least * (1 + 1e-6) for fit in fits))
        print(
            f"{name:20}{solved[-1]:6}{np.median([fit.nfev for fit in fits]):20,.0f}"
            f"{np.median(seconds):16.3f}{difference:27.1e}",
            flush=True,
        )
    print(f"{sum(solved)} of {given.runs * len(solved)} runs succeeded.")


if __name__ == "__main__":
    main()
