"""What one generation takes when it is compiled for an H100, beside evosax. No GPU is needed.

    make gpu-counts

These are counts from XLA's optimised program, and not timings. The bytes overstate a kernel that
touches only part of an array, and ignore the cache.
"""

import argparse

from bench import h100  # isort: skip

import jax

import evojax_core as ec
from bench import peers
from bench.fronts import ALGORITHMS as FOR_FRONTS
from bench.matrix import NEAREST, RESTARTS
from bench.objectives import rosenbrock
from bench.workload import Workload
from evojax_core.engines.wide import WideEngine
from evojax_core.running.request import Request

GENERATIONS, RUNS_IN_A_CELL = 200, 25
HEADER = f"{'':34} kernels bytes/eval      /D   waits"
SIZES = ["10000x50x10", "2500x100x30"]


def algorithm_for(name, work):
    if name in RESTARTS:
        return getattr(ec, name)()
    # As in the matrix, ES is set like its peer.
    like_peer = {"step_sizes": "one", "crossover": "none", "sigma_crossover": "none"}
    return getattr(ec, name)(work.members, **like_peer if name == "ES" else {})


def sweep(work, algorithm, cells=1, problem=None, **budget):
    problem = problem or ec.Problem(work.fn, ec.Box(*work.bounds, work.dim))
    request = Request.of(problem, budget, None, work.dtype, work.history)
    algorithm = request.adapted(algorithm)
    job = request.job(algorithm)
    engine = WideEngine(job, algorithm, work.runs, work.runs // cells, is_watched=False)
    function, shapes = engine.advancing(engine.layout.shape(engine.capacity))
    with work.precision():
        return h100.compiled(function, *shapes), engine.block, engine.capacity


def _vmapped(work, one_run, generations):
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), work.runs))
    with work.precision():
        return h100.compiled(jax.jit(jax.vmap(one_run)), keys), generations, work.runs


def run(work, algorithm, **budget):
    def one_run(key):
        return ec.run(ec.Problem(work.fn, ec.Box(*work.bounds, work.dim)), algorithm, key, **budget)

    return _vmapped(work, one_run, GENERATIONS + 1 if list(budget) == ["max_generations"] else 32)


def evosax(work, name):
    search = peers.evosax_search(work, name)

    def one_run(key):
        def step(generation, state):
            return search.step(jax.random.fold_in(key, generation), state)[0]

        state = jax.lax.fori_loop(0, GENERATIONS, step, search.begin(key))
        return state.best_solution, state.best_fitness

    return _vmapped(work, one_run, GENERATIONS)


def show(label, program, rows, dim):
    text, generations, runs = program
    counts = h100.per_generation(text, generations)
    traffic = counts.bytes / (runs * rows)
    figures = f"{counts.kernels:8.1f}{traffic:10,.0f}{traffic / dim:9.1f}{counts.waits:8.3f}"
    print(f"{label:34}{figures}", flush=True)


def fronts(dtype):
    """Their inner loops turn once for each front, and for each round of SMS-EMOA's thinning."""
    print(f"\nJAX {jax.__version__}: 1,000 runs of 100 members\n{HEADER}")
    for problem in map(ec.problems.get, ("zdt1", "dtlz2")):
        work = Workload(rosenbrock, 1000, 100, problem.dim, GENERATIONS, dtype)
        for name in FOR_FRONTS:
            program = sweep(work, getattr(ec, name)(), 1, problem, max_generations=GENERATIONS)
            show(f"{name} on {problem.name}", program, work.members, work.dim)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=[*NEAREST, *RESTARTS])
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="RUNSxMEMBERSxD")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--no-evosax", action="store_true")
    parser.add_argument("--only-fronts", action="store_true")
    args = parser.parse_args()
    fronts(args.dtype)
    if args.only_fronts:
        return
    for size in args.sizes:
        work = Workload(rosenbrock, *map(int, size.split("x")), GENERATIONS, args.dtype)
        print(f"\nJAX {jax.__version__}: {work}\n{HEADER}")
        for name in args.algorithms:
            algorithm, fixed = algorithm_for(name, work), {"max_generations": GENERATIONS}
            rows = algorithm.suited_to(ec.Box(0, 1, work.dim)).rows
            show(f"{name}, sweep", sweep(work, algorithm, **fixed), rows, work.dim)
            grid = sweep(work, algorithm, work.runs // RUNS_IN_A_CELL, **fixed)
            show("  as a grid", grid, rows, work.dim)
            if name == "DE":
                show("  until converged", sweep(work, algorithm), rows, work.dim)
                show("  vmap(run)", run(work, algorithm, **fixed), rows, work.dim)
                show("  vmap(run), target", run(work, algorithm, **fixed, target=0), rows, work.dim)
            # The adaptive DEs have no namesake there.
            if not args.no_evosax and name in NEAREST.keys() - {"JADE", "SHADE", "LSHADE"}:
                show(f"  evosax's {NEAREST[name]}", evosax(work, NEAREST[name]), rows, work.dim)


if __name__ == "__main__":
    main()
