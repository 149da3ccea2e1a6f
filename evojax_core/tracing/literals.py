"""Turns the plain numbers in a trace into inputs, so that changing one compiles nothing.

JAX writes a Python float into a trace as a *literal*, whether it came from the source, a closure,
a global or an attribute. Here the trace is replayed with an input in the place of each. That is
done from the first call on, so a run's bits do not depend on what was compiled before it.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from evojax_core.tracing.interpreter import bind, inner_jaxprs, interpret, opened
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.traces import Trace

# Each input costs time in every call, and a large model runs faster with its constants folded.
MOST_LITERALS = 100
# XLA turns these powers into products and roots, which are many times faster.
_SIMPLE_EXPONENTS = (-1, 0, 0.5, 1, 2, 3)
# It recognises these operations by their constant operands.
_NEED_CONSTANTS = ("pad", "reduce", "reduce_window")

# The place of a literal: an operation's number and then one of its bodies', as often as it is
# nested, and at last the numbers of its own operation and operand.
type _Path = tuple[int, ...]

_known: Memo[tuple[Trace, list[Any]]] = Memo(32)


def as_inputs(objective: Objective, is_differentiated: bool = False) -> Objective:
    """The objective with its literals among the arrays that it closes over."""
    trace = objective.trace
    if is_differentiated and trace.has_custom_rules():
        general, numbers = _without_literals(trace)
    else:
        key = trace, jax.enable_x64.value
        general, numbers = _known.get(key, lambda: _without_literals(trace))
    if not numbers:
        return objective
    return objective.replace(trace=general, closed_over=[*numbers, *objective.closed_over])


def _without_literals(trace: Trace) -> tuple[Trace, list[Any]]:
    """A trace, and the values of the inputs that it takes before those of `trace`."""
    if not (literals := _chosen(trace.jaxpr)):
        return trace, []

    def replay(numbers: list[Any], inputs: list[Any]) -> Any:
        return _Replay(dict(zip(literals, numbers))).call(trace.jaxpr, (), *inputs)

    operands = [equation.invars[i] for equation, i in literals.values()]
    types = ([atom.aval for atom in atoms] for atoms in (operands, trace.jaxpr.invars))
    try:
        with jax.disable_jit(False):
            general, constants = Trace.of(replay, *types)
    except Exception:  # as on a loop of a newer JAX; the plain trace only compiles more often
        return trace, []
    return general, constants + [_value(*operand) for operand in literals.values()]


def _value(equation: Any, i: int) -> np.ndarray:
    atom = equation.invars[i]
    value = np.array(atom.val, _type_of(atom))
    with np.errstate(all="ignore"):
        return np.reciprocal(value, out=value) if _is_divisor(equation, i) else value


def _type_of(literal: Any) -> np.dtype:
    return literal.aval.dtype


def _is_divisor(equation: Any, i: int) -> bool:
    """XLA multiplies by a constant's reciprocal, which is faster, and so does the replay."""
    return equation.primitive.name == "div" and i == 1


def _chosen(jaxpr: Any) -> dict[_Path, Any]:
    """All the literals; or if those are too many, only the ones outside any loop or call."""
    found = dict(itertools.islice(_literals_in(jaxpr, ()), MOST_LITERALS + 1))
    if len(found) > MOST_LITERALS:
        found = dict(_literals_in(jaxpr, (), is_deep=False))
    return found if len(found) <= MOST_LITERALS else {}


def _literals_in(jaxpr: Any, path: _Path, is_deep: bool = True) -> Iterator[tuple[_Path, Any]]:
    """The place of each, and its operation with the number of the operand."""
    for n, equation in enumerate(jaxpr.eqns):
        yield from (((*path, n, i), (equation, i)) for i in _literals_of(equation))
        if is_deep and _can_be_replayed(equation):
            for i, body in enumerate(inner_jaxprs(equation)):
                yield from _literals_in(body, (*path, n, i))


def _literals_of(equation: Any) -> Iterator[int]:
    """Which of its operands are worth making inputs."""
    name = equation.primitive.name
    for i, atom in enumerate(() if name in _NEED_CONSTANTS else equation.invars):
        is_real = isinstance(atom, Literal) and jnp.issubdtype(_type_of(atom), jnp.floating)
        if is_real and not ((name, i) == ("pow", 1) and float(atom.val) in _SIMPLE_EXPONENTS):
            yield i


def _can_be_replayed(equation: Any) -> bool:
    """JAX's public functions make no choice between platforms, and no loop with several tests."""
    name, params = equation.primitive.name, equation.params
    if name == "while":
        return not params["cond_jaxpr"].out_avals[0].shape
    return name in _REPLAYS and not params.get("branches_platforms")


class _Replay:
    def __init__(self, numbers: dict[_Path, Any]) -> None:
        self._numbers = numbers
        self._holders = {path[:end] for path in numbers for end in range(1, len(path) - 1)}

    def call(self, body: Any, path: _Path, *inputs: Any) -> list[Any]:
        places = ((*path, i) for i in itertools.count())

        def apply(equation: Any, values: list[Any]) -> Any:
            place = next(places)
            values = [self._numbers.get((*place, i), value) for i, value in enumerate(values)]
            if (*place, 1) in self._numbers and _is_divisor(equation, 1):
                return lax.mul(*values)
            if place not in self._holders:
                return bind(equation, values)
            bodies = {
                id(inner): lambda *given, inner=inner, i=i: self.call(inner, (*place, i), *given)
                for i, inner in enumerate(inner_jaxprs(equation))
            }
            return _REPLAYS[equation.primitive.name](equation, values, lambda b: bodies[id(b)])

        jaxpr, constants = opened(body)
        return interpret(jaxpr, [*constants, *inputs], apply, enters_calls=False)


# Each of these does an operation again through JAX's public function for it, which passes the new
# inputs on to the bodies. `replayed` gives the function that stands for one of those.
type _Replayed = Callable[[Any], Callable[..., list[Any]]]


def _jit(equation: Any, values: Sequence[Any], replayed: _Replayed) -> Any:
    return replayed(equation.params["jaxpr"])(*values)


def _cond(equation: Any, values: Sequence[Any], replayed: _Replayed) -> Any:
    return lax.switch(values[0], list(map(replayed, equation.params["branches"])), *values[1:])


def _while(equation: Any, values: Sequence[Any], replayed: _Replayed) -> Any:
    params = equation.params
    going, step = replayed(params["cond_jaxpr"]), replayed(params["body_jaxpr"])
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return lax.while_loop(
        lambda carry: going(*values[:middle], *carry)[0],
        lambda carry: step(*values[middle:end], *carry),
        list(values[end:]),
    )


def _scan(equation: Any, values: Sequence[Any], replayed: _Replayed) -> Any:
    params = equation.params
    body, _ = opened(params["jaxpr"])

    def unscanned(outer: Any, inner: Any) -> int:
        """Versions of JAX record this in different ways, but the ranks show it in all."""
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried, end = (
        unscanned(equation.outvars, body.outvars),
        unscanned(equation.invars, body.invars),
    )

    def step(carry: list[Any], row: list[Any]) -> Any:
        results = replayed(params["jaxpr"])(*values[: end - carried], *carry, *row)
        return results[:carried], results[carried:]

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    carry, rows = lax.scan(step, list(values[end - carried : end]), list(values[end:]), **options)
    return [*carry, *rows]


_REPLAYS = {"jit": _jit, "cond": _cond, "while": _while, "scan": _scan}
