"""Ways in which a function traces without an error, and yet means something else."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from evojax_core.core import checks
from evojax_core.core.problem import Problem
from evojax_core.tracing import own_call
from evojax_core.tracing.arguments import sampled
from evojax_core.tracing.identity import digest
from evojax_core.tracing.interpreter import inner_jaxprs, interpret, once_for_each_jaxpr, opened
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.objective import Form, Objective, traced
from evojax_core.tracing.remedies import Unfaithful

_repeated: Memo[bool] = Memo(1024)
_in_range: Memo[bool] = Memo(1024)
_COMPARED_POINTS = 3


def refuse_pitfalls(objective: Objective, problem: Problem, form: Form, catches: bool) -> None:
    """Raise if `objective`, a trace of `problem` in `form`, would give wrong answers.

    `catches` says that the user's code has an `except`.
    """

    def retraced(**changes: Any) -> Objective:
        return traced(problem, objective.dtype, dataclasses.replace(form, **changes))

    def repeated() -> str:
        again = retraced()
        if checks.is_traced(again.closed_over) > checks.is_traced(objective.closed_over):
            raise Unfaithful(
                f"{problem.name} keeps a JAX array from one call for the next, and now holds a "
                "tracer. Empty that cache, call the function once yourself, and try again."
            )
        return _contents(again)

    if not is_repeatable(_contents(objective), repeated):
        raise Unfaithful(
            f"{problem.name} computes something else in each call, so it draws from NumPy or "
            "`random`, or reads a clock or a counter. JAX would keep the first draw for good. Wrap "
            "it in evojax_core.host(fn), or draw with jax.random from the key of noisy=True."
        )
    if problem.space.kind == "bits" and objective.trace.calls("or"):
        _refuse_added_bits(objective, problem, retraced)
    if objective.trace.calls("gather", "dynamic_slice"):
        _refuse_constant_overruns(objective.trace.jaxpr, [*objective.closed_over, *objective.args])
        _refuse_overruns_at_corners(objective, problem)
    if catches or _is_constant(objective):
        _refuse_other_values(objective, problem)


def is_repeatable(contents: str, trace_again: Callable[[], str]) -> bool:
    """Whether another trace has the same digest. One that was seen before has been repeated."""
    return _repeated.get(contents, lambda: trace_again() == contents) or trace_again() == contents


def _contents(objective: Objective) -> str:
    drawn = [data for data in objective.closed_over if isinstance(data, np.ndarray)]
    return digest(objective.trace.identity.digest, drawn)


def _refuse_added_bits(objective: Objective, problem: Problem, retraced: Any) -> None:
    """A sum of booleans traces as "or". On integers it would not, whereas `|` would."""

    def ors(objective: Objective) -> int:
        return sum(equation.primitive.name == "or" for equation in objective.trace.equations)

    try:
        on_integers = retraced(candidate=(jax.ShapeDtypeStruct((problem.dim,), "int32"),))
    except Exception:  # it needs booleans, so it was written with them in mind
        return
    if ors(on_integers) < ors(objective):
        raise Unfaithful(
            f"{problem.name} or a constraint adds two bits. Bits are booleans, for which + means "
            '"or", so that 1 + 1 is 1. Begin with x = x.astype(int) to count, or write | for "or".'
        )


# How JAX prepares an index, as NumPy functions of an operation's parameters and operands.
_INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "mul": lambda _, a, b: a * b,
    "lt": lambda _, a, b: a < b,
    "select_n": lambda _, which, *cases: np.choose(which, cases),
    "convert_element_type": lambda params, a: a.astype(params["new_dtype"]),
    "concatenate": lambda params, *parts: np.concatenate(parts, params["dimension"]),
    "iota": lambda params: np.indices(params["shape"], sparse=True)[params["dimension"]],
    "broadcast_in_dim": lambda params, a: np.expand_dims(
        a, tuple(set(range(len(params["shape"]))) - set(params["broadcast_dimensions"]))
    ),
}


def _refuse_constant_overruns(jaxpr: Any, known: list[Any]) -> None:
    """JAX clamps an index past the end. `known` are the first inputs; the rest vary."""

    def apply(equation: Any, values: list[Any]) -> Any:
        name, made = equation.primitive.name, [variable.aval for variable in equation.outvars]
        for body in inner_jaxprs(equation):
            _refuse_overruns_within(body)
        for axis, index in _indices(equation, values):
            size = equation.invars[0].aval.shape[axis]
            if (outside := np.extract((index < 0) | (index >= size), index)).size:
                raise IndexError(
                    f"Index {outside[0] - size * (outside[0] < 0)} is out of bounds for axis "
                    f"{axis} with size {size}. JAX would read the nearest element instead."
                )
        if equation.primitive.multiple_results:
            return [None] * len(made)
        is_index = getattr(made[0].dtype, "kind", "key") in "ib" and name in _INDEX_ARITHMETIC
        if not is_index or not all(map(_is_known, values)):
            return None
        result = _INDEX_ARITHMETIC[name](equation.params, *map(np.asarray, values))
        return np.broadcast_to(result, made[0].shape)

    unknown = [None] * (len(jaxpr.constvars) + len(jaxpr.invars) - len(known))
    with np.errstate(all="ignore"):
        interpret(jaxpr, [*known, *unknown], apply)


@once_for_each_jaxpr
def _refuse_overruns_within(body: Any) -> None:
    _refuse_constant_overruns(*opened(body))


def _is_known(value: Any) -> bool:
    return value is not None and not isinstance(value, jax.core.Tracer)


def _indices(equation: Any, values: list[Any]) -> list[tuple[int, Any]]:
    """The constant indices of a plain `x[index]`, each with its axis."""
    name, params = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        starts = dict(enumerate(values[1:]))
    elif name == "gather" and params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        axes = params["dimension_numbers"].start_index_map if _is_known(values[1]) else ()
        starts = {axis: np.asarray(values[1])[..., i] for i, axis in enumerate(axes)}
    else:
        return []
    single = [axis for axis in starts if params["slice_sizes"][axis] == 1]
    return [(axis, np.asarray(starts[axis])) for axis in single if _is_known(starts[axis])]


def _refuse_overruns_at_corners(objective: Objective, problem: Problem) -> None:
    """Let NumPy index its own tables with the least and the greatest whole coordinates."""
    tables = [leaf for leaf in problem.arg_leaves if isinstance(leaf, np.ndarray)]
    if not own_call.can_be_called(problem) or not (tables or len(problem.space.ranges()) > 1):
        return
    space = problem.space.rounded(objective.dtype)

    def try_corners() -> bool:
        for corner in [] if space.real().all() else space.corners():
            try:
                own_call.evaluate(problem, space.assemble(corner))
            except IndexError as error:
                if "out of" in str(error):  # bounds, or range
                    raise
            except Exception:  # it fails there for another reason, which shows nothing
                continue
        return True

    _in_range.get((objective.trace.identity.digest, tuple(space.ranges())), try_corners)


def _is_constant(objective: Objective) -> bool:
    """Whether the value ignores the candidate, as when a helper has swallowed an error."""
    jaxpr, data = objective.trace.jaxpr, len(objective.closed_over) + len(objective.args)
    needed = {id(jaxpr.outvars[0])}
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
    return needed.isdisjoint(map(id, jaxpr.invars[data:]))


def _refuse_other_values(objective: Objective, problem: Problem) -> None:
    """Compare the trace with the user's own call, loosely, since the two round differently."""
    if not own_call.can_be_called(problem) or checks.is_traced(objective):
        return
    (found,) = sampled([objective], problem, objective.dtype, _COMPARED_POINTS)
    for i, x in enumerate(own_call.points(problem, objective.dtype, _COMPARED_POINTS)):
        try:
            own = own_call.evaluate(problem, x)
        except Exception:  # it cannot take NumPy arrays, so they show nothing
            return
        for values, expected in zip(found, own):
            slack = 1e-3 * np.max(abs(values), where=np.isfinite(values), initial=0)
            if np.isfinite(expected).all() and not np.allclose(values[i], expected, 1e-3, slack):
                raise Unfaithful(
                    f"At one point, {problem.name} or a constraint gives {expected} when it is "
                    f"called, but {values[i]} when JAX traces it. An `except` may have swallowed "
                    "an error of tracing. Wrap the function: evojax_core.host(fn)."
                )
