"""The 72-row characterization from a cold start, beside an estimate of evosax's time for it.

    python -m bench.table [FOLDER]

evosax is timed on every twelfth row: one compilation, and its rate over a short run on all cores.
As it has no stop rule, each row costs its whole budget. A second estimate grants it one, which ends
a row with the slowest of our 25 runs.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bench import loops, peers
from bench.timing import machine, timed
from bench.workload import Workload
from evojax_core.command.config import read_config
from evojax_core.engines.devices import cores

ROOT = Path(__file__).parents[1]
CONFIG = ROOT / "configs/de_characterization.toml"


@dataclasses.dataclass(frozen=True)
class Row(Workload):
    bounds: tuple = ()


def cold_run(folder):
    began = time.perf_counter()
    command = [sys.executable, "-m", "evojax_core", "run", CONFIG, "--out", folder / "out"]
    cache = {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    subprocess.run(command, check=True, env=os.environ | cache)
    return time.perf_counter() - began


def evosax_costs(problem, settings):
    """Seconds to compile, and seconds for one evaluation."""
    bounds = float(problem.space.lower[0]), float(problem.space.upper[0])
    work = Row(problem.fn, 25, settings["pop_size"], problem.dim, 200, "float64", bounds=bounds)
    contender = loops.compiled(work, peers.evosax_search(work, "DifferentialEvolution"), cores())
    (first, _, _), (warm, evaluations, _) = timed(contender, False), timed(contender, False)
    print(f"evosax, {problem.name} {problem.dim}: {first - warm:.1f} s, {evaluations / warm:.3g}/s")
    return first - warm, warm / evaluations


def main(folder):
    seconds = cold_run(folder)
    table, runs = (pd.read_csv(folder / "out" / name) for name in ("summary.csv", "runs.csv"))
    reference = pd.read_csv(ROOT / "tests/data/de_characterization_reference.csv")
    close = abs(table["sr"] - table["published_sr"]) <= 0.25
    ratio = (table["cpem_solved"] / reference["cpem_solved_mean"])[table["published_sr"] == 1]
    print(f"{machine()}: {seconds:.0f} s. SR within 0.25 of the published on {close.sum()} of 72.")
    print(f"CPEM within 10% of the reference on {(abs(ratio - 1) <= 0.1).sum()} of {len(ratio)}.")

    costs = [evosax_costs(*case) for case in read_config(CONFIG).cases[5::12]]
    compiling, evaluating = np.mean(costs, axis=0)
    slowest = runs.groupby(["problem", "dim"])["nfev"].max()
    for name, evals in (("whole budgets", 10_000 * table["dim"]), ("a stop rule", slowest)):
        total = 72 * compiling + 25 * evals.sum() * evaluating
        print(f"evosax with {name}: about {total:.0f} s, {total / seconds:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
