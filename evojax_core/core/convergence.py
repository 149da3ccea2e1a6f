"""When a search has nothing more to give. No test depends on the objective's offset or scale."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Survivors
from evojax_core.core.domain import Domain
from evojax_core.core.state import State
from evojax_core.core.tree import Record

_CLOSE = 1e-4  # of each coordinate's scale
# A box that is this many times wider than the members' distance from zero stands for no bounds,
# and its width says nothing about how finely they should agree.
_BOUNDLESS = 1e4
# Generations to wait: few once the members are close together, and many on a plateau.
_PATIENCE_OF_RESTARTS, _PATIENCE_CLOSE, _PATIENCE_APART = 5, 20, 100


class _Agreement(NamedTuple):
    met: Array  # whether the members are the same point, to rounding
    close: Array
    tied: Array  # whether their scores are the same, to rounding


def _agreement(members: Survivors, domain: Domain) -> _Agreement:
    x, scores, active = members.x, members.scores, members.active
    eps = float(jnp.finfo(x.dtype).eps)
    gap = jnp.max(jnp.where(active[:, None], abs(x - x[0]), 0), axis=0)
    scale = jnp.minimum(domain.width, _BOUNDLESS * jnp.maximum(abs(x[0]), 1))
    tied = jnp.isfinite(scores.value[0])
    for key in (scores.value, scores.violation):
        if key is not None:
            tied &= jnp.all(~active | (abs(key - key[0]) <= 4 * eps * abs(key[0])))
    met = jnp.all(gap <= eps**0.85 * abs(x[0]) + eps**1.25 * scale)
    return _Agreement(met, jnp.all(gap <= _CLOSE * scale), tied)


def is_same_point(a: Array, b: Array, domain: Domain) -> Array:
    """Whether rows are as close as two descents into one optimum end, even into a flat one."""
    size = jnp.minimum(abs(a) + abs(b), domain.width)
    least = float(jnp.finfo(a.dtype).eps) ** 0.4 * jnp.minimum(domain.width, 1)
    is_close = abs(a - b) <= 1e-3 * size + least
    if (whole := domain.space.whole()).any():
        is_close = jnp.where(whole, jnp.round(a) == jnp.round(b), is_close)
    return jnp.all(is_close, axis=-1)


def is_same_optimum(a: Array, a_value: Array, b: Array, b_value: Array, domain: Domain) -> Array:
    """A coordinate that is zero there has no digits to agree in, so the values count too."""
    is_level = abs(a_value - b_value) <= float(jnp.finfo(a.dtype).eps) ** 0.5 * abs(a_value)
    is_near = jnp.all(abs(a - b) <= 1e-3 * jnp.minimum(domain.width, 10), axis=-1)
    return (is_same_point(a, b, domain) | (is_level & is_near)) & (b_value < jnp.inf)


class Convergence(Record):
    """The quick test by which a restart scheme ends one attempt and begins the next."""

    tied_for: Array
    converged: Array

    @staticmethod
    def fresh() -> Convergence:
        return Convergence(jnp.zeros((), jnp.int32), jnp.zeros((), bool))

    def update(self, members: Survivors, domain: Domain) -> Convergence:
        """Judge one generation's members: have they met, or have their scores stayed tied?"""
        met, close, tied = _agreement(members, domain)
        tied_for = jnp.where(tied, self.tied_for + 1, 0)
        flat = tied_for >= jnp.where(close, _PATIENCE_OF_RESTARTS, _PATIENCE_APART)
        # A lone member says nothing about spread.
        return Convergence(tied_for, (met | flat) & (members.count > 1))


def standstill(
    generations: Array, members: Survivors, state: State, escapes_collapse: bool
) -> tuple[Array, Any]:
    """The careful test that ends a whole run: the new count of still generations, and the verdict.

    A generation is still if its members agree, have a finite value, and did not improve the best.
    """
    met, close, tied = _agreement(members, state.domain)
    still = (met | tied) & (members.count > 1) & jnp.isfinite(members.scores.value[0])
    still &= state.improved_at < state.nit
    if escapes_collapse:  # copies of one point show only that no mutation happened
        generations = jnp.where(still, generations + ~met, 0)
        return generations, generations >= _PATIENCE_APART
    generations = jnp.where(still, generations + 1, 0)
    return generations, generations >= jnp.where(met | close, _PATIENCE_CLOSE, _PATIENCE_APART)
