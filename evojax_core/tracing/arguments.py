"""Which of a problem's `args` become inputs of its program.

New values of an input compile nothing. But the function then sees a tracer, on which `10**-k`
wraps around and `isinstance(k, float)` is false. So it is also traced with `args` as they are,
which is the user's own call, and inputs are kept only where the two programs agree.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from evojax_core.core import checks
from evojax_core.core.domain import Domain
from evojax_core.core.problem import Problem
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.tree import shapes_of
from evojax_core.tracing import literals
from evojax_core.tracing.identity import digest
from evojax_core.tracing.interpreter import inner_jaxprs
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.objective import Form, Objective, traced

_INTEGER, _FLOAT, _NUMPY, _JAX, _OTHER = range(5)
# The kinds of leaf that are inputs, from the most reusable program to the user's own call. A JAX
# array behaves as its tracer does, so it is always one.
_CHOICES = ((_INTEGER, _FLOAT, _NUMPY), (_FLOAT, _NUMPY), (_NUMPY,), (_FLOAT,), ())
_agreements: Memo[bool] = Memo(1024)
_agreed: Memo[dict[Form, str]] = Memo(128)
_samplers: Memo[Any] = Memo(16)


def trace_faithfully(
    problem: Problem, dtype: np.dtype, candidate: tuple[jax.ShapeDtypeStruct, ...]
) -> tuple[Objective, Form]:
    """The most reusable trace that computes what the user's own call does, and its form."""
    kinds = list(map(_kind, problem.arg_leaves))
    choices = [tuple(kind in {_JAX, *choice} for kind in kinds) for choice in _CHOICES]
    if not jax.tree_util.all_leaves(problem.args):  # a container may not survive being rebuilt
        choices.append((False,) * len(kinds))
    forms = [Form(inputs, candidate) for inputs in dict.fromkeys(choices)]
    if len(forms) == 1:
        return _plainest(problem, dtype, forms)

    # Code that traces as it did before would agree as before, which spares a long second trace.
    functions = problem.fn, *(constraint.fn for constraint in problem.bound_constraints())
    code: Any = tuple(getattr(fn, "__code__", type(fn)) for fn in functions)
    agreed = _agreed.get((code, tuple(forms)), dict)
    for form, known in list(agreed.items()):
        with contextlib.suppress(Exception):
            if (objective := traced(problem, dtype, form)).trace.identity.digest == known:
                return objective, form
    objective, form, is_for_any_data = _most_general(problem, dtype, forms)
    agreed.clear()
    if is_for_any_data and form != forms[-1]:
        agreed[form] = objective.trace.identity.digest
    return objective, form


def _most_general(
    problem: Problem, dtype: np.dtype, forms: list[Form]
) -> tuple[Objective, Form, bool]:
    """The trace and its form, and whether they would be as faithful with other data."""
    kinds = list(map(_kind, problem.arg_leaves))
    reference, form = _plainest(problem, dtype, forms)
    for general in forms[: forms.index(form)]:
        try:
            objective = traced(problem, dtype, general)
        except Exception:  # a value is needed while tracing, as for a size or a branch
            continue
        if _same_operations(objective, reference):
            return objective, general, True
        # Integer arithmetic that agrees on these values could still overflow on the next.
        has_integers = any(kind == _INTEGER for kind, used in zip(kinds, general.inputs) if used)
        if not has_integers and _same_values(objective, reference, problem, dtype):
            return objective, general, not _fragile_data(objective)
    return reference, form, False


def _fragile_data(objective: Objective) -> list[Any]:
    """The inputs on which JAX's arithmetic follows NumPy's for some values only.

    Integers can wrap around. And outside 64-bit mode a float is rounded before it is used, so that
    `t - t[0]` is right for small times and ruined for timestamps.
    """
    return [
        leaf
        for leaf in objective.args
        if not isinstance(leaf, jax.Array)
        and ((own := np.result_type(leaf)).kind in "iu" or jax.typeof(leaf).dtype != own)
    ]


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
    known = _known_operands(general), _known_operands(plain)
    given = [*general.closed_over, *general.args]
    for (_, operands), (_, plain_operands) in zip(*steps):
        for mine, theirs in zip(map(known[0], operands), map(known[1], plain_operands)):
            # Within a loop or a call, which of the inputs an operand is cannot be told.
            options = given if mine is None else [mine]
            if theirs is None and mine is None:
                continue
            if theirs is None or not any(_same_data(theirs, option) for option in options):
                return False
    return all(any(_same_data(data, other) for other in given) for data in plain.closed_over)


def _known_operands(objective: Objective) -> Callable[[Any], Any]:
    """A function that gives the value of a constant or an input, and None for other operands."""
    values = dict(zip(objective.trace.jaxpr.invars, [*objective.closed_over, *objective.args]))

    def value_of(atom: Any) -> Any:
        is_literal = isinstance(atom, Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values.get(atom)

    for equation in objective.trace.equations:
        if equation.primitive.name == "convert_element_type":
            values[equation.outvars[0]] = value_of(equation.invars[0])
    return value_of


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


def _same_data(constant: Any, given: Any) -> bool:
    """Whether `constant` is `given`, as JAX has converted it."""
    if constant is given or isinstance(constant, jax.Array) or isinstance(given, jax.Array):
        return constant is given
    with np.errstate(all="ignore"):
        constant = np.asarray(constant)
        given = np.asarray(given).astype(constant.dtype, copy=False)
    return np.array_equal(constant, given, equal_nan=True)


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

    key = general.trace.identity.digest, _outline(plain), digest(_fragile_data(general))
    return _agreements.get(key, compare)


def _outline(objective: Objective) -> str:
    return digest([equation.primitive.name for equation in objective.trace.equations])


def sampled(objectives: list[Objective], problem: Problem, dtype: np.dtype, n: int) -> list[Any]:
    """Each objective's `at_test_points`."""
    space, objectives = problem.space.rounded(dtype), list(map(literals.as_inputs, objectives))
    return quickly_compiled(_at_test_points, objectives, space, constants=(dtype, n))


def _at_test_points(dtype: np.dtype, n: int, objectives: list[Objective], space: Any) -> list[Any]:
    return [each.at_test_points(Domain.of(space, dtype), n) for each in objectives]


def quickly_compiled(function: Any, *given: Any, constants: tuple[Any, ...] = ()) -> Any:
    """`function(*constants, *given)` as NumPy arrays, for a program that runs only a few times."""

    def compiled() -> Any:
        options: dict[str, Any] = {"xla_backend_optimization_level": 0}
        return jax.jit(functools.partial(function, *constants)).lower(*given).compile(options)

    leaves, structure = jax.tree.flatten(given)
    key = function, constants, structure, shapes_of(leaves), jax.enable_x64.value
    with jax.disable_jit(False), numpys_rules():
        return jax.device_get(_samplers.get(key, compiled)(*given))
