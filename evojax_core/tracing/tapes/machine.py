"""The interpreter that plays a tape within a compiled program."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import batching

from evojax_core.core import varying
from evojax_core.core.platform import materialize, primitive
from evojax_core.core.tree import Record, row_at, take, with_row

REGISTERS = 256

# Each takes two operands, if only to ignore the second. A truth value is 0 or 1.
type _Operation = Callable[[Array, Array], Any]
_FUNCTIONS = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh")
_SEPARATE: dict[str, _Operation] = {
    **{name: getattr(lax, name) for name in ("add", "sub", "mul", "div", "pow", "atan2")},
    **{name: lambda a, _, name=name: getattr(lax, name)(a) for name in _FUNCTIONS},  # type: ignore[misc]
}
# These are cheap and rare, so they share a kernel, which is quicker to compile.
_JOINT: dict[str, _Operation] = {
    **{name: getattr(lax, name) for name in ("max", "min", "lt", "le", "eq")},
    "abs": lambda a, _: abs(a),
    "floor": lambda a, _: jnp.floor(a),
    "round": lambda a, _: jnp.round(a),
    "if": lambda a, is_kept: jnp.where(is_kept == 1, a, -0.0),  # adding -0.0 changes no number
}
OPERATIONS = [*_SEPARATE, *_JOINT]


class Tape(Record):
    """Instructions on registers, which at the start hold the inputs and then the constants."""

    code: Any  # in each row an operation, the register of its result, and those of its operands
    constants: Any  # for all the registers that the inputs leave
    length: Any  # rows of code in use
    outputs: Any  # their registers


def played(tape: Tape, inputs: Array) -> Array:
    """The vector of outputs for a vector of inputs."""
    return _play.bind(inputs, *jax.tree.leaves(tape))


def _played(inputs: Array, *leaves: Array) -> Array:
    """Any further axes of `inputs` are candidates, which share the work of each instruction."""
    tape = Tape(*leaves)

    def execute(step: Array, registers: Array) -> Array:
        operation, result, *operands = row_at(tape.code, step)

        def joint(a: Array, b: Array) -> Array:
            values = [function(a, b).astype(a.dtype) for function in _JOINT.values()]
            return lax.select_n(operation - len(_SEPARATE), *values)

        def compute(function: _Operation, registers: Array) -> Array:
            return function(*(row_at(registers, operand) for operand in operands))

        branches = [functools.partial(compute, each) for each in (*_SEPARATE.values(), joint)]
        return with_row(registers, result, lax.switch(operation, branches, registers))

    constants = lax.broadcast_in_dim(tape.constants, (len(tape.constants), *inputs.shape[1:]), [0])
    registers = varying.fori_loop(0, tape.length, execute, jnp.concatenate([inputs, constants]))
    return materialize(take(registers, tape.outputs))


def _batched(operands: Any, axes: Any) -> tuple[Array, int]:
    assert not any(axis is not None for axis in axes[1:]), "all candidates have the same tape"
    inputs = jnp.moveaxis(operands[0], axes[0], -1)
    return _play.bind(inputs, *operands[1:]), inputs.ndim - 1


# As one operation, it hides its loop from the rules that make an objective's loops go in turn.
_play = primitive("play", _played, _played, many=False)
_play.def_abstract_eval(lambda x, *tape: x.update(shape=(*tape[-1].shape, *x.shape[1:])))
batching.primitive_batchers[_play] = _batched
