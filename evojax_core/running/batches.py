"""Computing something for the candidates of a generation, side by side or in turn."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from evojax_core.core import varying
from evojax_core.core.platform import by_platform, can_target_accelerator, most_of_any_run


def for_each[T](
    compute: Callable[[Array], T], rows: Array, count: Any, blank: T, is_serial: bool
) -> T:
    """`compute` for at least the first `count` rows, which a CPU takes in turn if `is_serial`.

    Side by side, every row of a loop takes as many turns as the slowest. Independent descents are
    far apart, and on a CPU an ODE solver then takes a quarter of the time if they go in turn.
    """

    def one_by_one() -> T:
        return in_turn(lambda i: compute(rows[i]), count, blank)

    def side_by_side() -> T:
        return jax.vmap(compute)(rows)

    if not is_serial:
        return side_by_side()
    if not can_target_accelerator():
        return one_by_one()
    return by_platform(cpu=one_by_one, wide=side_by_side)


def in_turn[T](compute: Callable[[Array], T], count: Any, blank: T) -> T:
    """`blank`, with `compute(i)` in each row `i` below `count`."""

    def enter(i: Array, results: T) -> T:
        return jax.tree.map(lambda column, new: column.at[i].set(new), results, compute(i))

    # JAX refuses an `io_callback` in a loop whose length differs among the runs of a `vmap`.
    return varying.fori_loop(0, most_of_any_run(count), enter, blank)
