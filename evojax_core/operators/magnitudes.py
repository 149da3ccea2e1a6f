"""Searching by order of magnitude, for boxes that are far wider than the answer's scale.

A coordinate with a *knee* is searched as `asinh(x / knee)`: linear within the knee of zero, and
logarithmic beyond it on either side. A knee of 0 leaves the coordinate as it is.
"""

import math

import jax.numpy as jnp
from jax import Array

from evojax_core.core.domain import Domain
from evojax_core.core.random import Rng

_DECADES = 9  # below the largest magnitude, for a coordinate whose range includes zero
_WIDE_RATIO = 1e3


def _magnitude_range(domain: Domain) -> tuple[Array, Array]:
    nearest = abs(jnp.clip(0, domain.lower, domain.upper))
    return nearest, jnp.maximum(abs(domain.lower), abs(domain.upper))


def knees(domain: Domain) -> Array:
    """A knee for each real coordinate that spans several orders of magnitude."""
    if not domain.bounded:
        return jnp.zeros(domain.dim, domain.dtype)
    least, most = _magnitude_range(domain)
    spans = (most > _WIDE_RATIO * least) & ~domain.space.whole()
    return jnp.where(spans, jnp.where(least > 0, least, most * 10.0**-_DECADES), 0)


def suggested(domain: Domain, best: Array) -> Array:
    """Whether the bounds or the best point hint that magnitudes matter."""
    least, most = _magnitude_range(domain)
    one_signed = (least > 0) | (domain.lower == 0) | (domain.upper == 0)
    return jnp.any((knees(domain) > 0) & (one_signed | (abs(best) * _WIDE_RATIO < most)))


def shrunk(x: Array, chosen: Array, domain: Domain, rng: Rng) -> Array:
    """Uniform rows, of which the `chosen` are moved towards zero by random orders of magnitude."""
    if not domain.bounded:
        return x
    # How much too wide the box is, is not known either, so each row has its own guess.
    decades = _DECADES * jnp.where(chosen, rng.uniform(len(x), 0.4, 1) ** 2, 0)[:, None]
    factor = jnp.exp(-math.log(10) * decades * rng.uniform(x.shape))
    nearest = jnp.clip(0, domain.lower, domain.upper)
    return jnp.where(chosen[:, None] & (knees(domain) > 0), nearest + factor * (x - nearest), x)


def compress(x: Array, knee: Array) -> Array:
    return jnp.where(knee > 0, jnp.arcsinh(x / knee), x)


def expand(u: Array, knee: Array) -> Array:
    grown = jnp.exp(jnp.where(knee > 0, u, 0))
    return jnp.where(knee > 0, knee * (grown - 1 / grown) / 2, u)


def compressed(domain: Domain, knee: Array) -> Domain:
    if not domain.bounded:
        return domain
    return domain.replace(lower=compress(domain.lower, knee), upper=compress(domain.upper, knee))
