"""Products in which zero times anything is zero, for the chain rule.

The slope of `t**0.5` at `t = 0` is infinite. The chain rule multiplies it by the slope of `t`,
which is zero for a control dose or the first time of a series, and the resulting NaN would spread
to every parameter. The same happens in the branch of a `where` that is not taken.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from evojax_core.tracing.interpreter import bind

SINGULAR = ("pow", "sqrt", "rsqrt", "cbrt", "log")  # operations whose slope is infinite at zero


def with_strong_zeros(equation: Any, values: Sequence[Any]) -> Any:
    result = bind(equation, values)
    name = equation.primitive.name
    if name not in ("mul", "div") or not jnp.issubdtype(result.dtype, jnp.floating):
        return result
    is_zero = (values[0] == 0) | (values[1] == 0) if name == "mul" else values[0] == 0
    return jnp.where(is_zero, jnp.zeros((), result.dtype), result)
