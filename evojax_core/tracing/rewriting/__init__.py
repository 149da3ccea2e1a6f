"""Rewrites of traced programs for XLA's CPU backend. They change at most the rounding.

`Rewriting` is the only entry. Where a rewrite fails, as it may on an operation of a newer JAX, the
plain program takes its place. `EVOJAX_CORE_REWRITE=0` in the environment switches them all off.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from jax import Array

from evojax_core.core import varying
from evojax_core.core.elementary import LARGEST_ANGLE
from evojax_core.tracing import ranges
from evojax_core.tracing.identity import digest
from evojax_core.tracing.interpreter import bind, interpret
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.rewriting import costly, padding
from evojax_core.tracing.traces import Trace

_proofs: Memo[bool] = Memo(1024)


@dataclasses.dataclass(frozen=True)
class Rewriting:
    """The rewrites that suit one objective. The default is none."""

    is_on: bool = False
    small_angles: bool = False  # whether polynomials can stand in for every sine and cosine
    may_be_exact: bool = True  # see `exact`, and `Program.is_exact`

    @staticmethod
    def suited_to(trace: Trace, inputs: Sequence[Any]) -> Rewriting:
        """For a trace whose inputs are these arrays, or lie within these ranges."""
        if os.environ.get("EVOJAX_CORE_REWRITE") == "0":
            return Rewriting()
        if not trace.calls("sin", "cos"):
            return Rewriting(True)
        prove = functools.partial(_angles_are_small, trace, inputs)
        return Rewriting(True, _proofs.get(digest(trace.identity.digest, inputs), prove))

    def evaluate(self, jaxpr: Any, inputs: Sequence[Any], apply: Any = bind) -> list[Array]:
        """The jaxpr's outputs. `apply` does each operation that is not rewritten."""
        if self.is_on:
            with contextlib.suppress(Exception):
                return costly.evaluate(jaxpr, inputs, self.small_angles, apply)
        return interpret(jaxpr, inputs, apply)

    def while_loop[T](
        self, going: Callable[[T], Any], step: Callable[[T], T], carry: T, row_length: int | None
    ) -> T:
        """`lax.while_loop`, with any rows of `row_length` padded to whole vector registers."""
        if self.is_on and row_length is not None:
            with contextlib.suppress(Exception):  # an error of the user's comes again below
                return padding.while_loop(going, step, carry, row_length)
        return varying.while_loop(going, step, carry)


def _angles_are_small(trace: Trace, inputs: Sequence[Any]) -> bool:
    angles = []

    def visit(equation: Any, operands: list[ranges.Range]) -> None:
        if equation.primitive.name in ("sin", "cos"):
            angles.append(operands[0].magnitude)

    ranges.walk(trace.jaxpr, inputs, visit)
    return all(angle <= LARGEST_ANGLE for angle in angles)
