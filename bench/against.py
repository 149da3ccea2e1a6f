"""This checkout beside another commit: warm rates, first calls, and the fixed cost of a call.

    python -m bench.against cf0f185

Each measurement is a new process, and the two take turns.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray  # noqa: F401  (imports are not part of anyone's first call)
from scipy.optimize import differential_evolution, rosen

import evojax_core as ec
from bench import ours
from bench.de import WORKLOADS
from bench.objectives import rastrigin, rosenbrock
from bench.workload import CR, F

ROOT, BOUNDS = Path(__file__).parents[1], [(-5, 10)] * 5


def fit(x, scale, times, data):
    return ((x[0] + x[1] * times / (2 * scale) - data) ** 2).sum()


def valley(centre):
    return lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (centre - x[:-1]) ** 2).sum()


def calls():
    yield "minimize, default", lambda: ec.minimize(valley(1.0), BOUNDS)
    yield "changed closure", lambda: ec.minimize(valley(1.5), BOUNDS)
    yield "second objective", lambda: ec.minimize(rastrigin, BOUNDS)
    yield "scipy's DE", lambda: differential_evolution(rosen, BOUNDS, rng=0)
    for name, work in WORKLOADS.items():
        contender = ours.sweep(work, ec.DE(work.members, F, CR))
        yield name, lambda contender=contender: contender(False)
    options = {"algorithm": ec.DE(), "max_generations": 100}
    yield "minimize, DE", lambda: ec.minimize(rosenbrock, BOUNDS, **options)
    args = 0.5, np.arange(20.0), np.ones(20)
    yield "minimize, DE, args", lambda: ec.minimize(fit, BOUNDS, args=args, **options)
    yield "host, default", lambda: ec.minimize(ec.host(np.linalg.norm), BOUNDS, max_evals=5000)


def measure():
    def seconds(call):
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    times = {name: [seconds(call) for _ in range(12)] for name, call in calls()}
    print(json.dumps({name: [t[0], statistics.median(t[1:])] for name, t in times.items()}))


@contextlib.contextmanager
def checkouts(commit):
    """The folders of that commit and of this checkout."""
    archive = subprocess.run(["git", "archive", commit], capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as other:
        subprocess.run(["tar", "-x", "-C", other], input=archive.stdout, check=True)
        yield other, ROOT


def started(script, function, tree):
    """A process for a function of a script here, with the package and workloads of `tree`."""
    code = f"import runpy; runpy.run_path({script!r})[{function!r}]()"
    env = os.environ | {"PYTHONPATH": str(tree)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], cwd=tree, env=env, **pipes)


def measured_in(tree):
    return json.loads(started(__file__, "measure", tree).communicate()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with checkouts(args.commit) as trees:
        turns = [list(map(measured_in, trees)) for _ in range(args.repeats)]
    print(f"Median ms, and (least to most), at {args.commit} and here")
    for column, title in enumerate(["First calls", "Warm calls"]):
        print(f"\n{title}")
        for name in turns[0][0]:
            sides = [[1e3 * turn[side][name][column] for turn in turns] for side in (0, 1)]
            shown = (f"{np.median(t):8.1f} ({min(t):7.1f} to {max(t):7.1f})" for t in sides)
            print(f"{name:20}{''.join(shown)}{np.median(sides[1]) / np.median(sides[0]):7.2f}x")


if __name__ == "__main__":
    main()
