"""A Gaussian process with a length for each coordinate (Rasmussen and Williams 2006)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from evojax_core.core.tree import Record, matmul
from evojax_core.operators.matrices import run_by_run

_LEARNING_RATE = 0.2


class Hyperparameters(Record):
    """The logarithms of each coordinate's length in widths, and then of the noise's share."""

    logs: Array
    steepness: Array  # a running mean of their squared slopes

    @staticmethod
    def usual(dim: int, dtype: np.dtype) -> Hyperparameters:
        logs = jnp.asarray(_prior(dim)[0], dtype)
        return Hyperparameters(logs, jnp.ones_like(logs))


def _prior(dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Their means and variances. Distances grow with the root of the dimension."""
    return np.append(np.full(dim, np.log(0.3 * dim**0.5)), -5), np.append(np.ones(dim), 6)


class Process(NamedTuple):
    """It has seen the `points` that are `known`, and is in units of its own deviation."""

    points: Array
    is_known: Array
    is_unordered: np.ndarray
    rates: Array  # one over each squared length
    root: Array  # the covariance's Cholesky factor
    weights: Array
    mean: Array
    deviation: Array

    def covariance(self, a: Array, b: Array) -> Array:
        return _matern(_squares(a, b, self.rates, self.is_unordered))[0]

    def foreseen(self, x: Array) -> tuple[Array, Array]:
        """The mean at each point, and a row whose squares sum to the variance explained."""
        between = self.covariance(x, self.points) * self.is_known
        return self.mean + matmul(between, self.weights), run_by_run(_solved, self.root, between)


def fitted(
    points: Array, values: Array, is_known: Array, is_unordered: np.ndarray, old: Hyperparameters
) -> tuple[Process, Hyperparameters]:
    """The process, and hyperparameters that are one step up the slope of their posterior.

    Distances are most exact near the origin, so the points should crowd there.
    """
    dtype, n = points.dtype, jnp.maximum(jnp.sum(is_known), 1).astype(points.dtype)
    rates, noise = jnp.exp(-2 * old.logs[:-1]), jnp.exp(old.logs[-1])
    both = is_known & is_known[:, None]
    covariance, slope = _matern(_squares(points, points, rates, is_unordered))
    identity = jnp.eye(len(points), dtype=dtype)
    root, inverse = run_by_run(_inverted, jnp.where(both, covariance + noise * identity, identity))
    inverse *= both
    shares = matmul(inverse, is_known.astype(dtype))
    mean = jnp.sum(shares * values) / jnp.maximum(jnp.sum(shares), 1e-3)
    weights = matmul(inverse, values - mean)
    variance = jnp.maximum(jnp.sum(weights * (values - mean)) / n, 1e-6)

    pull = (jnp.outer(weights, weights) / variance - inverse) / 2  # (5.9)
    by_rates = _weighted_gaps(points, pull * slope, is_unordered)
    slopes = jnp.append(-2 * rates * by_rates, noise * jnp.trace(pull))
    usual, spread = (each.astype(dtype) for each in _prior(points.shape[1]))
    slopes = jnp.nan_to_num(slopes) - (old.logs - usual) / spread
    steepness = 0.9 * old.steepness + 0.1 * slopes**2
    logs = old.logs + _LEARNING_RATE * slopes / jnp.sqrt(steepness + 0.1)
    least = np.append(np.full(len(rates), -4.5), 0.45 * np.log(jnp.finfo(dtype).eps)).astype(dtype)
    process = Process(
        points, is_known, is_unordered, rates, root, weights, mean, jnp.sqrt(variance)
    )
    return process, Hyperparameters(jnp.clip(logs, least, 4), steepness)


def _squares(a: Array, b: Array, rates: Array, is_unordered: np.ndarray) -> Array:
    """A table of squared distances. As a matrix product it needs no table for each coordinate."""
    ordered = jnp.where(is_unordered, 0, rates)
    lengths = matmul(a**2, ordered)[:, None] + matmul(b**2, ordered)
    squares = jnp.maximum(lengths - 2 * matmul(a * ordered, b.T), 0)
    return sum((rates[i] * _option_gaps(a[:, i], b[:, i]) for i in _places(is_unordered)), squares)


def _weighted_gaps(points: Array, weights: Array, is_unordered: np.ndarray) -> Array:
    """For each coordinate, the sum of its squared distances under symmetric weights."""
    totals = jnp.sum(weights, axis=1, keepdims=True)
    sums = 2 * jnp.sum(points * (totals * points - matmul(weights, points)), axis=0)
    for i in _places(is_unordered):
        sums = sums.at[i].set(jnp.sum(weights * _option_gaps(points[:, i], points[:, i])))
    return sums


def _places(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _option_gaps(a: Array, b: Array) -> Array:
    """Any two options are equally far apart."""
    # A fused multiply-add leaves a rounding error between two copies of one option.
    return 0.5 * (abs(a[:, None] - b) > 1e-6).astype(a.dtype)


def _matern(squares: Array) -> tuple[Array, Array]:
    """Of order 5/2, and its slope by the squared distance."""
    r = jnp.sqrt(5 * squares)
    decay = jnp.exp(-r)
    return (1 + r + r**2 / 3) * decay, -5 / 6 * (1 + r) * decay


def _inverted(matrix: Array) -> tuple[Array, Array]:
    """Its Cholesky factor and its inverse."""
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, cho_solve((root, True), jnp.eye(len(matrix), dtype=matrix.dtype))


def _solved(root: Array, rows: Array) -> Array:
    """On a CPU this is quicker than a product with the inverse."""
    return solve_triangular(root, rows.T, lower=True).T
