"""Proving, from the bounds and the data, that an objective's angles stay small."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from evojax_core.core.elementary import LARGEST_ANGLE
from evojax_core.tracing.interpreter import interpret

# No result of these is larger than their largest operand.
_NO_GROWTH = {
    *("abs", "neg", "min", "max", "select_n", "reduce_max", "reduce_min", "convert_element_type"),
    *("broadcast_in_dim", "concatenate", "reshape", "rev", "slice", "squeeze", "transpose"),
}


def are_small(jaxpr: Any, inputs: Sequence[Any]) -> bool:
    """Whether `elementary` can take every sine and cosine, on inputs no larger than `inputs`."""
    angles = []

    def apply(equation: Any, values: list[Any]) -> Any:
        if equation.primitive.multiple_results:
            return [math.inf] * len(equation.outvars)
        if equation.primitive.name in ("sin", "cos"):
            angles.append(_magnitude(values[0]))
        bound, result = _bound(equation, values), equation.outvars[0].aval
        # Unsigned integers wrap, and a conversion to booleans rounds up.
        return bound if getattr(result.dtype, "kind", "key") in "fi" else math.inf

    with np.errstate(all="ignore"):
        interpret(jaxpr, inputs, apply)
    return all(angle <= LARGEST_ANGLE for angle in angles)


def _magnitude(value: Any) -> Any:
    if isinstance(value, int | float):
        return np.float64(abs(value))
    if isinstance(value, jax.core.Tracer):
        return np.float64(math.inf)
    return np.max(np.abs(np.asarray(value).astype(float)), initial=0)


def _bound(equation: Any, values: list[Any]) -> Any:
    """On the magnitude of the result. It is infinite or NaN where none is known."""
    name, params = equation.primitive.name, equation.params
    shapes = [atom.aval for atom in equation.invars]
    if any(getattr(shape.dtype, "kind", "key") not in "fib" for shape in shapes):
        return math.inf
    sizes = (_magnitude(value) for value in values)
    if name in _NO_GROWTH:
        return np.max(list(sizes))
    match name:
        case "sin" | "cos" | "tanh":
            return 1.0
        case "add" | "sub":
            return sum(sizes)
        case "mul":
            return math.prod(sizes)
        case "div" if isinstance(equation.invars[1], Literal):
            return next(sizes) / np.min(np.abs(values[1]))
        case "sqrt":
            return np.sqrt(next(sizes))
        case "square":
            return next(sizes) ** 2
        case "integer_pow" if params["y"] >= 0:
            return next(sizes) ** params["y"]
        case "iota":
            return math.prod(params["shape"])
        case "reduce_sum":
            return next(sizes) * shapes[0].size
        case "dot_general":
            summed = params["dimension_numbers"][0][0]
            return math.prod(sizes) * math.prod(shapes[0].shape[axis] for axis in summed)
    return math.inf
