"""Makes the costly functions in an objective run as vector code.

XLA loops over a population row by row, and the end of a row that does not fill a vector register
runs as scalar code, so these functions take the population as one flat array. Its own sine and
cosine are ready for any angle; where the angles are known to be small, polynomials stand in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching

from evojax_core.core import elementary
from evojax_core.core.platform import materialize, primitive
from evojax_core.tracing.interpreter import interpret

_COSTLY = {"sin", "cos", "tan", "exp", "expm1", "log", "log1p", "tanh", "erf"}
_POLYNOMIALS = {"sin": elementary.sin, "cos": elementary.cos}
# Longer rows lose little to their ends, and larger arrays would leave the cache.
_SHORT_ROW, _SMALL_ARRAY = 64, 2**16


def evaluate(jaxpr: Any, inputs: Sequence[Any], small_angles: bool, otherwise: Any) -> list[Array]:
    def apply(equation: Any, values: list[Any]) -> Any:
        if equation.primitive.name not in _COSTLY:
            return otherwise(equation, values)
        options = tuple(equation.params.items())
        return _costly_p.bind(*values, op=equation.primitive, options=options, small=small_angles)

    return interpret(jaxpr, inputs, apply)


def _as_written(x: Array, op: Primitive, options: Any, small: bool) -> Array:
    return op.bind(x, **dict(options))


def _on_cpu(x: Array, op: Primitive, options: Any, small: bool) -> Array:
    def function(x: Array) -> Array:
        if small and op.name in _POLYNOMIALS and x.dtype in (jnp.float32, jnp.float64):
            return _POLYNOMIALS[op.name](x)
        return _as_written(x, op, options, small)

    return on_flat_array(function, x)


def on_flat_array(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, for one that acts on each number alone."""
    if x.ndim < 2 or x.shape[-1] > _SHORT_ROW or x.size > _SMALL_ARRAY or x.shape[-1] % 16 == 0:
        return function(x)
    return materialize(function(x.ravel())).reshape(x.shape)


# A primitive, because only its lowering sees the shape after every `vmap`, and the platform.
_costly_p = primitive("costly", _on_cpu, _as_written, many=False)
_costly_p.def_abstract_eval(lambda x, **_: x)
batching.defvectorized(_costly_p)
