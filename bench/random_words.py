"""Write the library's random words to standard output, for a battery of statistical tests.

    python -m bench.random_words [DIM] | dieharder -a -g 200

The order is that of real use: the draws of each DE generation, with neighbouring runs interleaved.
From 9 dimensions on, a crossover coin has 16 good bits, and two of them make a word.
"""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec
from evojax_core.core.random import _LONG_ROW
from evojax_core.core.transitions import PROPOSE, stream

RUNS, MEMBERS, GENERATIONS = 8, 50, 256
DIM = int(sys.argv[1]) if len(sys.argv) > 1 else 10


def generation_words(run, generation):
    state = ec.DE(MEMBERS).init(ec.run_key(0, run), ec.Box(0, 1, DIM))
    rng = stream(state.replace(generation=generation), PROPOSE)
    indices, coins = [rng.bits(MEMBERS) for _ in range(4)], rng.coin_bits((MEMBERS, DIM)).ravel()
    if DIM >= _LONG_ROW:
        coins = (coins[::2] >> 16 << 16) | (coins[1::2] >> 16)
    return jnp.concatenate([*indices, coins])


@jax.jit
def block(first):
    interleaved = jax.vmap(generation_words, (0, None), out_axes=1)
    return jax.vmap(interleaved, (None, 0))(jnp.arange(RUNS), first + jnp.arange(GENERATIONS))


if __name__ == "__main__":
    for first in itertools.count(0, GENERATIONS):
        sys.stdout.buffer.write(np.asarray(block(first)).data)
