"""The time for a front beside genoxide (Rust) and pymoo, and the memory that it takes.

    python -m bench.front_speed [--rows 0 1 ...]

genoxide evaluates its own Rust copy of the problem, and pymoo its own NumPy one. Each has SBX and
polynomial mutation. Several of genoxide's runs go on a thread for each core.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import xarray  # noqa: F401  (imports are not part of anyone's first call)

import evojax_core as ec
from bench.fronts import pymoo_algorithm
from bench.timing import OURS, machine, race
from evojax_core.core.directions import simplex_lattice
from evojax_core.engines.devices import cores


class Row(NamedTuple):
    algorithm: str
    objectives: int  # two is ZDT1, and more DTLZ2
    members: int = 100
    generations: int = 250
    runs: int = 1
    has_pymoo: bool = True

    @property
    def evals(self):
        return self.members * self.generations


ROWS = [
    Row("NSGA2", 2),
    Row("NSGA2", 2, runs=25, has_pymoo=False),
    Row("NSGA2", 2, 1000, 50),
    Row("NSGA2", 2, 10_000, 10, has_pymoo=False),
    Row("NSGA2", 5),
    Row("NSGA2", 5, 10_000, 5, has_pymoo=False),
    Row("NSGA3", 3),
    Row("NSGA3", 5),
    Row("NSGA3", 5, 10_000, 5, has_pymoo=False),
    Row("SMSEMOA", 2),
    Row("SMSEMOA", 3),
    Row("SMSEMOA", 5, generations=4, has_pymoo=False),
]


def problem_for(row):
    if row.objectives == 2:
        return ec.problems.get("zdt1")
    return ec.problems.get("dtlz2", objectives=row.objectives)


def ours(row, problem):
    algorithm = getattr(ec, row.algorithm)(row.members)

    def call():
        if row.runs > 1:
            return ec.sweep(problem, algorithm, runs=row.runs, max_evals=row.evals)["fun"].values
        return [ec.pareto(problem, algorithm=algorithm, size=row.members, max_evals=row.evals).fun]

    return call


def genoxide(row, problem):
    import genoxide as gx

    own = gx.problems.Zdt1(30) if row.objectives == 2 else gx.problems.Dtlz2(row.objectives)
    kind = {"NSGA2": gx.Nsga2, "NSGA3": gx.Nsga3, "SMSEMOA": gx.SmsEmoa}[row.algorithm]
    settings = {"objectives": own.objectives, "population_size": row.members}
    settings["crossover"] = gx.SimulatedBinaryCrossover(eta=15)
    settings["mutation"] = gx.PolynomialMutation(eta=20, rate=1 / problem.dim)
    if row.algorithm == "NSGA3":
        settings["reference_directions"] = simplex_lattice(row.objectives, row.members)
    pool = ThreadPoolExecutor(cores())

    def one_run(seed):
        return (
            kind(own.genome, seed=seed, **settings).run(own, evaluations=row.evals).front_objectives
        )

    return lambda: list((pool.map if row.runs > 1 else map)(one_run, range(row.runs)))


def pymoo(row, problem):
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    sizes = {} if row.objectives == 2 else {"n_var": problem.dim, "n_obj": row.objectives}
    own = get_problem(problem.name, **sizes)
    algorithm = pymoo_algorithm(row.algorithm, row.objectives, row.members)
    return lambda: [minimize(own, algorithm, ("n_eval", row.evals), seed=0).pop.get("F")]


def contender(call, row, found):
    """The fronts are measured afterwards, so that this is not timed."""

    def timed(brief):
        found[:] = call()
        return row.runs * row.evals, 0.0

    return timed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=range(len(ROWS)))
    print(machine())
    for row in (ROWS[i] for i in parser.parse_args().rows):
        problem = problem_for(row)
        makers = {OURS: ours, "genoxide": genoxide} | ({"pymoo": pymoo} if row.has_pymoo else {})
        fronts = {name: [] for name in makers}
        field = {n: contender(make(row, problem), row, fronts[n]) for n, make in makers.items()}
        timings = race(field, repeats=15, seconds_each=1.5)
        print(f"\n{row}\n{'':14}   warm ms  our lead  first call   peak MB      IGD+")
        for name, t in timings.items():
            quality = np.median([ec.igd_plus(front, problem.front) for front in fronts[name]])
            figures = (
                f"{1e3 * row.runs * row.evals / t.rate:10.4g}{timings[OURS].rate / t.rate:9.1f}x"
            )
            print(
                f"{name:14}{figures}{t.first_call:11.2f}s{t.megabytes:10.0f}{quality:10.3g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
