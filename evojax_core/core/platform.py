"""The one place where a program for a CPU parts from one for an accelerator.

The choice is made when a program is lowered, by the platform that it is lowered for. So it is right
under the user's own `jit`, on a machine with both kinds of device, and in cross-compilation. A
whole loop takes long to trace, so its form for an accelerator is left out where JAX has no plugin
for one. The CPU's form is right there too, only slower.

`EVOJAX_CORE_WIDE=1` in the environment gives a CPU the accelerator's programs, to test them there.
"""

import functools
import importlib.util
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from evojax_core.core import varying
from evojax_core.core.tree import select

IS_REHEARSING = os.environ.get("EVOJAX_CORE_WIDE") == "1"
_ONE_KERNEL_BYTES = 2**17


def is_wide(device: Any) -> bool:
    """Whether `device` takes runs side by side, and gets the accelerator's programs."""
    return device.platform != "cpu" or IS_REHEARSING


@functools.cache
def can_target_accelerator() -> bool:
    """Whether one is present, or a plugin to compile for one. If not, tracing for it is wasted."""
    return is_wide(jax.devices()[0]) or importlib.util.find_spec("jax_plugins") is not None


def by_platform[T](*operands: Any, cpu: Callable[..., T], wide: Callable[..., T]) -> T:
    """`cpu(*operands)` or `wide(*operands)`. Both are traced, so neither may draw from an `Rng`."""
    if IS_REHEARSING:
        return wide(*operands)
    return lax.platform_dependent(*operands, cpu=cpu, default=wide)


def primitive(
    name: str, cpu: Callable[..., Any], wide: Callable[..., Any], many: bool
) -> Primitive:
    """An operation with a form for each platform. Unlike `by_platform`, it is quick to trace."""
    made = Primitive(name)
    made.multiple_results = many
    made.def_impl(wide)
    mlir.register_lowering(made, mlir.lower_fun(wide, many))
    if not IS_REHEARSING:
        mlir.register_lowering(made, mlir.lower_fun(cpu, many), platform="cpu")
    return made


def materialize[T](value: T) -> T:
    """On a CPU, compute `value` once, where XLA would redo it inside every consumer.

    On an accelerator that would cost a kernel and a pass through memory, so there it does nothing.
    """
    leaves, structure = jax.tree.flatten(value)
    return jax.tree.unflatten(structure, _materialize.bind(*leaves))


_materialize = primitive("materialize", lambda *x: lax.optimization_barrier(x), lambda *x: x, True)
_materialize.def_abstract_eval(lambda *x: x)
batching.primitive_batchers[_materialize] = lambda x, axes: (_materialize.bind(*x), axes)
ad.primitive_jvps[_materialize] = lambda x, tangents: (_materialize.bind(*x), tangents)


def most_of_any_run(scalar: Any) -> Array:
    """`scalar` itself, or under `vmap` its maximum, so that a loop has one test for all runs."""
    return _most.bind(jnp.asarray(scalar))


def when[T](condition: Any, change: Callable[[T], T], value: T, is_costly: bool = False) -> T:
    """`change(value)` if `condition` holds, else `value`.

    This is a loop of at most one turn. Unlike `lax.cond` it updates large buffers in place, and
    under `vmap` a CPU still skips it when no run needs it. An accelerator would have to stop for
    the host to read the condition, so unless the change `is_costly` it always takes the turn.
    """
    condition = jnp.asarray(condition)

    def turn(carry: tuple[Any, Any, T]) -> tuple[Any, Any, T]:
        old, structure = jax.tree.flatten(carry[2])
        new = map(jnp.asarray, jax.tree.leaves(change(carry[2])), map(jnp.result_type, old))
        return (
            False,
            carry[1] + 1,
            jax.tree.unflatten(structure, _chosen.bind(condition, *new, *old)),
        )

    def going(carry: tuple[Any, Any, T]) -> Array:
        return carry[0] if is_costly else _going.bind(*carry[:2], most=1)

    return varying.while_loop(going, turn, (most_of_any_run(condition), jnp.int32(0), value))[2]


def as_one_kernel[T](compute: Callable[[], T], step_bytes: int) -> T:
    """`compute()`, in a program that Python calls for each generation.

    A CPU would deal its kernels out among threads, which takes longer than a small step does. But
    it runs those of a small loop one after another.
    """
    if step_bytes > _ONE_KERNEL_BYTES or is_wide(jax.devices()[0]):
        return compute()
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()

    def replayed(_: T) -> T:
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(traced)())

    return when(materialize(True), replayed, jax.tree.map(jnp.zeros_like, shapes))


def repeat[T](step: Callable[[T], tuple[Array, T]], value: T, most: int) -> T:
    """Apply `step` `most` times. A CPU stops once it has said, for every run, that it is done.

    So a step that is done must leave its value as it is.
    """

    def turn(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        goes_on, value = step(carry[2])
        return most_of_any_run(goes_on) & (carry[1] + 1 < most), carry[1] + 1, value

    start = jnp.bool(True), jnp.int32(0), value
    return varying.while_loop(lambda carry: _going.bind(*carry[:2], most=most), turn, start)[2]


# XLA makes the fastest code for a CPU from a flag, but removes a loop only if it counts its turns.
_going = primitive(
    "going", lambda due, turns, most: due, lambda due, turns, most: turns < most, False
)
_going.def_abstract_eval(lambda due, turns, most: jax.core.ShapedArray((), jnp.bool))

_most = primitive("most_of_any_run", jnp.max, jnp.max, many=False)
_most.def_abstract_eval(lambda x: jax.core.ShapedArray((), x.dtype))
batching.primitive_batchers[_most] = lambda x, _: (_most.bind(*x), None)


def _new_or_old(due: Array, *leaves: Array) -> list[Array]:
    half = len(leaves) // 2
    return select(due, list(leaves[:half]), list(leaves[half:]))


def _chosen_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(_new_or_old, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


# Without `vmap`, a CPU takes the turn only if the condition holds, so it need not select.
_chosen = primitive("chosen", lambda due, *x: x[: len(x) // 2], _new_or_old, many=True)
_chosen.def_abstract_eval(lambda due, *x: x[: len(x) // 2])
batching.primitive_batchers[_chosen] = lambda x, axes: (
    jax.vmap(_new_or_old, tuple(axes))(*x),
    [0] * (len(x) // 2),
)
ad.primitive_jvps[_chosen] = _chosen_jvp
