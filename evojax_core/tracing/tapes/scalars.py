"""A jaxpr as scalar operations: each array becomes its single numbers, as NumPy objects."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from evojax_core.core import elementary
from evojax_core.tracing.interpreter import bind, interpret, opened
from evojax_core.tracing.tapes.machine import OPERATIONS
from evojax_core.tracing.tapes.moves import MOVES

_REDUCTIONS = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_and": "min",
    "reduce_or": "max",
}
# JAX's operations in terms of the tape's. `do` applies one of those to arrays.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add_any": lambda do, a, b: do("add", a, b),
    "and": lambda do, a, b: do("min", a, b),
    "or": lambda do, a, b: do("max", a, b),
    "not": lambda do, a: do("eq", a, 0.0),
    "ne": lambda do, a, b: do("eq", do("eq", a, b), 0.0),
    "gt": lambda do, a, b: do("lt", b, a),
    "ge": lambda do, a, b: do("le", b, a),
    "is_finite": lambda do, a: do("lt", do("abs", a), math.inf),
    "select_n": lambda do, which, a, b: do(
        "add", do("if", a, do("eq", which, 0.0)), do("if", b, which)
    ),
    "neg": lambda do, a: do("mul", a, -1.0),
    "sign": lambda do, a: do(
        "add", do("sub", do("lt", 0.0, a), do("lt", a, 0.0)), do("min", do("abs", a), 0.0)
    ),  # the last term is 0, or NaN
    "ceil": lambda do, a: do("mul", do("floor", do("mul", a, -1.0)), -1.0),
    "square": lambda do, a: do("mul", a, a),
    "one_minus_square": lambda do, a: do("mul", do("add", 1.0, a), do("sub", 1.0, a)),
    "rsqrt": lambda do, a: do("div", 1.0, do("sqrt", a)),
    "logistic": lambda do, a: do("div", 1.0, do("add", 1.0, do("exp", do("mul", a, -1.0)))),
    "atan": lambda do, a: do("atan2", a, 1.0),
    "polynomial": lambda do, a, *rising: functools.reduce(
        lambda total, coefficient: do("add", do("mul", total, a), coefficient), rising[::-1]
    ),
}


class Unrecordable(Exception):
    """The program is too long for a tape, or has an operation that the interpreter lacks."""


class Symbol:
    """An input, or the result of an operation on two `_key`s. A constant stays a plain float."""

    def __init__(self, operation: str = "", *operands: Any) -> None:
        self.operation, self.operands = operation, operands


def symbols(shape: tuple[int, ...]) -> np.ndarray:
    """An array of new inputs."""
    return np.array([Symbol() for _ in range(math.prod(shape))], object).reshape(shape)


def outputs_of(jaxpr: Any, inputs: Sequence[Any], dtype: np.dtype, most: int) -> list[Any]:
    """As `_key`s, from about `most` operations at most. An input is a constant or `symbols`."""
    results = interpret(jaxpr, inputs, _Scalars(dtype, most).apply)
    return [_key(scalar) for array in results for scalar in _objects(array).flat]


def _key(scalar: Any) -> Any:
    """As floats, 0.0 would equal -0.0, and NaN nothing."""
    return scalar if isinstance(scalar, Symbol) else float(scalar).hex()


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _objects(value: Any) -> np.ndarray:
    return value if _is_symbolic(value) else np.asarray(value, float).astype(object)


class _Scalars:
    """Gives each operation its meaning on arrays of symbols."""

    def __init__(self, dtype: np.dtype, most: int) -> None:
        self._dtype, self._most = dtype, 2 * most  # some of the symbols will not be needed
        self._known: dict[Any, Symbol] = {}

    def _symbol(self, operation: str, a: Any, b: Any) -> Symbol:
        key = operation, _key(a), _key(b)
        if len(self._known) > self._most:
            raise Unrecordable
        return self._known.setdefault(key, Symbol(operation, *key[1:]))

    def do(self, operation: str, a: Any, b: Any = 0.0) -> np.ndarray:
        each = np.frompyfunc(functools.partial(self._symbol, operation), 2, 1)
        return np.asarray(each(a, b), object)

    def apply(self, equation: Any, values: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        types = [variable.aval for variable in equation.outvars]
        if equation.effects or any(getattr(each, "size", 0) > self._most for each in types):
            raise Unrecordable
        if name == "custom_jvp_call":
            jaxpr, constants = opened(params["call_jaxpr"])
            return interpret(jaxpr, [*constants, *values], self.apply)
        if name in ("materialize", "copy", "stop_gradient"):
            return values if equation.primitive.multiple_results else values[0]
        is_constant = not any(map(_is_symbolic, values))
        if name in MOVES:
            arrays = [np.asarray(x) if is_constant else _objects(x) for x in values]
            return MOVES[name](params, types[0].shape, *arrays)
        if name == "convert_element_type" and is_constant:
            return np.asarray(values[0], equation.invars[0].aval.dtype).astype(types[0].dtype)
        if is_constant and not all(each.dtype == self._dtype for each in types):
            return jax.device_get(bind(equation, values))  # such as the arithmetic of an index
        # An integer may wrap around, and another float rounds otherwise, than a register would.
        operands = [atom.aval for atom, x in zip(equation.invars, values) if _is_symbolic(x)]
        if name == "select_n":  # it may choose between integers, as `where(c, 100, 0)` does
            types = [equation.invars[0].aval]
        elif name != "convert_element_type":
            types += operands
        if any(each.dtype not in (self._dtype, bool) for each in types):
            raise Unrecordable
        return np.asarray(self._computed(equation, *map(_objects, values)), object)

    def _computed(self, equation: Any, x: np.ndarray, *others: np.ndarray) -> Any:
        params, name = equation.params, equation.primitive.name
        if name in _FORMULAS:
            return _FORMULAS[name](self.do, x, *others)
        if name in _REDUCTIONS:
            return self._reduced(_REDUCTIONS[name], x, params["axes"])
        match name:
            case "convert_element_type":
                return _FORMULAS["ne"](self.do, x, 0.0) if params["new_dtype"] == np.bool else x
            case "integer_pow":
                return self._power(x, params["y"])
            case "cumsum":
                step, axis = -1 if params["reverse"] else 1, params["axis"]
                terms = np.moveaxis(x, axis, 0)[::step]
                sums = list(itertools.accumulate(terms, functools.partial(self.do, "add")))
                return np.stack(sums[::step], axis)
            case "dot_general":
                return self._product(x, others[0], *params["dimension_numbers"])
            case "round" if params["rounding_method"] != lax.RoundingMethod.TO_NEAREST_EVEN:
                raise Unrecordable
            case _ if name in OPERATIONS:
                return self.do(name, x, *others)
        raise Unrecordable

    def _reduced(self, operation: str, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        x = np.moveaxis(x, axes, range(len(axes)))
        shape = x.shape[len(axes) :]
        terms = list(x.reshape(math.prod(x.shape[: len(axes)]), *shape))
        if not terms and operation == "add":
            return _objects(np.zeros(shape))
        return functools.reduce(functools.partial(self.do, operation), terms)

    def _power(self, x: np.ndarray, exponent: int) -> np.ndarray:
        if exponent < 0:
            return self.do("div", 1.0, self._power(x, -exponent))
        if exponent == 0:
            return _objects(np.ones(x.shape))
        return elementary.integer_power(x, exponent, functools.partial(self.do, "mul"))

    def _product(self, a: np.ndarray, b: np.ndarray, summed: Any, batch: Any) -> np.ndarray:
        """Both are arranged as the summed axes, the batch, and then the free axes of each."""
        shared = len(summed[0]) + len(batch[0])
        a, b = (np.moveaxis(x, (*s, *t), range(shared)) for x, s, t in zip((a, b), summed, batch))
        a, b = a[..., *[None] * (b.ndim - shared)], np.expand_dims(b, tuple(range(shared, a.ndim)))
        return self._reduced("add", self.do("mul", a, b), range(len(summed[0])))
