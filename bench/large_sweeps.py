"""The time and memory of up to a million short runs, and resuming after 20 kills.

python -m bench.large_sweeps
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import xarray as xr

import evojax_core as ec
from bench.timing import machine, memory

KILLS = 20
CONFIG = """
runs = 100
history = false
problem = { name = "rastrigin", dim = 10 }
algorithm = { name = "DE" }
grid = { F = [0.6, 0.9] }
budget = { max_generations = 60_000 }
"""


def short_runs(runs):
    problem, grid = ec.problems.get("sphere", 10), {"F": [0.3, 0.5, 0.7, 0.9]}
    ec.sweep(problem, ec.DE(20), grid, runs=1, max_generations=20)
    before, began = memory("VmRSS"), time.perf_counter()
    results = ec.sweep(problem, ec.DE(20), grid, runs=runs // 4, max_generations=20)
    print(
        f"{runs:9,} runs: {time.perf_counter() - began:5.1f} s, peak {memory():.0f} MB, of which "
        f"{memory() - before:.0f} MB are new; the results take {results.nbytes / 1e6:.0f} MB"
    )


def kills(folder):
    (folder / "config.toml").write_text(CONFIG)
    code = "import evojax_core.sweeps.journal as j; j.CHECKPOINT_SECONDS = 0\n"
    code += "import evojax_core.__main__"

    def command(out):
        arguments = [
            sys.executable,
            "-c",
            code,
            "run",
            folder / "config.toml",
            "--out",
            folder / out,
        ]
        return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    command("unbroken").wait()
    killed = 0
    for _ in range(KILLS):
        process, seen = command("broken"), time.time()
        # Start the clock at its first write, so that every kill comes during the work.
        while process.poll() is None and not any(
            path.stat().st_mtime > seen for path in folder.glob("broken/*/")
        ):
            time.sleep(0.002)
        time.sleep(random.uniform(0, 0.3))
        killed += process.poll() is None and not (folder / "broken/results.nc").exists()
        process.kill()
        process.wait()
    command("broken").wait()
    xr.testing.assert_identical(*(ec.load_results(folder / out) for out in ("unbroken", "broken")))
    print(f"Identical after {killed} kills.")


if __name__ == "__main__":
    print(machine())
    for runs in (10**5, 10**6):  # each in its own process, for its own peak
        code = f"from bench.large_sweeps import short_runs; short_runs({runs})"
        subprocess.run([sys.executable, "-c", code], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        kills(Path(scratch))
