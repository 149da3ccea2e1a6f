"""Interval arithmetic on a jaxpr: how large its numbers can be, given the bounds and the data."""

import math
from collections.abc import Callable, Sequence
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
    """All the numbers of an array lie within it. `varies` says that they depend on a candidate."""

    low: float = -math.inf
    high: float = math.inf
    varies: bool = False

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


Visitor = Callable[[Any, list[Range], Range], None]


def walk(jaxpr: Any, inputs: Sequence[Any], visit: Visitor, into_loops: bool = False) -> None:
    """Call `visit(equation, operands, result)` for each operation, with the result before it wraps.

    The inputs are ranges or arrays. `into_loops` adds the first pass through each loop, and the
    branches of each condition; that can find a fault, but does not prove that there is none.
    """

    def apply(equation: Any, values: list[Any]) -> Any:
        operands = list(map(_range_of, values))
        varies = any(operand.varies for operand in operands)
        if equation.primitive.multiple_results:
            for body in inner_jaxprs(equation) if into_loops else ():
                inner, constants = opened(body)
                skipped = len(operands) - len(inner.invars)
                if body is not equation.params.get("cond_jaxpr") and skipped >= 0:
                    walk(inner, [*constants, *operands[skipped:]], visit, into_loops)
            return [Range(varies=varies)] * len(equation.outvars)
        ends = _ends(equation, operands)
        result = (
            Range(varies=varies) if np.isnan(ends).any() else Range(min(ends), max(ends), varies)
        )
        visit(equation, operands, result)
        return result if fits(result, equation.outvars[0].aval.dtype) else Range(varies=varies)

    with np.errstate(all="ignore"):
        interpret(jaxpr, inputs, apply)


def fits(numbers: Range, dtype: Any) -> bool:
    """Whether `dtype` holds them all without wrapping around."""
    kind = getattr(dtype, "kind", "key")
    if kind in ("i", "u"):
        return np.iinfo(dtype).min <= numbers.low and numbers.high <= np.iinfo(dtype).max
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
        return [0, 1]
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
        case "pow", [a, b] if is_whole and np.isfinite(np.append(a, b)).all():
            largest = min(max(abs(a)) ** max(b[1], 0), 1e300)
            return [0 if a[0] >= 0 else -largest, largest]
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
