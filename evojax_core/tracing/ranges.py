"""Interval arithmetic on a jaxpr: how large its numbers can be, given the bounds and the data."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core.tracing.interpreter import inner_jaxprs, interpret, opened

# Every number in a result of these is one of the operands' numbers.
_MOVES = {
    *("broadcast_in_dim", "concatenate", "reshape", "rev", "slice", "squeeze", "transpose"),
    *("min", "max", "reduce_max", "reduce_min", "stack"),
}


class Range(NamedTuple):
    """All the numbers of an array lie within it."""

    low: float = -math.inf
    high: float = math.inf
    varies: bool = False  # with the candidate
    wraps: bool = (
        False  # whether it may come from a signed integer that overflowed or was divided by 0
    )

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


def walk(
    jaxpr: Any, inputs: Sequence[Any], visit: Callable[[Any, list[Range]], None] | None = None
) -> list[Range]:
    """The ranges of the outputs, for inputs that are ranges or arrays.

    `visit(equation, operands)` sees each operation outside loops and conditions. Nothing is known
    of what those give, except that a wrap in their first pass is noticed.
    """

    def apply(equation: Any, values: list[Any]) -> Any:
        operands = list(map(_range_of, values))
        if visit is not None:
            visit(equation, operands)
        varies = any(operand.varies for operand in operands)
        if equation.primitive.multiple_results:
            wraps = any(each.wraps for each in [*operands, *_first_pass(equation, operands)])
            return [Range(varies=varies, wraps=wraps)] * len(equation.outvars)
        if equation.primitive.name == "select_n" and operands[0][:2] in ((0, 0), (1, 1)):
            return operands[1 + int(operands[0].low)]
        ends, dtype = _ends(equation, operands), equation.outvars[0].aval.dtype
        result = Range() if np.isnan(ends).any() else Range(min(ends), max(ends))
        is_signed = getattr(dtype, "kind", "key") == "i"
        # A constant that wraps does so in the user's own call too.
        wraps = any(operand.wraps for operand in operands) and (varies or is_signed)
        if is_signed and equation.primitive.name in ("div", "rem") and operands[1].varies:
            wraps |= -math.inf < operands[1].low <= 0 <= operands[1].high
        if not _fits(result, dtype):
            is_arithmetic = is_signed and equation.primitive.name != "convert_element_type"
            result, wraps = Range(), wraps or (is_arithmetic and result.magnitude < math.inf)
        return result._replace(varies=varies, wraps=wraps)

    with np.errstate(all="ignore"):
        return list(map(_range_of, interpret(jaxpr, inputs, apply)))


def _first_pass(equation: Any, operands: list[Range]) -> Iterator[Range]:
    """A body or a branch takes the last of the operands."""
    for body in inner_jaxprs(equation):
        inner, constants = opened(body)
        skipped = len(operands) - len(inner.invars)
        if body is not equation.params.get("cond_jaxpr") and skipped >= 0:
            yield from walk(inner, [*constants, *operands[skipped:]])


def _fits(numbers: Range, dtype: Any) -> bool:
    """Whether `dtype` holds them all without wrapping around."""
    kind = getattr(dtype, "kind", "key")
    if kind in ("i", "u"):
        return np.iinfo(dtype).min <= numbers.low and numbers.high < np.iinfo(dtype).max + 1
    return kind in ("f", "b")


def _range_of(value: Any) -> Range:
    if isinstance(value, Range):
        return value
    if isinstance(value, jax.core.Tracer):
        return Range()
    is_real = isinstance(value, int | float) or getattr(value.dtype, "kind", "key") in "fiub"
    if not is_real or not (array := np.asarray(value)).size or np.isnan(low := array.min()):
        return Range()
    return Range(float(low), float(array.max()))


def _ends(equation: Any, operands: list[Range]) -> Any:
    """Numbers whose least and greatest bound the result. NaN means that nothing is known."""
    name, params, made = equation.primitive.name, equation.params, equation.outvars[0].aval
    ends = [np.array(operand[:2], float) for operand in operands]
    if name in _MOVES:
        return np.concatenate(ends)
    if made.dtype == bool:
        return [0, 0] if name == "ne" and not np.any(ends) else [0, 1]
    is_whole = getattr(made.dtype, "kind", "key") in "iu"
    match name, ends:
        case "select_n", [_, *cases]:
            return np.concatenate(cases)
        case "convert_element_type", [a]:
            return np.trunc(a) if is_whole else a
        case "sin" | "cos" | "tanh" | "sign", _:
            return [-1, 1]
        case "iota", _:
            return [0, params["shape"][params["dimension"]]]
        case "neg", [a]:
            return -a
        case "abs", [a]:
            return abs(_with_zero(a))
        case "sqrt", [a]:
            return np.sqrt(np.maximum(a, 0))
        case "add", [a, b]:
            return a + b
        case "sub", [a, b]:
            return a - b[::-1]
        case "mul", [a, b]:
            return np.outer(a, b).ravel()
        case "div", [a, b] if b[0] > 0 or b[1] < 0:
            quotients = np.outer(a, 1 / b).ravel()
            return np.append(quotients, np.trunc(quotients) if is_whole else [])
        case "rem", [_, b]:
            return np.append(b, -b)
        case "square", [a]:
            return _with_zero(a) ** 2
        case "integer_pow", [a] if params["y"] >= 0:
            return _with_zero(a) ** params["y"]
        # JAX raises an integer to a power by looking at each bit of the exponent.
        case "and", [a, b] if b[0] >= 0:
            return [0, min(a[1], b[1]) if a[0] >= 0 else b[1]]
        case "shift_right_logical", [a, b] if a[0] >= 0:
            return np.floor(a / 2 ** b[::-1])
        case "shift_left", [a, b]:
            return np.outer(a, 2 ** np.minimum(b, 900)).ravel()
        case "reduce_sum", [a]:
            return a * (equation.invars[0].aval.size // max(made.size, 1))
        case "reduce_prod", [a] if is_whole and np.isfinite(a).all():
            largest = min(max(abs(a)) ** (equation.invars[0].aval.size // max(made.size, 1)), 1e300)
            return [-largest, largest]
        case "dot_general", [a, b]:
            summed, shape = params["dimension_numbers"][0][0], equation.invars[0].aval.shape
            return np.outer(a, b).ravel() * math.prod(shape[axis] for axis in summed)
    return [math.nan]


def _with_zero(ends: np.ndarray) -> np.ndarray:
    """The ends, and the point between them that is nearest to zero."""
    return np.append(ends, np.clip(0, *ends))
