"""The linear algebra of CMA-ES and of the local methods.

On a CPU, small matrices are worked in plain array operations. A library call would cost more than
their arithmetic, and would keep XLA from making the whole loop one kernel.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from evojax_core.core import varying
from evojax_core.core.platform import by_platform, materialize
from evojax_core.core.tree import matmul, row_at

_SMALL = 40 if jax.__version_info__ >= (0, 11) else 16  # JAX 0.10 never makes that one kernel
_LANES = 16
_SMALL_SYSTEM = 24


def product(a: Array, b: Array) -> Array:
    if max(*a.shape, *b.shape) > _SMALL:
        return matmul(a, b)
    return by_platform(a, b, cpu=_by_rows, wide=matmul)


def _by_rows(a: Array, b: Array) -> Array:
    a, rows = materialize((a, _in_whole_vectors(b)))
    return materialize(sum(a[:, k, None] * rows[k] for k in range(len(b))))[:, : b.shape[1]]  # type: ignore[index]


def _in_whole_vectors(table: Array) -> Array:
    return jnp.pad(table, ((0, 0), (0, -table.shape[1] % _LANES)))


def factor_and_solve(matrix: Array, v: Array) -> tuple[Array, Array]:
    """`L` with `L L^T = matrix`, and `L^-1 v`. They hold NaN unless it is positive definite."""
    if len(v) > _SMALL:
        return _by_library(matrix, v)
    return by_platform(matrix, v, cpu=_by_elimination, wide=_by_library)


def _by_library(matrix: Array, v: Array) -> tuple[Array, Array]:
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, lax.linalg.triangular_solve(root, v[:, None], left_side=True, lower=True)[:, 0]


def _by_elimination(matrix: Array, v: Array) -> tuple[Array, Array]:
    """Row operations turn `[matrix | v]` into `[L^T | L^-1 v]`."""
    n = len(v)
    row = jnp.arange(n, dtype=jnp.int32)[:, None]

    def eliminate(k: Array, table: Array) -> Array:
        pivot = row_at(table, k)
        pivot = materialize(
            pivot / jnp.sqrt(lax.dynamic_index_in_dim(pivot, k, allow_negative_indices=False))
        )
        return jnp.where(row == k, pivot, table - jnp.where(row > k, pivot[:n, None], 0) * pivot)

    table = _in_whole_vectors(jnp.hstack([matrix, v[:, None]]))
    table = varying.fori_loop(jnp.int32(0), jnp.int32(n), eliminate, table)
    return jnp.triu(table[:, :n]).T, table[:, n]


def times(matrix: Array, v: Array) -> Array:
    return jnp.sum(matrix * v, axis=1)


def gram(rows: Array, weights: Array) -> Array:
    """The weighted sum of each row's outer product with itself."""
    if rows.shape[1] > _SMALL:
        return matmul(rows.T * weights, rows)
    return jnp.sum((weights[:, None] * rows)[:, :, None] * rows[:, None, :], axis=0)


def solve_positive(matrix: Array, v: Array) -> Array:
    """`matrix^-1 v`, for a positive definite matrix. It suits `vmap`."""
    if len(v) <= _SMALL_SYSTEM:
        return _by_gauss_jordan(matrix, v)
    return run_by_run(_by_cholesky, matrix, v)


def run_by_run(function: Any, *operands: Any) -> Any:
    """On a CPU, LAPACK's batched calls wait on XLA's thread pool, and can deadlock it."""
    return by_platform(*operands, cpu=sequential_vmap(function), wide=function)


def _by_cholesky(matrix: Array, v: Array) -> Array:
    return jax.scipy.linalg.cho_solve((lax.linalg.cholesky(matrix), True), v)


def _by_gauss_jordan(matrix: Array, v: Array) -> Array:
    n = len(v)
    row = jnp.arange(n, dtype=jnp.int32)[:, None]

    def eliminate(k: Array, table: Array) -> Array:
        pivot, column = (
            lax.dynamic_index_in_dim(table, k, axis, allow_negative_indices=False)
            for axis in (0, 1)
        )
        pivot, column = materialize(
            (pivot / lax.dynamic_index_in_dim(pivot, k, 1, allow_negative_indices=False), column)
        )
        return jnp.where(row == k, pivot, table - column * pivot)

    return varying.fori_loop(
        jnp.int32(0), jnp.int32(n), eliminate, jnp.hstack([matrix, v[:, None]])
    )[:, n]


def thin_qr(tall: Array) -> tuple[Array, Array]:
    """`Q` with orthonormal columns and a square, triangular `R`, whose product is `tall`."""
    # cuSOLVER has no batched form for a tall matrix, and would be called once for each run.
    return by_platform(tall, cpu=lambda a: tuple(jnp.linalg.qr(a)), wide=_by_reflections)  # type: ignore[arg-type, return-value]


def _by_reflections(tall: Array) -> tuple[Array, Array]:
    """Householder's method with LAPACK's signs, so that every device finds the same basis."""
    n, k = tall.shape
    row = jnp.arange(n)

    def reflect(normal: Array, matrix: Array) -> Array:
        return matrix - 2 * normal[:, None] * jnp.sum(normal[:, None] * matrix, axis=0)

    def clear_column(matrix: Array, j: Array) -> tuple[Array, Array]:
        below, diagonal = jnp.where(row > j, matrix[:, j], 0), matrix[j, j]
        rest = jnp.sum(below**2)
        head = diagonal + jnp.copysign(jnp.sqrt(diagonal**2 + rest), diagonal)
        normal = jnp.where(rest > 0, jnp.where(row == j, head, below) / jnp.sqrt(head**2 + rest), 0)
        return reflect(normal, matrix), normal

    cleared, normals = varying.scan(clear_column, tall, jnp.arange(k))
    identity = jnp.eye(n, k, dtype=tall.dtype)
    basis, _ = varying.scan(
        lambda q, normal: (reflect(normal, q), None), identity, normals, reverse=True
    )
    return basis, jnp.triu(cleared[:k])
