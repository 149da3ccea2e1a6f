"""A problem's functions as a traced program, and the precision that they can run in.

The functions are traced anew on every call, unless nothing that they read can have changed, and
programs are looked up by what the trace contains. So a changed global or closure takes effect, and
a new lambda over new data of the same shape compiles nothing.
"""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import float_dtype
from evojax_core.core.problem import Problem, violation
from evojax_core.core.spaces import Space
from evojax_core.core.tree import Record, static
from evojax_core.core.unbounded import Unbounded
from evojax_core.engines import devices
from evojax_core.tracing import purity
from evojax_core.tracing.rewriting import angles, costly
from evojax_core.tracing.traces import Trace

_USE_HOST = (
    "If it is NumPy code, a simulator or anything else that JAX cannot trace, "
    "wrap it: evojax_core.host(fn)."
)


class Objective(Record):
    closed_over: list[Any]
    args: list[Any]
    trace: Trace = static()
    small_angles: bool = static()

    def __call__(self, space: Space, row: Array, words: Array) -> tuple[Array, Array | None]:
        """The value at one flat row, in the user's sign, and its violation."""
        inputs = jax.tree.leaves((self.closed_over, self.args, space, row, words))
        value, *rest = costly.evaluate(self.trace.jaxpr, inputs, self.small_angles)
        return value, rest[0] if rest else None


def trace(problem: Problem, dtype: np.dtype) -> Objective:
    """Trace with every array and number in `args` as an input, so that new ones reuse it."""
    try:
        try:
            return _trace(problem, dtype, (float, int))
        except Exception:
            # An integer may be a size or an index, which has to be a constant.
            if not any(type(leaf) is int for leaf in jax.tree.leaves(problem.args)):
                raise
            return _trace(problem, dtype, (float,))
    except (TypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).partition("\n")[0]
        raise TypeError(f"JAX could not trace {problem.name}: {cause}\n{_USE_HOST}") from error
    except Exception as error:
        error.add_note(f"This happened while JAX traced {problem.name}. {_USE_HOST}")
        raise


def _trace(problem: Problem, dtype: np.dtype, scalars: tuple[type, ...]) -> Objective:
    leaves, structure = jax.tree.flatten(problem.args)
    is_input = [type(leaf) in scalars or _is_numeric_array(leaf) for leaf in leaves]
    inputs = [leaf for leaf, traced in zip(leaves, is_input) if traced]

    def evaluate(inputs: list[Array], space: Space, row: Array, words: Array) -> list[Array]:
        given = iter(inputs)
        args = jax.tree.unflatten(
            structure, [next(given) if t else x for x, t in zip(leaves, is_input)]
        )
        if problem.noisy:
            args = (jax.random.wrap_key_data(words, impl="threefry2x32"), *args)
        x = space.decode(row)
        results = [scalar(problem.fn(x, *args), jnp)]
        if problem.constraints:
            results.append(violation(problem.constraints, x, jnp))
        return [jnp.asarray(result, dtype) for result in results]

    def traced_anew() -> tuple[Trace, list[Any]]:
        row, words = jax.ShapeDtypeStruct((problem.dim,), dtype), jax.ShapeDtypeStruct((2,), "u4")
        closed = jax.make_jaxpr(evaluate)(inputs, space, row, words)
        # While its constants live, JAX 0.12 reuses them for the NumPy arrays that they came from,
        # even after a write or in another precision. So nothing here holds on to them.
        jaxpr = closed.jaxpr
        copies = [np.array(c) if isinstance(c, np.ndarray) else c for c in closed.consts]
        return Trace(jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])), copies

    space = problem.space.rounded(dtype)
    if not jax.tree_util.all_leaves(problem.args) or isinstance(space, Unbounded):
        traced, closed_over = traced_anew()  # a pytree may bring methods of its own
    else:
        constants = tuple(None if given else leaf for leaf, given in zip(leaves, is_input))
        read = problem.fn, problem.constraints, problem.noisy, constants, dtype.name
        types = jax.tree.structure(space), *map(jax.typeof, inputs)
        traced, closed_over = purity.remembered(traced_anew, read, types)
    largest = jax.tree.leaves([closed_over, inputs, space, space.reach(), np.inf])
    small_angles = devices.on_cpu() and traced.calls("sin", "cos")
    small_angles = small_angles and angles.are_small(traced.jaxpr, largest)
    return Objective(closed_over, inputs, traced, small_angles)


def _is_numeric_array(leaf: Any) -> bool:
    numpy = isinstance(leaf, np.ndarray | np.generic)
    return isinstance(leaf, jax.Array) or (numpy and leaf.dtype.kind in "fiubc")


def scalar(value: Any, xp: Any) -> Any:
    """Check what an objective returned for one candidate."""
    if value is None or isinstance(value, tuple | dict | str):
        raise ValueError(f"The objective must return one number, got {type(value).__name__}.")
    value = xp.asarray(value)
    if value.shape != ():
        raise ValueError(f"The objective must return shape (), one number; got {value.shape}.")
    if value.dtype.kind == "c":
        raise ValueError("The objective must return a real number, got a complex one.")
    return value


def precision(dtype: np.dtype) -> Any:
    """The scope in which a driver computes. It is per thread, and leaves the global flag alone."""
    return jax.enable_x64(bool(dtype == np.float64 or jax.enable_x64.value))


def trace_precisely(problem: Problem, wanted: Any) -> tuple[Objective | None, np.dtype, str]:
    """The objective, its dtype, and a note if that had to be less than float64."""
    own = problem.space.dtype if isinstance(problem.space, Unbounded) else np.dtype("float64")
    dtype, single = own if wanted is None else float_dtype(wanted), np.dtype("float32")
    if problem.on_host:
        return None, dtype, ""
    if wanted is not None or dtype == single or jax.enable_x64.value:
        with precision(dtype):
            return trace(problem, dtype), dtype, ""
    objective = None
    with contextlib.suppress(Exception), precision(dtype):
        objective = trace(problem, dtype)
    if objective is None:
        fallback, why = trace(problem, single), "does not trace in float64"
    else:
        widths = objective.trace.random_widths()
        if not widths:
            return objective, dtype, ""
        fallback, why = trace(problem, single), "would draw other random numbers in float64"
        if widths == fallback.trace.random_widths():
            return objective, dtype, ""
    return fallback, single, f"Computed in float32, because the objective {why}."
