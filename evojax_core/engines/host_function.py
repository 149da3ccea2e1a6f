"""Calling a `host` function and its constraints, and reading what they return."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from evojax_core.core import constraints
from evojax_core.core.domain import Domain
from evojax_core.core.evaluation import WrongResult, as_numbers, one_number
from evojax_core.core.problem import Host, Problem
from evojax_core.core.space import Space
from evojax_core.engines.engine import Halt
from evojax_core.tracing.precision import precision

# For each candidate, its value and its violation, or None while it has not been evaluated.
Results = list[tuple[float, float] | None]


class HostFunction:
    """Candidates come as the arrays that `Space.unpack` gives, with one in each row."""

    def __init__(self, problem: Problem, dtype: np.dtype) -> None:
        self.marked = problem.fn if isinstance(problem.fn, Host) else Host(problem.fn)
        self._problem, self._dtype = problem, dtype
        self._constraints = problem.bound_constraints()
        # Each is shown every batch of candidates, with the results that it has.
        self.observers: list[Callable[[list[np.ndarray], Results], None]] = []

    def evaluate(self, arrays: list[np.ndarray]) -> np.ndarray:
        """A row of value and violation for each candidate."""
        results: Results = [None] * len(arrays[0])
        self._fill(arrays, results, Halt())
        return np.array(results, float)

    def fill(self, arrays: list[np.ndarray], results: Results, halt: Halt) -> None:
        """Enter the missing `results` as they come, so that an exception or a halt loses none."""
        try:
            self._fill(arrays, results, halt)
        finally:
            for observe in self.observers:
                observe(arrays, results)

    def _fill(self, arrays: list[np.ndarray], results: Results, halt: Halt) -> None:
        missing = [i for i, result in enumerate(results) if result is None]
        if not missing:
            return
        given = self._problem.args, self._constraints, self._tolerances
        if self.marked.vectorized:
            constrained = self._candidates(arrays) if self._constraints else []
            violations = [_violation(*given, x) for x in constrained] or [0.0] * len(results)
            results[:] = zip(self._vectorized(arrays), violations)
            return
        candidates = self._candidates(arrays)
        evaluate = functools.partial(_evaluate_one, self.marked.fn, *given)
        if self.marked.executor is not None:
            wanted = {i: candidates[i] for i in missing}
            _fill_in_parallel(self.marked.executor, evaluate, wanted, results, halt)
        else:
            for i in missing:
                results[i] = evaluate(candidates[i])
                if halt.requested():
                    return

    def _candidates(self, arrays: list[np.ndarray]) -> list[Any]:
        """Copies, since a function may write to its argument. Whole numbers are Python's."""
        columns = [a.tolist() if a.ndim == 1 and a.dtype.kind == "i" else a.copy() for a in arrays]
        return [self._problem.space.assemble(list(row)) for row in zip(*columns)]

    def _vectorized(self, arrays: list[np.ndarray]) -> list[float]:
        batch = self._problem.space.assemble([array.copy() for array in arrays])
        values = self.marked.fn(batch, *self._problem.args)
        if isinstance(values, list | tuple):  # NumPy would drop the mask of an item
            values = [as_numbers(value, np) for value in values]
        values = as_numbers(np.nan if values is None else values, np)
        if values.shape != (len(arrays[0]),):
            raise WrongResult(
                f"A vectorized objective must return shape ({len(arrays[0])},), one value for each "
                f"candidate; got {values.shape}."
            )
        return values.astype(float).tolist()

    @functools.cached_property
    def _tolerances(self) -> np.ndarray | None:
        equalities = [each for each in self._constraints if each.follows_scale]
        if not equalities:
            return None
        with precision(self._dtype):
            arrays = _test_points(self._problem.space.rounded(self._dtype), self._dtype)
        gaps = [
            constraints.measure(equalities, x, self._problem.args, np)[1]
            for x in self._candidates(jax.device_get(arrays))
        ]
        return constraints.tolerances(np.array(gaps), np)


@functools.partial(jax.jit, static_argnames="dtype")
def _test_points(space: Space, dtype: np.dtype) -> list[jax.Array]:
    return space.unpack(constraints.scale_points(Domain.of(space, dtype)))


def _fill_in_parallel(
    executor: Executor, evaluate: Any, candidates: dict[int, Any], results: Results, halt: Halt
) -> None:
    """Results are entered by their place, so the number of workers changes nothing."""
    futures, is_patient = {}, True
    try:
        for i, x in candidates.items():
            futures[i] = executor.submit(evaluate, x)
        for i, future in futures.items():
            results[i] = future.result()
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
                    results[i] = futures[i].result()


def _evaluate_one(fn: Any, args: Any, bound: Any, tolerances: Any, x: Any) -> tuple[float, float]:
    violation = _violation(args, bound, tolerances, x) if bound else 0.0
    value = fn(x, *args)
    return value if isinstance(value, float) else float(one_number(value, np)), violation


def _violation(args: Any, bound: Any, tolerances: Any, x: Any) -> float:
    return float(constraints.violation(*constraints.measure(bound, x, args, np), tolerances, np))
