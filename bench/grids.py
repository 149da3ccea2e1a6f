"""Warm F x CR grids of DE in this checkout beside another commit.

    python -m bench.grids cf0f185

Each has a process of its own, and the two take turns.
"""

import argparse
import itertools
import json
import statistics
import sys
import time

import numpy as np
import xarray  # noqa: F401  (imports are not part of anyone's first call)

import evojax_core as ec
from bench import objectives

FUNCTIONS, DTYPES = ("rosenbrock", "ackley", "rastrigin"), ("float32", "float64")
MEMBERS, RUNS, GENERATIONS = 50, 12, 400


def serve():
    """Time the sweep that each line of the input describes."""
    for line in sys.stdin:
        name, dim, cells, options = json.loads(line)
        fn = getattr(objectives, name)
        problem = ec.Problem(fn, ec.Box(*objectives.BOUNDS[fn], dim=dim))
        grid = {"F": np.linspace(0.3, 1, cells // 4), "CR": [0.1, 0.4, 0.7, 0.9]}
        began = time.perf_counter()
        results = ec.sweep(problem, ec.DE(MEMBERS), grid, runs=RUNS, **options)
        print(json.dumps([time.perf_counter() - began, int(results["nfev"].sum())]), flush=True)


def main():
    from bench.against import checkouts, started

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--dims", nargs="+", type=int, default=[3, 10, 30])
    parser.add_argument("--cells", type=int, default=64)
    parser.add_argument("--target", type=float)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    def rate(server, job):
        print(json.dumps(job), file=server.stdin, flush=True)
        seconds, evaluations = json.loads(server.stdout.readline())
        return evaluations / seconds / 1e6, seconds

    print(f"{'':26}{args.commit:>10}      here     ratio   first calls")
    with checkouts(args.commit) as trees:
        servers = [started(__file__, "serve", tree) for tree in trees]
        for name, dim, dtype in itertools.product(FUNCTIONS, args.dims, DTYPES):
            options = {"dtype": dtype, "max_generations": GENERATIONS, "target": args.target}
            job = name, dim, args.cells, options
            first, *warm = ([rate(each, job) for each in servers] for _ in range(args.repeats + 1))
            rates = "".join(f"{statistics.median(t[i][0] for t in warm):10.0f}" for i in (0, 1))
            ratio = statistics.median(here[0] / other[0] for other, here in warm)
            waits = f"{first[0][1]:.1f} s, {first[1][1]:.1f} s"
            print(f"{name:11}{dim:3}-D {dtype:9}{rates}{ratio:9.2f}x   {waits}", flush=True)
        for server in servers:
            server.communicate()


if __name__ == "__main__":
    main()
