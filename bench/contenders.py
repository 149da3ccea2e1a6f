"""This library and its peers, each in its best form, on the same workload."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec
from bench.objectives import BOUNDS
from evojax_core.running.devices import cores

F, CR = 0.5, 0.9
ON_CPU = jax.default_backend() == "cpu"


@dataclasses.dataclass(frozen=True)
class Workload:
    fn: Callable
    runs: int
    members: int
    dim: int
    generations: int
    dtype: str = "float32"

    @property
    def bounds(self):
        return BOUNDS[self.fn]

    @property
    def problem(self):
        return ec.Problem(self.fn, ec.Box(*self.bounds, dim=self.dim))

    def length(self, brief):
        return max(self.generations // 8, min(self.generations, 20)) if brief else self.generations

    def __str__(self):
        sizes = f"{self.runs} runs x {self.members} members x {self.dim}-D x {self.generations}"
        return f"{self.fn.__name__}, {sizes} generations, {self.dtype}"


def ours(work, algorithm, **options):
    def call(brief):
        budget = {"max_generations": work.generations, "dtype": work.dtype} | options
        problem = budget.pop("problem", work.problem)
        results = ec.sweep(problem, algorithm, runs=work.runs, **budget)
        return results["nfev"].values.sum(), results["fun"].values

    return call


def batched(work, begin, step, best, threads=1):
    """A JAX peer under jit, a loop and vmap, with its runs split over `threads`."""

    def one_run(key, generations):
        def body(generation, state):
            return step(jax.random.fold_in(key, generation), state)

        return best(jax.lax.fori_loop(0, generations, body, begin(key)))

    program = jax.jit(jax.vmap(one_run, (0, None)))
    each = -(-work.runs // threads)

    def call(brief):
        def share(seed):
            with jax.enable_x64(work.dtype == "float64"):
                keys = jax.random.split(jax.random.key(seed), each)
                return np.asarray(program(keys, work.length(brief)))

        with ThreadPoolExecutor(threads) as pool:
            found = np.concatenate(list(pool.map(share, range(threads))))
        return len(found) * work.members * (work.length(brief) + 1), found

    return call


def both_ways(name, work, parts):
    """A JAX peer as one program and, on a CPU, also split over the cores."""
    ways = {name: batched(work, *parts)}
    if ON_CPU and min(work.runs, cores()) > 1:
        ways[f"{name}, threads"] = batched(work, *parts, threads=min(work.runs, cores()))
    return ways


def evosax_strategy(name, members, solution):
    from evosax import algorithms

    strategy = getattr(algorithms, name)(members, solution)
    params = strategy.default_params
    if name == "DifferentialEvolution":
        params = params.replace(elitism=False, differential_weight=F, crossover_rate=CR)
    if name == "SimpleGA":
        params = params.replace(crossover_rate=0.5)
    return strategy, params


def evosax_parts(work, name):
    with jax.enable_x64(work.dtype == "float64"):
        strategy, params = evosax_strategy(name, work.members, jnp.zeros(work.dim))
    evaluate = jax.vmap(work.fn)

    def begin(key):
        x = jax.random.uniform(key, (work.members, work.dim), float, *work.bounds)
        if name in ("DifferentialEvolution", "SimpleGA"):
            return strategy.init(key, x, evaluate(x), params)
        return strategy.init(key, x[0], params)

    def step(key, state):
        x, state = strategy.ask(key, state, params)
        x = jnp.clip(x, *work.bounds)
        return strategy.tell(key, x, evaluate(x), state, params)[0]

    return begin, step, lambda state: state.best_fitness


def evosax(work, name):
    return both_ways("evosax", work, evosax_parts(work, name))


def plain_jax(work):
    """DE/rand/1/bin as one would write it by hand, with `jax.random` and O(1) donors."""
    n, dim, evaluate = work.members, work.dim, jax.vmap(work.fn)

    def begin(key):
        x = jax.random.uniform(key, (n, dim), float, *work.bounds)
        return x, evaluate(x)

    def step(key, state):
        (x, fitness), keys = state, jax.random.split(key, 3)
        a, b, c = jax.random.randint(keys[0], (3, n), 0, jnp.array([[n - 1], [n - 2], [n - 3]]))
        b += b >= a
        c += c >= jnp.minimum(a, b)
        c += c >= jnp.maximum(a, b)
        a, b, c = (donor + (donor >= jnp.arange(n)) for donor in (a, b, c))
        always = jax.random.randint(keys[1], (n, 1), 0, dim) == jnp.arange(dim)
        crossed = always | (jax.random.uniform(keys[2], (n, dim)) < CR)
        trial = jnp.where(crossed, jnp.clip(x[a] + F * (x[b] - x[c]), *work.bounds), x)
        scores = evaluate(trial)
        wins = scores <= fitness
        return jnp.where(wins[:, None], trial, x), jnp.where(wins, scores, fitness)

    return {"plain JAX": batched(work, begin, step, lambda state: state[1].min())}


def pygmo(work, adaptive=False):
    """pagmo's C++ DE on its C++ functions, on every core, in float64."""
    import pygmo as pg

    problem = pg.problem(getattr(pg, work.fn.__name__)(work.dim))
    endless = {"gen": work.generations, "variant": 7, "ftol": 0, "xtol": 0}
    algorithm = pg.sade(**endless) if adaptive else pg.de(F=F, CR=CR, **endless)

    def call(brief):
        runs = min(work.runs, max(2 * cores(), work.runs // 16))
        islands = pg.archipelago(
            runs, algo=algorithm, prob=problem, pop_size=work.members, udi=pg.thread_island()
        )
        islands.evolve()
        islands.wait_check()
        evaluations = sum(island.get_population().problem.get_fevals() for island in islands)
        return evaluations, islands.get_champions_f()

    return {"pygmo": call}


def scipy(work):
    """One vectorised run of scipy's DE, on one core, in float64."""
    from scipy.optimize import differential_evolution

    def call(brief):
        found = differential_evolution(
            lambda x: work.fn(x, np),
            [work.bounds] * work.dim,
            strategy="rand1bin",
            mutation=F,
            recombination=CR,
            init=np.random.default_rng(0).uniform(*work.bounds, (work.members, work.dim)),
            maxiter=work.length(brief),
            tol=0,
            polish=False,
            vectorized=True,
            updating="deferred",
            rng=0,
        )
        return work.members * (found.nit + 1), found.fun

    return {"scipy": call}
