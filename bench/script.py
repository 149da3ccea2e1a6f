"""What an evosax user runs in place of the command: a script that saves its results and plots."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bench import objectives, peers
from bench.workload import Workload

if __name__ == "__main__":
    name, spec = sys.argv[1], json.loads(sys.argv[2])
    work = Workload(**spec | {"fn": getattr(objectives, spec["fn"])})
    _, found = peers.evosax(work, name, "threads")["evosax, threads"](False)
    with tempfile.TemporaryDirectory() as folder:
        pd.Series(found).describe().to_csv(Path(folder, "summary.csv"))
        if work.history:
            from matplotlib.figure import Figure

            for curve in ("convergence", "diversity", "fitness_std"):
                figure = Figure(layout="constrained")
                figure.subplots().semilogy(np.geomspace(1e3, 1e-3, work.generations))
                figure.savefig(Path(folder, f"{curve}.png"), dpi=130)
    print(json.dumps([work.runs * work.evaluations, float(np.median(found))]))
