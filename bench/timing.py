"""Side-by-side timing. A contender is a function `(brief) -> (evaluations, best values)`.

Its first call does the whole job. A peer may do less when `brief`, since only its rate counts.
"""

import dataclasses
import math
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from evojax_core.engines.devices import cores

OURS = "evojax_core"


@dataclasses.dataclass
class Timing:
    first_call: float
    megabytes: float
    quality: float  # the median of the runs' best values
    rates: list[float] = dataclasses.field(default_factory=list)

    @property
    def rate(self):
        return statistics.median(self.rates)


def machine():
    device = jax.devices()[0]
    kind = (
        f"{cores()} {platform.machine()} cores" if device.platform == "cpu" else device.device_kind
    )
    return f"JAX {jax.__version__}, Python {platform.python_version()}, {kind}"


def memory(field="VmHWM"):
    """Megabytes from the kernel's account of this process, on Linux."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(rf"{field}:\s*(\d+)", status.read_text())
    return int(found[1]) / 1e3 if found else math.nan


def _reset_peak():
    if Path("/proc/self/clear_refs").exists():
        Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")


def timed(contender, brief):
    began = time.perf_counter()
    evaluations, best = contender(brief)
    best = np.asarray(best)
    return time.perf_counter() - began, int(evaluations), float(np.median(best))


def process(module):
    """A function that runs `module` in a new process. Its calls share a compilation cache."""
    cache = tempfile.TemporaryDirectory()

    def launch(*args):
        env = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": cache.name,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        line = [sys.executable, "-m", module, *map(str, args)]
        return subprocess.run(line, env=env, check=True, capture_output=True, text=True).stdout

    return launch


def race(contenders, repeats=5, brief=True, seconds_each=math.inf):
    """A first call of each, then interleaved repeats until a contender has had `seconds_each`."""
    timings = {}
    for name, contender in contenders.items():
        before = _reset_peak()
        seconds, _, quality = timed(contender, False)
        timings[name] = Timing(seconds, memory() - before, quality)
    spent = dict.fromkeys(contenders, 0.0)
    for _ in range(repeats):
        for name, contender in contenders.items():
            if spent[name] < seconds_each:
                seconds, evaluations, _ = timed(contender, brief)
                timings[name].rates.append(evaluations / seconds)
                spent[name] += seconds
    return timings


def lead(timings, peer=""):
    """Our warm rate over that of the fastest peer whose name starts with `peer`."""
    rates = [t.rate for name, t in timings.items() if name != OURS and name.startswith(peer)]
    return timings[OURS].rate / max(rates, default=math.nan)


def show(title, timings):
    print(f"\n{title}\n{'':20}  M evals/s  our lead  first call  peak MB   median f")
    for name, t in timings.items():
        figures = f"{t.rate / 1e6:11.4g}{timings[OURS].rate / t.rate:9.1f}x{t.first_call:11.2f}s"
        print(f"{name:20}{figures}{t.megabytes:9.0f}{t.quality:11.4g}", flush=True)
