"""One answer to one problem."""

import dataclasses
import functools
import inspect
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.box import Box
from evojax_core.core.carry import Carry
from evojax_core.core.problem import Problem
from evojax_core.core.random import MAX_SEED
from evojax_core.core.settings import describe
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.engines import devices
from evojax_core.engines.engine import Engine, Halt, Report, Tile
from evojax_core.engines.recording import RecordingEngine, Trail
from evojax_core.running import results
from evojax_core.running.job import OPTIMA, SIGMA_SETTING, WHOLE_AUX, Outcome
from evojax_core.running.placement import placed, suits_accelerator
from evojax_core.running.progress import Progress, runs_done
from evojax_core.running.request import Request, checked_budget
from evojax_core.running.resuming import given_leaves, handed_on
from evojax_core.running.revision import revised
from evojax_core.running.run_folder import RunFolder, columns_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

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


@dataclasses.dataclass(frozen=True)
class Optimum:
    """A local optimum: its point, and the objective there."""

    x: Any
    fun: float


@dataclasses.dataclass(frozen=True)
class Result:
    """What `minimize` found.

    `fun` is the objective at `x`. `nfev` counts the points evaluated, `njev` those at which exact
    derivatives were computed too, and `nfail` those that were not finite. `optima` begins with the
    answer, and goes on with the best of the other local optima in which descents have settled.
    `aux` is the objective's at `x`, `carry` the carried state with which `fun` was measured, and
    `state` the algorithm's, from which `minimize` or a loop of your own can go on.
    """

    x: Any
    fun: float
    success: bool
    message: str
    stop: str
    nfev: int
    nit: int
    nfail: int
    feasible: bool
    violation: float
    evals_to_target: int
    dtype: str
    device: str
    algorithm: Algorithm = dataclasses.field(repr=False)
    history: "xr.Dataset | None" = dataclasses.field(default=None, repr=False)
    njev: int = 0
    optima: list[Optimum] = dataclasses.field(default_factory=list, repr=False)
    aux: Any = dataclasses.field(default=None, repr=False, compare=False)
    carry: Any = dataclasses.field(default=None, repr=False, compare=False)
    state: State | None = dataclasses.field(default=None, repr=False, compare=False)
    _evaluations: Callable[[], "pd.DataFrame"] | None = dataclasses.field(
        default=None, repr=False, compare=False
    )

    @property
    def evaluations(self) -> "pd.DataFrame | None":
        """Every point at which a `host` function was evaluated, and its value; else None."""
        return None if self._evaluations is None else self._evaluations()


def minimize(
    fn: Problem | Callable[..., Any],
    bounds: Any = None,
    *,
    algorithm: Algorithm | None = None,
    args: Any = (),
    constraints: Any = None,
    maximize: bool = False,
    noisy: bool = False,
    has_aux: bool = False,
    carry: Carry | None = None,
    gradient: bool = True,
    x0: Any = None,
    state: State | str | os.PathLike[str] | None = None,
    seed: int = 0,
    run: int = 0,
    dtype: Any = None,
    device: str | jax.Device | None = None,
    history: Any = False,
    callback: Callable[[Result], Any] | None = None,
    max_time: float | None = None,
    progress: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    **budgets: Any,
) -> Result:
    """Minimise `fn(x, *args)` within `bounds`, or solve a `Problem`.

    Args:
        fn: The objective, which returns one number, or a `Problem`. Mark plain Python with `host`.
        bounds: A `(low, high)` pair for each coordinate, a space, or scipy's `Bounds`.
        algorithm: An instance such as `DE()`. By default it is `default_algorithm`'s choice.
        args: More arguments for `fn`, and for any constraint that needs them.
        constraints: A function of `x` that is feasible at <= 0, one of scipy's, or a list of them.
        maximize: Whether to look for the largest value.
        noisy: Whether `fn` is random. A traced one is then called as `fn(x, key, *args)`.
        has_aux: Whether `fn` returns the pair `(value, aux)`.
        carry: State that `fn` carries between generations, and gets before `args`.
        gradient: Whether derivatives may be used: JAX's, or those that `host` was given.
        x0: A start point, or several. Without noise, the answer is never worse than any of them.
        state: An earlier result's, or a file from `save`, to go on from. Its random numbers go on
            too, and the budgets count from the start of its run.
        seed: With `run`, it fixes the random numbers.
        run: The result is that of this run in any sweep with the same seed, bit for bit on a CPU.
        dtype: "float64", which is the default, or "float32".
        device: "cpu", "gpu", "gpu:1", "tpu" or a JAX device. By default, where the job is faster.
        history: True or a `History`, to record the progress.
        callback: It sees the result after each generation, and ends the run by returning true or
            by raising `StopIteration`.
        max_time: Seconds, compilation included.
        progress: Whether to show a bar. By default it appears on long work in a terminal.
        out: A folder for each evaluation of a `host` function, as soon as it returns. The same call
            then goes on from those, and so does one with a larger budget.
        **budgets: `max_evals` (by default 10,000 for each dimension), `max_generations`, `target`,
            `stall` and `until_converged`.

    Returns:
        The best point found, also if the callback, `max_time` or Ctrl-C ended the run.
    """
    halt = Halt()
    if max_time is not None:
        halt.deadline = time.monotonic() + checks.real("max_time", max_time, 0, open_low=True)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, got {callback!r}.")
    if callback is not None and (mismatch := checks.signature_mismatch(callback, 1)):
        if list(inspect.signature(callback).parameters) != ["intermediate_result"]:
            raise TypeError(f"callback is called with the result so far alone, but {mismatch}.")
        callback = functools.partial(_by_scipys_keyword, callback)
    key = [checks.integer("seed", seed, 0, MAX_SEED), checks.integer("run", run, 0, MAX_SEED)]
    declared = {"maximize": maximize, "noisy": noisy, "has_aux": has_aux, "carry": carry}
    problem = _problem(fn, as_long_as(x0, bounds), args, constraints, declared)
    if state is not None and out is not None:
        raise ValueError("A folder goes on from its own evaluations, so give either state or out.")
    resumed = given_leaves(state, checked_budget(problem, budgets), x0)
    request = Request.of(problem, budgets, x0, dtype, history, gradient)
    request = dataclasses.replace(request, resumed=resumed)
    folder = None if out is None else RunFolder(Path(out).expanduser(), request, algorithm, key)
    algorithm = request.chosen(algorithm) if folder is None else folder.algorithm
    try:
        with placed(device, [suits_accelerator(request, algorithm, runs=1)]):
            return _solve(request, algorithm, key, callback, halt, progress, folder)
    finally:
        if folder is not None:
            folder.close()


def _engine(
    request: Request, adapted: Algorithm, is_watched: bool, folder: RunFolder | None
) -> Engine:
    job = request.job(adapted)
    if not request.problem.on_host:
        return request.engine(job, adapted, 1, 1, is_watched)
    log, stages = (None, []) if folder is None else (folder.log, folder.stages)
    return RecordingEngine(revised(job, adapted), adapted, request.host_function, log, stages)


def _solve(
    request: Request,
    algorithm: Algorithm,
    key: list[int],
    callback: Callable[[Result], Any] | None,
    halt: Halt,
    progress: bool | None,
    folder: RunFolder | None,
) -> Result:
    adapted = request.adapted(algorithm)
    engine = _engine(request, adapted, callback is not None, folder)
    columns = columns_of(request.problem, request.dtype) if request.problem.on_host else None

    def result_of(report: Report, reason: Stop | None) -> Result:
        result = _result(request, algorithm, report, reason, folder.notes if folder else [])
        if (state := engine.state(tile)) is not None:
            setting = report.get(SIGMA_SETTING, [None])[0]
            nfev = np.asarray(result.nfev, state.nfev.dtype)
            state = handed_on(state, algorithm.rows, nfev, setting, np)
            result = dataclasses.replace(result, state=state, carry=state.carry)
        if not isinstance(engine, RecordingEngine):
            return result
        table = functools.partial(_evaluations, columns, engine.trail, result.nfev)
        return dataclasses.replace(result, aux=engine.aux, _evaluations=table)

    tile = Tile(np.array([jax.tree.leaves(adapted)], float), np.array([key], np.uint32))
    first = tile.generation = 0 if request.resumed is None else int(request.resumed[".generation"])

    device, report, done = devices.local_devices()[0], None, 0.0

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
        with Progress(progress, runs=1) as bar:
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
    settings = request.described() | {"algorithm": describe(algorithm)}
    settings |= {"seed": key[0], "run": key[1]}
    table = {name: values[0] for name, values in results.tabled(report).items()}
    coords = {"coordinate": request.problem.space.labels()}
    dataset = results.labelled(
        table, (), coords, results.attributes(request, settings, report["stop"])
    )
    history = dataset[[str(name) for name in dataset if results.is_history(str(name))]]
    if first:
        history = history.isel(generation=history["generation"].values >= min(first, result.nit))
    return dataclasses.replace(result, history=history)


def _evaluations(columns: Any, trail: Trail, nfev: int) -> "pd.DataFrame":
    return columns.table(*trail.read(nfev))


def _by_scipys_keyword(callback: Callable[..., Any], result: Result) -> Any:
    return callback(intermediate_result=result)


def as_long_as(x0: Any, bounds: Any) -> Any:
    """scipy's `Bounds(0, 1)` holds for every coordinate of `x0`."""
    if x0 is not None and np.shape(getattr(bounds, "lb", 0)) == (1,) and np.ndim(x0):
        return Box(bounds.lb[0], bounds.ub[0], np.shape(x0)[-1])
    return bounds


def _problem(
    fn: Any, bounds: Any, args: Any, constraints: Any, declared: dict[str, Any]
) -> Problem:
    if not isinstance(fn, Problem):
        if bounds is None:
            raise TypeError("minimize needs bounds: a list of (low, high) pairs, or a space.")
        return Problem(fn, bounds, args, constraints, **declared)
    has_args = not (isinstance(args, tuple) and not args)
    if bounds is not None or has_args or constraints is not None or any(declared.values()):
        raise TypeError(
            "A Problem has its own bounds, args, constraints, maximize, noisy, has_aux and carry: "
            "change them with problem.replace(...), and give the algorithm as algorithm=."
        )
    return fn


def _result(
    request: Request, algorithm: Algorithm, report: Report, halt: Stop | None, notes: list[str]
) -> Result:
    scalars = {field.name for field in dataclasses.fields(Outcome)} - {"x", "aux", "carry"}
    figures = {name: values[0].item() for name, values in report.items() if name in scalars}
    stop = Stop(figures.pop("stop") or halt or Stop.running)
    sentences = [_REASONS[stop].format(why=algorithm.why_converged)]
    if figures["nfail"] == figures["nfev"] or (
        figures["feasible"] and not np.isfinite(figures["fun"])
    ):
        sentences.append(f"No finite value was found: the objective gave {_name(figures['fun'])}.")
    elif not figures["feasible"]:
        sentences.append(
            f"No feasible point was found: the violation is {figures['violation']:.3g}."
        )
    elif not figures["success"] and _misses_target(request, figures["fun"]):
        sentences.append("The target was not reached.")
    elif not figures["success"]:
        sentences.append(
            "x went as far towards an infinite bound as a search can, so there may be no optimum."
        )
    if 0 < figures["nfail"] < figures["nfev"]:
        sentences.append(f"{figures['nfail']:,} evaluations were NaN or infinite.")
    x = request.problem.space.restore(np.array(report["x"][0]))
    is_sound = figures["feasible"] and np.isfinite(figures["fun"])
    return Result(
        x=x,
        optima=[Optimum(x, figures["fun"]), *_other_optima(request.problem, report)]
        * bool(is_sound),
        message=" ".join(sentences + notes + request.notes(missed_target=stop != Stop.target)),
        stop=stop.name,
        dtype=request.dtype.name,
        device=results.device_name(),
        algorithm=algorithm,
        aux=_aux(request, report),
        **figures,
    )


def _aux(request: Request, report: Report) -> Any:
    if request.objective is None or (form := request.objective.aux) is None:
        return None
    return form.structure.unflatten([np.array(leaf[0])[()] for leaf in report[WHOLE_AUX]])


def _other_optima(problem: Problem, report: Report) -> list[Optimum]:
    if OPTIMA[0] not in report:
        return []
    points, values = (report[name][0] for name in OPTIMA)
    found = [
        Optimum(problem.space.restore(np.array(x)), float(fun))
        for x, fun in zip(points, values)
        if not np.isnan(fun)
    ]
    return sorted(found, key=lambda optimum: optimum.fun, reverse=problem.maximize)


def _misses_target(request: Request, fun: float) -> bool:
    target = request.budget.target
    return target is not None and (fun < target if request.problem.maximize else fun > target)


def _name(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:+}"
