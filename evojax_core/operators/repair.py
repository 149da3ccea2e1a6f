"""Rules for coordinates that left the box: `repair(x, parent, domain, rng)`."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng


def clip(x: Array, parent: Array, domain: Domain, rng: Rng) -> Array:
    """The nearest bound. `ask` clips every candidate, which leaves nothing to do here."""
    return x


def reflect(x: Array, parent: Array, domain: Domain, rng: Rng) -> Array:
    """Mirror at the bounds, as often as it takes."""
    period = 2 * jnp.where(domain.width > 0, domain.width, 1)
    phase = (x - domain.lower) % period
    return _outside(x, domain, domain.lower + jnp.minimum(phase, period - phase))


def redraw(x: Array, parent: Array, domain: Domain, rng: Rng) -> Array:
    """A uniform draw between the bounds."""
    return _outside(x, domain, rng.uniform(x.shape, domain.lower, domain.upper))


def midpoint(x: Array, parent: Array, domain: Domain, rng: Rng) -> Array:
    """Half way from the parent to the bound that was crossed."""
    return _outside(x, domain, parent + (domain.clip(x) - parent) / 2)


def approach(x: Array, parent: Array, domain: Domain, rng: Rng) -> Array:
    """Three quarters of the way from the parent to the bound that was crossed."""
    return _outside(x, domain, parent + (domain.clip(x) - parent) * 0.75)


def _outside(x: Array, domain: Domain, repaired: Array) -> Array:
    return jnp.where((x < domain.lower) | (x > domain.upper), repaired, x)


REPAIRS = {
    "clip": clip,
    "reflect": reflect,
    "redraw": redraw,
    "midpoint": midpoint,
    "approach": approach,
}
