"""The peers, each in its best form. Every function gives contenders by name."""

import json
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from bench import loops
from bench.objectives import penalised
from bench.timing import process
from bench.workload import CR, ON_CPU, F
from evojax_core.engines.devices import cores


def _objective(work):
    return penalised(work.fn) if work.constraints else work.fn


def evosax_strategy(name, members, solution):
    from evosax import algorithms

    strategy = getattr(algorithms, name)(members, solution)
    params = strategy.default_params
    if name == "DifferentialEvolution":
        params = params.replace(elitism=False, differential_weight=F, crossover_rate=CR)
    if name == "SimpleGA":
        params = params.replace(crossover_rate=0.5)
    return strategy, params


def evosax_search(work, name, on_host=False):
    with work.precision():
        strategy, params = evosax_strategy(name, work.members, jnp.zeros(work.dim))

    @jax.jit
    def evaluate(x):
        x = jnp.clip(x, *work.bounds)
        return x, jax.vmap(_objective(work))(x)

    def evaluate_in_numpy(x):
        x = np.clip(np.asarray(x), *work.bounds)
        return x, work.fn(x.T, np)

    @jax.jit
    def begin(key):
        x = jax.random.uniform(key, (work.members, work.dim), float, *work.bounds)
        if name in ("DifferentialEvolution", "SimpleGA", "SAMR_GA"):
            return strategy.init(key, *evaluate(x), params)
        return strategy.init(key, x[0], params)

    def step(key, state):
        x, state = strategy.ask(key, state, params)
        x, values = (evaluate_in_numpy if on_host else evaluate)(x)
        return strategy.tell(key, x, values, state, params)[0], x, values

    return loops.Search(begin, step, lambda state: state.best_fitness)


def evosax(work, name, *forms):
    """As "one program", as that split over "threads", "eager", on the "host", or as a "script"."""
    threads = min(work.runs, cores()) if ON_CPU else 1
    makers = {
        "one program": lambda: loops.compiled(work, evosax_search(work, name)),
        "threads": lambda: loops.compiled(work, evosax_search(work, name), threads),
        "eager": lambda: loops.eager(work, evosax_search(work, name)),
        "host": lambda: loops.eager(work, evosax_search(work, name, on_host=True)),
        "script": lambda: _script(work, name),
    }
    forms = forms or ["one program", "threads"][:threads]
    return {f"evosax, {form}": makers[form]() for form in forms}


def _script(work, name):
    launch, spec = process("bench.script"), json.dumps(vars(work) | {"fn": work.fn.__name__})
    return lambda brief: json.loads(launch(name, spec))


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
        state = jnp.where(wins[:, None], trial, x), jnp.where(wins, scores, fitness)
        return state, trial, scores

    search = loops.Search(begin, step, lambda state: state[1].min())
    return {"plain JAX": loops.compiled(work, search)}


def evox(work):
    """EvoX's DE, whose donors may repeat, under `torch.compile` over `vmap`."""
    import evox
    import torch

    device, dtype = "cpu" if ON_CPU else "cuda", getattr(torch, work.dtype)
    torch.set_default_dtype(dtype)
    torch.compiler.reset()

    class Problem(evox.core.Problem):
        def evaluate(self, x):
            return work.fn(x.T, torch)

    low, high = (torch.full((work.dim,), float(end), device=device) for end in work.bounds)
    de = evox.algorithms.DE(work.members, low, high, "rand", 1, F, CR, device=device)
    workflow = evox.workflows.StdWorkflow(de, Problem(), device=device)
    step = evox.compile(evox.vmap(evox.use_state(workflow.step), randomness="different"))
    blank = {key: x.expand(work.runs, *x.shape) for key, x in workflow.state_dict().items()}

    @torch.no_grad()
    def call(brief):
        state = {key: x.contiguous() for key, x in blank.items()}
        state["algorithm.pop"] = low + (high - low) * torch.rand_like(state["algorithm.pop"])
        for _ in range(work.length(brief)):
            state = step(state)
        best = state["algorithm.fit"].amin(dim=1).cpu()
        return work.runs * work.members * work.length(brief), best

    return {"evox": call}


def pygmo(work):
    """pagmo's C++ DE on its C++ functions, on every core, in float64."""
    import pygmo as pg

    problem = pg.problem(getattr(pg, work.fn.__name__)(work.dim))
    algorithm = pg.de(work.generations, F, CR, variant=7, ftol=0, xtol=0)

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
            lambda x: _objective(work)(x, np),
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


def minionpy(work, name):
    """One run of one of its C++ DEs on a vectorised NumPy objective, in float64."""
    import matplotlib.pyplot  # noqa: F401  (other peers need it, and it fails after minionpy)
    import minionpy

    def evaluate(points):
        return _objective(work)(np.transpose(points), np).tolist()

    def call(brief):
        options = {"population_size": work.members, "x_tol": -1.0}
        found = getattr(minionpy, name)(
            evaluate, [work.bounds] * work.dim, maxevals=work.evaluations, seed=0, options=options
        ).optimize()
        return found.nfev, found.fun

    return {"minionpy": call}


def genoxide(work, name, on_host=False):
    """Its Rust algorithm on every core, in float64, if it has one by that name.

    The objective is its own Rust copy where it can be, and else the vectorised NumPy one.
    """
    import genoxide as gx

    n, fixed = work.members, {"f": F, "cr": CR}
    de = {"population_size": n, "restarts": "never"}
    ga = {"select": gx.Tournament(2), "crossover": gx.UniformCrossover(), "population_size": n}
    kinds = {
        "DE": (gx.De, de | {"strategy": "rand1", "control": fixed}),
        "JADE": (gx.De, de | {"strategy": {"p": 0.1, "archive": 1.0}, "control": {"c": 0.1}}),
        "SHADE": (gx.De, de),
        "LSHADE": (gx.De, de | {"l_shade": work.evaluations}),
        "ES": (gx.Es, {"parents": n, "offspring": n, "step_sizes": "one", "rho": 1}),
        "GA": (gx.Ga, ga | {"mutation": gx.GaussianMutation(0.1, rate=1 / work.dim)}),
        "CMAES": (gx.Cmaes, {"population_size": n}),
        "SepCMAES": (gx.Cmaes, {"population_size": n, "covariance": "diagonal"}),
        "IPOP": (gx.Cmaes, {"population_size": n, "restarts": "ipop"}),
        "BIPOP": (gx.Cmaes, {"population_size": n, "restarts": "bipop"}),
        "OpenES": (gx.OpenEs, {"population_size": n}),
        "Bayesian": (gx.Bo, {}),
    }
    if name not in kinds:
        return {}
    (kind, settings), pool = kinds[name], ThreadPoolExecutor(cores())
    own = getattr(gx.problems, work.fn.__name__.title())(work.dim)
    is_own = not (on_host or work.constraints)

    def one_run(seed):
        genome = own.genome if is_own else gx.Real(work.bounds, work.dim)
        fitness = own if is_own else lambda rows: _objective(work)(rows.T, np)
        search = kind(genome, objective="minimize", seed=seed, **settings)
        return search.run(fitness, evaluations=work.evaluations, batch=not is_own)

    def call(brief):
        found = list((pool.map if work.runs > 1 else map)(one_run, range(work.runs)))
        return sum(each.evaluations for each in found), [each.best_fitness for each in found]

    return {"genoxide": call}


def pycma(work, **restarts):
    """One run of pycma on a vectorised NumPy objective, in float64."""
    import cma

    low, high = work.bounds
    options = {"maxfevals": work.evaluations, "popsize": work.members, "seed": 1, "verbose": -9}

    def call(brief):
        values = []

        def evaluate(points):
            values.extend(_objective(work)(np.clip(np.transpose(points), low, high), np))
            return values[-len(points) :]

        def start():
            return np.random.default_rng(len(values)).uniform(low, high, work.dim)

        sigma = (high - low) / 5
        cma.fmin2(None, start, sigma, options, restarts=9, parallel_objective=evaluate, **restarts)
        return len(values), min(values)

    return {"pycma": call}
