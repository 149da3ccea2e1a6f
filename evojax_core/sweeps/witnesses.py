"""Evaluations kept in a folder, by which a resumed sweep tests that its function is the same.

Nothing can tell what a `host` function or a callback reads: a file, a database, another module. So
a few points are evaluated again. Those of a `host` function cost nothing to keep, being the first
that the sweep evaluates and the best.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_core.engines.host_function import Results
from evojax_core.running.request import Request
from evojax_core.storage.files import read_arrays, write_arrays
from evojax_core.storage.manifest import different_experiment
from evojax_core.tracing.arguments import sampled
from evojax_core.tracing.precision import precision

_SCATTERED = 3  # points, beside the best
_REPEATS, _DEVIATIONS = 4, 5  # for a function with noise


class Witnesses:
    def __init__(self, folder: Path, request: Request) -> None:
        self._folder, self._path, self._request = folder, folder / "witnesses.npz", request
        self._points: list[list[np.ndarray]] = []  # each has the arrays of one candidate
        self._results: list[Any] = []
        self._is_saved = True
        if request.objective is None:
            self._check_host_function()
            request.host_function.observers.append(self._observe)
        elif request.objective.trace.asks_python():
            self._check_callbacks()

    def _check_host_function(self) -> None:
        if not self._path.exists():
            return
        request, stored = self._request, read_arrays(self._path, "witnesses")[1]
        with precision(request.dtype):
            types = request.problem.space.candidate_types(request.dtype)
        arrays = [stored[f"x_{i}"].view(kind.dtype) for i, kind in enumerate(types)]
        self._points, self._results = list(map(list, zip(*arrays))), stored["results"].tolist()
        function = request.host_function
        # In a batch of another size, a matrix product may round otherwise.
        slack = 1e-10 * abs(stored["results"]).max() if function.marked.vectorized else 0
        self._compare(stored["results"], lambda: function.evaluate(arrays), slack)

    def _check_callbacks(self) -> None:
        request = self._request

        def evaluate() -> np.ndarray:
            assert request.objective is not None
            with precision(request.dtype):
                (outputs,) = sampled([request.objective], request.problem, request.dtype, 4)
            return np.column_stack(jax.tree.leaves(outputs))

        if self._path.exists():
            self._compare(read_arrays(self._path, "witnesses")[1]["results"], evaluate, 0)
        else:
            self._results, self._is_saved = evaluate().tolist(), False

    def _compare(self, stored: np.ndarray, evaluate: Callable[[], Any], slack: float) -> None:
        fresh = evaluate()
        differs = ~np.isclose(fresh, stored, 0, slack, equal_nan=True)
        if not differs.any():
            return
        repeats = np.array([fresh] + [evaluate() for _ in range(_REPEATS - 1)])
        if not np.array_equal(repeats[1:], repeats[:-1], equal_nan=True):
            # It has noise, declared or not, so only a difference well beyond that counts.
            draws = np.ma.masked_invalid(repeats)
            noise = draws.std(axis=0, ddof=1).max(axis=0)
            distance = abs(draws.mean(axis=0) - stored) - _DEVIATIONS * noise
            differs = (distance > 1e-12 * abs(stored)).filled(False)
            if 2 * differs.any(axis=1).sum() <= len(stored):
                return
        point, column = np.argwhere(differs)[0]
        raise different_experiment(
            self._folder,
            f"at a stored point, {'a constraint' if column else 'the objective'} was "
            f"{stored[point, column].item()!r} and is now {fresh[point, column].item()!r}",
        )

    def _observe(self, arrays: list[np.ndarray], results: Results) -> None:
        sign = -1 if self._request.problem.maximize else 1

        def rank(result: Any) -> tuple[float, float]:
            return result[1], sign * result[0]

        # A failure may be a passing one, so it proves nothing.
        sound = [i for i, result in enumerate(results) if result and abs(sum(result)) < np.inf]
        for i in sound[: max(_SCATTERED + 1 - len(self._results), 0)]:
            self._keep(len(self._results), arrays, i, results[i])
        if sound and len(self._results) > _SCATTERED and not self._request.problem.noisy:
            best = min(sound, key=lambda i: rank(results[i]))
            if rank(results[best]) < rank(self._results[-1]):
                self._keep(_SCATTERED, arrays, best, results[best])

    def _keep(self, place: int, arrays: list[np.ndarray], row: int, result: Any) -> None:
        point = [np.array(array[row]) for array in arrays]
        self._points[place : place + 1], self._results[place : place + 1] = [point], [result]
        self._is_saved = False

    def save(self) -> None:
        """Call this before storing any run that depends on them."""
        if not self._is_saved:
            columns = map(np.array, zip(*self._points))
            # As bits, since NumPy's format has no bfloat16.
            arrays = {f"x_{i}": x.view(f"u{x.itemsize}") for i, x in enumerate(columns)}
            write_arrays(self._path, "witnesses", {}, arrays | {"results": np.array(self._results)})
            self._is_saved = True
