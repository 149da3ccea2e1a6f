"""What a traced function computes, in a form that can be compared and asked about."""

import functools
import math
from typing import Any

import jax
import numpy as np

from evojax_core.tracing import callbacks, products
from evojax_core.tracing.identity import identify
from evojax_core.tracing.interpreter import equations, inner_jaxprs, once_for_each_jaxpr

_TURN_WORK = 100
_LAPACK = {"cholesky", "triangular_solve", "lu", "qr", "geqrf", "eig", "eigh", "svd", "schur"}


class Trace:
    """A jaxpr that equals any other with the same identity, so that it can key a cache."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr
        self.equations = equations(jaxpr)
        self._operations = {equation.primitive.name for equation in self.equations}
        # This flag changes what `jax.random` draws, though a jaxpr does not show it.
        self.identity = identify(jaxpr, jax.config.values.get("jax_threefry_partitionable"))

    @staticmethod
    def of(function: Any, *inputs: Any) -> tuple[Trace, list[Any]]:
        """The trace of a call, and the arrays that it closes over, which are its first inputs."""
        closed = jax.make_jaxpr(function)(*inputs)
        # While its constants live, JAX reuses them for the NumPy arrays that they came from, even
        # after a write. So nothing here holds on to them.
        jaxpr = closed.jaxpr
        copies = [np.array(c) if isinstance(c, np.ndarray) else c for c in closed.consts]
        return Trace(jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])), copies

    @functools.cached_property
    def runnable(self) -> Any:
        """The jaxpr as it is compiled."""
        jaxpr = callbacks.mended(self.jaxpr) if self.calls(*callbacks.NAMES) else self.jaxpr
        is_lossy = any(map(products.would_lose_digits, self.equations))
        return products.in_full_precision(jaxpr) if is_lossy else jaxpr

    def largest_intermediate(self) -> int:
        """How many numbers the largest array in one evaluation holds."""
        return _largest_array(self.jaxpr)

    @functools.cached_property
    def work(self) -> float:
        """A rough count of the operations in one evaluation: infinite if it cannot be told."""
        return math.inf if self.always_calls_back() else _work(self.jaxpr)

    def calls(self, *names: str) -> bool:
        return not self._operations.isdisjoint(names)

    def has_custom_rules(self) -> bool:
        """For derivatives. Its identity does not show them, and the user may have edited one."""
        return self.calls("custom_jvp_call", "custom_vjp_call")

    def calls_lapack(self) -> bool:
        return self.calls(*_LAPACK)

    def asks_python(self) -> bool:
        """Whether its value may come from a callback, which the trace does not show."""
        return self.calls("pure_callback", "io_callback")

    def always_calls_back(self) -> bool:
        """Whether each evaluation reaches Python. Libraries put their error reports in a `cond`."""
        return self.calls(*callbacks.NAMES) and _always_calls_back(self.jaxpr)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Trace) and self.identity == other.identity


def _always_calls_back(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in callbacks.NAMES
        or any(map(_always_calls_back, inner_jaxprs(equation)))
        for equation in jaxpr.eqns
        if equation.primitive.name != "cond"
    )


@once_for_each_jaxpr
def _largest_array(jaxpr: Any) -> int:
    made = (variable.aval for equation in jaxpr.eqns for variable in equation.outvars)
    inner = (body for equation in jaxpr.eqns for body in inner_jaxprs(equation))
    return max([0, *(getattr(array, "size", 0) for array in made), *map(_largest_array, inner)])


@once_for_each_jaxpr
def _work(jaxpr: Any) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        size = max((getattr(v.aval, "size", 0) for v in equation.outvars), default=0)
        if name == "while":
            return math.inf
        if name == "dot_general":
            summed, shape = params["dimension_numbers"][0][0], equation.invars[0].aval.shape
            size *= math.prod(shape[axis] for axis in summed)
        elif name == "conv_general_dilated":
            size *= equation.invars[1].aval.size
        elif name in _LAPACK:
            size = equation.invars[0].aval.size ** 1.5
        inner = sum(map(_work, inner_jaxprs(equation)))
        # Each turn of a loop takes kernels of its own, however little it computes.
        total += params["length"] * max(inner, _TURN_WORK) if name == "scan" else inner or size
    return total
