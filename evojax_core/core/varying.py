"""Loops that pass the checks of `jax.shard_map`.

There, each array's type says along which axes of the mesh it varies, and a loop's carry must keep
its type. A search begins with constants, which then come to depend on everything. So within a
call, all of a state and of every carry is declared to vary along the axes that any input does.
Outside `shard_map` there are no such axes, and these are JAX's own loops.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax

_axes: contextvars.ContextVar[frozenset[Any]] = contextvars.ContextVar("axes", default=frozenset())


def axes_of(*trees: Any) -> frozenset[Any]:
    """Of arrays, or of their types."""
    leaves = jax.tree.leaves(trees) if jax.sharding.get_abstract_mesh().manual_axes else []
    types = (jax.typeof(leaf) if isinstance(leaf, jax.core.Tracer) else leaf for leaf in leaves)
    manual = (getattr(each, "manual_axis_type", None) for each in types)
    return frozenset().union(*(each.varying for each in manual if each is not None))


@contextlib.contextmanager
def along(axes: frozenset[Any]) -> Iterator[None]:
    token = _axes.set(axes)
    try:
        yield
    finally:
        _axes.reset(token)


def like_its_inputs[T](function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with its loops and its results varying as its arguments do."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> T:
        with along(axes_of(args)):
            return widened(function(*args, **kwargs))

    return wrapped


def widened[T](tree: T) -> T:
    """With each array varying along all the present axes. A `ShapeDtypeStruct` becomes zeros."""

    def widen(leaf: Any) -> Any:
        if isinstance(leaf, jax.ShapeDtypeStruct):
            leaf = jax.numpy.zeros(leaf.shape, leaf.dtype)
        return lax.pcast(leaf, tuple(sorted(axes - axes_of(leaf))), to="varying")

    axes = _axes.get()
    return jax.tree.map(widen, tree) if axes else tree


def while_loop[T](going: Callable[[T], Any], step: Callable[[T], T], carry: T) -> T:
    return lax.while_loop(going, lambda carry: widened(step(carry)), widened(carry))


def fori_loop[T](first: Any, end: Any, step: Callable[[Any, T], T], carry: T, **options: Any) -> T:
    # The counter is part of JAX's carry, so it has to vary as its end does.
    first = widened(first) if axes_of(end) else first
    return lax.fori_loop(first, end, lambda i, c: widened(step(i, c)), widened(carry), **options)


def scan[T](step: Callable[[T, Any], Any], carry: T, inputs: Any, **options: Any) -> tuple[T, Any]:
    def turn(carry: T, given: Any) -> Any:
        carry, output = step(carry, given)
        return widened(carry), output

    return lax.scan(turn, widened(carry), inputs, **options)
