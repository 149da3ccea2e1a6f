"""A fit's residuals at chosen points, outside any search."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from evojax_core.core.problem import Problem
from evojax_core.core.space import Space
from evojax_core.core.squares import Squares
from evojax_core.engines.host_derivatives import HostConstraints
from evojax_core.engines.host_function import HostFunction
from evojax_core.tracing import literals, own_call
from evojax_core.tracing.arguments import quickly_compiled
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.precision import precision, trace_precisely

_MOST_PROBES = 8
# From flat rows, it gives the same rows in the user's units, the weighted residuals at each, and
# the margins of the constraints.
Terms = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def with_known_size(problem: Problem, x0: Any = None) -> tuple[Problem, int]:
    """A `host` fit with a weight for each residual, and the evaluations that it took to count them.

    Levenberg and Marquardt's method cannot be compiled without that number.
    """
    squares = problem.squares
    if squares is None or not problem.on_host or np.ndim(squares.weights):
        return problem, 0
    problem.check_signature()
    double, function = np.dtype(float), HostFunction(problem, np.dtype(float))
    points = own_call.points(problem, double, _MOST_PROBES)
    if x0 is not None:  # where the function is most likely to work
        with precision(double):
            rows = problem.space.encode(x0)
            points[0] = problem.space.restore(np.array(problem.space.values(rows)[0]))
    probes = []
    for x in points:
        probes.append(Squares().weighted(function.returned([x])[0], np))
        if np.isfinite(probes[-1]).all():
            break
    longest = max(probes, key=len)
    if len(longest) == 1 and not np.isfinite(probes[-1]).all():  # a lone NaN stands for a failure
        return problem, len(probes)
    refuse_too_few(len(longest), problem)
    gaps = np.isnan(longest)
    if 0 < gaps.sum() < len(gaps) and all(np.array_equal(~np.isfinite(p), gaps) for p in probes):
        raise ValueError(
            f"Residual {gaps.argmax()} is NaN or masked at all {len(probes)} points tried. "
            "If a value is missing there, give it a weight of 0. If not, give an x0 that works."
        )
    weights = np.full(len(longest), 1 if squares.weights is None else squares.weights)
    return problem.replace(squares=squares.replace(weights=weights)), len(probes)


def refuse_too_few(residuals: int, problem: Problem) -> None:
    if residuals < min(problem.dim, 2):
        raise ValueError(
            f"{problem.name} returned {('no', 'only one')[residuals]} residual for {problem.dim} "
            "parameters. Return the differences between the model and the data, not their sum of "
            "squares."
        )


def terms_of(problem: Problem, dtype: Any) -> tuple[Terms, np.dtype]:
    """The function that evaluates a batch, and the precision in which it does."""
    assert problem.squares is not None
    plain = dataclasses.replace(problem, squares=problem.squares.replace(loss="linear"))
    objective, dtype, _ = trace_precisely(plain, dtype)
    if objective is not None:
        refuse_too_few(objective.output_types.residuals.size, problem)
        with precision(dtype):
            objective = literals.as_inputs(objective)

    def terms(rows: np.ndarray) -> Any:
        with precision(dtype):
            values, residuals, margins = quickly_compiled(
                _traced_terms, objective, problem.space.rounded(dtype), rows.astype(dtype)
            )
        if objective is None:
            residuals, margins = _host_terms(plain, dtype, values)
        margins = np.zeros((len(rows), 0)) if margins is None else margins
        return tuple(np.asarray(found, float) for found in (values, residuals, margins))

    return terms, dtype


def _traced_terms(objective: Objective | None, space: Space, rows: jax.Array) -> Any:
    if objective is None:
        return space.values(rows), None, None
    found = objective.at_points(space, rows)
    return space.values(rows), found.residuals, found.margins


def _host_terms(problem: Problem, dtype: np.dtype, values: np.ndarray) -> tuple[Any, Any]:
    assert problem.squares is not None
    points = [problem.space.restore(np.array(x)) for x in values]
    margins = list(map(HostConstraints(problem.bound_constraints(), problem.args).margins, points))
    results = HostFunction(problem, dtype).returned(points)
    with np.errstate(all="ignore"):
        residuals = [problem.squares.weighted(result, np) for result in results]
    return np.broadcast_arrays(*residuals), margins
