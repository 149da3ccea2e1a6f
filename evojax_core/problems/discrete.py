"""Problems on bits and permutations."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve

from evojax_core.core.problem import Problem
from evojax_core.core.spaces import Bits, Permutation
from evojax_core.problems.registry import ENTRIES, Entry

PLANTED, OBSERVATIONS_PER_COLUMN = 5, 8


def variable_selection(dim: int, seed: int) -> Problem:
    """Choose the columns of a regression whose response depends on five of them.

    The score is the extended BIC of Chen and Chen (2008), which charges log(n) + 2 log(columns)
    for a column. The plain BIC's own optimum often has a spurious one when there are this many.
    """
    rng, n = np.random.default_rng(seed), OBSERVATIONS_PER_COLUMN * dim
    data = rng.normal(size=(n, dim))
    planted = rng.permutation(dim) < PLANTED
    response = data[:, planted] @ rng.uniform(1, 2, PLANTED) + rng.normal(size=n)
    gram, moments, total = data.T @ data, data.T @ response, float(response @ response)

    def extended_bic(chosen: Array) -> Array:
        # Columns left out become rows of the identity, so that the shape stays fixed.
        kept = jnp.where(chosen, moments, 0)
        system = jnp.where(chosen[None] & chosen[:, None], gram, np.eye(dim))
        residual = total - jnp.sum(kept * solve(system, kept, assume_a="pos"))
        return n * jnp.log(residual / n) + jnp.sum(chosen, dtype=residual.dtype) * math.log(
            n * dim**2
        )

    return Problem(extended_bic, Bits(dim), solutions=planted[None])


def circle_tour(dim: int, seed: int) -> Problem:
    """The shortest closed tour of points that lie evenly, in a shuffled order, on a unit circle."""
    angles = 2 * math.pi * np.random.default_rng(seed).permutation(dim) / dim
    distances = 2 * abs(np.sin((angles - angles[:, None]) / 2))

    def length(order: Array) -> Array:
        return jnp.sum(jnp.asarray(distances)[order, jnp.roll(order, 1)])

    return Problem(length, Permutation(dim), optimum=2 * dim * math.sin(math.pi / dim))


ENTRIES["variable_selection"] = Entry(variable_selection, ("discrete", "scalable"), None, PLANTED)
ENTRIES["circle_tour"] = Entry(circle_tour, ("discrete", "scalable"), None, 3)
