"""What limits the side-by-side loop on an accelerator, and what other settings of it would give.

    python -m bench.accelerator

With EVOJAX_CORE_WIDE=1 it runs on a CPU, as a rehearsal whose figures mean nothing.
"""

import dataclasses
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
from evojax_core.engines import compiler, loops, programs, wide
from evojax_core.tracing.memo import Memo

# A generation reads the population, writes the trials, reads them, reads both and writes one.
PASSES, KERNELS = 6, 7  # see bench.gpu_counts
# By default XLA leaves loops out of its CUDA graphs, so the host reads each loop's test.
LOOPS_IN_GRAPHS = {"xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE"}


def rate(contender):
    return race({"": contender}, 3, brief=False)[""].rate


def device_rates():
    """Bytes a second through memory, and kernels a second in a loop."""
    large, turns = jnp.zeros(2**24 if ON_CPU else 2**28, jnp.float32), 10_000
    add = jax.jit(lambda x: x + 1)
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, turns, lambda _, x: x[::-1] + 1, x))
    bandwidth = rate(lambda brief: (2 * large.nbytes, add(large)[0]))
    return bandwidth, rate(lambda brief: (2 * turns, loop(large[:8])))  # with the counter's kernel


def floors(name, work, bandwidth, launches):
    evaluations = work.runs * work.members
    seconds = evaluations / rate(ours.sweep(work, ec.DE(work.members, F, CR)))
    traffic = PASSES * evaluations * work.dim * np.dtype(work.dtype).itemsize / bandwidth
    print(
        f"{name}: a generation takes {seconds * 1e6:.0f} us; its memory traffic needs "
        f"{traffic * 1e6:.0f} us, and its launches {KERNELS / launches * 1e6:.0f} us"
    )


def vary(what, target, attribute, values, work, algorithm):
    rates = []
    for value in values:
        jax.clear_caches()
        with (
            mock.patch.object(target, attribute, value),
            mock.patch.object(programs, "cache", Memo(1)),
        ):
            rates.append(f"{value}: {rate(ours.sweep(work, algorithm)) / 1e6:.3g}")
    print(f"{what}, M evals/s:", ", ".join(rates))


def main():
    print(machine())
    shrink = 10 if ON_CPU else 1
    works = {
        name: dataclasses.replace(work, generations=work.generations // shrink)
        for name, work in WORKLOADS.items()
    }
    bandwidth, launches = device_rates()
    print(f"{bandwidth / 1e9:.0f} GB/s, and {1e6 / launches:.2g} us for a kernel")
    grid, small, de = works["grid-cheap"], works["characterize"], ec.DE(50, F, CR)
    # The small workloads would otherwise be sent to the CPU.
    with jax.default_device(jax.default_backend()):
        for name, work in works.items():
            floors(name, work, bandwidth, launches)
        vary("Runs in a tile", wide, "_TILE_RUNS", [2**8, 2**11, 2**14], grid, de)
        vary("Steps for a stop test", loops, "BLOCK", [1, 32, 128], small, de)
        vary("Steps unrolled", loops, "_UNROLLED", [1, 2, 4], grid, de)
        vary("Compiler options", compiler, "_ACCELERATOR_HINTS", [{}, LOOPS_IN_GRAPHS], small, de)
        for members in (50, 500):
            work = dataclasses.replace(grid, members=members, runs=grid.runs // 10)
            limit = ranking, "_ALL_PAIRS_LIMIT", [0, members]
            vary(f"Ranking {members} by pairs up to", *limit, work, ec.SepCMAES(members))


if __name__ == "__main__":
    main()
