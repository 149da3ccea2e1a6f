"""How busy the default keeps its workers, beside pycma, and its own time for an evaluation.

    python -m bench.workers [--seeds 15]

The rate is a share of the ideal one for 8 threads and a function that sleeps for 50 ms. The results
are those after 400 evaluations in 8-D, in batches of 8; pycma gets a population of 8. On BBOB each
seed has an instance of its own, from 21 on. The default was tuned on instances 1 to 12.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import cma
import ioh
import numpy as np
from scipy.optimize import rosen

import evojax_core as ec

WORKERS, SECONDS, EVALS, BOUNDS = 8, 0.05, 400, [(-5, 5)] * 8


def oscillators(x):
    """The misfit of two damped oscillations, as a simulator would round it."""

    def response(x):
        size, decay, pace, phase = np.reshape(x, (4, 2, 1))
        t = np.linspace(0, 6, 60)
        return np.sum(size * np.exp(-(1.5**decay) * t / 3) * np.sin(1.3**pace * 2 * t + phase), 0)

    return np.mean((response(x) - response([2, -1, 0.5, -2, 1, -3, 1, 2])) ** 2).round(6)


def bbob(function, instance):
    """Its error, with a floor so that a function that both solve counts as a draw."""
    problem = ioh.get_problem(function, instance, 8)
    return lambda x: problem(x) - problem.optimum.y + 1e-3


def by_default(fn, seed):
    return ec.minimize(ec.host(fn, batch=WORKERS), BOUNDS, max_evals=EVALS, seed=seed).fun


def by_pycma(fn, seed):
    options = {"bounds": [-5, 5], "popsize": WORKERS, "seed": seed + 1, "verbose": -9}
    search = cma.CMAEvolutionStrategy(np.zeros(8), 2, options)
    for _ in range(EVALS // WORKERS):
        search.tell(points := search.ask(), list(map(fn, points)))
    return search.result.fbest


SOLVERS = by_default, by_pycma


def seconds(fn, space, evals, **options):
    began = time.perf_counter()
    assert ec.minimize(fn, space, max_evals=evals, progress=False, **options).nfev == evals
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=15)
    seeds = range(parser.parse_args().seeds)
    with ThreadPoolExecutor(WORKERS) as pool:
        fn = ec.host(lambda x: time.sleep(SECONDS) or oscillators(x), pool)
        for call in ("first", "warm"):
            taken = seconds(fn, BOUNDS, EVALS)
            print(
                f"{call} call: {taken:.2f} s, {EVALS * SECONDS / WORKERS / taken:.0%} of the ideal"
            )

    medians = [np.median([by(oscillators, seed) for seed in seeds]) for by in SOLVERS]
    print("median misfit of the oscillators: default {:.3g}, pycma {:.3g}".format(*medians))
    ours, theirs = (
        np.log([[by(bbob(i, 21 + seed), seed) for seed in seeds] for i in range(1, 25)])
        for by in SOLVERS
    )
    print("BBOB, the geometric mean of the default's error over pycma's:", end=" ")
    print(f"{np.exp(np.mean(ours - theirs)):.2f}; it wins {np.mean(ours < theirs):.0%} of the runs")
    print("for each function:", *np.exp(np.mean(ours - theirs, axis=1)).round(2), flush=True)

    print("milliseconds for an evaluation of Rosenbrock's function, without and with out=")
    for dim in (5, 20):
        for evals in (20 * min(dim, 15), 100 * dim, 1000 * dim):
            given = ec.host(lambda x: np.sqrt(rosen(x)).round(3)), [(-5, 5)] * dim, evals
            seconds(*given)
            with tempfile.TemporaryDirectory() as out:
                each = [1000 * seconds(*given, out=folder) / evals for folder in (None, out)]
            print(f"D={dim:<3}{evals:6} evaluations {each[0]:6.2f}{each[1]:6.2f}", flush=True)


if __name__ == "__main__":
    main()
