"""A problem's functions as a traced program, and the precision that they can run in.

The functions are traced anew on every call, unless nothing that they read can have changed, and
programs are looked up by what the trace contains. So a changed global or closure takes effect, and
a new lambda over new data of the same shape compiles nothing.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core as jaxprs

from evojax_core.core.algorithm import float_dtype
from evojax_core.core.problem import Problem, violation
from evojax_core.core.spaces import Space
from evojax_core.core.tree import Record, static
from evojax_core.core.unbounded import Unbounded
from evojax_core.rewriting import angles, costly
from evojax_core.running import devices, purity

_LAPACK = {"cholesky", "triangular_solve", "lu", "qr", "geqrf", "eig", "eigh", "svd", "schur"}
_USE_HOST = (
    "If it is NumPy code, a simulator or anything else that JAX cannot trace, "
    "wrap it: evojax_core.host(fn)."
)


class Trace:
    """A jaxpr that equals any other with the same operations and constants."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr
        self.text = str(jaxpr)
        self.constants = digest(*_constants(jaxpr))

    def largest_intermediate(self) -> int:
        """How many numbers the largest array in one evaluation holds."""
        made = (
            variable.aval for equation in _equations(self.jaxpr) for variable in equation.outvars
        )
        return max((getattr(array, "size", 0) for array in made), default=0)

    def calls(self, *names: str) -> bool:
        return any(equation.primitive.name in names for equation in _equations(self.jaxpr))

    def calls_lapack(self) -> bool:
        return self.calls(*_LAPACK)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Trace) and (
            (self.text, self.constants) == (other.text, other.constants)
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


def digest(*values: Any) -> str:
    """A hash of arrays: their types, shapes and contents."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        hasher.update(f"{array.dtype.char}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()[:32]


def _constants(jaxpr: Any) -> Iterator[Any]:
    """The values that a jaxpr's text abbreviates or leaves out."""
    for atoms in (jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns)):
        yield from (atom.val for atom in atoms if isinstance(atom, jaxprs.Literal))
    for equation in jaxpr.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            yield from getattr(parameter, "consts", ())
        for inner in jaxprs.jaxprs_in_params(equation.params):
            yield from _constants(inner)


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _random_widths(jaxpr: Any) -> list[int]:
    return [e.params["bit_width"] for e in _equations(jaxpr) if e.primitive.name == "random_bits"]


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
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        return Trace(jaxpr), [
            np.array(c) if isinstance(c, np.ndarray) else c for c in closed.consts
        ]

    space = problem.space.rounded(dtype)
    if not jax.tree_util.all_leaves(problem.args) or isinstance(space, Unbounded):
        traced, closed_over = traced_anew()  # a pytree may bring methods of its own
    else:
        constants = tuple(None if given else leaf for leaf, given in zip(leaves, is_input))
        read = problem.fn, problem.constraints, problem.noisy, constants, dtype.name
        types = jax.tree.structure(space), *map(jax.typeof, inputs)
        traced, closed_over = purity.remembered(traced_anew, read, types)
    largest = jax.tree.leaves([closed_over, inputs, space, space.reach(), np.inf])
    has_angles = devices.on_cpu() and traced.calls("sin", "cos")
    return Objective(
        closed_over, inputs, traced, has_angles and angles.are_small(traced.jaxpr, largest)
    )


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
        widths = _random_widths(objective.trace.jaxpr)
        if not widths:
            return objective, dtype, ""
        fallback, why = trace(problem, single), "would draw other random numbers in float64"
        if widths == _random_widths(fallback.trace.jaxpr):
            return objective, dtype, ""
    return fallback, single, f"Computed in float32, because the objective {why}."
