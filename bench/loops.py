"""The loops that a user writes around an ask/tell library in JAX, whichever it is."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from bench.workload import STOP_RULES


@dataclasses.dataclass(frozen=True)
class Search:
    begin: Callable  # (key) -> state
    step: Callable  # (key, state) -> state, candidates, values
    best: Callable  # (state) -> value


def eager(work, search):
    """One run in a Python loop."""
    keys = list(jax.random.split(jax.random.key(0), work.generations))

    def call(brief):
        with work.precision():
            state = search.begin(keys[0])
            for key in keys:
                state = search.step(key, state)[0]
            return work.members * len(keys), search.best(state)

    return call


def compiled(work, search, threads=1):
    """Runs under jit, a loop and vmap, split over `threads`."""

    def one_run(key, generations):
        def going(carry):
            return (carry["generation"] < generations) & ~carry["stopped"]

        def body(carry):
            generation, before = carry["generation"], search.best(carry["state"])
            state, x, values = search.step(jax.random.fold_in(key, generation), carry["state"])
            best, carry = search.best(state), carry | {"state": state, "generation": generation + 1}
            if work.history:
                entry = jnp.stack([best, values.mean(), values.std(), x.std(axis=0).mean()])
                carry["log"] = carry["log"].at[generation].set(entry)
            if work.stop_rules:
                carry["stalled"] = jnp.where(best < before, 0, carry["stalled"] + 1)
                carry["stopped"] = (
                    (best <= STOP_RULES["target"])
                    | (carry["stalled"] >= STOP_RULES["stall"])
                    | (jnp.ptp(x, axis=0).max() <= 10 * jnp.finfo(x.dtype).eps)
                )
            return carry

        log = jnp.zeros((work.generations * work.history, 4))
        carry = {"generation": 0, "stalled": 0, "stopped": False, "log": log}
        carry = jax.lax.while_loop(going, body, carry | {"state": search.begin(key)})
        return search.best(carry["state"]), carry["generation"], carry["log"]

    def some_runs(keys, generations):
        if len(keys) == 1:  # vmap would turn branches into selects
            return jax.tree.map(lambda leaf: leaf[None], one_run(keys[0], generations))
        return jax.vmap(one_run, (0, None))(keys, generations)

    program = jax.jit(some_runs)
    shares = list(jax.random.split(jax.random.key(0), (threads, -(-work.runs // threads))))
    pool = ThreadPoolExecutor(threads)

    def call(brief):
        def share(keys):
            with work.precision():
                return jax.device_get(program(keys, work.length(brief)))

        done = (pool.map if threads > 1 else map)(share, shares)
        found, generations, _ = map(np.concatenate, zip(*done))
        return work.members * generations.sum(), found

    return call
