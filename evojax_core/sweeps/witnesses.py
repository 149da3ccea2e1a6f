"""How a resumed sweep tests that a `host` function or a callback is still the same.

The folder keeps what could be read of the function, and some of its evaluations. No reading shows
a file, a database or another module, so a few of those points are evaluated again. A `host`
function's cost nothing to keep: they are the first that the sweep evaluates, and the best.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_core.engines.host_function import Results
from evojax_core.running.edits import Edits
from evojax_core.running.request import Request
from evojax_core.storage.files import read_arrays, write_arrays
from evojax_core.storage.manifest import different_experiment
from evojax_core.tracing.arguments import sampled
from evojax_core.tracing.precision import precision

_FEWEST, _MOST = 4, 64  # points to evaluate again
_SHARE = 0.01  # of the evaluations made so far, that testing them may cost
_REPEATS, _DEVIATIONS = 4, 5  # for a function with noise


class Witnesses:
    def __init__(self, folder: Path, request: Request) -> None:
        """Raise if `folder` has the runs of another function."""
        self._folder, self._request = folder, request
        self._points: list[list[np.ndarray]] = []  # the best first; each is a candidate's arrays
        self._results: list[Any] = []
        self._evaluations = 0
        self._is_needed = request.objective is None or request.objective.trace.asks_python()
        if not self._is_needed:
            return
        self._edits = Edits(folder, request)
        stored = None
        if (folder / "witnesses.npz").exists():
            header, stored = read_arrays(folder / "witnesses.npz", "witnesses")
            self._results, self._evaluations = stored["results"].tolist(), header["evaluations"]
        if request.objective is not None:
            self._check_callbacks()
            return
        if stored is not None:
            self._check_host_function(stored, is_in_doubt=self._edits.doubts != [])
        request.host_function.observers.append(self._observe)

    def _check_host_function(self, stored: dict[str, np.ndarray], is_in_doubt: bool) -> None:
        request, function = self._request, self._request.host_function
        with precision(request.dtype):
            types = request.problem.space.candidate_types(request.dtype)
        arrays = [stored[f"x_{i}"].view(kind.dtype) for i, kind in enumerate(types)]
        self._points = list(map(list, zip(*arrays)))
        n = _MOST if is_in_doubt else max(int(_SHARE * self._evaluations), _FEWEST)
        # In a batch of another size, a matrix product may round otherwise.
        slack = 1e-10 * abs(stored["results"]).max() if function.marked.vectorized else 0
        self._compare(lambda rows: function.evaluate([array[rows] for array in arrays]), n, slack)

    def _check_callbacks(self) -> None:
        request = self._request

        def evaluate(rows: Any) -> np.ndarray:
            assert request.objective is not None
            with precision(request.dtype):
                (outputs,) = sampled([request.objective], request.problem, request.dtype, _FEWEST)
            return np.column_stack(jax.tree.leaves(outputs))[rows]

        if self._results:
            self._compare(evaluate, _FEWEST, 0)
        else:
            self._results = evaluate(slice(None)).tolist()

    def _compare(self, evaluate: Callable[[Any], np.ndarray], n: int, slack: float) -> None:
        stored = np.array(self._results[:n])
        fresh = evaluate(np.arange(len(stored)))
        differs = ~np.isclose(fresh, stored, 0, slack, equal_nan=True)
        rows = np.flatnonzero(differs.any(axis=1))[:_FEWEST]
        if not len(rows):
            return
        stored, fresh, differs = stored[rows], fresh[rows], differs[rows]
        repeats = np.array([fresh] + [evaluate(rows) for _ in range(_REPEATS - 1)])
        if not np.array_equal(repeats[1:], repeats[:-1], equal_nan=True):
            # It has noise, declared or not, so only a difference well beyond that counts.
            draws = np.ma.masked_invalid(repeats)
            noise = draws.std(axis=0, ddof=1).max(axis=0)
            distance = abs(draws.mean(axis=0) - stored) - _DEVIATIONS * noise
            differs = (distance > 1e-12 * abs(stored)).filled(False)
            if 2 * differs.any(axis=1).sum() <= _FEWEST:
                return
        point, column = np.argwhere(differs)[0]
        is_constraint = column >= len(self._request.problem.signs)
        raise different_experiment(
            self._folder,
            f"at a stored point, {'a constraint' if is_constraint else 'the objective'} was "
            f"{stored[point, column].item()!r} and is now {fresh[point, column].item()!r}",
        )

    def _observe(self, arrays: list[np.ndarray], results: Results) -> None:
        sign = self._request.problem.signs[0]

        def rank(result: Any) -> tuple[float, float]:
            return result[-1], sign * result[0]

        def keep(place: int, row: int) -> None:
            self._points[place : place + 1] = [[np.array(array[row]) for array in arrays]]
            self._results[place : place + 1] = [results[row]]

        # A failure may be a passing one, so it proves nothing.
        sound = [i for i, result in enumerate(results) if result and abs(sum(result)) < np.inf]
        self._evaluations += len(sound)
        for row in sound[: _MOST - len(self._results)]:
            keep(len(self._results), row)
        if sound and not self._request.problem.noisy:
            best = min(sound, key=lambda row: rank(results[row]))
            if rank(results[best]) < rank(self._results[0]):
                keep(0, best)

    def save(self) -> None:
        """Call this before storing any evaluation."""
        if not self._is_needed:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        self._edits.save()
        if self._results:
            columns = map(np.array, zip(*self._points))
            # As bits, since NumPy's format has no bfloat16.
            arrays = {f"x_{i}": x.view(f"u{x.itemsize}") for i, x in enumerate(columns)}
            header, arrays["results"] = {"evaluations": self._evaluations}, np.array(self._results)
            write_arrays(self._folder / "witnesses.npz", "witnesses", header, arrays)
