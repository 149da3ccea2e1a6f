"""Arithmetic that has the same bits however its arrays are laid out.

A compiler rounds a formula as it finds convenient. It fuses a product with the sum that follows,
regroups constants, turns a division into a product, and adds a row's terms in the order of its
vector registers. Each choice depends on the shapes. Here none is left to it:

- A product gets -0.0 added, which changes no number and which the compiler cannot see to be zero.
  Fused or not, that sum is the rounded product, and nothing after it can be fused with the product.
- A constant gets the same before it enters a sum, so that the compiler has none to regroup.
- A row's terms are combined in a fixed order.
- The sine, the cosine and the exponential are polynomials made of such operations.

So each operation is rounded once, as IEEE 754 prescribes. `covers` says whether a program has only
operations for which this holds.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from evojax_core.core import elementary
from evojax_core.core.platform import materialize, primitive
from evojax_core.tracing.interpreter import bind, equations, inner_jaxprs, interpret
from evojax_core.tracing.rewriting import costly

MOST_TERMS = 16  # in a sum or a product over an axis
COMBINATIONS = {"reduce_sum": lax.add, "reduce_prod": lax.mul}
_POLYNOMIALS = {"sin": elementary.sin, "cos": elementary.cos, "exp": elementary.exp}
_ARITHMETIC = {"add", "sub", "mul", "div", "sqrt", "square", "integer_pow", "convert_element_type"}
# These only move numbers, choose among them, or have results that need no rounding.
_UNROUNDED = {
    *("abs", "bitcast_convert_type", "broadcast_in_dim", "ceil", "clamp", "concatenate", "copy"),
    *("dynamic_slice", "floor", "gather", "iota", "materialize", "max", "min", "neg", "pad"),
    *("reduce_max", "reduce_min", "rem", "reshape", "rev", "round", "select_n", "sign", "slice"),
    *("split", "squeeze", "stack", "stop_gradient", "transpose", "unstack"),
    *("dynamic_update_slice", "scatter"),
}


def covers(jaxpr: Any) -> bool:
    """Whether `exactly` leaves the compiler no choice of rounding in this program."""
    return not jaxpr.effects and all(map(_is_covered, jaxpr.eqns))


def _atoms(equation: Any) -> list[Any]:
    return [*equation.invars, *equation.outvars]


def _floats(variables: Any) -> list[Any]:
    return [v.aval.dtype for v in variables if jnp.issubdtype(v.aval.dtype, jnp.inexact)]


def _is_covered(equation: Any) -> bool:
    name, params = equation.primitive.name, equation.params
    if name == "jit":
        return covers(params["jaxpr"])
    if any(dtype not in (np.float32, np.float64) for dtype in _floats(_atoms(equation))):
        return False
    if not _rounds(equation):  # the operations in a loop or a branch are left as they are
        return not any(_rounds(e) for inner in inner_jaxprs(equation) for e in equations(inner))
    if name == "costly":
        return params["op"].name == "exp" or (params["op"].name in _POLYNOMIALS and params["small"])
    if name in COMBINATIONS:
        lengths = [equation.invars[0].aval.shape[axis] for axis in params["axes"]]
        return all(0 < length <= MOST_TERMS for length in lengths)
    return name in _ARITHMETIC


def _rounds(equation: Any) -> bool:
    name = equation.primitive.name
    if name == "convert_element_type":  # a compiler may skip a detour through fewer digits
        return len(set(_floats(_atoms(equation)))) > 1
    is_plain = name in _UNROUNDED or name in ("jit", "cond", "while", "scan")
    return "callback" in name or (bool(_floats(equation.outvars)) and not is_plain)


def exactly[T](function: Callable[..., T], zero: Array) -> Callable[..., T]:
    """`function` with fixed rounding in every operation that is covered.

    `zero` is 0, and must be an input of the program from which the compiler can infer nothing.
    """

    def exact(*args: Any) -> T:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        inputs = [*traced.consts, *jax.tree.leaves(args)]
        results = interpret(traced.jaxpr, inputs, _Arithmetic(zero).apply)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return exact


class _Arithmetic:
    def __init__(self, zero: Array) -> None:
        self._zero = zero
        self._minus_zero = functools.cache(lambda dtype: -zero.astype(dtype))
        self._constants: dict[int, Any] = {}  # by identity; arrays that may hold a constant

    def _sealed(self, value: Any) -> Array:
        return lax.add(value, self._minus_zero(jax.typeof(value).dtype))

    def _shows_constant(self, value: Any) -> bool:
        return id(value) in self._constants or not isinstance(value, jax.core.Tracer)

    def _term(self, value: Any) -> Array:
        return self._sealed(value) if self._shows_constant(value) else value

    def apply(self, equation: Any, values: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        if not (_rounds(equation) and _is_covered(equation)):
            results = bind(equation, values)
            floats = [value for value, atom in zip(values, equation.invars) if _floats([atom])]
            if name != "materialize" and (not floats or any(map(self._shows_constant, floats))):
                self._constants |= {id(result): result for result in jax.tree.leaves(results)}
            return results
        if name in ("add", "sub"):
            return bind(equation, list(map(self._term, values)))
        if name not in COMBINATIONS:
            return self._sealed(self._rounded(equation, *values))
        x = self._term(*values)
        for axis in sorted(params["axes"], reverse=True):
            x = _in_order.bind(x, axes=(axis,), name=name)
        return self._sealed(x) if name == "reduce_prod" else x

    def _rounded(self, equation: Any, x: Any, *others: Any) -> Array:
        params = equation.params
        match equation.primitive.name:
            case "costly":
                return _polynomial.bind(x, self._zero, name=params["op"].name)
            case "div" if isinstance(equation.invars[1], Literal):  # as XLA does too
                with np.errstate(all="ignore"):
                    return lax.mul(x, np.reciprocal(np.array(others[0], jax.typeof(x).dtype)))
            case "div":
                return _quotient.bind(x, *others)
            case "integer_pow" if params["y"] < 0:
                return _quotient.bind(lax.full_like(x, 1), self._power(x, -params["y"]))
            case "integer_pow":
                return self._power(x, params["y"])
        return bind(equation, [x, *others])

    def _power(self, x: Array, exponent: int) -> Array:
        def times(lower: Array, other: Array) -> Array:
            sealed = x if lower is x else self._sealed(lower)
            return lax.mul(sealed, sealed if other is lower else other)

        return elementary.integer_power(x, exponent, times) if exponent else lax.full_like(x, 1)


def _evaluated(x: Array, zero: Array, name: str) -> Array:
    return costly.on_flat_array(exactly(_POLYNOMIALS[name], zero), x)


def _divided(a: Array, b: Array) -> Array:
    """XLA would multiply by the reciprocal of a divisor that it sees to be repeated."""
    a, b = jnp.broadcast_arrays(a, b)
    return a / materialize(b)


def _combined(x: Array, axes: tuple[int], name: str) -> Array:
    """Four neighbours at a time, twice over, which is the order that suits padded rows."""
    if axes[0] < x.ndim - 1:  # or XLA calls a long formula for each term, and leaves the lanes idle
        x = materialize(x)
    terms = [lax.index_in_dim(x, i, *axes, keepdims=False) for i in range(x.shape[axes[0]])]
    while len(terms) > 1:
        fours = [terms[first : first + 4] for first in range(0, len(terms), 4)]
        terms = [functools.reduce(COMBINATIONS[name], four) for four in fours]
    return materialize(terms[0])


# These are primitives because they are lowered after the layout is chosen, and see its shapes.
_polynomial = primitive("exact_function", _evaluated, _evaluated, many=False)
_polynomial.def_abstract_eval(lambda x, zero, name: x)
_quotient = primitive("exact_quotient", _divided, _divided, many=False)
_quotient.def_abstract_eval(lambda a, b: a.update(shape=np.broadcast_shapes(a.shape, b.shape)))
_in_order = primitive("exact_reduction", _combined, _combined, many=False)
_in_order.def_abstract_eval(
    lambda x, axes, name: jax.core.ShapedArray(tuple(np.delete(x.shape, axes).tolist()), x.dtype)
)
