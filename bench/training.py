"""ask + tell inside a jitted training step, beside evosax; and the gradient estimate's memory.

python -m bench.training
"""

import argparse
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import optax

import evojax_core as ec
from bench.peers import evosax_strategy
from bench.timing import OURS, machine, memory, race, show

PAIRS = {"OpenES": "Open_ES", "PGPE": "PGPE", "SNES": "SNES", "ARS": "ARS", "CRFMNES": "CR_FM_NES"}
MEMBERS = 128


def parameters(n):
    return {"weights": jnp.ones((n // 100 - 1, 100)), "bias": jnp.ones(100)}


def loss(params):
    """Cheap, but it reads every parameter, so that no candidate can be optimised away."""
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params))


def looped(step, state, best, steps):
    step = jax.jit(step)

    def call(brief):
        latest = state
        for _ in range(steps):
            latest = step(latest)
        return steps * MEMBERS, best(latest)

    return call


def ours(name, params, steps):
    # The optimisers and first step sizes are evosax's defaults.
    optimizer = {"optimizer": optax.adam if name == "ARS" else optax.sgd, "learning_rate": 1e-3}
    options = {} if name in ("SNES", "CRFMNES") else optimizer
    algorithm = getattr(ec, name)(pop_size=MEMBERS, sigma=1.0, **options)

    def step(state):
        x, state = algorithm.ask(state)
        return algorithm.tell(state, jax.vmap(loss)(x))

    state = algorithm.init(jax.random.key(0), ec.Unbounded(params))
    return looped(step, state, lambda state: state.best_f, steps)


def theirs(name, params, steps):
    strategy, settings = evosax_strategy(name, MEMBERS, params)

    def step(carry):
        key, own = jax.random.split(carry[0])
        x, state = strategy.ask(own, carry[1], settings)
        return key, strategy.tell(own, x, jax.vmap(loss)(x), state, settings)[0]

    key = jax.random.key(0)
    state = key, strategy.init(key, params, settings)
    return looped(step, state, lambda carry: carry[1].best_fitness, steps)


def gradient_memory():
    began = time.perf_counter()
    estimate = jax.jit(ec.es_value_and_grad(loss, pop_size=4096))
    jax.block_until_ready(estimate(parameters(10**6), key=jax.random.key(0)))
    seconds = time.perf_counter() - began
    print(f"\n1e6 parameters x 4,096 members: {seconds:.1f} s, process peak {memory():.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[1e3, 1e5, 1e6])
    parser.add_argument("--algorithms", nargs="*", choices=PAIRS, default=list(PAIRS))
    args = parser.parse_args()
    print(machine())
    for size in map(int, args.sizes):
        params, steps = parameters(size), max(min(300_000 // size, 300), 1)
        for name in args.algorithms:
            field = {OURS: ours(name, params, steps), "evosax": theirs(PAIRS[name], params, steps)}
            show(f"{name}: {size:,} parameters x {MEMBERS} members", race(field))
    # In a process of its own, so that the peak is its own.
    code = "from bench.training import gradient_memory; gradient_memory()"
    subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    main()
