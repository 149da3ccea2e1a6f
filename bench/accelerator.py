"""What limits the side-by-side loop on an accelerator, and what other settings of it would give.

    python -m bench.accelerator

On a CPU this only rehearses: it forces the same loop, whose figures mean nothing there.
"""

import dataclasses
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec
from bench import ours
from bench.de import WORKLOADS
from bench.timing import machine, race
from bench.workload import CR, ON_CPU, F
from evojax_core.core import ranking
from evojax_core.engines import compiled, devices

# A generation reads the population, writes the trials, reads them, reads both and writes one.
PASSES = 6


def rate(contender):
    return race({"": contender}, 3, brief=False)[""].rate


def device_rates():
    """Bytes a second through memory, and kernels a second in a loop."""
    large, turns = jnp.zeros(2**24 if ON_CPU else 2**28, jnp.float32), 10_000
    add = jax.jit(lambda x: x + 1)
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, turns, lambda _, x: x[::-1] + 1, x))
    bandwidth = rate(lambda brief: (2 * large.nbytes, add(large)[0]))
    return bandwidth, rate(lambda brief: (2 * turns, loop(large[:8])))  # with the counter's kernel


def kernels_in_a_step(executable):
    """In the largest loop body that has no loop of its own."""
    text = executable.as_text()
    bodies = set(re.findall(r"body=(%[\w.-]+)", text))
    inner = [c for c in text.split("\n\n") if c.split(" ")[0] in bodies and " while(" not in c]
    launch = r" (?:fusion|custom-call|copy|sort)\("
    return max((len(re.findall(launch, body)) for body in inner), default=0)


def floors(name, work, bandwidth, launches):
    made = []

    def compile_for(*arguments, real=devices.compile_for):
        made.append(real(*arguments))
        return made[-1]

    with mock.patch.object(devices, "compile_for", compile_for):
        evaluations = work.runs * work.members
        seconds = evaluations / rate(ours.sweep(work, ec.DE(work.members, F, CR)))
    kernels = kernels_in_a_step(made[-1])
    traffic = PASSES * evaluations * work.dim * np.dtype(work.dtype).itemsize / bandwidth
    print(
        f"{name}: a generation takes {seconds * 1e6:.0f} us; its memory traffic needs "
        f"{traffic * 1e6:.0f} us, and its {kernels} launches {kernels / launches * 1e6:.0f} us"
    )


def vary(what, target, attribute, values, work, algorithm):
    rates = {}
    for value in values:
        jax.clear_caches()
        compiled._cached_program.cache_clear()
        with mock.patch.object(target, attribute, value):
            rates[value] = rate(ours.sweep(work, algorithm))
    print(f"{what}, M evals/s:", ", ".join(f"{v}: {r / 1e6:.3g}" for v, r in rates.items()))


def idle_share(work):
    """Of the work in a tile, how much goes to runs that have reached a target."""
    problem = ec.problems.get("sphere", work.dim)
    grid = {"F": [0.4, 0.5, 0.7, 0.9], "CR": [0.1, 0.5, 0.9]}
    nit = ec.sweep(problem, ec.DE(work.members), grid, target=1e-6, dtype="float32")["nit"]
    print(f"Compacting finished runs could save {1 - nit.mean() / nit.max():.0%} of an F x CR grid")


def main():
    print(machine())
    shrink = 10 if ON_CPU else 1
    works = {
        name: dataclasses.replace(work, generations=work.generations // shrink)
        for name, work in WORKLOADS.items()
    }
    bandwidth, launches = device_rates()
    print(f"{bandwidth / 1e9:.0f} GB/s, and {1e6 / launches:.2g} us for a kernel")
    for name, work in works.items():
        floors(name, work, bandwidth, launches)
    grid, de = works["grid-cheap"], ec.DE(50, F, CR)
    vary("Runs in a tile", compiled, "_WIDE_TILE_RUNS", [2**8, 2**11, 2**14], grid, de)
    vary("Steps for a stop test", compiled, "_WIDE_BLOCK", [1, 8, 32], works["characterize"], de)
    for members in (50, 500):
        work = dataclasses.replace(grid, members=members, runs=grid.runs // 10)
        limit = ranking, "_ALL_PAIRS_LIMIT", [0, members]
        vary(f"Ranking {members} by pairs up to", *limit, work, ec.SepCMAES(members))
    idle_share(grid)


if __name__ == "__main__":
    with mock.patch.object(compiled, "side_by_side", lambda device: True):
        main()
