"""A problem's functions as a traced program.

The functions are traced anew on every call, and programs are looked up by the trace's identity. So
a changed global or closure takes effect, and new data of the same shape compiles nothing.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, constraints, varying
from evojax_core.core.auxiliary import AuxForm
from evojax_core.core.derivatives import Derivatives
from evojax_core.core.domain import Domain
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.paths import named_leaves
from evojax_core.core.problem import Problem
from evojax_core.core.promotion import users_rules
from evojax_core.core.random import is_key
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, map_in_order, own_copy, static
from evojax_core.tracing import zeros
from evojax_core.tracing.interpreter import bind
from evojax_core.tracing.ranges import Range
from evojax_core.tracing.rewriting import Rewriting
from evojax_core.tracing.traces import Trace

_SLOW_WORK = 10_000
_NO_KEY = np.zeros(2, np.uint32)


class Outputs(NamedTuple):
    """What a trace gives, in this order. It leaves out those that are None."""

    value: Any
    excess: Any = None  # see `constraints.measure` for these two
    gaps: Any = None
    margins: Any = None
    residuals: Any = None
    aux: Any = None  # a list of leaves

    @staticmethod
    def of(flat: list[Any], form: AuxForm | None) -> Outputs:
        own = len(flat) - (0 if form is None else len(form.types))
        found = Outputs(*flat[:own]) if own != 2 else Outputs(flat[0], residuals=flat[1])
        return found if form is None else found._replace(aux=flat[own:])


class Derivative(Record):
    """The trace takes `constants` and the objective's inputs, and gives a `Derivatives`' leaves."""

    constants: list[Any]
    trace: Trace = static()
    rewriting: Rewriting = static()


class Objective(Record):
    """The trace takes these two lists, then the arrays of a candidate, then the words of a key.

    The leaves of any carry are the last of `args`.
    """

    closed_over: list[Any]
    args: list[Any]
    trace: Trace = static()
    rewriting: Rewriting = static(Rewriting())
    derivative: Derivative | None = None
    aux: AuxForm | None = static(None)
    carry: Any = static(None)  # its structure

    @property
    def _carried(self) -> range:
        return range(len(self.args) - getattr(self.carry, "num_leaves", 0), len(self.args))

    @property
    def first_carry(self) -> Any:
        leaves = [self.args[i] for i in self._carried]
        return None if self.carry is None else self.carry.unflatten(leaves)

    def carrying(self, carry: Any) -> Objective:
        return self.with_args(dict(zip(self._carried, jax.tree.leaves(carry))))

    def with_args(self, values: dict[int, Any]) -> Objective:
        """With other values at these places in `args`."""
        return self.replace(args=[values.get(i, arg) for i, arg in enumerate(self.args)])

    @property
    def output_types(self) -> Outputs:
        return Outputs.of([variable.aval for variable in self.trace.jaxpr.outvars], self.aux)

    @property
    def dtype(self) -> np.dtype:
        return self.trace.jaxpr.outvars[0].aval.dtype

    @property
    def is_slow(self) -> bool:
        """Whether a generation takes long enough on an accelerator to hide a wait for the host."""
        return self.trace.work > _SLOW_WORK

    def __call__(
        self,
        space: Space,
        row: Array,
        words: Array,
        tolerances: Array | None,
        terms: Iterable[str] | None = None,
    ) -> Evaluation:
        """The evaluation of one flat row, in the user's sign.

        `terms` may name the margins and the residuals, of which to take finite differences.
        """
        found = self._outputs(space.unpack(row), words)
        named = Derivatives(**{name: getattr(found, name) for name in terms or ()})
        return Evaluation(
            found.value,
            None
            if found.excess is None
            else constraints.violation(found.excess, found.gaps, tolerances, jnp),
            None if terms is None else _tolerating(named, tolerances),
            found.aux,
        )

    @property
    def needs_strong_zeros(self) -> bool:
        return self.trace.calls(*zeros.SINGULAR)

    def differentiate(
        self, space: Space, row: Array, tolerances: Array | None, names: list[str]
    ) -> Derivatives:
        """The derivatives at one flat row, in the user's sign and units, by their `names`."""
        derivative = self.derivative
        assert derivative is not None
        inputs = [*derivative.constants, *self._inputs(space.unpack(row), _NO_KEY)]
        apply = zeros.with_strong_zeros if self.needs_strong_zeros else bind
        found = derivative.rewriting.evaluate(derivative.trace.runnable, inputs, apply)
        return _tolerating(Derivatives(**dict(zip(names, found, strict=True))), tolerances)

    def _inputs(self, arrays: list[Array], words: Any) -> list[Any]:
        wanted = self.trace.jaxpr.invars[-1 - len(arrays) : -1]
        arrays = [array.astype(variable.aval.dtype) for array, variable in zip(arrays, wanted)]
        return [*self.closed_over, *self.args, *varying.widened([*arrays, words])]

    def _outputs(self, arrays: list[Array], words: Any = _NO_KEY) -> Outputs:
        flat = self.rewriting.evaluate(self.trace.runnable, self._inputs(arrays, words))
        return Outputs.of(flat, self.aux)

    def at_points(self, space: Space, rows: Array) -> Outputs:
        return jax.vmap(self._outputs)(space.unpack(rows))

    def at_test_points(self, domain: Domain, n: int) -> list[Array]:
        """The value, and the two parts of any violation, at each of `n` fixed points."""
        return jax.tree.leaves(self.at_points(domain.space, domain.test_points(n))[:3])

    def tolerances(self, domain: Domain) -> Array | None:
        """For the equalities that take theirs from their scale, if there are any."""
        if (gaps := self.output_types.gaps) is None or not gaps.size:
            return None
        found = self.at_points(domain.space, constraints.scale_points(domain))
        return constraints.tolerances(found.gaps, jnp)

    def inputs_within(self, space: Space) -> list[Any]:
        """The trace's inputs, with ranges in the place of the carry, the candidate and the key."""
        candidate = [Range(low, high, varies=True) for low, high in space.ranges()]
        args = self.with_args(dict.fromkeys(self._carried, Range(varies=True))).args
        return [*self.closed_over, *args, *candidate, Range()]


def _tolerating(found: Derivatives, tolerances: Array | None) -> Derivatives:
    if found.margins is None:
        return found
    return found.replace(margins=constraints.tolerated(found.margins, tolerances, jnp))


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

    carried, carry = _first_carry(problem, dtype)
    forms: list[AuxForm | None] = [None]

    def evaluate(inputs: list[Array], arrays: list[Array], words: Array) -> list[Array]:
        given, is_input, args = iter(inputs), iter(form.inputs), problem.args
        if any(form.inputs):
            args = map_in_order(lambda leaf: next(given) if next(is_input) else leaf, args)

        x = problem.space.assemble(arrays)
        leading = [jax.random.wrap_key_data(words, impl="threefry2x32")] if problem.noisy else []
        leading += [] if carry is None else [carry.unflatten(given)]
        with users_rules():
            result, aux = problem.split(problem.fn(own_copy(x), *leading, *args))
        if (squares := problem.squares) is None:
            results, residuals = [problem.value_of(result, jnp)], []
        else:
            residuals = [squares.softened(squares.weighted(result, jnp), jnp)]
            results = [jnp.sum(residuals[0] ** 2)]
        if bound:
            found = constraints.evaluated(bound, x, args, jnp)
            results += [*constraints.measure(found, jnp), constraints.margins(found, jnp)]
        results += residuals
        results = [jnp.asarray(result, dtype) for result in results]
        if problem.has_aux:
            forms[0], leaves = AuxForm.of(aux)
            results += leaves
        return results

    carried = varying.widened(carried)
    trace, constants = Trace.of(
        evaluate, inputs + carried, *varying.widened((list(form.candidate), _NO_KEY))
    )
    return Objective(constants, inputs + carried, trace, aux=forms[0], carry=carry)


def _first_carry(problem: Problem, dtype: np.dtype) -> tuple[list[Any], Any]:
    """Its leaves and its structure. Floats get the precision of the search, as they add up."""
    if problem.carry is None:
        return [], None
    leaves = []
    for name, leaf in named_leaves("carry", problem.carry.initial).items():
        if is_key(leaf) or not isinstance(leaf, int | float | np.ndarray | np.generic | jax.Array):
            raise TypeError(f"A Carry holds numbers and arrays, but {name} is {leaf!r}.")
        own = dtype if jnp.issubdtype(kind := jnp.result_type(leaf), jnp.floating) else kind
        leaves.append(jnp.asarray(leaf, own) if checks.is_traced(leaf) else np.array(leaf, own))
    return leaves, jax.tree.structure(problem.carry.initial)
