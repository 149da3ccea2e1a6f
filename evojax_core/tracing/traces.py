"""What a traced function computes, in a form that can be compared and asked about."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core as jaxprs

_LAPACK = {"cholesky", "triangular_solve", "lu", "qr", "geqrf", "eig", "eigh", "svd", "schur"}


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

    def random_widths(self) -> list[int]:
        """How many bits each random draw takes."""
        draws = (e for e in _equations(self.jaxpr) if e.primitive.name == "random_bits")
        return [draw.params["bit_width"] for draw in draws]

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Trace) and (
            (self.text, self.constants) == (other.text, other.constants)
        )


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
