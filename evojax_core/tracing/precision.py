"""The entry to tracing: a problem's checked program, and the precision that it can run in."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from evojax_core.core.choice import NEEDS_HOST
from evojax_core.core.dtypes import float_dtype
from evojax_core.core.problem import Problem
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.unbounded import Unbounded
from evojax_core.tracing import conversions, own_call, rounded_data
from evojax_core.tracing.integers import trace_without_wrapping
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.pitfalls import refuse_pitfalls
from evojax_core.tracing.remedies import Unfaithful, explain
from evojax_core.tracing.rewriting import Rewriting

_SINGLE, _DOUBLE = np.dtype("float32"), np.dtype("float64")
_DRAWS = ("random_bits", "random_gamma", "rng_bit_generator", "rng_uniform")


class Traced(NamedTuple):
    objective: Objective | None  # None for a `host` function
    dtype: np.dtype
    note: str = ""  # what limits the precision, if anything does


@contextlib.contextmanager
def precision(dtype: np.dtype) -> Iterator[None]:
    """The scope in which a driver computes. It is per thread, and leaves the global flag alone."""
    if dtype == _DOUBLE and not jax.enable_x64.value:
        conversions.keep_modes_apart()
    with jax.enable_x64(bool(dtype == _DOUBLE or jax.enable_x64.value)), numpys_rules():
        yield


@numpys_rules()
def trace(problem: Problem, dtype: np.dtype) -> Objective:
    """The problem's program in `dtype`, or an error that says why it has none."""
    _check_space(problem, dtype)
    catches = _prepared(problem, dtype)
    try:
        objective = _checked(problem, dtype, catches)
    except Exception as error:
        explain(error, problem, dtype)
    rounded_data.refuse_ruin_in_float32(objective, problem)
    return objective


def _check_space(problem: Problem, dtype: np.dtype) -> None:
    """What is wrong with the space is no fault of the function."""
    for place, choice in problem.space.rounded(dtype).choices().items():
        if not choice.is_numeric:
            name = problem.space.labels()[place] or "x"
            raise TypeError(f"{name} has the options {list(choice.options)}, but {NEEDS_HOST}")


def _prepared(problem: Problem, dtype: np.dtype) -> bool:
    """Fill the user's caches, in the user's own precision. True if their code has an `except`."""
    objects = own_call.reached(problem)
    own_call.fill_caches(problem, objects, dtype)
    return own_call.catches_errors(objects)


def _checked(problem: Problem, dtype: np.dtype, catches: bool) -> Objective:
    objective, form = trace_without_wrapping(problem, dtype)
    refuse_pitfalls(objective, problem, form, catches)
    inputs = objective.inputs_within(problem.space)
    return objective.replace(rewriting=Rewriting.suited_to(objective.trace, inputs))


@numpys_rules()
def trace_precisely(problem: Problem, wanted: Any) -> Traced:
    """In the `wanted` dtype, or else in float64 wherever that leaves the function's meaning."""
    own = problem.space.dtype if isinstance(problem.space, Unbounded) else _DOUBLE
    dtype = own if wanted is None else float_dtype(wanted)
    if problem.on_host:
        return Traced(None, dtype)
    if dtype == _SINGLE or jax.enable_x64.value:
        return Traced(trace(problem, dtype), dtype)

    conversions.keep_modes_apart()
    catches = _prepared(problem, dtype)
    in_float32 = functools.partial(_checked, problem, _SINGLE, catches)
    with precision(dtype):
        _check_space(problem, dtype)
        try:
            objective = _checked(problem, dtype, catches)
        except Exception as error:
            if wanted is not None or isinstance(error, Unfaithful):
                explain(error, problem, dtype)
            objective = None
    if objective is None:
        try:
            return _fallback(in_float32(), problem, "does not trace in float64")
        except Exception as error:
            explain(error, problem, dtype)
    if (single := _with_other_draws(objective, in_float32)) is not None:
        if wanted is None:
            return _fallback(single, problem, "would draw other random numbers in float64")
        if not problem.noisy:
            raise Unfaithful(
                f"In float64, {problem.name} draws other numbers from its key than when you call "
                "it. Leave out dtype, or make the draws outside the function."
            )
    note = rounded_data.note_on(objective, problem, wanted)
    if note and wanted is None and rounded_data.are_compared(objective, problem):
        why = "compares data that jnp.array has rounded"
        return _fallback(trace(problem, _SINGLE), problem, why)
    return Traced(objective, dtype, note)


def _fallback(objective: Objective, problem: Problem, why: str) -> Traced:
    rounded_data.refuse_ruin_in_float32(objective, problem)
    return Traced(objective, _SINGLE, f"Computed in float32, because the objective {why}.")


def _with_other_draws(
    objective: Objective, in_float32: Callable[[], Objective]
) -> Objective | None:
    """The trace outside 64-bit mode, if a key gives other numbers there than in `objective`."""
    if objective.trace.calls(*_DRAWS):
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # it needs 64-bit mode
            single = in_float32()
            return single if _draws(single) != _draws(objective) else None
    return None


def _draws(objective: Objective) -> list[Any]:
    """The type of each draw, and each seed, of which only 64-bit mode keeps the upper half."""
    draws = []
    for equation in objective.trace.equations:
        if equation.primitive.name in _DRAWS:
            draws.append(equation.outvars[-1].aval.dtype)
        elif equation.primitive.name == "random_seed" and isinstance(equation.invars[0], Literal):
            given: Any = equation.invars[0]
            seed = np.asarray(given.val, given.aval.dtype)
            draws.append(int(seed.view(f"u{seed.itemsize}")))
    return draws
