"""Walking through a jaxpr, with another meaning for its operations."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import Literal


def interpret(jaxpr: Any, inputs: Sequence[Any], apply: Callable[[Any, list[Any]], Any]) -> Any:
    """The outputs for these constants and arguments, if `apply(equation, values)` does each step.

    Nested `jit` calls are walked through as well.
    """
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        values = read(equation.invars)
        if equation.primitive.name == "jit":
            inner = equation.params["jaxpr"]
            results = interpret(inner.jaxpr, [*inner.consts, *values], apply)
        else:
            results = apply(equation, values)
            results = results if equation.primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results))
    return read(jaxpr.outvars)


def bind(equation: Any, values: Sequence[Any], **changes: Any) -> Any:
    """The operation's usual meaning, with `changes` to its parameters."""
    primitive = equation.primitive
    with equation.ctx.manager:
        return primitive.bind(*values, **primitive.get_bind_params(equation.params | changes))
