"""Fitness shaping: `shaping(values)` gives each candidate a weight, and lower is better in both."""

import jax.numpy as jnp
from jax import Array

from evojax_core.core.ranking import Scores


def finite_values(scores: Scores) -> Array:
    """One finite number for each candidate, in the order of their scores.

    An infeasible one has the worst feasible value plus its violation (Deb 2000), and a failure has
    the worst of all the others.
    """

    def worst(values: Array, counted: Array) -> Array:
        return jnp.where(counted.any(), jnp.max(jnp.where(counted, values, -jnp.inf)), 0)

    values = scores.value
    if scores.violation is not None:
        base = worst(values, scores.feasible)
        values = jnp.where(scores.feasible, values, base + scores.violation)
    return jnp.where(values < jnp.inf, values, worst(values, values < jnp.inf))


def standardized(values: Array, counted: Array | None = None) -> Array:
    """With mean 0 and deviation 1 among those `counted`, even where squares would overflow."""

    def within_one(values: Array) -> Array:
        return values / jnp.maximum(jnp.max(abs(values)), jnp.finfo(values.dtype).tiny)

    counted = jnp.ones(values.shape, bool) if counted is None else counted
    # Dividing first would round away the differences between values with a large offset.
    least = jnp.min(jnp.where(counted, values, jnp.inf))
    values = within_one(jnp.where(counted, values / 4 - least / 4, 0))
    values = jnp.where(counted, values - jnp.mean(values, where=counted), 0)
    deviation = jnp.sqrt(jnp.mean(values**2, where=counted))
    return values / jnp.where(deviation > 0, deviation, 1)


def centred_ranks(values: Array) -> Array:
    return Scores(values).centred_ranks()


def log_merits(ranks: Array, dtype: jnp.dtype) -> Array:
    """The natural evolution strategies' weights, before they are normalised: higher is better."""
    return jnp.maximum(jnp.log((len(ranks) / 2 + 1) / (ranks + 1).astype(dtype)), 0)


def log_ranks(values: Array) -> Array:
    """Only the better half counts, and the best most (Wierstra et al. 2014)."""
    merits = log_merits(Scores(values).ranks(), values.dtype)
    return 1 - merits / jnp.mean(merits)


def raw(values: Array) -> Array:
    return values


SHAPINGS = {
    "centred_ranks": centred_ranks,
    "log_ranks": log_ranks,
    "standardized": standardized,
    "raw": raw,
}
