"""CRFMNES beside its authors' package: the evaluations to 1e-10, and the steps on the same draws.

python -m bench.crfmnes [--record]
"""

import argparse
import json
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from crfmnes import CRFMNES as Authors

import evojax_core as ec

TARGET = 1e-10
# Each with its start and its first step size.
FUNCTIONS = {
    "sphere": (lambda x: (x**2).sum(), 20.0, 2.0),
    "cigar": (lambda x: x[0] ** 2 + 1e6 * (x[1:] ** 2).sum(), 20.0, 2.0),
    "rosenbrock": (
        lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2).sum(),
        0.0,
        0.5,
    ),
}


def authors(fn, start, sigma, size, **options):
    mean, unbounded = np.array(start)[:, None], {"use_constraint_violation": False}
    return Authors(len(mean), lambda x: fn(x[:, 0]), mean, sigma, size, **unbounded, **options)


def their_evaluations(fn, start, sigma, size, budget, seed):
    es = authors(fn, start, sigma, size, seed=seed)
    while es.f_best > TARGET and es.no_of_evals < budget:
        es.one_iteration()
    return es.no_of_evals if es.f_best <= TARGET else np.inf


def compare(name, dim, runs):
    fn, start, sigma = FUNCTIONS[name]
    problem, budget = ec.Problem(fn, ec.Unbounded(np.full(dim, start))), 40 * dim**2
    es = ec.CRFMNES(sigma=sigma).suited_to(problem.space)
    results = ec.sweep(problem, es, runs=runs, target=TARGET, max_evals=budget)
    ours = np.where(results["success"], results["nfev"], np.inf)
    given = fn, np.full(dim, start), sigma, es.pop_size, budget
    theirs = [their_evaluations(*given, seed) for seed in range(runs)]
    solved = "/".join(str(np.isfinite(each).sum()) for each in (ours, theirs))
    medians = np.median(ours), np.median(theirs)
    print(
        f"{name}, D = {dim}: {medians[0]:,.0f} against {medians[1]:,.0f} evaluations, a ratio of "
        f"{medians[0] / medians[1]:.2f}; {solved} of {runs} solved",
        flush=True,
    )


def record(dim=12, generations=60):
    """The authors' state after some generations on our draws, for tests/test_training.py."""
    es, weights = ec.CRFMNES(10, 0.5), np.logspace(0, 2, dim)
    with jax.enable_x64():
        state = es.init(jax.random.key(0), ec.Unbounded(np.full(dim, 3.0)))
        first = np.array(state.v)[:, None]
        theirs = authors(lambda x: np.cumsum(x) ** 2 @ weights, state.mean, 0.5, 10, v=first)
        for _ in range(generations):
            x, state = es.ask(state)
            draws = np.array(es._draws(state.search).z).T
            with mock.patch("numpy.random.randn", return_value=draws):
                theirs.one_iteration()
            state = es.tell(state, np.zeros(len(x)))  # the draws do not depend on the values
    found = {"mean": theirs.m, "sigma": theirs.sigma, "scales": theirs.D, "v": theirs.v}
    found = {name: np.squeeze(value).tolist() for name, value in found.items()}
    found |= {"weights": weights.tolist(), "generations": generations, "source": "crfmnes 1.0.0"}
    (Path(__file__).parents[1] / "tests/data/crfmnes.json").write_text(json.dumps(found) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--record", action="store_true", help="write the test's reference")
    args = parser.parse_args()
    if args.record:
        return record()
    for dim in args.dims:
        for name in args.functions:
            compare(name, dim, args.runs)


if __name__ == "__main__":
    main()
