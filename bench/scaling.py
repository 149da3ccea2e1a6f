"""What ten times the runs, generations, members or dimensions costs, through `sweep`.

    python -m bench.scaling

Each smaller job takes some tens of milliseconds, so that a call's fixed cost hides no growth.
"""

import argparse
import dataclasses

import evojax_core as ec
from bench.matrix import NEAREST, RESTARTS, algorithm_for
from bench.objectives import rastrigin
from bench.timing import machine, race
from bench.workload import Workload
from evojax_core.engines.devices import cores

BASE = Workload(rastrigin, cores(), 100, 10, 1, "float64")
STEPS = [
    ("runs", cores()),
    ("generations", None),
    ("members", 10),
    ("members", 100),
    ("members", 1000),
    ("dim", 10),
    ("dim", 100),
]
WORK = 1e7  # evaluations x (dimensions + 10) in the smaller job


def whole_sweep(name, work):
    problem, algorithm = (
        ec.Problem(work.fn, [work.bounds] * work.dim),
        algorithm_for(name, work.members),
    )
    options = {"runs": work.runs, "max_generations": work.generations}
    return lambda brief: (1, ec.sweep(problem, algorithm, **options)["fun"])


def growth(name, size, start):
    small = dataclasses.replace(BASE, **{size: start or 1})
    generations = int(WORK / (small.runs * small.members * (small.dim + 10)))
    small = dataclasses.replace(small, generations=generations)
    large = dataclasses.replace(small, **{size: 10 * getattr(small, size)})
    timings = race({work: whole_sweep(name, work) for work in (small, large)}, repeats=3)
    return timings[small].rate / timings[large].rate


def applies(name, size, start):
    if size == "dim":
        return name != "CMAES" and name not in RESTARTS  # a full covariance grows faster
    return not (name in RESTARTS and size == "members" and start > 10)


def main():
    names = [*NEAREST, *RESTARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=names, default=names)
    print(machine())
    print(f"{'from':10}", *(f"{f'{start or 1} {size}':>14}" for size, start in STEPS))
    for name in parser.parse_args().algorithms:
        cells = (f"{growth(name, *step):.1f}" if applies(name, *step) else "" for step in STEPS)
        print(f"{name:10}", *(f"{cell:>14}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
