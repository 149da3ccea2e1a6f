"""Products with a vector, which must keep their digits when a population is evaluated at once.

A GPU multiplies two float32 matrices in TF32, which has three digits, but a matrix and a vector in
full. `vmap` turns the second kind into the first, and `A @ x` would no longer be the user's own.
"""

import math
from typing import Any

import numpy as np
from jax import lax

from evojax_core.tracing.interpreter import edited


def in_full_precision(jaxpr: Any) -> Any:
    def edit(equation: Any) -> Any:
        if not would_lose_digits(equation):
            return equation
        precision = lax.Precision.HIGHEST, lax.Precision.HIGHEST
        return equation.replace(params=equation.params | {"precision": precision})

    return edited(jaxpr, edit)


def would_lose_digits(equation: Any) -> bool:
    """Whether it is a float32 product with a vector, for which the user has chosen no precision."""
    if equation.primitive.name != "dot_general" or equation.params["precision"] is not None:
        return False
    operands = [atom.aval for atom in equation.invars]
    is_vector = (
        math.prod(n for axis, n in enumerate(operand.shape) if axis not in (*summed, *batched)) == 1
        for operand, summed, batched in zip(operands, *equation.params["dimension_numbers"])
    )
    return equation.outvars[0].aval.dtype in (np.float32, np.complex64) and any(is_vector)
