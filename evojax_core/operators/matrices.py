"""The linear algebra of CMA-ES.

On a CPU, small matrices are worked in plain array operations. A library call would cost more than
their arithmetic, and would keep XLA from making the whole loop one kernel.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.tree import materialize, matmul

_SMALL = 40 if jax.__version_info__ >= (0, 11) else 16  # JAX 0.10 never makes that one kernel
_LANES = 16


def product(a: Array, b: Array) -> Array:
    if max(*a.shape, *b.shape) > _SMALL:
        return matmul(a, b)
    return lax.platform_dependent(a, b, cpu=_by_rows, default=matmul)


def _by_rows(a: Array, b: Array) -> Array:
    a, rows = materialize((a, _in_whole_vectors(b)))
    return materialize(sum(a[:, k, None] * rows[k] for k in range(len(b))))[:, : b.shape[1]]  # type: ignore[index]


def _in_whole_vectors(table: Array) -> Array:
    return jnp.pad(table, ((0, 0), (0, -table.shape[1] % _LANES)))


def factor_and_solve(matrix: Array, v: Array) -> tuple[Array, Array]:
    """`L` with `L L^T = matrix`, and `L^-1 v`. They hold NaN unless it is positive definite."""
    if len(v) > _SMALL:
        return _by_library(matrix, v)
    return lax.platform_dependent(matrix, v, cpu=_by_elimination, default=_by_library)


def _by_library(matrix: Array, v: Array) -> tuple[Array, Array]:
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, lax.linalg.triangular_solve(root, v[:, None], left_side=True, lower=True)[:, 0]


def _by_elimination(matrix: Array, v: Array) -> tuple[Array, Array]:
    """Row operations turn `[matrix | v]` into `[L^T | L^-1 v]`."""
    n = len(v)
    row = jnp.arange(n, dtype=jnp.int32)[:, None]

    def eliminate(k: Array, table: Array) -> Array:
        pivot = lax.dynamic_index_in_dim(table, k, keepdims=False, allow_negative_indices=False)
        pivot = materialize(
            pivot / jnp.sqrt(lax.dynamic_index_in_dim(pivot, k, allow_negative_indices=False))
        )
        return jnp.where(row == k, pivot, table - jnp.where(row > k, pivot[:n, None], 0) * pivot)

    table = _in_whole_vectors(jnp.hstack([matrix, v[:, None]]))
    table = lax.fori_loop(jnp.int32(0), jnp.int32(n), eliminate, table)
    return jnp.triu(table[:, :n]).T, table[:, n]
