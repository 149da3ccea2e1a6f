"""Write the library's random words to standard output, for a battery of statistical tests.

    python -m bench.random_words | dieharder -a -g 200

The order is that of real use: the draws of each DE generation, with neighbouring runs interleaved.
"""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import evojax_core as ec
from evojax_core.core.algorithm import PROPOSE, stream

RUNS, MEMBERS, DIM, GENERATIONS = 8, 50, 10, 256


def generation_words(run, generation):
    state = ec.DE(MEMBERS).init(ec.run_key(0, run), ec.Box(0, 1, DIM))
    rng = stream(state.replace(generation=generation), PROPOSE)
    return jnp.concatenate([rng.bits(MEMBERS) for _ in range(4)] + [rng.bits(MEMBERS * DIM)])


@jax.jit
def block(first):
    interleaved = jax.vmap(generation_words, (0, None), out_axes=1)
    return jax.vmap(interleaved, (None, 0))(jnp.arange(RUNS), first + jnp.arange(GENERATIONS))


if __name__ == "__main__":
    for first in itertools.count(0, GENERATIONS):
        sys.stdout.buffer.write(np.asarray(block(first)).data)
