"""Integer coordinates that keep Python's arithmetic.

The user's own call gets Python integers, for which `10**-3` is 0.001 and nothing overflows. JAX's
wrap around in silence. Where the bounds allow that, such a coordinate is passed as a whole float.
"""

import contextlib
from typing import Any

import jax
import numpy as np

from evojax_core.core.problem import Problem
from evojax_core.tracing import ranges
from evojax_core.tracing.arguments import trace_faithfully
from evojax_core.tracing.objective import Form, Objective
from evojax_core.tracing.remedies import Unfaithful


def trace_without_wrapping(problem: Problem, dtype: np.dtype) -> tuple[Objective, Form]:
    """`trace_faithfully`, with floats in the place of any integer coordinates that could wrap."""
    candidate = problem.space.candidate_types(dtype)
    integers = [i for i, kind in enumerate(candidate) if kind.dtype.kind == "i" and not kind.shape]
    if problem.space.kind == "permutation":
        # JAX divides 32-bit integers in float32, even in its 64-bit mode.
        widest = jax.ShapeDtypeStruct((problem.dim,), jax.dtypes.canonicalize_dtype(int))
        with contextlib.suppress(TypeError):
            return trace_faithfully(problem, dtype, (widest,))
    if problem.space.kind != "box" or not integers:
        return trace_faithfully(problem, dtype, candidate)

    def with_floats(chosen: list[int]) -> tuple[Objective, Form]:
        real = jax.ShapeDtypeStruct((), dtype)
        types = tuple(real if i in chosen else kind for i, kind in enumerate(candidate))
        return trace_faithfully(problem, dtype, types)

    try:
        found = with_floats([])
    except TypeError as error:
        if "negative power" not in str(error):
            raise
    else:
        if not _may_wrap(found[0], problem):
            return found
    chosen: list[int] = []
    for index in integers:
        with contextlib.suppress(TypeError, IndexError):  # an index has to stay an integer
            with_floats([*chosen, index])
            chosen.append(index)
    found = with_floats(chosen)
    if _may_wrap(found[0], problem):
        raise _refusal(problem)
    return found


def _may_wrap(objective: Objective, problem: Problem) -> bool:
    def visit(equation: Any, operands: list[ranges.Range]) -> None:
        if equation.primitive.name == "rem" and operands[0].wraps:
            raise _refusal(problem)  # a remainder needs digits that a float would drop

    inputs = objective.inputs_within(problem.space.rounded(objective.dtype))
    return any(output.wraps for output in ranges.walk(objective.trace.jaxpr, inputs, visit))


def _refusal(problem: Problem) -> Unfaithful:
    return Unfaithful(
        f"Within its bounds, an integer coordinate of {problem.name} can give a negative exponent, "
        "a zero divisor or an integer that overflows, for which JAX computes nonsense. Write that "
        "part in floats, as in 10.0**n, or wrap the function: evojax_core.host(fn)."
    )
