"""Callbacks inside an objective, made to work in a driver's precision and under its `vmap`.

XLA calls them on threads of its own, outside the driver's scope of 64-bit mode, where JAX would
round their arguments and refuse their results. So 64-bit numbers cross as pairs of 32-bit words,
and the function is called in a scope of its own.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.tracing.interpreter import bind, edited

NAMES = ("pure_callback", "io_callback", "debug_callback")
_WIDE = ("float64", "int64", "uint64", "complex128")


def mended(jaxpr: Any) -> Any:
    return edited(jaxpr, lambda old: _mended(old) if old.primitive.name in NAMES else old)


def _mended(equation: Any) -> Any:
    if equation.params.get("vmap_method", "given") is None:  # JAX would refuse to batch it
        equation = equation.replace(params=equation.params | {"vmap_method": "sequential"})
    taken, given = ([atom.aval for atom in atoms] for atoms in (equation.invars, equation.outvars))
    if not any(map(_is_wide, taken + given)):
        return equation
    original = equation.params["callback"]

    def callback(*words: Any) -> list[np.ndarray]:
        with jax.enable_x64():
            results = original(*map(jnp.asarray, map(_host_numbers, words, taken)))
        return list(map(_host_words, results, given))

    def crossing(*values: Array) -> list[Array]:
        changes: dict[str, Any] = {"callback": callback}
        if "result_avals" in equation.params:
            changes["result_avals"] = tuple(map(_words_type, given))
        results = bind(equation, list(map(_words, values)), **changes)
        return list(map(_numbers, results, given))

    with jax.enable_x64():
        shapes = (jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in taken)
        (call,) = jax.make_jaxpr(jax.jit(crossing))(*shapes).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _is_wide(array: Any) -> bool:
    return array.dtype.name in _WIDE


def _words_type(kind: Any) -> Any:
    if not _is_wide(kind):
        return kind
    return jax.core.ShapedArray((*kind.shape, kind.dtype.itemsize // 4), np.dtype("u4"))


def _words(numbers: Array) -> Array:
    if not _is_wide(numbers):
        return numbers
    parts = [numbers.real, numbers.imag] if numbers.dtype.kind == "c" else [numbers]
    return jnp.concatenate([lax.bitcast_convert_type(part, np.uint32) for part in parts], -1)


def _numbers(words: Array, kind: Any) -> Array:
    if not _is_wide(kind):
        return words
    if kind.dtype.kind == "c":
        return lax.complex(*(lax.bitcast_convert_type(w, "f8") for w in jnp.split(words, 2, -1)))
    return lax.bitcast_convert_type(words, kind.dtype)


def _host_words(result: Any, kind: Any) -> np.ndarray:
    # Outside 64-bit mode JAX rounds a float64 result to the float32 that was declared, so do we.
    numbers = np.asarray(result).astype(kind.dtype, casting="same_kind")
    return np.ascontiguousarray(numbers[..., None]).view("u4") if _is_wide(kind) else numbers


def _host_numbers(words: Any, kind: Any) -> Any:
    return np.array(words, order="C").view(kind.dtype)[..., 0] if _is_wide(kind) else words
