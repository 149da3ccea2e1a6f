"""The folder in which `minimize` keeps the evaluations of a `host` function."""

import contextlib
import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.named import names_of
from evojax_core.core.problem import Problem
from evojax_core.core.settings import describe
from evojax_core.core.space import Space
from evojax_core.running.edits import Edits
from evojax_core.running.request import Request
from evojax_core.running.step import final_samples
from evojax_core.storage import manifest
from evojax_core.storage.evaluations import Columns, EvaluationLog, Key, Stage
from evojax_core.tracing.arguments import quickly_compiled
from evojax_core.tracing.identity import digest
from evojax_core.tracing.precision import precision


class RunFolder:
    def __init__(
        self, folder: Path, request: Request, algorithm: Any, default: Any, key: list[int]
    ) -> None:
        """Check that `folder` suits this call. It is claimed only with the first evaluation."""
        if not request.problem.on_host:
            raise ValueError(
                "out= keeps each evaluation of a function that is wrapped in host(...). To store "
                "and resume the run of a traced one, call sweep(problem, runs=1, out=...)."
            )
        stored = manifest.read_manifest(folder)
        self._folder, self._request, self.log = folder, request, EvaluationLog(folder)
        self.stages = self._stages(getattr(algorithm, "answers_with_mean", False))
        # The default is the one that the run began with, whatever its budget and workers are now.
        problem, batch = request.problem, (stored or {}).get("batch", request.problem.marked.batch)
        if algorithm is None:
            begun = problem.replace(fn=dataclasses.replace(problem.marked, batch=batch))
            algorithm = default(begun, self.stages[0].max_evals)
        self.algorithm: Algorithm = request.chosen(algorithm)
        self._identity = self._identified(key) | {"batch": batch}
        if stored is not None:
            names = [each.get("columns", {}).get("names", []) for each in (stored, self._identity)]
            if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
                raise manifest.different_experiment(
                    folder, f"its keys were in the order {names[0]}"
                )
            manifest.refuse_if_different(folder, stored, self._identity)
        self._edits = Edits(folder, request)
        self.notes = self._settle_doubts()
        is_last = self.stages[-1].after == self.log.reached
        self._unwritten = self.stages[-1:] * is_last
        self._has_written, self.log.prepare = False, self._prepare
        if not self.log.entries:  # fail now, rather than after an evaluation has been paid for
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def _stages(self, answers_with_mean: bool) -> list[Stage]:
        """The stored budgets, and then this call's. A smaller one takes the first evaluations."""
        max_evals, reached = self._request.budget.max_evals, self.log.reached
        if max_evals is not None:
            is_noisy = self._request.problem.noisy
            held_back = final_samples(max_evals, np) if is_noisy else answers_with_mean
            reached = min(reached, int(max_evals - held_back))
        stages = [stage for stage in self.log.stages if stage.after < reached]
        is_new = not stages or stages[-1].max_evals != max_evals
        return stages + [Stage(reached, max_evals)] * is_new

    def _identified(self, key: list[int]) -> dict[str, Any]:
        """All that gives the stored evaluations their meaning and their order."""
        request = self._request
        described = request.described()
        columns = columns_of(request.problem, request.dtype, is_plain=True)
        return {
            **{name: described["problem"][name] for name in ("space", "maximize", "noisy")},
            **{name: described[name] for name in ("dtype", "gradient")},
            "x0": digest(repr(described["x0"])),
            "seed": key[0],
            "run": key[1],
            "algorithm": describe(self.algorithm),
            "data": request.digests()["data"],
            **({"has_aux": True} if request.problem.has_aux else {}),
            "columns": describe(columns._asdict()),
        }

    def _settle_doubts(self) -> list[str]:
        """Raise if what may be only a switch or a log has changed a value. Return what to say."""
        doubts, problem = self._edits.doubts or [], self._request.problem
        sound = [entry for entry in self.log.entries.values() if np.isfinite(entry["fun"]).all()]
        if not (doubts and sound) or problem.noisy:
            return [f"{name!r} has changed since the stored evaluations." for name in doubts[:3]]
        witness, dtype = sound[-1], self._request.dtype
        with precision(dtype):
            row = np.array([witness.get("row", witness["x"])], dtype)
            arrays = quickly_compiled(_unpacked, problem.space.rounded(dtype), row)
        fresh = self._request.host_function.evaluate(arrays)[0]
        if not np.allclose(fresh, np.append(witness["fun"], witness["violation"]), 1e-10, 0):
            raise self._edits.refusal(doubts[0])
        return []

    def _prepare(self, key: Key, written: int) -> list[dict[str, Any]]:
        if not written:
            manifest.claim(self._folder, self._identity)
            self._has_written = True
        if written.bit_count() <= 1:  # reading the function again can take as long as calling it
            self._edits.save()
        if isinstance(key, str):
            return []
        lines, self._unwritten = [stage._asdict() for stage in self._unwritten], []
        return lines

    def close(self) -> None:
        if self._has_written:
            with contextlib.suppress(OSError):  # it must not hide why the run has ended
                self._edits.save()


def _unpacked(space: Space, rows: Any) -> list[Any]:
    return space.unpack(rows)


def columns_of(problem: Problem, dtype: np.dtype, is_plain: bool = False) -> Columns:
    space, names = problem.space, names_of(problem.space)
    options = {}
    for place, choice in space.choices().items():
        shown = choice.described_options() if is_plain else choice.options
        options[names[place]] = list(zip(choice.numbers(dtype).tolist(), shown))
    kinds = np.where(space.real(), "f", "b" if space.kind == "bits" else "i")
    objectives = None
    if problem.is_multi_objective:
        objectives = list(problem.objectives) if isinstance(problem.objectives, tuple) else []
    return Columns(names, "".join(kinds), options, bool(problem.constraints), objectives)
