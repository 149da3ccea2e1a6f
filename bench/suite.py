"""configs/cec2022.toml from cold, beside minionpy's C++ on the same cores.

    python -m bench.suite

Ours is the whole command with an empty cache: imports, compiling, the runs, the tables and the
figures. minionpy's is its own runner, which never enters Python. It ends a run once its population
has collapsed, and ours ends one once it is solved, as the protocol asks.
The four algorithms are the same on both sides.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import evojax_core as ec

CONFIG = Path(__file__).parents[1] / "configs/cec2022.toml"
RIVALS = ["LSHADE", "jSO", "LSRTDE", "BIPOP_aCMAES"]
PEER = """
import sys, numpy, minionpy
found = minionpy.benchmark(
    "cec", 30, 10, sys.argv[1], year=2022, max_evals=200_000, nthreads=int(sys.argv[2]),
    dump_results=False,
)
numpy.save(sys.argv[3], found.results)
"""


def seconds(*arguments, **environment):
    began = time.perf_counter()
    line = [sys.executable, *map(str, arguments)]
    subprocess.run(line, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - began


def ours(config_text, folder):
    folder.mkdir()
    (folder / "config.toml").write_text(config_text, encoding="utf-8")
    line = "-m", "evojax_core", "run", folder / "config.toml", "--out", folder / "out"
    taken = seconds(*line, XDG_CACHE_HOME=str(folder))
    return taken, ec.Comparison.of(ec.load_results(folder / "out"))


def main(scratch):
    text = CONFIG.read_text("utf-8")
    taken, found = ours(text, scratch / "shipped")
    theirs, means = {}, {}
    optima = np.array([problem.optimum for problem in ec.problems.select("cec2022", dims=10)])
    for rival in RIVALS:
        theirs[rival] = seconds("-c", PEER, rival, os.process_cpu_count(), scratch / "found.npy")
        means[f"minionpy {rival}"] = (np.load(scratch / "found.npy") - optima).mean(axis=0).clip(0)
    total = sum(theirs.values())
    print(found, "\n")
    table = found.errors.numbers.pivot_table("mean", "problem", "algorithm", sort=False)
    print(table.assign(**means).to_string(float_format="{:.3g}".format), "\n")
    print("minionpy:", ", ".join(f"{name} {each:.0f} s" for name, each in theirs.items()))
    print(f"The config: {taken:.1f} s, {total / taken:.2f} times as fast")

    taken, _ = ours(text.replace("BIPOP-CMA-ES =", "#"), scratch / "three")
    print(f"The three DEs: {taken:.1f} s, {(total - theirs[RIVALS[-1]]) / taken:.2f} times\n")

    text = text.replace("# default =", "default =").replace(
        'control = "L-SRTDE"', 'control = "default"'
    )
    print("With the default:", ours(text, scratch / "five")[1], sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
