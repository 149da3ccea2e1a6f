"""The engine for one run of a `host` function, which keeps every evaluation.

A run is resumed by going through it again, with the stored results in the place of the function.
So no state is stored, and none can be out of step with the evaluations.
"""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.dtypes import limit
from evojax_core.core.evaluation import WrongResult
from evojax_core.core.objectives import OtherCount
from evojax_core.engines.engine import Halt, Tile
from evojax_core.engines.host_aux import HostAux, averaged
from evojax_core.engines.host_function import HostFunction, Keep, Results, scores_of
from evojax_core.engines.hosted import HostEngine, _Round
from evojax_core.storage.evaluations import EvaluationLog, Key, Stage
from evojax_core.tracing.identity import digest

if TYPE_CHECKING:
    from evojax_core.running.job import Job

Paid = tuple[np.ndarray, Results]  # the flat rows of a generation, and their results
MOST_BYTES = 2**28  # of evaluations in memory
_BYTES_OF_A_RESULT = 120


class Trail:
    """The batches of candidates that a run has had, with their results."""

    def __init__(self, size: int, objectives: int) -> None:
        self._size, self._objectives, self._bytes = size, objectives, 0
        self._batches: list[tuple[list[np.ndarray], Results]] = []

    def add(self, arrays: list[np.ndarray], results: Results) -> None:
        """The results may still be to come."""
        if self._batches and self._batches[-1][1] is results:
            return
        self._bytes += sum(array.nbytes for array in arrays) + _BYTES_OF_A_RESULT * len(results)
        if self._bytes > MOST_BYTES:
            self._batches.clear()
            return
        if self._batches and len((last := self._batches[-1])[1][0] or ()) > 2:
            self._batches[-1] = last[0], [result and _lightened(result) for result in last[1]]
        self._batches.append(([array.copy() for array in arrays], results))

    def read(self, n: int) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """The first `n` points as flat rows in the user's units, their `scores_of`, and any aux."""
        if self._bytes > MOST_BYTES:
            raise MemoryError(
                f"The evaluations were not kept, as they take over {MOST_BYTES // 2**20} MiB. "
                "Give minimize a folder as out=, and read it with load_evaluations."
            )
        x = np.vstack([flat_values(arrays, self._size) for arrays, _ in self._batches])
        results = [result for _, batch in self._batches for result in batch]
        scores = np.array(
            [scores_of(each, self._objectives) for each in results if each], float, ndmin=2
        )
        aux = [result[3].scalars for result in results if result and result[3:]]
        return x[[result is not None for result in results]][:n], scores[:n], aux[:n]


class RecordingEngine(HostEngine):
    def __init__(
        self,
        job: "Job",
        algorithm: Algorithm,
        function: HostFunction,
        log: EvaluationLog | None,
        stages: list[Stage],
        paid: list[Paid],
    ) -> None:
        """With a log, the run has the budgets of `stages` in turn, as it had when it was stored.

        What was `paid` for under a wrong guess of the number of objectives is not paid for again.
        """
        self._paid, self._uncounted = list(paid), list[Paid]()
        self.trail, self._log = Trail(job.space.size, job.objectives), log
        self._stages = stages[1:]
        self._dtype = job.limits.max_evals.dtype
        if stages:
            job = job.replace(limits=job.limits.replace(max_evals=self._limit(stages[0])))
        self._max_evals, self._reached, self._probes = job.limits.max_evals, 0, 0
        self.aux: Any = None  # of the answer, whole
        self._best: tuple[Any, ...] | None = None
        super().__init__(job, algorithm, function)

    def _limit(self, stage: Stage) -> Any:
        with jax.enable_x64(self._dtype.itemsize == 8):
            return limit("max_evals", stage.max_evals, 1)

    def _evaluate(self, tile: Tile, halt: Halt) -> None:
        keep = None
        if self._log is not None:
            keep = self._recall(tile, self._log)
        if self._paid:
            self._give(tile, *self._paid.pop(0))
        asked = tile.carry
        arrays, asked.results = self._candidates(asked), asked.results or [None] * asked.status.size
        self.trail.add(arrays, asked.results)
        try:
            self._fill(asked, arrays, halt, keep)
        finally:
            self._keep_best_aux(asked.results)

    def _told(self, asked: _Round, results: Any) -> _Round:
        if self._function.objectives is None:
            self._count_objectives(asked)
        return super()._told(asked, results)

    def _count_objectives(self, asked: _Round) -> None:
        """The first result that is more than a lone NaN shows whether the guess was right."""
        self._uncounted.append((self._rows(asked).copy(), asked.results))
        counts = sorted({len(result[0]) for result in asked.results if result} - {1})
        if len(counts) > 1:
            raise WrongResult(f"The objective gave {counts[0]} values, and then {counts[-1]}.")
        if counts and counts[0] != self._job.objectives:
            raise OtherCount(counts[0], self._job.objectives, self._uncounted)
        self._function.objectives = counts[0] if counts else None

    def _keep_best_aux(self, results: Results) -> None:
        """The program sees only the scalars, so the best candidate is picked here a second time."""
        for result in results if self._job.aux is not None else ():
            if result is None:
                continue
            with np.errstate(over="ignore"):
                value, violation = np.array(result[:2], self._job.dtype)
            is_sound = np.isfinite(value) and not np.isnan(violation)
            rank = (violation, self._job.sign * value) if is_sound else (np.inf, np.inf)
            if self._best is None or rank < self._best:
                self._best, self.aux = rank, result[3].whole

    def _probe(self, tile: Tile) -> None:
        super()._probe(tile)
        self._probes += 1

    def _recall(self, tile: Tile, log: EvaluationLog) -> Keep:
        """Give the tile's round its stored results. What this returns stores the others."""
        first = self._reached
        rows = self._rows(tile.carry)
        # A budget changes before the generation that the old one would have cut short or ended.
        while (
            self._stages and first + self._probes + tile.carry.status.size >= self._stages[0].after
        ):
            self._max_evals = self._limit(self._stages.pop(0))
            tile.carry = self._amended(tile.carry, rows)
        keys: list[Key] = list(range(first, first + tile.carry.status.size))
        self._reached, stored = first + len(keys), rows.copy()
        for row, key in zip(stored, keys):
            if entry := log.entries.get(key):
                row[:] = entry.get("row", entry["x"])
        self._give(tile, stored, [_result(log.entries.get(key)) for key in keys])
        return self._keeper(log, keys, self._candidates(tile.carry), stored)

    def _rows(self, asked: _Round) -> np.ndarray:
        return self._steps.flat_candidates(asked.arrays[self._steps.offered :])

    def _give(self, tile: Tile, rows: np.ndarray, results: Results) -> None:
        # Another program or processor rounds otherwise, and a value belongs to the point it had.
        if not np.array_equal(rows, self._rows(tile.carry)):
            tile.carry = self._amended(tile.carry, rows)
        tile.carry.results = results

    def _amended(self, asked: _Round, rows: np.ndarray) -> _Round:
        packed = asked.arrays[self._steps.offered :]
        with self.program.scope():
            return _Round(self._steps.amended(packed, self._max_evals, rows), [], asked.is_told)

    def _sample(self, copies: list[np.ndarray], results: Results) -> None:
        keep = None
        if (log := self._log) is not None:
            answer = digest(self._reached, [array[0] for array in copies])[:12]
            keys: list[Key] = [f"sample {i} of {answer}" for i in range(len(results))]
            results[:] = [old or _result(log.entries.get(key)) for old, key in zip(results, keys)]
            keep = self._keeper(log, keys, copies, None)
        self.trail.add(copies, results)
        self._function.fill(copies, results, Halt(), keep=keep)
        if self._job.aux is not None and self._job.noisy:
            self.aux = averaged([result[3].whole for result in results if result])
        else:
            self._keep_best_aux(results)

    def _keeper(
        self, log: EvaluationLog, keys: list[Key], arrays: list[np.ndarray], rows: np.ndarray | None
    ) -> Keep:
        values = flat_values(arrays, self._job.space.size)

        def keep(i: int, result: tuple[Any, ...]) -> None:
            entry = {"x": values[i].tolist(), "fun": result[0], "violation": result[1]}
            if rows is not None and not np.array_equal(rows[i], values[i]):
                entry["row"] = rows[i].tolist()
            if result[2:] and len(result[2]):
                entry["derivatives"] = result[2].tolist()
            if result[3:]:
                entry["aux"] = result[3].scalars
            log.append(keys[i], entry)

        return keep


def flat_values(arrays: list[np.ndarray], size: int) -> np.ndarray:
    """`Space.values` for candidates that are unpacked already."""
    return np.hstack([array.reshape(len(array), -1).astype(float) for array in arrays])[:, :size]


def _result(entry: dict[str, Any] | None) -> tuple[Any, ...] | None:
    if entry is None:
        return None
    found = entry["fun"], entry["violation"], np.array(entry.get("derivatives", ()))
    return (*found, HostAux.stored(entry["aux"])) if "aux" in entry else found


def _lightened(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """Without its derivatives, and with only the scalars of its aux."""
    return (*result[:2], (), HostAux(None, result[3].scalars)) if result[3:] else result[:2]
