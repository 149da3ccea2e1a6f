"""Calling the user's functions as they would themselves, where reading a trace is not enough.

JAX compiles each operation of such a call by itself, which can take as long as the whole search.
So a function is called only if its code or its trace gives a reason to.
"""

import contextlib
import functools
import inspect
import itertools
from typing import Any

import jax
import numpy as np

from evojax_core.core import checks, constraints
from evojax_core.core.domain import Domain
from evojax_core.core.problem import Problem
from evojax_core.core.promotion import numpys_rules, users_rules
from evojax_core.core.tree import own_copy
from evojax_core.tracing.readings import instructions, readings

_LIBRARIES = ("builtins", "jax", "jaxlib", "numpy", "pandas", "evojax_core")


def can_be_called(problem: Problem) -> bool:
    """Whether it needs no key, and holds no tracer of the user's `jit` or `vmap`."""
    return not problem.noisy and not checks.is_traced(
        problem.arg_leaves, problem.space, problem.carry and problem.carry.initial
    )


def points(problem: Problem, dtype: np.dtype, n: int) -> list[Any]:
    """The domain's test points, as `minimize` would return them."""
    is_wide = bool(dtype == np.float64 or jax.enable_x64.value)
    with jax.enable_x64(is_wide), jax.core.eval_context():
        rows = np.asarray(_test_points(problem.space.rounded(dtype), dtype, n))
    return list(map(problem.space.restore, rows))


@functools.partial(jax.jit, static_argnums=(1, 2))
@numpys_rules()
def _test_points(space: Any, dtype: np.dtype, n: int) -> jax.Array:
    return space.values(Domain.of(space, dtype).test_points(n))


def evaluate(problem: Problem, x: Any) -> list[Any]:
    """What a trace would give at `x`: the value, and the two parts of any violation."""
    with np.errstate(all="ignore"), jax.core.eval_context(), users_rules():
        value = problem.value_of(problem.split(problem.fn(own_copy(x), *problem.own_args))[0], np)
        found = constraints.evaluated(problem.bound_constraints(), x, problem.args, np)
        return [value, *(constraints.measure(found, np) if problem.constraints else ())]


def reached(problem: Problem) -> list[Any]:
    """The objects that the objective, the constraints and `args` refer to."""
    roots = problem.fn, *(constraint.fn for constraint in problem.bound_constraints())
    return [reading.value for reading in readings("", (*roots, *problem.args))]


def catches_errors(objects: list[Any]) -> bool:
    """Whether any is a function with an `except`, which could swallow an error of tracing."""
    codes = (item.__code__ for item in objects if inspect.isfunction(item))
    pairs = (pair for code in codes for pair in itertools.pairwise(instructions(code)))
    return any(
        first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START"
        for first, second in pairs
    )


def fill_caches(problem: Problem, objects: list[Any], dtype: np.dtype) -> None:
    """Call a function that has an empty cache, which a trace would fill with its tracers."""

    def is_empty_cache(item: Any) -> bool:
        return hasattr(type(item), "cache_info") and not item.cache_info().currsize

    def has_empty_cache(item: Any) -> bool:
        return is_empty_cache(item) or any(
            is_empty_cache(member)
            or (isinstance(member, functools.cached_property) and name not in vars(item))
            for name, member in vars(type(item)).items()
        )

    own = (item for item in objects if type(item).__module__.split(".")[0] not in _LIBRARIES)
    if can_be_called(problem) and any(map(has_empty_cache, own)):
        with contextlib.suppress(Exception):  # tracing will report it
            evaluate(problem, *points(problem, dtype, 1))
