"""Initial populations: `sampling(n, domain, rng)` gives `n` rows."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng


def uniform(n: int, domain: Domain, rng: Rng) -> Array:
    return domain.sample(n, rng)


def latin(n: int, domain: Domain, rng: Rng) -> Array:
    """A Latin hypercube: on every coordinate, one point in each of `n` equal strata."""
    if domain.space.kind == "permutation":
        raise ValueError("A Latin hypercube cannot sample permutations.")
    strata = rng.permutations(domain.dim, n).T.astype(domain.dtype)
    unit = (strata + rng.uniform((n, domain.dim))) / n
    if domain.bounded:
        return domain.lower + unit * domain.width
    return domain.centre + ndtri(jnp.clip(unit, 1e-7, 1 - 1e-7))


SAMPLINGS = {"uniform": uniform, "latin": latin}
