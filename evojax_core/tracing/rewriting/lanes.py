"""A function of one run, replayed for several with a run in each lane of the vector registers.

This is `vmap` with the mapped axis kept last in memory. Runs that share their random numbers then
fetch a donor with one plain load, and no row is too short to fill a register. `vmap` itself moves
the axis to the front wherever that is simpler, and reduces with scalar code.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core.platform import materialize
from evojax_core.tracing.interpreter import bind, interpret, opened
from evojax_core.tracing.rewriting.padding import ELEMENTWISE

# Reductions whose result is the same in any order, and with any term taken twice.
_EXTREMES = {
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
_SLICES = 8  # that one kernel of such a reduction combines


@dataclasses.dataclass
class _Laned:
    array: Array  # with the lanes along its last axis


def in_lanes[T](function: Callable[[Any], T], tree: Any) -> T:
    """`function(tree)` for each place along the last axis. What it closes over, the lanes share."""
    leaves = jax.tree.leaves(tree)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), tree)
    traced, returned = jax.make_jaxpr(function, return_shape=True)(shapes)
    width = leaves[0].shape[-1]
    apply = functools.partial(_apply, width=width)
    results = interpret(traced.jaxpr, [*traced.consts, *map(_Laned, leaves)], apply)
    return jax.tree.unflatten(jax.tree.structure(returned), [_spread(x, width) for x in results])


def _spread(value: Any, width: int) -> Array:
    if isinstance(value, _Laned):
        return value.array
    shape = jnp.shape(value)
    return lax.broadcast_in_dim(value, (*shape, width), range(len(shape)))


def _bare(value: Any) -> Any:
    return value.array if isinstance(value, _Laned) else value


def _apply(equation: Any, values: list[Any], width: int) -> Any:
    if platforms := equation.params.get("branches_platforms"):
        branch = next(i for i, names in enumerate(platforms) if not names or "cpu" in names)
        jaxpr, constants = opened(equation.params["branches"][branch])
        return interpret(jaxpr, [*constants, *values[1:]], functools.partial(_apply, width=width))
    axes = [-1 if isinstance(value, _Laned) else None for value in values]
    if not any(axes):
        return bind(equation, values)
    if equation.primitive.name == "materialize":
        arrays = materialize(list(map(_bare, values)))
        return [_Laned(array) if axis else array for array, axis in zip(arrays, axes)]
    results = _lanes_last(equation, values, width)
    if results is None:
        mapped = jax.vmap(lambda *given: bind(equation, given), tuple(axes), -1)
        # Such an operation is likely to be scalar code, which its consumers must not inherit.
        results = materialize(mapped(*map(_bare, values)))
    return jax.tree.map(_Laned, results)


def _lanes_last(equation: Any, values: list[Any], width: int) -> Any:
    """The results of an operation that needs to move no axis, or else None."""
    name, params = equation.primitive.name, equation.params
    shape, first = (*equation.outvars[0].aval.shape, width), _bare(values[0])

    def whole(value: Any) -> Any:
        if not isinstance(value, _Laned) and not jnp.ndim(value):
            return value
        if not isinstance(value, _Laned) and value.dtype.kind == "i":
            value = materialize(value)  # draws are best made as one vector, and not row by row
        array = _spread(value, width)
        is_scalar = array.ndim == 1
        return lax.broadcast_in_dim(array, shape, range(len(shape))[-1 if is_scalar else 0 :])

    match name:
        case "select_n":
            return bind(equation, [jnp.broadcast_to(whole(value), shape) for value in values])
        case _ if name in ELEMENTWISE or (name == "bitcast_convert_type" and first.shape == shape):
            return bind(equation, list(map(whole, values)))
        case "broadcast_in_dim":
            kept = (*params["broadcast_dimensions"], len(shape) - 1)
            return lax.broadcast_in_dim(first, shape, kept)
        case "reshape" | "squeeze" if params.get("dimensions") is None or name == "squeeze":
            return first.reshape(shape)
        case "slice":
            starts, limits = (*params["start_indices"], 0), (*params["limit_indices"], width)
            return lax.slice(first, starts, limits, params["strides"] and (*params["strides"], 1))
        case "exact_reduction":
            return bind(equation, [first])
        case "gather" if not isinstance(values[1], _Laned):
            numbers = params["dimension_numbers"]
            numbers = numbers._replace(offset_dims=(*numbers.offset_dims, len(shape) - 1))
            sizes = (*params["slice_sizes"], width)
            return bind(equation, [first, values[1]], dimension_numbers=numbers, slice_sizes=sizes)
        case _ if name in _EXTREMES and first.size:
            return _extreme(_EXTREMES[name], first, params["axes"])
        case "reduce" if all(step.primitive is lax.min_p for step in params["jaxpr"].eqns):
            arrays = [_spread(value, width) for value in values]  # `ranking` takes minima in pairs
            pairs = zip(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
            return [lax.min(_extreme(lax.min, x, params["dimensions"]), most) for x, most in pairs]
    return None


def _extreme(combine: Callable[[Array, Array], Array], x: Array, axes: Any) -> Array:
    for axis in axes:
        while (length := x.shape[axis]) > 1:
            size = -(-length // _SLICES)
            starts = [min(start, length - size) for start in range(0, length, size)]
            slices = [lax.slice_in_dim(x, start, start + size, axis=axis) for start in starts]
            x = materialize(functools.reduce(combine, slices))
    return lax.squeeze(x, axes)
