"""Data that are rounded to float32: by `jnp.array` beforehand, or by a search in float32."""

from typing import Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.problem import Problem
from evojax_core.tracing import own_call, ranges
from evojax_core.tracing.interpreter import bodies, opened
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.remedies import Unfaithful

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_INSPECTED_ROWS = 4096


def note_on(objective: Objective, problem: Problem, wanted: Any) -> str:
    """In float64, say so if `jnp.array` has rounded the data, and refuse if it has ruined them."""
    arrays = [a for a in _data(objective) if isinstance(a, jax.Array) and a.dtype == np.float32]
    for array in filter(_is_large, arrays) if wanted is None else ():
        if damage := _ruin(array):
            raise Unfaithful(
                f"{problem.name} uses a float32 array with {damage}. Pass the data as NumPy "
                'arrays, or give dtype="float32" to use them as they are.'
            )
    if not any(_is_rounded(_columns(array)).any() for array in arrays):
        return ""
    return (
        "The objective's data are float32 arrays, so the answer is good to 7 digits at most. "
        "NumPy arrays keep all of theirs."
    )


def refuse_ruin_in_float32(objective: Objective, problem: Problem) -> None:
    """The user's own call has every digit of a NumPy array, and a trace in float32 does not."""
    if jax.enable_x64.value:
        return
    for array in filter(_is_large, _data(objective)):
        if isinstance(array, np.ndarray) and (damage := _ruin(_original(array, problem))):
            raise Unfaithful(
                f"{problem.name} uses an array with {damage}. Subtract an offset from the data "
                "before they meet x, or compute in float64."
            )


def _original(constant: np.ndarray, problem: Problem) -> np.ndarray:
    """The user's array that tracing has rounded to `constant`, if it can be found."""
    arrays = (item for item in own_call.reached(problem) if isinstance(item, np.ndarray))
    alike = (a for a in arrays if a.shape == constant.shape and a.dtype == np.float64)
    with np.errstate(over="ignore"):
        same = (a for a in alike if np.array_equal(a.astype(constant.dtype), constant, True))
        return next(same, constant)


def _data(objective: Objective) -> list[Any]:
    within = (constant for body in bodies(objective.trace.jaxpr) for constant in opened(body)[1])
    data = [*objective.closed_over, *objective.args, *within]
    arrays = (a for a in data if not checks.is_traced(a) and np.size(a))
    return [a if isinstance(a, jax.Array) else np.asarray(a) for a in arrays]


def _columns(array: Any) -> np.ndarray:
    """Some of its rows in float32, with each flattened, and with only finite numbers."""
    rows = np.atleast_1d(array)
    with np.errstate(over="ignore"):
        rows = rows[:: -(-len(rows) // _INSPECTED_ROWS)].astype(np.float32, copy=False)
    return np.where(np.isfinite(rows), rows, rows.flat[0]).reshape(len(rows), -1)


def _is_rounded(columns: np.ndarray) -> Any:
    """Numbers that needed no rounding, such as 2 or 0.25, end in zero bits."""
    return (columns.view("u4") & 7).any(axis=0)


def _is_large(array: Any) -> bool:
    """Whether it has several rows of floats, large enough for float32 to round them coarsely."""
    is_table = array.dtype in (np.float32, np.float64) and array.ndim and len(array) > 3
    return bool(is_table) and not (abs(np.asarray(array)[0]) < 2**15).all()


def _ruin(array: Any) -> str:
    """How large numbers close together, such as timestamps, lose what tells them apart."""
    columns = _columns(array)
    with np.errstate(all="ignore"):
        step, span = np.spacing(abs(columns).max(axis=0)), np.ptp(columns, axis=0)
    is_rounded = _is_rounded(columns)
    if array.dtype == np.float64:  # the originals tell exactly
        originals = array[:: -(-len(array) // _INSPECTED_ROWS)].reshape(columns.shape)
        originals = np.where(np.isfinite(originals), originals, columns)
        is_rounded, span = (originals != columns).any(axis=0), np.ptp(originals, axis=0)
    ruined = is_rounded & (step > 2**-8) & (span > 0) & (step > 1e-3 * span)
    if not ruined.any():
        return ""
    i = ruined.argmax()
    return (
        f"values near {columns[0, i]:.7g} that span {span[i]:g}, which float32 rounds to steps of "
        f"{step[i]:g}"
    )


def are_compared(objective: Objective, problem: Problem) -> bool:
    """Whether data are compared: in float64, a float32 0.1 no longer equals NumPy's."""
    found = []

    def visit(equation: Any, operands: list[ranges.Range]) -> None:
        if equation.primitive.name in _COMPARISONS and equation.invars[0].aval.dtype == np.float64:
            # A range that is not known belongs to a result, such as a draw, and not to data.
            found.append(all(each.magnitude < np.inf and not each.varies for each in operands))

    ranges.walk(objective.trace.jaxpr, objective.inputs_within(problem.space), visit)
    return any(found)
