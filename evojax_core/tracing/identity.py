"""The one answer to "is this the same?", for programs in a cache and for runs in a folder.

Two things are the same only if that is known. Data and traced operations are written into a
digest. What cannot be written down, such as the Python function behind a callback, is *opaque*:
within a process it must be the very same object. Between processes it is known by its `readings`,
and a folder also tests how it behaves: see `sweeps.witnesses`.
"""

import dataclasses
import functools
import hashlib
import inspect
import operator
import re
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from evojax_core.tracing.interpreter import is_jaxpr, opened
from evojax_core.tracing.readings import PLAIN, is_frozen, readings, summary

# Labels, and rules for derivatives that JAX makes anew in each trace. None changes a value.
_UNUSED_PARAMETERS = {"name", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "policy"}


@dataclasses.dataclass(frozen=True, eq=False)
class Identity:
    digest: str
    opaque: tuple[Any, ...]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Identity) or self.digest != other.digest:
            return False
        mine, theirs = (list(_bindings(identity.opaque)) for identity in (self, other))
        return len(mine) == len(theirs) and all(map(operator.is_, mine, theirs))

    def portable(self) -> str:
        """A digest to compare between processes, with what can be read of the opaque objects."""
        found = readings("", self.opaque)
        return digest(self.digest, [summary(each.value) for each in found if each.is_firm])


def identify(*values: Any) -> Identity:
    """The identity of jaxprs, arrays, functions, and containers of them."""
    writer = _Writer()
    return writer.identity(writer.text(values))


def digest(*values: Any) -> str:
    """The part of an identity that can be written down, which for plain data is all of it."""
    return identify(*values).digest


def _hashed(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


# A jitted function has the same jaxpr in every trace, and a large one takes long to write down.
_known_operations: weakref.WeakKeyDictionary[Any, Identity] = weakref.WeakKeyDictionary()


class _Writer:
    def __init__(self) -> None:
        self._opaque: dict[int, tuple[int, Any]] = {}  # each with its number
        self._is_volatile = False  # whether it has met a tracer, or an array that can be written to
        self._texts: dict[int, tuple[str, Any]] = {}  # with the object, so that its id stays taken

    def identity(self, text: str) -> Identity:
        return Identity(_hashed(text.encode()), tuple(value for _, value in self._opaque.values()))

    def _number(self, opaque: Any) -> int:
        return self._opaque.setdefault(id(opaque), (len(self._opaque), opaque))[0]

    def text(self, value: Any) -> str:
        if id(value) not in self._texts:
            self._texts[id(value)] = self._new_text(value), value
        return self._texts[id(value)][0]

    def _new_text(self, value: Any) -> str:
        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.text, value))})"
        if isinstance(value, dict):
            return self.text(list(value.items()))
        if is_jaxpr(value):
            jaxpr, constants = opened(value)
            operations = self._operations(jaxpr)
            numbers = list(map(self._number, operations.opaque))
            return _hashed(f"{self.text(constants)}{operations.digest}{numbers}".encode())
        if isinstance(value, jax.core.Tracer):
            self._is_volatile = True
            return f"{_type_text(value.aval)} {self._number(value)}"
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            self._is_volatile |= isinstance(value, np.ndarray)
            return _array_text(value)
        if is_frozen(value):
            fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
            return type(value).__qualname__ + self.text(fields)
        if not callable(value) and type(value).__module__.split(".")[0] in ("jax", "jaxlib"):
            return re.sub(r"0x[0-9a-f]+", "", repr(value))  # a sharding, a layout or a structure
        return f"opaque {self._number(value)}"

    def _operations(self, jaxpr: Any) -> Identity:
        """Of a jaxpr without its own constants."""
        if (found := _known_operations.get(jaxpr)) is None:
            writer = _Writer()
            found = writer.identity(writer._operations_text(jaxpr))
            self._is_volatile |= writer._is_volatile
            if not writer._is_volatile:
                _known_operations[jaxpr] = found
        return found

    def _operations_text(self, jaxpr: Any) -> str:
        names: dict[Any, int] = {}

        def declared(variables: Iterable[Any]) -> list[str]:
            return [f"{names.setdefault(v, len(names))}:{_type_text(v.aval)}" for v in variables]

        def used(atoms: Iterable[Any]) -> list[Any]:
            return [
                _type_text(a.aval) + _array_text(a.val) if isinstance(a, Literal) else names[a]
                for a in atoms
            ]

        lines: list[Any] = [declared([*jaxpr.constvars, *jaxpr.invars])]
        for equation in jaxpr.eqns:
            self._number(equation.primitive)  # names can be taken twice
            parameters = sorted(equation.params.keys() - _UNUSED_PARAMETERS)
            lines += [equation.primitive.name, used(equation.invars), declared(equation.outvars)]
            lines += [f"{key}={self.text(equation.params[key])}" for key in parameters]
        return str([*lines, used(jaxpr.outvars)])


@functools.lru_cache(maxsize=1024)
def _type_text(abstract_value: Any) -> str:
    return str(abstract_value)


def _array_text(value: Any) -> str:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype == object:
        array = array.astype(str)
    return f"{array.dtype.str}{array.shape}{_hashed(array.tobytes())}"


def _bindings(values: Iterable[Any]) -> Iterator[Any]:
    """The objects that fix what functions do, since a trace may make a `lambda` anew each time."""
    for value in values:
        if inspect.isfunction(value) and not value.__kwdefaults__ and not vars(value):
            yield from (value.__code__, value.__globals__, *(value.__closure__ or ()))
            yield from value.__defaults__ or ()
        elif inspect.ismethod(value):
            yield from (value.__func__, value.__self__)
        else:
            yield value
