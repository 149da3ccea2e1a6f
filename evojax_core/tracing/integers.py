"""Integer coordinates that keep Python's arithmetic.

The user's own call gets Python integers, for which `10**-3` is 0.001 and nothing overflows. JAX's
wrap around in silence. Where the bounds allow that, such a coordinate is passed as a whole float.
"""

import contextlib
import math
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
        if not (hazard := _hazard(found[0], problem)):
            return found
        if found[0].trace.calls("rem") and "hold" in hazard:  # a remainder needs every digit
            raise _refusal(problem, hazard)
    chosen: list[int] = []
    for index in integers:
        with contextlib.suppress(TypeError, IndexError):  # an index has to stay an integer
            with_floats([*chosen, index])
            chosen.append(index)
    found = with_floats(chosen)
    if hazard := _hazard(found[0], problem):
        raise _refusal(problem, hazard)
    return found


def _refusal(problem: Problem, hazard: str) -> Unfaithful:
    return Unfaithful(
        f"Within its bounds, an integer coordinate of {problem.name} can give {hazard}, where JAX "
        "wraps around and Python does not. Write that power or product in floats, as in 10.0**n, "
        "or wrap the function in evojax_core.host(fn)."
    )


def _hazard(objective: Objective, problem: Problem) -> str | None:
    found = []

    def visit(equation: Any, operands: list[ranges.Range], result: ranges.Range) -> None:
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        if getattr(dtype, "kind", "key") != "i" or not result.varies:
            return
        if name == "pow" and -math.inf < operands[1].low < 0:
            found.append("a negative exponent")
        elif name != "convert_element_type" and result.magnitude < math.inf:
            found.extend([] if ranges.fits(result, dtype) else [f"more than {dtype} can hold"])

    inputs = objective.inputs_within(problem.space.rounded(objective.dtype))
    ranges.walk(objective.trace.jaxpr, inputs, visit, into_loops=True)
    return found[0] if found else None
