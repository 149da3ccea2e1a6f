"""A small objective as data, so that a new one compiles nothing.

The default algorithm takes seconds to compile, and then spends microseconds on a generation. Beside
that, a formula of a few hundred operations costs little even if it is interpreted. So it is written
on a *tape*, as a list of scalar instructions, which is an input of a program that serves every
objective of the same shape. The choice depends on the objective alone, and so do a run's bits.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.tracing import zeros
from evojax_core.tracing.identity import digest
from evojax_core.tracing.interpreter import interpret
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.objective import Derivative, Objective
from evojax_core.tracing.rewriting import Rewriting
from evojax_core.tracing.tapes.assembly import assembled
from evojax_core.tracing.tapes.machine import REGISTERS, Tape, played
from evojax_core.tracing.tapes.scalars import outputs_of, symbols
from evojax_core.tracing.traces import Trace

# At these lengths a tape takes about as long as the default's own step.
MOST_INSTRUCTIONS, _MOST_FOR_DERIVATIVES = 400, 1600
USUAL_WORK = 100  # operations, which stand for those of any tape in an `Offer`
_MOST_DATA = 4096
_known: Memo[Any] = Memo(128)


def taped(objective: Objective) -> Objective | None:
    """The objective and any derivative as tapes, or None if they do not suit one."""
    # An older XLA does not make one kernel of a loop, and would launch several for an instruction.
    if not objective.rewriting.is_on or jax.__version_info__ < (0, 12) or objective.aux:
        return None
    derivative = objective.derivative
    data = objective.closed_over, derivative and derivative.constants
    if sum(map(np.size, jax.tree.leaves(data))) > _MOST_DATA:
        return None
    key = objective.trace, derivative and derivative.trace, digest(data), jax.enable_x64.value
    found = _known.get(key, lambda: _recorded(objective))
    return found and found.replace(args=objective.args)


def _recorded(objective: Objective) -> Objective | None:
    primal, derivative, dtype = objective.trace, objective.derivative, objective.dtype
    types = [variable.aval for variable in primal.jaxpr.invars[len(objective.closed_over) :]]
    if sum(each.size for each in types) > REGISTERS:
        return None

    def record(jaxpr: Any, constants: list[Any], length: int) -> Tape:
        given = [symbols(each.shape) for each in types[:-1]]  # the last is a noisy objective's key
        outputs = outputs_of(jaxpr, [*jax.device_get(constants), *given, None], dtype, length)
        return assembled(
            [symbol for array in given for symbol in array.flat], outputs, dtype, length
        )

    try:
        tape = record(primal.jaxpr, objective.closed_over, MOST_INSTRUCTIONS)
        leaves = jax.tree.leaves(tape)
        if derivative is not None:
            jaxpr, constants = _as_run(derivative, objective.needs_strong_zeros)
            slopes = record(jaxpr, constants + objective.closed_over, _MOST_FOR_DERIVATIVES)
            trace = _player(derivative.trace, [slopes, tape], types, dtype)
            derivative = Derivative(jax.tree.leaves(slopes), trace, Rewriting())
    except Exception:  # as for an operation that a newer JAX has changed; it is then compiled
        return None
    return Objective(leaves, [], _player(primal, [tape], types, dtype), derivative=derivative)


def _as_run(derivative: Derivative, has_strong_zeros: bool) -> tuple[Any, list[Any]]:
    jaxpr = derivative.trace.jaxpr
    if not has_strong_zeros:
        return jaxpr, derivative.constants
    strong, constants = Trace.of(
        lambda *inputs: interpret(jaxpr, inputs, zeros.with_strong_zeros),
        *(variable.aval for variable in jaxpr.invars),
    )
    return strong.jaxpr, constants + derivative.constants


def _player(trace: Trace, tapes: list[Tape], types: list[Any], dtype: np.dtype) -> Trace:
    """A trace that plays the first of `tapes`, and has the other inputs and outputs of `trace`."""
    shapes = [variable.aval.shape for variable in trace.jaxpr.outvars]

    def play(tapes: list[Tape], *inputs: Array) -> list[Array]:
        found = played(tapes[0], jnp.concatenate([x.ravel().astype(dtype) for x in inputs[:-1]]))
        pieces = jnp.split(found, np.cumsum(list(map(math.prod, shapes)))[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes)]

    return Trace.of(play, tapes, *types)[0]
