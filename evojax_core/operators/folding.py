"""Folds all of space into a box, so that a search distribution needs no clipping.

The map is the identity inside the box and a parabola near each bound. An optimum on a bound
thereby becomes a smooth one, which is found as fast and as precisely as any other.
"""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.domain import Domain

_MARGIN = 0.05  # of the width: how far the parabolas reach to either side of a bound
_WIDEST = 1e15  # times the size of the smaller bound


def _margin(domain: Domain) -> Array:
    # A parabola as long as a box of 1e30 could not tell 3 from 3.01 beside a bound at 0.
    nearest = jnp.maximum(jnp.minimum(abs(domain.lower), abs(domain.upper)), 1)
    return _MARGIN * jnp.minimum(domain.width, _WIDEST * nearest)


def _reflected(y: Array, domain: Domain) -> tuple[Array, ...]:
    """`y` mirrored into the box and its margins; whether that turned it round; and those limits."""
    margin = jnp.where(domain.width > 0, _margin(domain), _MARGIN)
    low, high = domain.lower - margin, domain.upper + margin
    period = 2 * (high - low)
    y -= period * jnp.round((y - (low + high) / 2) / period)
    within = jnp.where(y < low, 2 * low - y, jnp.where(y > high, 2 * high - y, y))
    return within, (y < low) | (y > high), low, high, margin


def fold(y: Array, domain: Domain) -> Array:
    if not domain.bounded:
        return y
    y, _, low, high, margin = _reflected(y, domain)
    is_low = y - low < high - y
    gap = jnp.where(is_low, y - low, high - y)
    inset = gap * (gap / (4 * margin))
    bent = jnp.where(is_low, domain.lower + inset, domain.upper - inset)
    return domain.clip(jnp.where(gap < 2 * margin, bent, y))


def unfold(x: Array, domain: Domain) -> Array:
    """The point nearest the box that folds to `x`."""
    if not domain.bounded:
        return x
    margin = _margin(domain)
    above, below = x - domain.lower, domain.upper - x
    y = jnp.where(above < margin, domain.lower - margin + 2 * jnp.sqrt(margin * above), x)
    return jnp.where(below < margin, domain.upper + margin - 2 * jnp.sqrt(margin * below), y)


def steps_to(x: Array, centre: Array, domain: Domain) -> Array:
    """Short steps from an unfolded `centre` to points that fold to `x`."""
    if not domain.bounded:
        return x - centre
    within, is_turned, *_ = _reflected(centre, domain)
    return jnp.where(is_turned, -1, 1) * (unfold(x, domain) - within)
