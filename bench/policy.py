"""The manual's mountain car beside evosax's Open_ES, with the same settings and evaluations.

pip install gymnax; python -m bench.policy
"""

import argparse
import itertools
import re
import time
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from evosax.algorithms import Open_ES

import evojax_core as ec
from bench.timing import machine

MEMBERS, MAX_EVALS, TEST_EPISODES = 32, 5000, 100
GRID = {"sigma": [0.3, 1.0], "learning_rate": [0.03, 0.1], "args.world.gravity": [0.002, 0.0025]}


def manuals_problem():
    page = (Path(__file__).parents[1] / "docs/policy.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    return names["mountain_car"], names["network"]


PROBLEM, NETWORK = manuals_problem()
WEIGHTS, REST = eqx.partition(NETWORK, eqx.is_inexact_array)


def episode(weights, key, seen, gravity):
    world = PROBLEM.args[0].replace(gravity=gravity)
    return PROBLEM.fn(eqx.combine(weights, REST), key, seen, world)


@jax.jit
@jax.vmap
def tested(weights, seen, gravity):
    keys = jax.random.split(jax.random.key(99), TEST_EPISODES)
    return jax.vmap(lambda key: episode(weights, key, seen, gravity)[0])(keys).mean()


def ours(runs, seed):
    options = {"runs": runs, "seed": seed, "max_evals": MAX_EVALS, "progress": False}
    results = ec.sweep(PROBLEM, ec.OpenES(MEMBERS), GRID, **options)
    rows = results["x"].values.reshape(-1, PROBLEM.dim)
    seen = {name: results[f"carry.{name}"].values for name in PROBLEM.carry.initial}
    seen = {name: a.reshape(len(rows), *a.shape[4:]) for name, a in seen.items()}
    return eqx.filter(PROBLEM.space.decode(rows), eqx.is_inexact_array), seen


@jax.jit
@jax.vmap
def evosax_run(key, sigma, rate, gravity):
    """With the same normalisation, and one episode's key for each generation."""
    es = Open_ES(MEMBERS, WEIGHTS, True, optax.adam(rate), lambda _: sigma)

    def generation(held, key):
        (state, seen), keys = held, jax.random.split(key)
        weights, state = es.ask(keys[0], state, es.default_params)
        returns, aux = jax.vmap(lambda own: episode(own, keys[1], seen, gravity))(weights)
        state, _ = es.tell(keys[0], weights, -returns, state, es.default_params)
        return (state, PROBLEM.carry.update(seen, aux)), None

    start = es.init(key, WEIGHTS, es.default_params), PROBLEM.carry.initial
    state, seen = jax.lax.scan(generation, start, jax.random.split(key, MAX_EVALS // MEMBERS))[0]
    return es.get_mean(state), seen


def theirs(runs, seed):
    cells = np.repeat(list(itertools.product(*GRID.values())), runs, axis=0)
    keys = jnp.tile(jax.random.split(jax.random.key(seed), runs), len(cells) // runs)
    return evosax_run(keys, *cells.T)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(machine())
    gravity = np.resize(np.repeat(GRID["args.world.gravity"], args.runs), 8 * args.runs)
    for name, train in {"evojax_core": ours, "evosax": theirs}.items():
        began = time.perf_counter()
        trained = jax.block_until_ready(train(args.runs, args.seed))
        seconds, returns = time.perf_counter() - began, tested(*trained, gravity).reshape(8, -1)
        # The cells share their seeds, so only those are independent.
        error = np.std(returns.mean(axis=0), ddof=1) / args.runs**0.5
        print(f"{name}: {returns.mean():.1f} +- {error:.1f} in {seconds:.1f} s; by cell:")
        print(np.round(np.mean(np.asarray(returns, float), axis=1), 1))


if __name__ == "__main__":
    main()
