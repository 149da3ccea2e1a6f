"""Computing something for the candidates of a generation, side by side or in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from evojax_core.core import varying
from evojax_core.core.platform import by_platform, can_target_accelerator, most_of_any_run


def for_each[T](
    compute: Callable[[Array], T], rows: Array, count: Any, blank: T, is_serial: bool
) -> T:
    """`compute` for at least the first `count` rows, which a CPU takes in turn if `is_serial`.

    Side by side, every row of a loop takes as many turns as the slowest. Independent descents are
    far apart, and on a CPU an ODE solver then takes a quarter of the time if they go in turn.
    """

    if not is_serial:
        return jax.vmap(compute)(rows)
    return _on_cpu(lambda: in_turn(lambda i: compute(rows[i]), count, blank), compute, rows)


def in_blocks[T](compute: Callable[[Array], T], rows: Array, count: Any, blank: T, size: int) -> T:
    """`compute` for at least the first `count` rows. A CPU skips blocks that are all padding."""

    def enter(block: Array, results: T) -> T:
        first = block * size  # a last block that would overhang is moved back
        found = jax.vmap(compute)(lax.dynamic_slice_in_dim(rows, first, size))
        write = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(write, results, found)

    def block_by_block() -> T:
        return varying.fori_loop(0, -(-most_of_any_run(count) // size), enter, blank)

    return _on_cpu(block_by_block, compute, rows)


def _on_cpu[T](sparing: Callable[[], T], compute: Callable[[Array], T], rows: Array) -> T:
    """An accelerator takes all rows at once."""
    if not can_target_accelerator():
        return sparing()
    return by_platform(cpu=sparing, wide=lambda: jax.vmap(compute)(rows))


def in_turn[T](compute: Callable[[Array], T], count: Any, blank: T) -> T:
    """`blank`, with `compute(i)` in each row `i` below `count`."""

    def enter(i: Array, results: T) -> T:
        return jax.tree.map(lambda column, new: column.at[i].set(new), results, compute(i))

    # JAX refuses an `io_callback` in a loop whose length differs among the runs of a `vmap`.
    return varying.fori_loop(0, most_of_any_run(count), enter, blank)
