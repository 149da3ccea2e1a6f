"""A loop that keeps its rows padded to whole vector registers.

XLA finishes a row of 30 numbers with scalar code, which takes longer than the rest of the row. So
the loop's body is traced as written, and each operation is replayed on padded rows. The padding
holds junk that never reaches a real number: an operation with no rule here gets the bare rows.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core import varying
from evojax_core.core.platform import materialize
from evojax_core.tracing.interpreter import bind, interpret

_LANES = 16

ELEMENTWISE = {
    *("abs", "add", "and", "convert_element_type", "costly", "div", "eq", "floor", "ge", "gt"),
    *("integer_pow", "is_finite", "le", "lt", "max", "min", "mul", "ne", "neg", "not", "or"),
    *("pow", "rem", "round", "select_n", "shift_right_logical", "sign", "sqrt", "square", "sub"),
    *("xor", "exact_function", "exact_quotient"),
}
# How to combine two partial results, and the value that changes none.
_REDUCTIONS = {
    "reduce_sum": (lax.add, -0.0),
    "reduce_prod": (lax.mul, 1),
    "reduce_max": (lax.max, -np.inf),
    "reduce_min": (lax.min, np.inf),
}


@dataclasses.dataclass
class _Padded:
    array: Array
    length: int  # of the real part of the last axis
    repeats: bool = False  # whether it is one column, broadcast


def while_loop[T](going: Callable[[T], Any], step: Callable[[T], T], carry: T, length: int) -> T:
    """`lax.while_loop`, faster on the arrays whose last axis has this `length`."""
    leaves, structure = jax.tree.flatten(carry)
    is_row = [_is_rows(leaf) and leaf.shape[-1] == length for leaf in map(jax.typeof, leaves)]
    traced = jax.make_jaxpr(step)(carry)

    def stored(values: list[Any]) -> list[Array]:
        return [_pad(value) if row else _bare(value) for value, row in zip(values, is_row)]

    def marked(arrays: list[Array]) -> list[Any]:
        return [_Padded(array, length) if row else array for array, row in zip(arrays, is_row)]

    def restored(arrays: list[Array]) -> T:
        return jax.tree.unflatten(structure, map(_bare, marked(arrays)))

    def body(arrays: list[Array]) -> list[Array]:
        apply = functools.partial(_apply, length=length)
        return stored(interpret(traced.jaxpr, [*traced.consts, *marked(arrays)], apply))

    return restored(
        varying.while_loop(lambda arrays: going(restored(arrays)), body, stored(leaves))
    )


def _width(length: int) -> int:
    return -(-length // _LANES) * _LANES


def _bare(value: Any) -> Any:
    return value.array[..., : value.length] if isinstance(value, _Padded) else value


def _pad(value: Any) -> Any:
    """Padded rows. What has no rows, or one number in each, broadcasts as it is."""
    if isinstance(value, _Padded):
        return value.array
    *rows, length = jnp.shape(value) or (1,)
    if length in (1, _width(length)):
        return value
    # Each row runs on into the next, which takes no more than a plain copy.
    flat = materialize(jnp.pad(value.ravel(), (0, _width(length) - length)))
    if not rows:
        return flat
    starts = length * lax.iota("int32", value.size // length)[:, None]
    windows = lax.GatherDimensionNumbers((1,), (), (0,))
    padded = lax.gather(flat, starts, windows, (_width(length),), mode="promise_in_bounds")
    return padded.reshape(_widened(value.shape))


def _widened(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-1], _width(shape[-1]))


def _apply(equation: Any, values: list[Any], length: int) -> Any:
    if equation.primitive.name == "materialize":
        arrays = materialize([v.array if isinstance(v, _Padded) else v for v in values])
        pairs = zip(arrays, values)
        return [_Padded(array, v.length) if isinstance(v, _Padded) else array for array, v in pairs]
    name, padded = equation.primitive.name, any(isinstance(v, _Padded) for v in values)
    is_reduction = name in _REDUCTIONS or name == "exact_reduction"
    if padded and is_reduction and (result := _reduced(equation, *values)) is not None:
        return result
    if not equation.primitive.multiple_results and _is_rows(made := equation.outvars[0].aval):
        makes_rows = name in ("iota", "broadcast_in_dim") and made.shape[-1] == length
        if (padded or makes_rows) and (result := _row_by_row(equation, values)) is not None:
            column = name == "broadcast_in_dim" and equation.invars[0].aval.shape[1:] == (1,)
            return _Padded(result, made.shape[-1], column)
    return bind(equation, [_bare(value) for value in values])


def _is_rows(array: Any) -> bool:
    """A block of more dimensions may be huge, and is best left for XLA to fuse away."""
    plain = array.ndim in (1, 2) and array.size and isinstance(array.dtype, np.dtype)
    return plain and array.shape[-1] > _LANES // 2


def _row_by_row(equation: Any, values: list[Any]) -> Array | None:
    """The padded result of an operation that keeps the last axis, or None."""
    shape = equation.outvars[0].aval.shape
    name, params, last = equation.primitive.name, equation.params, len(shape) - 1
    source: Any = equation.invars[0].aval.shape if values else ()
    axis, whole = len(source) - 1, source[-1:] == shape[-1:]
    first, rest = values[:1], [_bare(value) for value in values[1:]]

    def replay(rows: list[Any], others: Any = (), **changes: Any) -> Array:
        return bind(equation, [*map(_pad, rows), *others], **changes)

    match name:
        # LLVM would unroll a row of one register into a branch and scalar moves.
        case "select_n" if shape[-1] <= _LANES and getattr(values[0], "repeats", False):
            mask, *cases = (_pad(value).ravel() for value in values)
            return materialize(lax.select_n(materialize(mask), *cases)).reshape(_widened(shape))
        case _ if name in ELEMENTWISE:
            return replay(values)
        case "iota" if params["dimension"] == last:  # XLA would count in 64 bits
            columns = materialize(np.arange(_width(shape[-1]), dtype=params["dtype"]))
            return jnp.broadcast_to(columns, _widened(shape))
        case "iota":
            return replay([], shape=_widened(shape))
        case "broadcast_in_dim" if params["broadcast_dimensions"][-1:] == (last,):
            return replay(first, shape=_widened(shape))
        case "broadcast_in_dim" if last not in params["broadcast_dimensions"]:
            return replay([], map(_bare, first), shape=_widened(shape))
        case "squeeze" if axis not in params["dimensions"]:
            return replay(first)
        case "reshape" if whole and params["dimensions"] is None:
            return replay(first, new_sizes=_widened(shape))
        case "concatenate" if params["dimension"] != last:
            return replay(values)
        case "dynamic_slice" if whole:
            return replay(first, rest, slice_sizes=_widened(shape))
        case "gather" if whole and params["slice_sizes"][-1] == shape[-1]:
            numbers = params["dimension_numbers"]
            if last in numbers.offset_dims and axis not in numbers.start_index_map:
                return replay(first, rest, slice_sizes=_widened(params["slice_sizes"]))
        case "scatter" if (updates := equation.invars[2].aval.shape)[-1:] == shape[-1:]:
            numbers = params["dimension_numbers"]
            indexed = numbers.scatter_dims_to_operand_dims + numbers.inserted_window_dims
            if len(updates) - 1 in numbers.update_window_dims and axis not in indexed:
                return replay(first, [rest[0], _pad(values[2])])
        # Part of a row of one register is better read as it is.
        case "slice" if set(params["strides"] or [1]) == {1} and (whole or source[-1] > _LANES):
            starts, limits = params["start_indices"], params["limit_indices"]
            rows = _pad(*first)[tuple(map(slice, starts[:-1], limits[:-1]))]
            return _from_column(rows, starts[-1], _width(shape[-1]))
    return None


def _from_column(rows: Array, start: int, width: int) -> Array:
    if start + width <= rows.shape[-1]:
        return rows[..., start : start + width]
    # One shift of all the rows together is a plain copy.
    shifted = lax.pad(rows.ravel(), jnp.zeros((), rows.dtype), [(-start, start, 0)])
    return materialize(shifted).reshape(rows.shape)[..., :width]


def _reduced(equation: Any, rows: _Padded) -> Any:
    array, axes = rows.array, tuple(equation.params["axes"])
    if array.ndim - 1 not in axes:
        return _Padded(bind(equation, [array]), rows.length)
    if len(axes) > 1 or array.ndim == 1 or not jnp.issubdtype(array.dtype, jnp.floating):
        return None
    combine, neutral = _REDUCTIONS[equation.params.get("name", equation.primitive.name)]
    real, registers = np.arange(array.shape[-1]) < rows.length, array.shape[-1] // _LANES
    if registers == 1:
        lane = lax.iota("int32", array.size) & (_LANES - 1)
        flat = jnp.where(lane < rows.length, array.ravel(), neutral)
    else:
        flat = functools.reduce(combine, jnp.split(jnp.where(real, array, neutral), registers, -1))
    # LLVM turns a stride of four into shuffles of whole registers, across the rows. This is also
    # the order that `exact` prescribes.
    for _ in range(2):
        fours = materialize(flat).reshape(-1, 4)
        flat = functools.reduce(combine, [fours[:, i] for i in range(4)])
    return materialize(flat).reshape(array.shape[:-1])
