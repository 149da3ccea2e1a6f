"""One run that is watched, stopped and stored: the body of `minimize` and of `pareto`."""

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.core.random import MAX_SEED
from evojax_core.core.settings import describe
from evojax_core.core.stop import Stop
from evojax_core.engines import devices
from evojax_core.engines.engine import Engine, Halt, Report, Tile
from evojax_core.engines.recording import Paid, RecordingEngine, Trail
from evojax_core.running import results
from evojax_core.running.fronts import with_indicators
from evojax_core.running.job import SIGMA_SETTING
from evojax_core.running.placement import placed, suits_accelerator
from evojax_core.running.progress import Progress, runs_done
from evojax_core.running.request import Request
from evojax_core.running.resuming import handed_on
from evojax_core.running.revision import revised
from evojax_core.running.run_folder import RunFolder, columns_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# From the request, a report, the fields that every result has, and sentences to end its message.
MakeResult = Callable[[Request, Report, dict[str, Any], list[str]], Any]
_REASONS = {
    Stop.running: "Still running.",
    Stop.target: "Reached the target.",
    Stop.max_evals: "Used all the evaluations allowed.",
    Stop.max_generations: "Ran all the generations allowed.",
    Stop.stall: "Stalled: the best value stopped improving.",
    Stop.converged: "Converged: {why}.",
    Stop.callback: "Stopped by the callback.",
    Stop.max_time: "Ran out of time.",
    Stop.interrupted: "Interrupted.",
}


class Solver:
    def __init__(
        self,
        seed: Any,
        run: Any,
        device: Any,
        callback: Any,
        max_time: Any,
        progress: Any,
        out: Any,
    ) -> None:
        """The arguments are those of `minimize`. The clock of `max_time` starts here."""
        self._halt = Halt()
        if max_time is not None:
            seconds = checks.real("max_time", max_time, 0, open_low=True)
            self._halt.deadline = time.monotonic() + seconds
        self._callback = None if callback is None else _checked_callback(callback)
        self._key = [
            checks.integer(*given, 0, MAX_SEED) for given in (("seed", seed), ("run", run))
        ]
        self._device, self._progress = device, progress
        self._out = None if out is None else Path(out).expanduser()

    def solve(
        self,
        request: Request,
        algorithm: Any,
        default: Callable[[Problem, Any], Algorithm],
        make: MakeResult,
        paid: list[Paid] | None = None,
    ) -> Any:
        """`default` gives the algorithm if there is none, for the problem and its `max_evals`."""
        folder = self._out and RunFolder(self._out, request, algorithm, default, self._key)
        if folder:
            algorithm = folder.algorithm
        elif algorithm is None:
            algorithm = default(request.problem, request.budget.max_evals)
        algorithm = request.chosen(algorithm)
        try:
            with placed(self._device, [suits_accelerator(request, algorithm, runs=1)]):
                return self._driven(request, algorithm, folder, make, paid or [])
        finally:
            if folder:
                folder.close()

    def _engine(
        self, request: Request, adapted: Algorithm, folder: Any, paid: list[Paid]
    ) -> Engine:
        job = request.job(adapted)
        if not request.problem.on_host:
            return request.engine(job, adapted, 1, 1, self._callback is not None)
        log, stages = (folder.log, folder.stages) if folder else (None, [])
        job = revised(job, adapted)
        return RecordingEngine(job, adapted, request.host_function, log, stages, paid)

    def _driven(
        self,
        request: Request,
        algorithm: Algorithm,
        folder: Any,
        make: MakeResult,
        paid: list[Paid],
    ) -> Any:
        adapted, halt, callback = request.adapted(algorithm), self._halt, self._callback
        engine = self._engine(request, adapted, folder, paid)
        columns = columns_of(request.problem, request.dtype) if request.problem.on_host else None
        tile = Tile(np.array([jax.tree.leaves(adapted)], float), np.array([self._key], np.uint32))
        first = 0 if request.resumed is None else int(request.resumed[".generation"])
        tile.generation, device, report, done = first, devices.local_devices()[0], None, 0.0

        def result_of(report: Report, reason: Stop | None) -> Any:
            common = _common(request, algorithm, report, reason, engine.state(tile))
            if isinstance(engine, RecordingEngine):
                table = functools.partial(_evaluations, columns, engine.trail, common["nfev"])
                common["_evaluations"] = table
                if request.problem.has_aux:
                    common["aux"] = engine.aux
            notes = request.notes(missed_target=common["stop"] != Stop.target.name)
            if 0 < (failures := common["nfail"]) < common["nfev"]:
                notes.insert(0, f"{failures:,} evaluations were NaN or infinite.")
            return make(request, report, common, notes + (folder.notes if folder else []))

        def watch(latest: Report) -> None:
            nonlocal report, done
            report, before, done = latest, done, runs_done(latest, request.budget)
            bar.add(done - before)
            if callback is not None and halt.reason is None:
                try:
                    is_enough = callback(result_of(latest, None))
                except StopIteration:
                    is_enough = True
                halt.reason = Stop.callback if is_enough else None

        try:
            with Progress(self._progress, runs=1) as bar:
                engine.drive(tile, device, halt, watch, stride=int(callback is not None))
        except KeyboardInterrupt:
            halt.reason = Stop.interrupted
        if halt.reason is not None:
            report = engine.conclude(tile, device) or report
        if report is None:
            raise KeyboardInterrupt

        result = result_of(report, halt.reason)
        if request.history is None:
            return result
        history = self._history(request, algorithm, report)
        if first:
            history = history.isel(
                generation=history["generation"].values >= min(first, result.nit)
            )
        return dataclasses.replace(result, history=history)

    def _history(self, request: Request, algorithm: Algorithm, report: Report) -> "xr.Dataset":
        settings = request.described() | {"algorithm": describe(algorithm)}
        settings |= {"seed": self._key[0], "run": self._key[1]}
        table = {name: values[0] for name, values in results.tabled(report).items()}
        coords = {"coordinate": request.problem.space.labels()}
        attrs = results.attributes(request, settings, report["stop"])
        attrs["dim"] = request.problem.dim  # a history has no `x` to tell it by
        (dataset,) = with_indicators([results.labelled(table, (), coords, attrs)])
        history = dataset[[str(name) for name in dataset if results.is_history(str(name))]]
        if not request.problem.is_multi_objective:
            return history
        # Here no final value needs to be told from its curve.
        names = {name: str(name).removesuffix("_history") for name in history}
        return history.rename(names).assign_coords(reference=dataset["reference"])


def _common(
    request: Request, algorithm: Algorithm, report: Report, halt: Stop | None, state: Any
) -> dict[str, Any]:
    counts = {name: report[name][0].item() for name in ("nfev", "nit", "nfail")}
    stop = Stop(report["stop"][0].item() or halt or Stop.running)
    if state is not None:
        setting, nfev = report.get(SIGMA_SETTING, [None])[0], counts["nfev"]
        state = handed_on(state, algorithm.rows, np.asarray(nfev, state.nfev.dtype), setting, np)
    return counts | {
        "message": _REASONS[stop].format(why=algorithm.why_converged),
        "stop": stop.name,
        "dtype": request.dtype.name,
        "device": results.device_name(),
        "algorithm": algorithm,
        "state": state,
    }


def _evaluations(columns: Any, trail: Trail, nfev: int) -> "pd.DataFrame":
    return columns.table(*trail.read(nfev))


def _checked_callback(callback: Any) -> Callable[[Any], Any]:
    if not callable(callback):
        raise TypeError(f"callback must be a function, got {callback!r}.")
    if not (mismatch := checks.signature_mismatch(callback, 1)):
        return callback
    if list(checks.signature_of(callback).parameters) != ["intermediate_result"]:  # scipy's keyword
        raise TypeError(f"callback is called with the result so far alone, but {mismatch}.")
    return lambda result: callback(intermediate_result=result)


def problem_of(
    driver: str, fn: Any, bounds: Any, args: Any, constraints: Any, declared: dict[str, Any]
) -> Problem:
    """`fn` if it is a problem already. `declared` are more fields, which are unset if false."""
    if not isinstance(fn, Problem):
        if bounds is None:
            raise TypeError(f"{driver} needs bounds: a list of (low, high) pairs, or a space.")
        return Problem(fn, bounds, args, constraints, **declared)
    has_args = not (isinstance(args, tuple) and not args)
    is_declared = any(np.ndim(value) or value for value in declared.values())
    if bounds is not None or has_args or constraints is not None or is_declared:
        *names, last = "bounds", "args", "constraints", *declared
        raise TypeError(
            f"A Problem has its own {', '.join(names)} and {last}: change them with "
            "problem.replace(...), and give the algorithm as algorithm=."
        )
    return fn
