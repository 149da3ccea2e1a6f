"""The derivative of a traced problem, where JAX has one that is safe to run.

It is made from the checked trace, so the user's function is not called again.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, primitives

from evojax_core.core.derivatives import DENSE_DIM, Derivatives, Offer
from evojax_core.core.space import Space
from evojax_core.tracing import callbacks
from evojax_core.tracing.interpreter import edited
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.objective import Derivative, Objective, Outputs
from evojax_core.tracing.rewriting import Rewriting
from evojax_core.tracing.traces import Trace

_MOST_NUMBERS = 2**26  # in the largest array of one point's derivative
# Forward mode takes a pass for each coordinate. Beyond so many, a gradient is not worth that.
_MOST_FORWARD_PASSES = 32
_REVERSE_COST = 2  # forward passes that take as long as one in reverse

Found = tuple[Trace, list[Any], int] | None  # a trace, its constants, and its passes
_known: Memo[Found] = Memo(128)


def differentiated(objective: Objective, space: Space, is_allowed: bool) -> tuple[Objective, Offer]:
    """The objective with its derivative if it has one and that `is_allowed`, and what it offers."""
    types = objective.output_types
    margins, residuals = (0 if kind is None else kind.size for kind in types[3:5])
    residuals *= space.size <= DENSE_DIM
    found = _derivative(objective, space, margins, residuals) if is_allowed else None
    if found is None:
        numbers = (margins + residuals) * space.size
        return objective, Offer(margins, residuals, False, objective.trace.work, 1, numbers)
    trace, constants, passes = found
    rewriting = Rewriting.suited_to(trace, [*constants, *objective.inputs_within(space)])
    offer = Offer(
        margins, residuals, True, objective.trace.work, 1 + passes, trace.largest_intermediate()
    )
    return objective.replace(derivative=Derivative(constants, trace, rewriting)), offer


def _derivative(objective: Objective, space: Space, margins: int, residuals: int) -> Found:
    primal, dim = objective.trace, space.size
    if primal.always_calls_back():  # the user's Python would be called behind `nfev`'s back
        return None
    forward, reverse = (jax.jacfwd, dim), (jax.jacrev, _REVERSE_COST * (1 + margins))
    if residuals:
        modes = [forward]
    elif dim > _MOST_FORWARD_PASSES and reverse[1] < dim:
        modes = [reverse]
    else:
        modes = (
            sorted([reverse, forward], key=lambda mode: mode[1]) if margins else [reverse, forward]
        )
    data = len(objective.closed_over) + len(objective.args)

    def attempt() -> Found:
        for transform, passes in modes:
            # JAX has many ways to say that it cannot differentiate an operation.
            with contextlib.suppress(Exception):
                function = _derivatives_by(transform, objective, dim, bool(residuals))
                trace, constants = Trace.of(function, *(v.aval for v in primal.jaxpr.invars))
                if _is_safe(trace, primal):
                    return trace, constants, passes
        return None

    if primal.has_custom_rules():
        return attempt()
    return _known.get((primal, objective.aux, data, dim, jax.enable_x64.value), attempt)


def _derivatives_by(
    transform: Any, objective: Objective, dim: int, is_fit: bool
) -> Callable[..., Any]:
    """A function of the trace's inputs."""
    primal, data = objective.trace, len(objective.closed_over) + len(objective.args)
    is_barred = is_fit and primal.calls("custom_vjp_call")
    jaxpr = edited(primal.jaxpr, _without_reverse_rule) if is_barred else primal.jaxpr
    evaluate = jaxpr_as_fun(ClosedJaxpr(jaxpr, ()))

    def derivatives(*inputs: Array) -> list[Array]:
        arrays = list(inputs[data:-1])
        is_real = [jnp.issubdtype(array.dtype, jnp.floating) for array in arrays]

        def terms(reals: list[Array]) -> Any:
            given = iter(reals)
            point = [next(given) if real else array for array, real in zip(arrays, is_real)]
            found = Outputs.of(evaluate(*inputs[:data], *point, inputs[-1]), objective.aux)
            wanted = found.residuals if is_fit else found.value, found.margins
            return wanted, wanted

        def flat(slopes: list[Array], term: Array) -> Array:
            given = iter(slopes)
            columns = [
                next(given).reshape(*term.shape, array.size)
                if real
                else jnp.zeros((*term.shape, array.size), term.dtype)
                for array, real in zip(arrays, is_real)
            ]
            return jnp.concatenate(columns, axis=-1)[..., :dim].astype(term.dtype)

        reals = [array for array, real in zip(arrays, is_real) if real]
        slopes, (first, margins) = transform(terms, has_aux=True)(reals)
        if is_fit:
            found = Derivatives.of_residuals(first, flat(slopes[0], first).T, jnp)
        else:
            found = Derivatives(flat(slopes[0], first))
        if margins is not None and margins.size:
            found = found.replace(margins=margins, jacobian=flat(slopes[1], margins))
        return jax.tree.leaves(found)

    return derivatives


def _without_reverse_rule(equation: Any) -> Any:
    """A rule for reverse mode, as diffrax has by default, bars forward mode from the code in it."""
    if equation.primitive.name != "custom_vjp_call":
        return equation
    body = {"call_jaxpr": equation.params["call_jaxpr"]}
    return equation.replace(primitive=primitives.closed_call_p, params=body)


def _is_safe(derivative: Trace, primal: Trace) -> bool:
    """A callback that only the derivative has is a library's check, which could fail the run."""

    def checks(trace: Trace) -> int:
        return sum(equation.primitive.name in callbacks.NAMES for equation in trace.equations)

    return (
        checks(derivative) <= checks(primal)
        and not derivative.calls("custom_lin")  # a rule for reverse mode that met forward mode
        and derivative.largest_intermediate() <= _MOST_NUMBERS
    )
