"""The memory of a process that solves one new objective after another.

python -m bench.memory
"""

import argparse
import gc

import jax
import jax.numpy as jnp

import evojax_core as ec
from bench.timing import machine, memory

BOX, BUDGET = ec.Box(-5, 5, 3), {"max_generations": 5}


def solve(number, driver):
    """An integer exponent makes each of these a new program."""
    problem = ec.Problem(lambda x: jnp.sum(jnp.cos(x) + (x / 5) ** (2 * number)), BOX)
    if driver == "run":
        ec.run(problem, ec.DE(10), jax.random.key(0), **BUDGET).fun.block_until_ready()
    elif driver == "sweep":
        ec.sweep(problem, ec.DE(10), runs=2, **BUDGET)
    elif driver == "host":  # here it is the operator that is new
        de = ec.DE(10, repair=lambda x, *_: x * (1 - number / 1e6))
        ec.minimize(ec.host(lambda x: x @ x), BOX, algorithm=de, **BUDGET)
    else:
        ec.minimize(problem, algorithm=ec.DE(10), **BUDGET)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objectives", type=int, default=500)
    parser.add_argument("--drivers", nargs="+", default=["minimize", "sweep", "run", "host"])
    args = parser.parse_args()
    print(f"{machine()}\nobjectives  resident MB")
    for number in range(1, args.objectives + 1):
        solve(number, args.drivers[number % len(args.drivers)])
        if number == 1 or number % 50 == 0:
            gc.collect()
            print(f"{number:10}{memory('VmRSS'):13.0f}", flush=True)


if __name__ == "__main__":
    main()
