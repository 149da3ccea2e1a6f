"""Why a function could not be traced, and what really helps."""

import re
from typing import NoReturn

import jax
import numpy as np

from evojax_core.core.evaluation import WrongResult
from evojax_core.core.problem import Problem
from evojax_core.tracing import own_call

_USE_HOST = (
    "If it is NumPy code, a simulator or anything else that JAX cannot trace, "
    "wrap it: evojax_core.host(fn)."
)


class Unfaithful(ValueError):
    """The traced program would not compute what the user's function does."""


def explain(error: Exception, problem: Problem, dtype: np.dtype) -> NoReturn:
    """Raise `error` again, or a better one, with the remedy that fits its cause."""
    cause = str(error).partition("\n")[0]
    is_overrun = isinstance(error, IndexError) and "out of" in cause
    if is_overrun or isinstance(error, Unfaithful | WrongResult):
        raise error
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        remedy = _remedy_for_jax(error, cause)
        if any(type(item).__module__.startswith("pandas") for item in own_call.reached(problem)):
            remedy = f"Give pandas data as NumPy arrays, with .to_numpy(). {remedy}"
    elif (own := _error_of_own_call(problem, dtype)) is None:
        remedy = _USE_HOST
    else:  # the fault is in the function, and `host` would only meet it again
        error = own if isinstance(own, WrongResult | IndexError) else error
        error.add_note(f"This happened in {problem.name} or one of its constraints.")
        raise error
    raise TypeError(f"JAX could not trace {problem.name}: {cause}\n{remedy}") from error


def _remedy_for_jax(error: Exception, cause: str) -> str:
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return (
            "An `if`, `and`, `or`, `min` or `max` depends on x. Write jnp.where, &, |, jnp.minimum "
            "or jnp.maximum, or else wrap the function: evojax_core.host(fn)."
        )
    is_mask = re.search(r"__array__.* bool\[", cause)
    if is_mask or isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        return (
            "A mask that depends on x selects a varying number of elements. Write "
            "jnp.where(mask, values, 0), or else wrap the function: evojax_core.host(fn)."
        )
    if isinstance(error, jax.errors.TracerIntegerConversionError):
        return (
            "If x indexes a list, make the list an array: jnp.asarray(table)[i]. If it sets the "
            "length of a loop, wrap the function: evojax_core.host(fn)."
        )
    if re.search(r"__array__.* u?int\d+\[", cause):
        return (
            "If x indexes a NumPy table, write jnp.asarray(table)[i] or pass the table in args. If "
            "it goes to a NumPy function, use the one in jax.numpy."
        )
    return _USE_HOST


def _error_of_own_call(problem: Problem, dtype: np.dtype) -> Exception | None:
    """What the functions raise on a NumPy candidate, as `host` would call them."""
    if not own_call.can_be_called(problem):
        return RuntimeError("It takes a key or tracers, so it is not plain Python.")
    (x,) = own_call.points(problem, dtype, 1)
    try:
        own_call.evaluate(problem, x)
    except Exception as error:
        return error
    return None
