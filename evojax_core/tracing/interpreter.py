"""Walking through a jaxpr: to read it, to give its operations another meaning, or to edit it."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

# JAX caches its transformations by a jaxpr's identity, so the same edit must give the same object.
_edits: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, Jaxpr | ClosedJaxpr)


def opened(jaxpr: Any) -> tuple[Any, list[Any]]:
    """A jaxpr and its constants, which JAX keeps in two classes up to 0.10 and in one later."""
    return getattr(jaxpr, "jaxpr", jaxpr), list(getattr(jaxpr, "consts", ()))


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    """The bodies of a loop, the branches of a condition, or the function of a call."""
    for parameter in equation.params.values():
        yield from filter(is_jaxpr, parameter if isinstance(parameter, tuple) else [parameter])


def once_for_each_jaxpr[T](read: Callable[[Any], T]) -> Callable[[Any], T]:
    """`read`, whose result is kept for as long as the jaxpr lives, and must not refer to it.

    A jitted function has the same jaxpr in every trace, so a large model is read only once.
    """
    known: weakref.WeakKeyDictionary[Any, T] = weakref.WeakKeyDictionary()

    @functools.wraps(read)
    def remembered(jaxpr: Any) -> T:
        if jaxpr not in known:
            known[jaxpr] = read(jaxpr)
        return known[jaxpr]

    return remembered


@once_for_each_jaxpr
def equations(jaxpr: Any) -> list[Any]:
    """Every operation at any depth."""
    found = []
    for equation in jaxpr.eqns:
        found.append(equation)
        for inner in inner_jaxprs(equation):
            found += equations(inner)
    return found


@once_for_each_jaxpr
def bodies(jaxpr: Any) -> list[Any]:
    """Every jaxpr within it, at any depth."""
    own = (inner for equation in jaxpr.eqns for inner in inner_jaxprs(equation))
    return [body for inner in own for body in (inner, *bodies(inner))]


def interpret(
    jaxpr: Any,
    inputs: Sequence[Any],
    apply: Callable[[Any, list[Any]], Any],
    enters_calls: bool = True,
) -> Any:
    """The outputs for these constants and arguments, if `apply(equation, values)` does each step.

    If it `enters_calls`, nested `jit` calls are walked through as well.
    """
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        values = read(equation.invars)
        if enters_calls and equation.primitive.name == "jit":
            inner, constants = opened(equation.params["jaxpr"])
            results = interpret(inner, [*constants, *values], apply)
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


def edited(value: Any, edit: Callable[[Any], Any]) -> Any:
    """`value` with `edit(equation)` in the place of each operation of the jaxprs within it."""
    if isinstance(value, tuple) and any(map(is_jaxpr, value)):
        items = [edited(item, edit) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not is_jaxpr(value):
        return value
    known = _edits.setdefault(value, weakref.WeakKeyDictionary())
    if edit not in known:
        known[edit] = _edited_afresh(value, edit)
    return known[edit]


def _edited_afresh(value: Any, edit: Callable[[Any], Any]) -> Any:
    jaxpr, _ = opened(value)
    if jaxpr is not value:
        return value.replace(jaxpr=edited(jaxpr, edit))
    return jaxpr.replace(
        eqns=[
            edit(old.replace(params={key: edited(item, edit) for key, item in old.params.items()}))
            for old in jaxpr.eqns
        ]
    )
