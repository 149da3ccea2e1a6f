"""This library through each interface that users call."""

import json
import math
import tempfile
from pathlib import Path

import jax
import numpy as np

import evojax_core as ec
from bench import loops, objectives
from bench.timing import process
from bench.workload import STOP_RULES
from evojax_core.core.settings import describe


def _problem(work):
    constraints = objectives.half_space if work.constraints else None
    return ec.Problem(work.fn, ec.Box(*work.bounds, dim=work.dim), constraints=constraints)


def _budgets(work):
    rules = STOP_RULES if work.stop_rules else {"until_converged": False}
    return {"max_evals": work.evaluations} | rules


def _search(work, algorithm):
    space, evaluate = _problem(work).space, jax.jit(jax.vmap(work.fn))
    if work.constraints:
        evaluate = jax.jit(jax.vmap(lambda x: (work.fn(x), objectives.half_space(x))))

    def begin(key):
        return algorithm.init(key, space, max_evals=work.evaluations)

    def step(key, state):
        x, state = algorithm.ask(state)
        results = evaluate(x) if work.constraints else (evaluate(x),)
        return algorithm.tell(state, *results), x, results[0]

    return loops.Search(begin, step, lambda state: state.best_f)


def eager(work, algorithm):
    return loops.eager(work, _search(work, algorithm))


def scan(work, algorithm):
    return loops.compiled(work, _search(work, algorithm))


def run(work, algorithm):
    def one_run(key):
        return ec.run(_problem(work), algorithm, key, **_budgets(work))

    keys = jax.random.split(jax.random.key(0), work.runs) if work.runs > 1 else jax.random.key(0)
    program = jax.jit(jax.vmap(one_run) if work.runs > 1 else one_run)

    def call(brief):
        with work.precision():
            outcome = program(keys)
        return np.sum(np.asarray(outcome.nfev)), outcome.fun

    return call


def minimize(work, algorithm, problem=None):
    problem = problem or _problem(work)
    options = {"dtype": work.dtype, "history": work.history} | _budgets(work)

    def call(brief):
        fit = ec.minimize(problem, algorithm=algorithm, **options)
        return fit.nfev, fit.fun

    return call


def host(work, algorithm):
    """`minimize` of a vectorised NumPy function."""
    fn = ec.host(lambda rows: work.fn(rows.T, np), vectorized=True)
    return minimize(work, algorithm, ec.Problem(fn, _problem(work).space))


def sweep(work, algorithm, grid=None):
    """With a `grid`, the work's runs are divided among its cells."""
    problem, runs = _problem(work), work.runs // math.prod(map(len, (grid or {}).values()))
    options = {"runs": runs, "dtype": work.dtype, "history": work.history} | _budgets(work)

    def call(brief):
        results = ec.sweep(problem, algorithm, grid, **options)
        return results["nfev"].values.sum(), results["fun"].values

    return call


def _toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    entries = (f"{key} = {_toml(item)}" for key, item in value.items() if item is not None)
    return f"{{ {', '.join(entries)} }}"


def command(work, algorithm):
    """A whole process, with its imports, its stored results and its report."""
    config = {
        "runs": work.runs,
        "dtype": work.dtype,
        "history": work.history,
        "algorithm": describe(algorithm),
        "budget": _budgets(work),
        "problem": {
            "function": f"{objectives.__file__}:{work.fn.__name__}",
            "constraints": [f"{objectives.__file__}:half_space"] * work.constraints,
            "lower": work.bounds[0],
            "upper": work.bounds[1],
            "dim": work.dim,
        },
    }
    launch = process("evojax_core")

    def call(brief):
        with tempfile.TemporaryDirectory() as folder:
            path, out = Path(folder, "config.toml"), Path(folder, "out")
            path.write_text("\n".join(f"{key} = {_toml(item)}" for key, item in config.items()))
            launch("run", path, "--out", out)
            results = ec.load_results(out)
        # A process is mostly fixed cost, so both sides count the job, however early it stops.
        return work.runs * work.evaluations, results["fun"].values

    return call
