"""The 24 constrained problems of CEC 2006, solved with the defaults.

    python -m bench.cec2006 [--runs 25] [--no-gradient] [g13 ...]

As in the competition, a run succeeds with a feasible point within 1e-4 of the best known value.
The budget is the default 10,000 D evaluations, where the competition allowed 500,000.
"""

import argparse

import numpy as np

import evojax_core as ec


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=ec.problems.names("cec2006"))
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gradient", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    options = {"runs": given.runs, "seed": given.seed, "gradient": given.gradient}
    print("problem  solved  feasible  median evaluations  median error")
    for name in given.names:
        problem = ec.problems.get(name)
        best = np.nan if problem.optimum is None else problem.optimum
        target = None if problem.optimum is None else best + 1e-4
        runs = ec.sweep(problem, target=target, progress=False, **options)
        print(
            f"{name:7}{int((runs['stop'] == 'target').sum()):8}{int(runs['feasible'].sum()):10}"
            f"{np.median(runs['nfev']):20,.0f}{np.median(runs['fun']) - best:14.1e}",
            flush=True,
        )


if __name__ == "__main__":
    main()
