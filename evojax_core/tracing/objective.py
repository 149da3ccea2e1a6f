"""A problem's functions as a traced program.

The functions are traced anew on every call, and programs are looked up by the trace's identity. So
a changed global or closure takes effect, and new data of the same shape compiles nothing.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import constraints
from evojax_core.core.domain import Domain
from evojax_core.core.evaluation import Evaluation, one_number
from evojax_core.core.problem import Problem
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, map_in_order, own_copy, static
from evojax_core.tracing.ranges import Range
from evojax_core.tracing.rewriting import Rewriting
from evojax_core.tracing.traces import Trace

_SLOW_WORK = 10_000
_NO_KEY = np.zeros(2, np.uint32)


class Objective(Record):
    """The trace takes these two lists, then the arrays of a candidate, then the words of a key."""

    closed_over: list[Any]
    args: list[Any]
    trace: Trace = static()
    rewriting: Rewriting = static(Rewriting())

    @property
    def dtype(self) -> np.dtype:
        return self.trace.jaxpr.outvars[0].aval.dtype

    @property
    def is_slow(self) -> bool:
        """Whether a generation takes long enough on an accelerator to hide a wait for the host."""
        return self.trace.work > _SLOW_WORK

    def __call__(
        self, space: Space, row: Array, words: Array, tolerances: Array | None
    ) -> Evaluation:
        """The evaluation of one flat row, in the user's sign."""
        value, *measures = self._outputs(space.unpack(row), words)
        if not measures:
            return Evaluation(value)
        excess, gaps = measures
        return Evaluation(value, constraints.violation(excess, gaps, tolerances, jnp))

    def _outputs(self, arrays: list[Array], words: Any = _NO_KEY) -> list[Array]:
        wanted = self.trace.jaxpr.invars[-1 - len(arrays) : -1]
        arrays = [array.astype(variable.aval.dtype) for array, variable in zip(arrays, wanted)]
        inputs = [*self.closed_over, *self.args, *arrays, words]
        return self.rewriting.evaluate(self.trace.runnable, inputs)

    def at_test_points(self, domain: Domain, n: int) -> list[Array]:
        """The value, and the two parts of any violation, at each of `n` fixed points."""
        return jax.vmap(self._outputs)(domain.space.unpack(domain.test_points(n)))

    def tolerances(self, domain: Domain) -> Array | None:
        """For the equalities that take theirs from their scale, if there are any."""
        _, *measures = self.trace.jaxpr.outvars
        if not measures or not measures[1].aval.size:
            return None
        arrays = domain.space.unpack(constraints.scale_points(domain))
        return constraints.tolerances(jax.vmap(self._outputs)(arrays)[2], jnp)

    def inputs_within(self, space: Space) -> list[Any]:
        """The trace's inputs, with ranges in the place of the candidate and the key."""
        candidate = [Range(low, high, varies=True) for low, high in space.ranges()]
        return [*self.closed_over, *self.args, *candidate, Range()]


@dataclasses.dataclass(frozen=True)
class Form:
    """How the user's functions are called while they are traced."""

    # Which leaves of `args` are inputs of the program. The others are passed as they are.
    inputs: tuple[bool, ...]
    # The type of each of the candidate's arrays. They are converted if the space has another.
    candidate: tuple[jax.ShapeDtypeStruct, ...]


def traced(problem: Problem, dtype: np.dtype, form: Form) -> Objective:
    """One trace of the problem."""
    inputs = [leaf for leaf, is_input in zip(problem.arg_leaves, form.inputs) if is_input]
    bound = problem.bound_constraints()

    def evaluate(inputs: list[Array], arrays: list[Array], words: Array) -> list[Array]:
        given, is_input, args = iter(inputs), iter(form.inputs), problem.args
        if inputs:
            args = map_in_order(lambda leaf: next(given) if next(is_input) else leaf, args)

        x = problem.space.assemble(arrays)
        key = [jax.random.wrap_key_data(words, impl="threefry2x32")] if problem.noisy else []
        results = [one_number(problem.fn(own_copy(x), *key, *args), jnp)]
        if bound:
            results += constraints.measure(bound, x, args, jnp)
        return [jnp.asarray(result, dtype) for result in results]

    closed = jax.make_jaxpr(evaluate)(inputs, list(form.candidate), _NO_KEY)
    # While its constants live, JAX reuses them for the NumPy arrays that they came from, even
    # after a write. So nothing here holds on to them.
    jaxpr = closed.jaxpr
    copies = [np.array(c) if isinstance(c, np.ndarray) else c for c in closed.consts]
    trace = Trace(jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars]))
    return Objective(copies, inputs, trace)
