"""Data that `jnp.array` rounded to float32 before a search in float64 could see them."""

from typing import Any

import jax
import numpy as np

from evojax_core.core.problem import Problem
from evojax_core.tracing import ranges
from evojax_core.tracing.interpreter import inner_jaxprs, opened
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.remedies import Unfaithful

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_INSPECTED_ROWS = 4096


def note_on(objective: Objective, problem: Problem, wanted: Any) -> str:
    """Say so if `jnp.array` has rounded the data, and refuse if that has ruined them."""
    bodies = (body for equation in objective.trace.equations for body in inner_jaxprs(equation))
    data = [*objective.closed_over, *objective.args, *(c for b in bodies for c in opened(b)[1])]
    note = ""
    for array in data:
        if not isinstance(array, jax.Array) or array.dtype != np.float32 or not array.size:
            continue
        rows = np.atleast_1d(array)
        rows = rows[:: -(-len(rows) // _INSPECTED_ROWS)]
        rows = np.where(np.isfinite(rows), rows, rows.flat[0]).reshape(len(rows), -1)
        # Numbers that needed no rounding, such as 2 or 0.25, end in zero bits.
        is_rounded = (rows.view("u4") & 7).any(axis=0)
        step, span = np.spacing(abs(rows).max(axis=0)), np.ptp(rows, axis=0)
        # Large numbers close together, such as timestamps, have lost what tells them apart.
        ruined = is_rounded & (step > 2**-8) & (span > 0) & (step > 1e-3 * span) & (len(rows) > 3)
        if ruined.any() and wanted is None:
            column = ruined.argmax()
            raise Unfaithful(
                f"{problem.name} uses a float32 array with values near {rows[0, column]:.7g} that "
                f"span {span[column]:g}, which jnp.array has rounded to steps of {step[column]:g}. "
                'Pass the data as NumPy arrays, or give dtype="float32" to use them as they are.'
            )
        if is_rounded.any():
            note = (
                "The objective's data are float32 arrays, so the answer is good to 7 digits at "
                "most. NumPy arrays keep all of theirs."
            )
    return note


def are_compared(objective: Objective, problem: Problem) -> bool:
    """Whether data are compared: in float64, a float32 0.1 no longer equals NumPy's."""
    found = []

    def visit(equation: Any, operands: list[ranges.Range]) -> None:
        if equation.primitive.name in _COMPARISONS and equation.invars[0].aval.dtype == np.float64:
            # A range that is not known belongs to a result, such as a draw, and not to data.
            found.append(all(each.magnitude < np.inf and not each.varies for each in operands))

    ranges.walk(objective.trace.jaxpr, objective.inputs_within(problem.space), visit)
    return any(found)
