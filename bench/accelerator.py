"""The side-by-side loop on an accelerator: its lead, where it pays, and what limits it.

    python -m bench.accelerator [algorithms] [placement] [stopping] [floors] [tuning]

With EVOJAX_CORE_WIDE=1 it runs on a CPU, as a rehearsal. Only `stopping` means anything there.
"""

import argparse
import contextlib
import dataclasses
import os
import signal
import threading
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec
from bench import ours, peers
from bench.de import WORKLOADS
from bench.matrix import NEAREST, algorithm_for
from bench.objectives import rosenbrock
from bench.timing import machine, race
from bench.workload import CR, ON_CPU, F, Workload
from evojax_core.core import ranking
from evojax_core.engines import compiler, loops, programs, wide
from evojax_core.tracing.memo import Memo

DEVICES = "cpu", jax.default_backend()
SWEPT = {
    "DE": ("F", 0.4, 0.6),
    "ES": ("sigma_mutation.tau_global", 0.1, 0.4),
    "GA": ("crossover_rate", 0.8, 1.0),
    **dict.fromkeys(["CMAES", "SepCMAES", "OpenES", "PGPE", "SNES"], ("sigma", 1.0, 3.0)),
}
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


def algorithms():
    """Each algorithm's sweep, as plain runs and as a grid of 25 runs a cell, beside evosax's."""
    for work in (WORKLOADS["grid-cheap"], WORKLOADS["grid-wide"]):
        print(f"\n{work}\nM evals/s       runs      grid    evosax  median f  evosax's")
        for name, (setting, *ends) in SWEPT.items():
            algorithm = algorithm_for(name, work.members)
            grid = {setting: np.linspace(*ends, work.runs // 25)}
            field = {"runs": ours.sweep(work, algorithm), "grid": ours.sweep(work, algorithm, grid)}
            field |= peers.evosax(work, NEAREST[name], "one program")
            timings = list(race(field, 5, seconds_each=0.5).values())
            figures = [t.rate / 1e6 for t in timings] + [t.quality for t in timings[::2]]
            print(f"{name:10}", *(f"{figure:9.4g}" for figure in figures), flush=True)


def placement():
    """The same job on each device, and where it goes by default."""
    print("\nruns x members x D      CPU ms   card ms  default")
    for size in [(1, 50, 10), (1, 1000, 20), (1, 1000, 200), (25, 50, 10), (400, 50, 10)]:
        work = Workload(rosenbrock, *size, generations=1000)
        problem, de = ec.Problem(work.fn, ec.Box(*work.bounds, work.dim)), ec.DE(work.members)

        def call(device, problem=problem, de=de, work=work):
            options = {"runs": work.runs, "max_generations": work.generations}
            return ec.sweep(problem, de, dtype="float32", device=device, **options)

        cpu, card = (1e3 / rate(lambda _, on=on: (1, call(on)["fun"])) for on in DEVICES)
        print(f"{size!s:20}{cpu:10.1f}{card:10.1f}  {call(None).attrs['device']}", flush=True)


def stopping():
    """How long after `max_time` or Ctrl-C a call returns, for quick and for slow generations."""
    print("\nTurns in the objective  a generation  past max_time  past Ctrl-C, in a sweep")
    for turns in (0, 30, 30_000):

        def objective(x, turns=turns):
            return rosenbrock(jax.lax.fori_loop(0, turns, lambda _, y: jnp.cos(y) + x, x))

        problem = ec.Problem(objective, ec.Box(-5, 10, 10))
        options = {"algorithm": ec.DE(50), "device": DEVICES[1], "dtype": "float32"}
        ec.sweep(problem, runs=16, max_generations=1, **options)
        ec.minimize(problem, max_generations=1, **options)
        options["max_generations"], began = 10**9, time.perf_counter()
        fit = ec.minimize(problem, max_time=1, **options)
        late, began = time.perf_counter() - began - 1, time.perf_counter()
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with contextlib.suppress(KeyboardInterrupt):
            ec.sweep(problem, runs=16, **options)
        figures = (1 + late) / (fit.nit + 1), late, time.perf_counter() - began - 1
        print(f"{turns:22}", *(f"{1e3 * seconds:11.3g} ms" for seconds in figures), flush=True)


def floors():
    """What a generation of DE takes, beside the least that its bytes and its kernels need."""
    bandwidth, launches = device_rates()
    print(f"\n{bandwidth / 1e9:.0f} GB/s, and {1e6 / launches:.2g} us for a kernel")
    for name, work in WORKLOADS.items():
        evaluations = work.runs * work.members
        seconds = evaluations / rate(on_card(work, ec.DE(work.members, F, CR)))
        traffic = PASSES * evaluations * work.dim * np.dtype(work.dtype).itemsize / bandwidth
        print(
            f"{name}: a generation takes {seconds * 1e6:.0f} us; its memory traffic needs "
            f"{traffic * 1e6:.0f} us, and its launches {KERNELS / launches * 1e6:.0f} us"
        )


def on_card(work, algorithm):
    """A sweep that stays off the CPU, however small it is."""
    sweep = ours.sweep(work, algorithm)

    def call(brief):
        with jax.default_device(DEVICES[1]):
            return sweep(brief)

    return call


def vary(what, target, attribute, values, work, algorithm):
    rates = []
    for value in values:
        jax.clear_caches()
        with (
            mock.patch.object(target, attribute, value),
            mock.patch.object(programs, "cache", Memo(1)),
        ):
            rates.append(f"{value}: {rate(on_card(work, algorithm)) / 1e6:.3g}")
    print(f"{what}, M evals/s:", ", ".join(rates))


def tuning():
    """Other values of the engine's constants."""
    grid, small, de = WORKLOADS["grid-cheap"], WORKLOADS["characterize"], ec.DE(50, F, CR)
    vary("Runs in a tile", wide, "_TILE_RUNS", [2**8, 2**11, 2**14], grid, de)
    vary("Steps for a stop test", loops, "BLOCK", [1, 32, 128], small, de)
    vary("Steps unrolled", loops, "_UNROLLED", [1, 2, 4], grid, de)
    vary("Compiler options", compiler, "_ACCELERATOR_HINTS", [{}, LOOPS_IN_GRAPHS], small, de)
    for members in (50, 500):
        work = dataclasses.replace(grid, members=members, runs=grid.runs // 10)
        limit = ranking, "_ALL_PAIRS_LIMIT", [0, members]
        vary(f"Ranking {members} by pairs up to", *limit, work, ec.SepCMAES(members))


def main():
    parts = {part.__name__: part for part in (algorithms, placement, stopping, floors, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    print(machine())
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
