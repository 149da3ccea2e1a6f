"""Mirrored sampling. A population is all the forward steps, then all the backward ones."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from evojax_core.core.tree import matmul


def check_even(pop_size: int) -> None:
    if pop_size % 2:
        raise ValueError(f"pop_size must be even, as samples come in pairs; got {pop_size}.")


def mirrored(centre: Array, steps: Array) -> Array:
    signs = jnp.array([1, -1], steps.dtype)[:, None, None]
    return (centre + signs * steps).reshape(-1, steps.shape[-1])


def pair_differences(values: Array) -> Array:
    forward, backward = values.reshape(2, -1)
    return forward - backward


class Draws(NamedTuple):
    """A generation's normal draws. If they are mirrored, only the forward half is held."""

    z: Array
    is_mirrored: bool

    @property
    def every(self) -> Array:
        return jnp.concatenate([self.z, -self.z]) if self.is_mirrored else self.z

    def odd(self, weights: Array) -> Array:
        """The candidates' weights as weights on `z`, for a term that changes sign with a draw."""
        return pair_differences(weights) if self.is_mirrored else weights

    def even(self, weights: Array) -> Array:
        """The same, for a term that does not."""
        return weights.reshape(2, -1).sum(axis=0) if self.is_mirrored else weights

    def for_each_candidate(self, even_terms: Array) -> Array:
        return jnp.tile(even_terms, 1 + self.is_mirrored)


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. Adding some rows first lets XLA fuse whatever computes them."""
    group = math.gcd(len(rows), 16)
    weights, rows = weights.reshape(group, -1, 1), rows.reshape(group, -1, rows.shape[1])
    partial_sums = sum(weights[i] * rows[i] for i in range(group))
    # These ones depend on the weights in form, so that under `vmap` each run has its own. If runs
    # shared them, XLA would transpose the sums, which can take longer than all the rest.
    ones = jnp.where(weights[0, :, 0] > 0, 1, 1).astype(rows.dtype)
    return matmul(ones, partial_sums)
