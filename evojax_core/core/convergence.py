"""When a search has nothing more to give. No test depends on the objective's offset or scale."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.domain import Domain
from evojax_core.core.ranking import Scores
from evojax_core.core.tree import Record

# Generations of tied fitness to allow: few once the members are close, many on a plateau.
_PATIENCE_CLOSE, _PATIENCE_APART = 5, 100
_CLOSE = 1e-4  # of each coordinate's width


class Convergence(Record):
    tied_for: Array
    converged: Array

    @staticmethod
    def fresh() -> "Convergence":
        return Convergence(jnp.zeros((), jnp.int32), jnp.zeros((), bool))

    def update(self, x: Array, scores: Scores, active: Array, domain: Domain) -> "Convergence":
        """Judge one generation's members: have they met, or has their fitness stayed tied?"""
        eps = float(jnp.finfo(x.dtype).eps)
        gap = jnp.max(jnp.where(active[:, None], abs(x - x[0]), 0), axis=0)
        met = jnp.all(gap <= eps**0.85 * abs(x[0]) + eps**1.25 * domain.width)

        tied = jnp.asarray(True)
        for key in (scores.value, scores.violation):
            if key is not None:
                tied &= jnp.all(~active | (abs(key - key[0]) <= 4 * eps * abs(key[0])))
        tied &= jnp.isfinite(scores.value[0])
        tied_for = jnp.where(tied, self.tied_for + 1, 0)
        close = jnp.all(gap <= _CLOSE * domain.width)
        flat = tied_for >= jnp.where(close, _PATIENCE_CLOSE, _PATIENCE_APART)
        # A lone member says nothing about spread.
        return Convergence(tied_for, (met | flat) & (jnp.sum(active) > 1))
