"""Calling a `host` function and its constraints, and reading what they return."""

import bisect
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core.core import constraints
from evojax_core.core.derivatives import DENSE_DIM, Offer
from evojax_core.core.domain import Domain
from evojax_core.core.evaluation import WrongResult, as_numbers, one_number, split_aux
from evojax_core.core.objectives import MOST_OBJECTIVES, in_order, several_numbers
from evojax_core.core.problem import Problem
from evojax_core.core.space import Space
from evojax_core.core.squares import Squares
from evojax_core.core.tree import own_copy
from evojax_core.engines.engine import Halt
from evojax_core.engines.host_aux import HostAux
from evojax_core.engines.host_derivatives import HostConstraints, HostDerivatives
from evojax_core.tracing.precision import precision

# For each candidate, its value, or a list of several, and its violation, and then an array if
# derivatives were wanted of it. Any `HostAux` is fourth, after an array that may be empty. A
# candidate that has not been evaluated has None.
Results = list[tuple[Any, ...] | None]
# It is given a candidate's place and its result, at once, perhaps twice, and from any thread.
Keep = Callable[[int, tuple[Any, ...]], None]


def scores_of(result: tuple[Any, ...], objectives: int = 1) -> tuple[float, ...]:
    """Its values, and then its violation. A lone NaN in a list stands for all the `objectives`."""
    if type(values := result[0]) is not list:
        return result[:2]
    return *(values * objectives if len(values) == 1 else values), result[1]


def score_table(results: list[Any], objectives: int = 1) -> np.ndarray:
    """A row of `scores_of` for each result."""
    if objectives > 1:
        return np.reshape([scores_of(each, objectives) for each in results], (-1, objectives + 1))
    # Column by column, NumPy reads a large generation much faster.
    return np.array([np.fromiter(map(operator.itemgetter(i), results), float) for i in (0, 1)]).T


class HostFunction:
    """Candidates come as the arrays that `Space.unpack` gives, with one in each row."""

    def __init__(self, problem: Problem, dtype: np.dtype) -> None:
        self.marked = problem.marked
        self._problem, self._dtype = problem, dtype
        # How many values it must return. None accepts any number above one, until that is known.
        self.objectives: int | None = len(problem.signs)
        self._is_by_objective: bool | None = None  # see `_row_for_each`
        # Each is shown every batch of candidates, with the values and violations that it has.
        self.observers: list[Callable[[list[np.ndarray], Results], None]] = []

    def offer(self, is_allowed: bool) -> Offer:
        """What it can give beside its value. `is_allowed` says whether its gradient may be used."""
        margins, squares = 0, self._problem.squares
        if self._constraints.bound:
            margins = len(self._constraints.margins(self._test_points()[1]))
        is_exact = is_allowed and bool(self.marked.gradient)
        # Only the weights tell how many residuals there are before the function has been called.
        residuals = 0
        if squares is not None and self._problem.dim <= DENSE_DIM:
            residuals = squares.weights.size if np.ndim(squares.weights) else int(is_exact)
        return Offer(margins, residuals, is_exact, numbers=residuals * self._problem.dim)

    def evaluate(self, arrays: list[np.ndarray]) -> np.ndarray:
        """A row of `scores_of` for each candidate."""
        results: Results = [None] * len(arrays[0])
        self._fill(arrays, results, Halt(), None, 0, None)
        return np.array([scores_of(result) for result in results if result], float)

    def returned(self, points: list[Any]) -> list[Any]:
        """What the function itself returns at these points, which have the user's structure."""
        problem = self._problem
        call = _Call(self.marked.fn, self.marked.gradient, problem.args, problem.has_aux).result
        if self.marked.vectorized:
            return list(call(jax.tree.map(lambda *leaves: np.array(leaves), *points)))
        return list((self.marked.executor.map if self.marked.executor else map)(call, points))

    def fill(
        self,
        arrays: list[np.ndarray],
        results: Results,
        halt: Halt,
        offer: Offer | None = None,
        differentiated: int = 0,
        keep: Keep | None = None,
    ) -> None:
        """Enter the missing `results` as they come, so that an exception or a halt loses none.

        The first `differentiated` of them get the derivatives of `offer` too.
        """
        try:
            self._fill(arrays, results, halt, offer, differentiated, keep)
        finally:
            for observe in self.observers:
                observe(arrays, [result and scores_of(result) for result in results])

    def _fill(
        self,
        arrays: list[np.ndarray],
        results: Results,
        halt: Halt,
        offer: Offer | None,
        differentiated: int,
        keep: Keep | None,
    ) -> None:
        missing: Sequence[int] = range(len(results))
        if any(results):
            missing = [i for i in missing if results[i] is None]
        if not missing:
            return
        problem, marked, derivatives = self._problem, self.marked, None
        if offer is not None and differentiated:
            derivatives = HostDerivatives(offer, problem.space, problem.squares)
        call = _Call(
            marked.fn,
            marked.gradient,
            problem.args,
            problem.has_aux,
            problem.squares,
            self._constraints,
            derivatives,
            self.objectives,
            problem.objectives,
        )
        if marked.vectorized:
            for rows in self._batches(missing):
                leading = bisect.bisect_left(rows, differentiated)
                is_whole = len(rows) == len(results)
                batch = arrays if is_whole else [array[rows] for array in arrays]
                found = self._vectorized(call, batch, leading)
                if is_whole and keep is None:
                    results[:] = found
                    return
                for i, result in zip(rows, found):
                    results[i] = result
                    if keep is not None:
                        keep(i, result)
            return
        candidates = self._candidates(arrays)
        if marked.executor is not None:
            wanted = {i: (candidates[i], i < differentiated) for i in missing}
            _fill_in_parallel(marked.executor, call, wanted, results, halt, keep)
            return
        for i in missing:
            results[i] = result = call(candidates[i], i < differentiated)
            if keep is not None:
                keep(i, result)
            if halt.requested():
                return

    def _batches(self, missing: Sequence[int]) -> list[Sequence[int]]:
        """A square result would not show its orientation, so one candidate then goes first."""
        n = len(missing)
        may_be_square = 1 < n <= MOST_OBJECTIVES and self.objectives in (None, n)
        is_split = may_be_square and self._is_by_objective is None
        return [missing[:1], missing[1:]] if is_split else [missing]

    def _candidates(self, arrays: list[np.ndarray]) -> list[Any]:
        """Copies, since a function may write to its argument. Whole numbers are Python's."""
        columns = [a.tolist() if a.ndim == 1 and a.dtype.kind == "i" else a.copy() for a in arrays]
        return [self._problem.space.assemble(list(row)) for row in zip(*columns)]

    def _vectorized(self, call: _Call, arrays: list[np.ndarray], differentiated: int) -> list[Any]:
        space, rows = self._problem.space, len(arrays[0])
        batch = space.assemble([array.copy() for array in arrays])
        values, slopes = call.result_and_slopes(batch, differentiated > 0)
        values, aux = split_aux(values) if call.has_aux else (values, None)
        values = in_order(values, call.names)
        if isinstance(values, list | tuple):  # NumPy would drop the mask of an item
            values = [as_numbers(value, np) for value in values]
        values = as_numbers(np.nan if values is None else values, np)
        if self.objectives != 1:
            values = self._row_for_each(values, rows)
        elif values.shape[:1] != (rows,) or (values.ndim > 1 and call.squares is None):
            shape, each = (
                (f"({rows}, residuals)", "row") if call.squares else (f"({rows},)", "value")
            )
            raise WrongResult(
                f"A vectorized objective must return shape {shape}, one {each} for each "
                f"candidate; got {values.shape}."
            )
        is_plain = not (differentiated or call.squares or self._constraints.bound or call.has_aux)
        if is_plain and self.objectives == 1:
            return list(zip(values.astype(float).tolist(), itertools.repeat(0.0)))

        def row_of(tree: Any, i: int) -> Any:
            def is_column(node: Any) -> bool:
                return type(node) is list

            return jax.tree.map(lambda leaf: leaf[i], tree, is_leaf=is_column)

        try:
            auxes = [row_of(aux, i) for i in range(rows)]
        except TypeError, IndexError:
            raise WrongResult(
                "Each part of a vectorized objective's aux needs an item for each candidate."
            ) from None
        return [
            call.read(x, values[i], row_of(slopes, i), auxes[i], i < differentiated)
            for i, x in enumerate(self._candidates(arrays))
        ]

    def _row_for_each(self, values: np.ndarray, rows: int) -> np.ndarray:
        """The result may have a row for each objective instead, as from `return cost, weight`."""
        if values.ndim == 2 and values.shape != (rows, rows):
            self._is_by_objective = len(values) != rows
        oriented = values.T if self._is_by_objective else values
        if oriented.ndim != 2 or len(oriented) != rows:
            raise WrongResult(
                f"A vectorized objective must return shape ({rows}, objectives), a row for each "
                f"candidate; got {values.shape}."
            )
        return oriented

    def _test_points(self) -> list[Any]:
        with precision(self._dtype):
            arrays = _test_points(self._problem.space.rounded(self._dtype), self._dtype)
        return self._candidates(jax.device_get(arrays))

    @functools.cached_property
    def _constraints(self) -> HostConstraints:
        bound, args = self._problem.bound_constraints(), self._problem.args
        equalities = HostConstraints([each for each in bound if each.follows_scale], args)
        if not equalities.bound:
            return HostConstraints(bound, args)
        gaps = [constraints.measure(equalities.values(x), np)[1] for x in self._test_points()]
        return HostConstraints(bound, args, constraints.tolerances(np.array(gaps), np))


class _Call(NamedTuple):
    """One evaluation. It goes to the executor's workers, so it holds only what they need."""

    fn: Any
    gradient: Any
    args: tuple[Any, ...]
    has_aux: bool
    squares: Squares | None = None
    limits: HostConstraints = HostConstraints([], ())
    derivatives: HostDerivatives | None = None
    objectives: int | None = 1
    names: Any = None  # of the objectives

    def __call__(self, x: Any, is_differentiated: bool) -> tuple[Any, ...]:
        # The constraints and the derivatives read `x` after the function may have written to it.
        is_read_again = is_differentiated or bool(self.limits.bound)
        result, slopes = self.result_and_slopes(
            own_copy(x) if is_read_again else x, is_differentiated
        )
        result, aux = split_aux(result) if self.has_aux else (result, None)
        return self.read(x, result, slopes, aux, is_differentiated)

    def result(self, x: Any) -> Any:
        result = self.result_and_slopes(x, False)[0]
        return split_aux(result)[0] if self.has_aux else result

    def result_and_slopes(self, x: Any, is_differentiated: bool) -> tuple[Any, Any]:
        if self.gradient is True:
            pair = self.fn(x, *self.args)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise WrongResult(
                    "With gradient=True, the objective must return the pair (value, gradient), "
                    f"got {type(pair).__name__}."
                )
            return pair[0], pair[1]
        if is_differentiated and self.derivatives and self.derivatives.offer.is_exact:
            return self.fn(own_copy(x), *self.args), self.gradient(x, *self.args)
        return self.fn(x, *self.args), None

    def read(
        self, x: Any, result: Any, slopes: Any, aux: Any, is_differentiated: bool
    ) -> tuple[Any, ...]:
        found = self._numbers(x, result, slopes, is_differentiated)
        return (*(*found, np.zeros(0))[:3], HostAux.of(aux)) if self.has_aux else found

    def _numbers(self, x: Any, result: Any, slopes: Any, is_differentiated: bool) -> Any:
        violation = self.limits.violation(x)
        if self.objectives != 1:
            values = several_numbers(in_order(result, self.names), self.objectives, np)
            return values.tolist(), violation
        if self.squares is None and not is_differentiated:
            return result if isinstance(result, float) else float(one_number(result, np)), violation
        with np.errstate(all="ignore"):  # a residual that overflows is a failure like any other
            value = (
                one_number(result, np) if self.squares is None else self.squares.total(result, np)
            )
            if self.derivatives is None or not is_differentiated:
                return float(value), violation
            return float(value), violation, self.derivatives.numbers(x, result, slopes, self.limits)


@functools.partial(jax.jit, static_argnames="dtype")
def _test_points(space: Space, dtype: np.dtype) -> list[jax.Array]:
    return space.unpack(constraints.scale_points(Domain.of(space, dtype)))


def _fill_in_parallel(
    executor: Executor,
    evaluate: Any,
    candidates: dict[int, Any],
    results: Results,
    halt: Halt,
    keep: Keep | None,
) -> None:
    """Results are entered by their place, so the number of workers changes nothing."""
    futures: dict[int, Any] = {}
    is_patient = True

    def keep_if_sound(i: int, future: Any) -> None:
        if keep is not None and not future.cancelled() and future.exception() is None:
            keep(i, future.result())

    def enter(i: int) -> None:
        results[i] = result = futures[i].result()
        if keep is not None:  # a future wakes those who wait for it before it calls back
            keep(i, result)

    try:
        for i, given in candidates.items():
            futures[i] = executor.submit(evaluate, *given)
            if keep is not None:
                futures[i].add_done_callback(functools.partial(keep_if_sound, i))
        for i in futures:
            enter(i)
            if halt.requested():
                return
    except KeyboardInterrupt:
        is_patient = False
        raise
    finally:
        # What has begun is paid for, so it is kept. Only Ctrl-C does not wait for it.
        begun = [i for i, future in futures.items() if results[i] is None and not future.cancel()]
        for i in begun:
            with contextlib.suppress(Exception):
                if (is_patient or futures[i].done()) and futures[i].exception() is None:
                    enter(i)
