"""Which of a problem's `args` become inputs of its program.

New values of an input compile nothing. But the function then sees a tracer, on which `10**-k`
wraps around and `isinstance(k, float)` is false. So it is also traced with `args` as they are,
which is the user's own call, and inputs are kept only where the two programs agree.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from evojax_core.core import checks
from evojax_core.core.domain import Domain
from evojax_core.core.problem import Problem
from evojax_core.tracing.identity import digest
from evojax_core.tracing.interpreter import inner_jaxprs
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.objective import Form, Objective, traced

_INTEGER, _FLOAT, _NUMPY, _JAX, _OTHER = range(5)
# The kinds of leaf that are inputs, from the most reusable program to the user's own call. A JAX
# array behaves as its tracer does, so it is always one.
_CHOICES = ((_INTEGER, _FLOAT, _NUMPY), (_FLOAT, _NUMPY), (_NUMPY,), (_FLOAT,), ())
_agreements: Memo[bool] = Memo(1024)


def trace_faithfully(
    problem: Problem, dtype: np.dtype, candidate: tuple[jax.ShapeDtypeStruct, ...]
) -> tuple[Objective, Form]:
    """The most reusable trace that computes what the user's own call does, and its form."""
    kinds = list(map(_kind, jax.tree.leaves(problem.args)))
    choices = (tuple(kind in {_JAX, *choice} for kind in kinds) for choice in _CHOICES)
    forms = [Form(inputs, candidate) for inputs in dict.fromkeys(choices)]
    reference, form = _plainest(problem, dtype, forms)
    for general in forms[: forms.index(form)]:
        try:
            objective = traced(problem, dtype, general)
        except Exception:  # a value is needed while tracing, as for a size or a branch
            continue
        if _same_operations(objective, reference):
            return objective, general
        # Integer arithmetic that agrees on these values could still overflow on the next.
        has_integers = any(kind == _INTEGER for kind, used in zip(kinds, general.inputs) if used)
        if not has_integers and _same_values(objective, reference, problem, dtype):
            return objective, general
    return reference, form


def _kind(leaf: Any) -> int:
    if isinstance(leaf, jax.Array):
        return _JAX
    if type(leaf) is int or isinstance(leaf, np.integer):
        return _INTEGER if abs(int(leaf)) < 2**31 else _OTHER
    if type(leaf) is float or isinstance(leaf, np.floating):
        return _FLOAT
    if type(leaf) not in (np.ndarray, np.memmap) or leaf.dtype.kind not in "fiubc":
        return _OTHER
    narrow = jax.dtypes.canonicalize_dtype(leaf.dtype)
    wraps = leaf.dtype.kind in "iu" and narrow != leaf.dtype and (leaf.astype(narrow) != leaf).any()
    return _OTHER if wraps else _NUMPY


def _plainest(problem: Problem, dtype: np.dtype, forms: list[Form]) -> tuple[Objective, Form]:
    """The trace that is nearest to the user's own call.

    A function may need its `args` as JAX arrays, to index one by `x` or to use its `.at`.
    """
    errors: list[Exception] = []
    for form in reversed(forms):
        try:
            return traced(problem, dtype, form), form
        except (TypeError, AttributeError) as error:
            errors.append(error)
        except Exception:
            if not errors:
                raise
    telling = (e for e in errors if not isinstance(e, jax.errors.TracerArrayConversionError))
    raise next(telling, errors[0])


def _same_operations(general: Objective, plain: Objective) -> bool:
    """Whether the two differ only in that one takes as inputs what the other has as constants."""
    steps = [list(_steps(objective)) for objective in (general, plain)]
    if [step[0] for step in steps[0]] != [step[0] for step in steps[1]]:
        return False
    scalars = [value for value in general.args if not isinstance(value, jax.Array)]
    scalars = [value for value in scalars if np.ndim(value) == 0]
    for (_, operands), (_, plain_operands) in zip(*steps):
        for mine, theirs in zip(operands, plain_operands):
            if isinstance(theirs, Literal):
                options = [mine.val] if isinstance(mine, Literal) else scalars
                if not any(_is_rounding_of(theirs, value) for value in options):
                    return False
            elif isinstance(mine, Literal):
                return False
    known = [*general.closed_over, *general.args]
    return all(any(_same_data(data, other) for other in known) for data in plain.closed_over)


def _steps(objective: Objective) -> Iterator[tuple[Any, list[Any]]]:
    """What each operation is, and its operands. A constant needs no conversion; an input may."""
    for equation in objective.trace.equations:
        name, types = equation.primitive.name, [str(v.aval.dtype) for v in equation.outvars]
        if name == "convert_element_type":
            continue
        if name == "jit":
            yield (name, types, len(equation.invars)), equation.invars
        elif any(inner_jaxprs(equation)):  # it takes an operand more for each input that it reads
            literals = [atom for atom in equation.invars if isinstance(atom, Literal)]
            yield (name, types, len(literals), equation.params.get("length")), literals
        else:
            yield (name, types, digest(equation.params)), equation.invars


def _is_rounding_of(literal: Any, value: Any) -> bool:
    with np.errstate(all="ignore"):
        rounded = np.asarray(value).astype(literal.aval.dtype)
    return np.asarray(literal.val, literal.aval.dtype).tobytes() == rounded.tobytes()


def _same_data(constant: Any, given: Any) -> bool:
    if not isinstance(constant, np.ndarray) or not isinstance(given, np.ndarray):
        return constant is given
    return np.array_equal(constant, given.astype(constant.dtype, copy=False), equal_nan=True)


def _same_values(general: Objective, plain: Objective, problem: Problem, dtype: np.dtype) -> bool:
    """Whether the two agree at a few points. That takes a compilation, so it is remembered."""
    if checks.is_traced(general, plain, problem.space) or general.trace.always_calls_back():
        return False

    def compare() -> bool:
        found = sampled([general, plain], problem, dtype, 3)
        precision = 1e-10 if dtype == np.float64 else 1e-4
        return np.isfinite(found[1][0]).any() and all(
            np.allclose(a, b, precision, 0, equal_nan=True) for a, b in zip(*found)
        )

    return _agreements.get((general.trace.identity.digest, _outline(plain)), compare)


def _outline(objective: Objective) -> str:
    return digest([equation.primitive.name for equation in objective.trace.equations])


def sampled(objectives: list[Objective], problem: Problem, dtype: np.dtype, n: int) -> list[Any]:
    """Each objective's `at_test_points`, from a program that is quick to compile."""

    def evaluate(objectives: list[Objective], space: Any) -> list[Any]:
        return [each.at_test_points(Domain.of(space, dtype), n) for each in objectives]

    given = objectives, problem.space.rounded(dtype)
    lowered = jax.jit(evaluate).lower(*given)
    return jax.device_get(lowered.compile({"xla_backend_optimization_level": 0})(*given))
