"""The hypervolume of each algorithm's fronts beside pymoo's, after as many evaluations.

    python -m bench.fronts [--problems zdt1 ...] [--keep pymoo.json]

pymoo has its own default operators, 100 members, and for NSGA-III the same directions as ours. Its
runs take most of the time, so `--keep` names a file in which they are kept for the next call.
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec
from evojax_core.core.directions import simplex_lattice

EVALS, MEMBERS = 25_000, 100
LONGER = {"dtlz3": 75_000}  # before that, none of pymoo's has any hypervolume there
ALGORITHMS = ["NSGA2", "NSGA3", "SMSEMOA"]
PLAIN = [*ec.problems.names("zdt"), *ec.problems.names("dtlz"), *ec.problems.names("design")]


def rotated(name, centre, fold=None):
    """With the coordinates that lead away from the front turned about a `centre`.

    ZDT and DTLZ7 are best at 0 and undefined below it, so `fold` mirrors them there.
    """
    problem = ec.problems.get(name)
    kept = problem.objectives - 1
    turn = np.linalg.qr(np.random.default_rng(17).normal(size=(problem.dim - kept,) * 2))[0]

    def objectives(x):
        offset = turn @ (x[kept:] - centre)
        return problem.fn(jnp.append(x[:kept], fold(offset) if fold else centre + offset))

    return problem.replace(fn=objectives)


def rescaled(name, scales):
    problem, scales = ec.problems.get(name), np.array(scales)
    return problem.replace(
        fn=lambda x: scales * (jnp.asarray(problem.fn(x)) + 7),
        reference=scales * (problem.reference + 7),
        front=None,
    )


# The default was not tuned on these.
HELD_OUT = {
    "zdt1 rotated": lambda: rotated("zdt1", 0.4, abs),
    "zdt3 rotated": lambda: rotated("zdt3", 0.6, abs),
    "dtlz2 rotated": lambda: rotated("dtlz2", 0.5),
    "dtlz7 rotated": lambda: rotated("dtlz7", 0.3, abs),
    "zdt2 rescaled": lambda: rescaled("zdt2", [1e-6, 1e5]),
    "dtlz1 rescaled": lambda: rescaled("dtlz1", [1e4, 1, 1e-4]),
    "dtlz4 rescaled": lambda: rescaled("dtlz4", [1e-3, 1e6, 10]),
}


def pymoo_algorithm(name, objectives, members=MEMBERS):
    from pymoo.algorithms.moo import nsga2, nsga3, sms

    if name == "NSGA3":
        return nsga3.NSGA3(simplex_lattice(objectives, members), members)
    return {"NSGA2": nsga2.NSGA2, "SMSEMOA": sms.SMSEMOA}[name](members)


def pymoo_hypervolumes(problem, name, runs, evals):
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    @jax.jit
    @jax.vmap
    def evaluate(x):
        limits = [jnp.ravel(jnp.asarray(constraint(x))) for constraint in problem.constraints]
        return jnp.asarray(problem.fn(x)), jnp.concatenate([jnp.zeros(0), *limits])

    class Wrapped(Problem):
        def _evaluate(self, x, out):
            out["F"], limits = map(np.array, evaluate(x))
            if limits.size:
                out["G"] = limits

    with jax.enable_x64():
        box, n = problem.space, len(problem.signs)
        limits = evaluate(box.upper[None])[1].size
        wrapped = Wrapped(box.size, n, n_ieq_constr=limits, xl=box.lower, xu=box.upper)
        found = (
            minimize(wrapped, pymoo_algorithm(name, n), ("n_eval", evals), seed=seed)
            for seed in range(runs)
        )
        # All of its last population counts, where its NSGA-III would report only some.
        members = ((each.pop.get("F"), each.pop.get("FEAS").ravel()) for each in found)
        return [ec.hypervolume(values[kept], problem.reference) for values, kept in members]


def runs_for(label, name):
    """Where runs differ by a percent or more, a median takes more of them."""
    is_erratic = label in ("zdt4", "osy", "stiff_welded_beam")
    pairs = ("dtlz2", "NSGA2"), ("dtlz7", "NSGA2"), ("dtlz3", "NSGA3")
    return 41 if is_erratic or (label, name) in pairs else 11


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=[*PLAIN, *HELD_OUT])
    parser.add_argument("--ours", nargs="*", default=[*ALGORITHMS, "default"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path)
    args = parser.parse_args()
    kept = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    print("Median hypervolume over pymoo's, in %. The default is set against the best of those.")
    print(f"{'':18}{'best of pymoo':>14}", *(f"{name:>8}" for name in args.ours))
    for label in args.problems:
        problem = HELD_OUT[label]() if label in HELD_OUT else ec.problems.get(label)
        evals, own = LONGER.get(label, EVALS), kept.setdefault(label, {})
        for name in ALGORITHMS:
            if len(own.get(name, ())) != runs_for(label, name):
                own[name] = pymoo_hypervolumes(problem, name, runs_for(label, name), evals)
        if args.keep:
            args.keep.write_text(json.dumps(kept))
        theirs = {name: np.median(values) for name, values in kept[label].items()}
        theirs["default"], leads = max(theirs.values()), []
        for name in args.ours:
            algorithm = None if name == "default" else getattr(ec, name)()
            found = ec.sweep(
                problem, algorithm, runs=runs_for(label, name), seed=args.seed, max_evals=evals
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                leads.append(100 * (np.median(found["hypervolume"]) / theirs[name] - 1))
        print(f"{label:18}{theirs['default']:14.6g}", *(f"{x:+8.2f}" for x in leads), flush=True)


if __name__ == "__main__":
    main()
