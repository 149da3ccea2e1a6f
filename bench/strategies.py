"""CMA-ES and the GA beside evosax, and experiment D's ES and GA beside DEAP.

python -m bench.strategies
"""

import argparse
import dataclasses
import random
from pathlib import Path

import numpy as np
import xarray  # noqa: F401  (imports are not part of anyone's first call)

import evojax_core as ec
from bench import ours, peers
from bench.objectives import rosenbrock
from bench.timing import OURS, machine, race, show
from bench.workload import Workload
from evojax_core.algorithms.cmaes import default_pop_size
from evojax_core.command.config import read_config

EXPERIMENT_D = Workload(rosenbrock, 25, 100, 20, 1000, "float64")


def cmaes(runs):
    for dim, generations in ((10, 200), (30, 100), (100, 20)):
        length = generations * (4 if runs < 100 else 1)
        work = Workload(rosenbrock, runs, default_pop_size(dim), dim, length)
        yield work, ec.CMAES(sigma=1.0), peers.evosax(work, "CMA_ES")


def ga(runs):
    work = Workload(rosenbrock, runs, 100, 20, 300)
    like_simple_ga = ec.GA(
        elites=0,
        selection="truncation",
        crossover="uniform",
        crossover_rate=1.0,
        mutation=ec.operators.Gaussian(sigma=1.0, rate=1.0),
        mutation_rate=1.0,
    )
    yield work, like_simple_ga, peers.evosax(work, "SimpleGA")


def deap(runs):
    algorithms = read_config(
        Path(__file__).parents[1] / "configs/three_on_rosenbrock.toml"
    ).algorithms
    work = dataclasses.replace(EXPERIMENT_D, runs=runs)
    for name in ("GA", "ES"):
        yield work, algorithms[name], {"DEAP": deap_run(work, name)}


def deap_run(work, name):
    """One run. Like ours, it counts every child, though DEAP does not evaluate unchanged ones."""
    from deap import algorithms, base, benchmarks, tools

    class Fitness(base.Fitness):
        weights = (-1.0,)

    class Member(list):
        def __init__(self, genes):
            super().__init__(genes)
            self.fitness = Fitness()

    dim, (low, high) = work.dim, work.bounds

    def clone(member):  # several times faster than DEAP's default, `deepcopy`
        copy = Member(member)
        copy.fitness.wvalues = member.fitness.wvalues
        return copy

    def evaluate(member):
        member[:dim] = [min(max(gene, low), high) for gene in member[:dim]]
        return benchmarks.rosenbrock(member[:dim])

    def self_adapt(member):
        shared = random.gauss(0, (2 * dim**0.5) ** -0.5)
        for i in range(dim):
            change = np.e ** (shared + random.gauss(0, (2 * dim) ** -0.5))
            member[dim + i] = max(member[dim + i] * change, 1e-5)
            member[i] += random.gauss(0, member[dim + i])
        return (member,)

    box = base.Toolbox()
    box.register("clone", clone)
    box.register("evaluate", evaluate)
    box.register("select", tools.selTournament, tournsize=3)

    def call(brief):
        random.seed(0)
        ranges = [(low, high)] * dim + [(0.1, 1)] * dim * (name == "ES")
        members = [Member(random.uniform(*ends) for ends in ranges) for _ in range(work.members)]
        generations = work.length(brief)
        if name == "GA":
            box.register("mate", tools.cxBlend, alpha=0.5)
            box.register("mutate", tools.mutGaussian, mu=0, sigma=0.5, indpb=0.1)
            algorithms.eaSimple(members, box, 0.8, 0.2, generations, verbose=False)
        else:
            box.register("mate", tools.cxTwoPoint)
            box.register("mutate", self_adapt)
            algorithms.eaMuPlusLambda(members, box, 25, 100, 0.6, 0.3, generations, verbose=False)
        return work.members * (generations + 1), min(m.fitness.values[0] for m in members)

    return call


def main():
    suites = {"cmaes": cmaes, "ga": ga, "deap": deap}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites, default=list(suites))
    parser.add_argument("--runs", type=int, nargs="+", default=[25, 400])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(machine())
    for suite in args.suites:
        for runs in args.runs:
            for work, algorithm, field in suites[suite](runs):
                timings = race({OURS: ours.sweep(work, algorithm), **field}, args.repeats)
                show(f"{type(algorithm).__name__}: {work}", timings)


if __name__ == "__main__":
    main()
