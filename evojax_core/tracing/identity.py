"""The one answer to "is this the same?", for programs in a cache and for runs in a folder.

Two things are the same only if that is known. Data and traced operations are written into a
digest. What cannot be written down, such as the Python function behind a callback, is *opaque*:
within a process it must be the very same object. Between processes it is known by its code and by
the constants that it refers to, which can prove a difference but never rule one out. So a folder
also tests how such a function behaves: see `sweeps.witnesses`.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import operator
import os
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive

from evojax_core.tracing.interpreter import is_jaxpr, opened

_PLAIN = (type(None), int, float, complex, str, bytes, os.PathLike, enum.Enum, np.dtype)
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
        return digest(self.digest, list(_readable(self.opaque, {})))


def identify(*values: Any) -> Identity:
    """The identity of jaxprs, arrays, functions, and containers of them."""
    writer = _Writer()
    return Identity(_hashed(writer.text(values).encode()), tuple(writer.opaque.values()))


def digest(*values: Any) -> str:
    """The part of an identity that can be written down, which for plain data is all of it."""
    return identify(*values).digest


def _hashed(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class _Writer:
    def __init__(self) -> None:
        self.opaque: dict[int, Any] = {}
        self._texts: dict[int, tuple[str, Any]] = {}  # with the object, so that its id stays taken

    def text(self, value: Any) -> str:
        if id(value) not in self._texts:
            self._texts[id(value)] = self._new_text(value), value
        return self._texts[id(value)][0]

    def _new_text(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.text, value))})"
        if isinstance(value, dict):
            return self.text(list(value.items()))
        if is_jaxpr(value):
            return _hashed(self._jaxpr_text(*opened(value)).encode())
        if isinstance(value, jax.core.Tracer):
            self.opaque[id(value)] = value
            return _type_text(value.aval)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return _array_text(value)
        if _is_frozen(value):
            return type(value).__qualname__ + self.text(_fields(value))
        if not callable(value) and type(value).__module__.split(".")[0] in ("jax", "jaxlib"):
            return re.sub(r"0x[0-9a-f]+", "", repr(value))  # a sharding, a layout or a structure
        self.opaque[id(value)] = value
        return f"opaque {len(self.opaque)}"

    def _jaxpr_text(self, jaxpr: Any, constants: list[Any]) -> str:
        names: dict[Any, int] = {}

        def declared(variables: Iterable[Any]) -> list[str]:
            return [f"{names.setdefault(v, len(names))}:{_type_text(v.aval)}" for v in variables]

        def used(atoms: Iterable[Any]) -> list[Any]:
            return [
                _type_text(a.aval) + _array_text(a.val) if isinstance(a, Literal) else names[a]
                for a in atoms
            ]

        lines = [self.text(constants), declared([*jaxpr.constvars, *jaxpr.invars])]
        for equation in jaxpr.eqns:
            self.opaque[id(equation.primitive)] = equation.primitive  # names can be taken twice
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


def _is_frozen(value: Any) -> bool:
    return getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)


def _fields(value: Any) -> list[Any]:
    return [getattr(value, field.name, None) for field in dataclasses.fields(value)]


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


def _readable(values: Iterable[Any], seen: dict[int, Any]) -> Iterator[Any]:
    """The code, numbers and arrays that plain Python objects can reach."""
    for value in values:
        if isinstance(value, _PLAIN):
            yield value
        elif hasattr(value, "__array__") and not isinstance(value, type | jax.core.Tracer):
            yield value if isinstance(value, jax.Array) else np.asarray(value)
        elif id(value) not in seen:
            seen[id(value)] = value
            yield from _readable(_parts(value), seen)


def _parts(value: Any) -> list[Any]:
    """Lists, dicts, reassigned names and integer attributes are left out: they tend to be logs."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.items()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return [value.__code__, *defaults, *_referred_to(value)]
    if inspect.ismodule(value) or isinstance(value, list | dict | set | frozenset | Primitive):
        return []
    if isinstance(value, type | np.ufunc) or inspect.isbuiltin(value):
        return [value.__name__]
    attributes = [item for item in getattr(value, "__dict__", {}).values() if type(item) is not int]
    return [
        type(value).__qualname__,
        *([type(value).__call__] if callable(value) else []),
        *(_fields(value) if _is_frozen(value) else attributes),
    ]


def _referred_to(function: Any) -> list[Any]:
    """The values of a function's closure and globals, but for other modules' functions."""
    steps = list(_instructions(function.__code__))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    values = {
        name: item
        for name, item in function.__globals__.items()
        if name in read
        and (not callable(item) or getattr(item, "__module__", None) == function.__module__)
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # the variable has no value yet
            continue
    return [values[name] for name in sorted(values.keys() - assigned)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
