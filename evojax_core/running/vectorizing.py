"""Makes XLA's CPU backend vectorise the costly functions in an objective.

XLA loops over a population row by row, and the end of a row that does not fill a vector register
runs as scalar code. On short rows that doubles the cost of a cosine. So such functions are applied
to the population as one flat array. They are the same operations, on the same numbers.
"""

from typing import Any

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from evojax_core.core.tree import materialize

_COSTLY = {"sin", "cos", "tan", "exp", "expm1", "log", "log1p", "tanh", "erf"}
# Longer rows lose little to their ends, and larger arrays would leave the cache.
_SHORT_ROW, _SMALL_ARRAY = 64, 2**16


def flattened(jaxpr: Any) -> Any:
    equations = [
        equation.replace(
            primitive=_flat_p,
            params={"op": equation.primitive, "options": tuple(equation.params.items())},
        )
        if equation.primitive.name in _COSTLY
        else equation
        for equation in jaxpr.eqns
    ]
    return jaxpr.replace(eqns=equations)


def _apply(x: Array, op: Primitive, options: Any) -> Array:
    return op.bind(x, **dict(options))


def _apply_flat(x: Array, op: Primitive, options: Any) -> Array:
    if x.ndim < 2 or x.shape[-1] > _SHORT_ROW or x.size > _SMALL_ARRAY:
        return _apply(x, op, options)
    return materialize(_apply(x.ravel(), op, options)).reshape(x.shape)


# A primitive, because only its lowering sees the shape after every `vmap`, and the platform.
_flat_p = Primitive("flat_elementwise")
_flat_p.def_impl(_apply)
_flat_p.def_abstract_eval(lambda x, **_: x)
batching.defvectorized(_flat_p)
mlir.register_lowering(_flat_p, mlir.lower_fun(_apply, multiple_results=False))
mlir.register_lowering(_flat_p, mlir.lower_fun(_apply_flat, multiple_results=False), platform="cpu")
