"""One program for all the CEC 2017 and 2022 functions of a dimension.

Each of them is a blend of terms, and a term is a basic function of a shifted and rotated point. The
list of terms is data, which a loop works through. So a study compiles each algorithm once, and not
once for every function, which would take longer than its runs.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from evojax_core.core.platform import by_platform, materialize, primitive
from evojax_core.core.tree import matmul, take
from evojax_core.problems.cec_basics import BASIC_FUNCTIONS, Points, column_sums, sphere

_MOST_TERMS = 14
_LANES = 8  # numbers in a vector register
_LONGEST_CHAIN = 20  # coordinates up to which a chain of products beats a matrix product on a CPU


class Term(NamedTuple):
    """Its value is `factor * basic(matrix @ (x - shift)) + bias`."""

    basic: Any
    matrix: Any
    shift: Any
    factor: Any = 1.0
    bias: Any = 0.0
    reach: Any = 0.0  # the report's sigma, over which its weight falls; 0 if that is always 1
    share: Any = 1.0  # a hybrid's terms have one weight, which only the first adds to the total


def as_function(terms: list[Term], optimum: float) -> Callable[[Array], Array]:
    """The terms become arrays whose shapes depend on nothing but the dimension."""
    dim = len(terms[0].shift)
    terms = terms + [Term(sphere, np.zeros((0, dim)), np.zeros(dim))] * (_MOST_TERMS - len(terms))
    rows = [
        term._replace(
            basic=BASIC_FUNCTIONS.index(term.basic),
            matrix=np.pad(term.matrix, ((0, dim - len(term.matrix)), (0, 0))),
        )
        for term in terms
    ]
    sizes = [len(term.matrix) for term in terms]
    data = [np.array(column, float) for column in ([optimum], sizes, *zip(*rows))]

    def cec(x: Array) -> Array:
        x = jnp.asarray(x)
        x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
        if x.shape != (dim,):
            raise ValueError(f"This function takes a point of shape ({dim},), got {x.shape}.")
        return _cec.bind(x, *(jnp.asarray(array, x.dtype) for array in data))

    return cec


def _in_columns(x: Array) -> Array:
    """The candidates along the leading axes of `x`, and zeros up to a whole vector register."""
    rows = x.reshape(-1, x.shape[-1])
    return materialize(jnp.pad(rows.T, ((0, 0), (0, -len(rows) % _LANES))))


def _weight(term: Term, points: Array) -> Array:
    def by_distance() -> Array:
        tiny, offsets = jnp.finfo(points.dtype).tiny, points - term.shift[:, None]
        squared = jnp.maximum(column_sums(offsets**2), tiny)
        falling = jnp.exp(squared * (-0.5 / len(points) / term.reach**2)) / jnp.sqrt(squared)
        return jnp.maximum(falling, tiny)

    return lax.cond(term.reach > 0, by_distance, lambda: jnp.ones_like(points[0]))


def _sum_of_terms(parts: Any, zeros: Any, points: Array, sizes: Array, *columns: Array) -> Any:
    """The sums of `parts(term, index of its basic function, z)` over the terms."""

    def add(i: Array, sums: Any) -> Any:
        term, size = take((Term(*columns), sizes), i)
        z = Points(_product(term.matrix, points - term.shift[:, None]), size)
        return jax.tree.map(operator.add, sums, parts(term, term.basic.astype(jnp.int32), z))

    return lax.fori_loop(0, jnp.count_nonzero(sizes), add, zeros)


@jax.jit
def _values(x: Array, optimum: Array, *terms: Array) -> Array:
    points = _in_columns(x)

    def parts(term: Term, basic: Array, z: Points) -> tuple[Array, Array]:
        value, weight = lax.switch(basic, BASIC_FUNCTIONS, z), _weight(term, points)
        return weight * (term.factor * value + term.bias), weight * term.share

    total, weights = _sum_of_terms(parts, (jnp.zeros_like(points[0]),) * 2, points, *terms)
    return (total / weights + optimum)[: x.size // x.shape[-1]].reshape(x.shape[:-1])


@jax.jit
def _gradients(x: Array, optimum: Array, *terms: Array) -> Array:
    """JAX cannot reverse a loop of unknown length, so the quotient rule is applied by hand."""
    points = _in_columns(x)

    def parts(term: Term, basic: Array, z: Points) -> tuple[Array, ...]:
        value, slope = lax.switch(basic, _WITH_SLOPES, z)
        value, weight = term.factor * value + term.bias, _weight(term, points)[None]
        slope = term.factor * matmul(term.matrix.T, slope)
        offsets = points - term.shift[:, None]
        decay = 1 / (len(points) * term.reach**2) + 1 / jnp.sum(offsets**2, 0, keepdims=True)
        change = jnp.where((term.reach > 0) & (decay < jnp.inf), -decay * offsets, 0) * weight
        return (
            weight * value,
            weight * term.share,
            change * value + weight * slope,
            change * term.share,
        )

    zeros = tuple(map(jnp.zeros_like, (points[:1], points[:1], points, points)))
    total, weights, total_slope, weights_slope = _sum_of_terms(parts, zeros, points, *terms)
    gradients = (total_slope - total / weights * weights_slope) / weights
    return gradients.T[: x.size // x.shape[-1]].reshape(x.shape)


def _value_and_slope(basic: Callable[[Points], Array], points: Points) -> tuple[Array, Array]:
    value, pull_back = jax.vjp(lambda z: basic(points._replace(z=z)), points.z)
    (slope,) = pull_back(jnp.ones_like(value))
    return value[None], jnp.where(points.place <= points.n, slope, 0)  # at the zeros it may be NaN


_WITH_SLOPES = [functools.partial(_value_and_slope, basic) for basic in BASIC_FUNCTIONS]


def _product(matrix: Array, points: Array) -> Array:
    def chained(matrix: Array, points: Array) -> Array:
        matrix, points = materialize((matrix, points))
        products = (matrix[:, j : j + 1] * points[j : j + 1] for j in range(len(points)))
        return functools.reduce(operator.add, products)

    if len(points) > _LONGEST_CHAIN:
        return matmul(matrix, points)
    return by_platform(matrix, points, cpu=chained, wide=matmul)


def _for_populations(name: str, compute: Callable[..., Array], result: Any) -> Primitive:
    """`compute` as one operation, which gets all of `vmap`'s candidates, and is quick to trace."""
    made = primitive(name, compute, compute, many=False)
    made.def_abstract_eval(result)

    def batched(operands: list[Array], axes: list[Any]) -> tuple[Array, int]:
        x, *data = operands
        if any(axis is not None for axis in axes[1:]):
            return jax.vmap(compute, axes)(*operands), 0
        return made.bind(jnp.moveaxis(x, axes[0], 0), *data), 0

    batching.primitive_batchers[made] = batched
    return made


def _value_type(x: Any, *data: Any) -> Any:
    sharding = x.sharding.update(spec=jax.P(*x.sharding.spec[:-1]))
    return x.update(shape=x.shape[:-1], sharding=sharding)


def _value_and_change(operands: list[Array], tangents: list[Any]) -> tuple[Array, Array]:
    change = _cec_gradient.bind(*operands) * ad.instantiate_zeros(tangents[0])
    return _cec.bind(*operands), jnp.sum(change, -1)


_cec = _for_populations("cec", _values, _value_type)
_cec_gradient = _for_populations("cec_gradient", _gradients, lambda x, *data: x)
ad.primitive_jvps[_cec] = _value_and_change
