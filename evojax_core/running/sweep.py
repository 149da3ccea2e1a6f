"""Grids of settings x independent runs, on every core or device."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.running import devices
from evojax_core.running.engine import Halt
from evojax_core.running.experiment import Experiment, Task
from evojax_core.running.progress import Progress, runs_done
from evojax_core.running.request import Request
from evojax_core.running.stopping import Stop

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    problem: Problem,
    algorithm: Algorithm | None = None,
    grid: Any = None,
    *,
    runs: int = 25,
    seed: int = 0,
    x0: Any = None,
    dtype: Any = None,
    history: Any = False,
    progress: bool | None = None,
    **budgets: Any,
) -> "xr.Dataset":
    """Run `algorithm` `runs` times in each cell of `grid`, a dict from settings to their values.

    The dataset has a dimension for each key of the grid, then "run". A run's random numbers
    depend only on `seed` and its number. The budgets are those of `minimize`.
    """
    request = Request.of(problem, budgets, x0, dtype, history)
    experiment = Experiment(request, algorithm, grid, runs, seed)
    complete([experiment], progress)
    return experiment.dataset()


def complete(experiments: Sequence[Experiment], progress: bool | None) -> None:
    """Fill the experiments' tables."""
    workers, halt, lock = devices.workers(), Halt(), threading.Lock()
    # A host function brings its own executor, and may not be safe to call from several threads.
    if any(experiment.request.problem.on_host for experiment in experiments):
        workers = workers[:1]
    programs = iter([group.engine for experiment in experiments for group in experiment.groups])
    tasks = (
        (experiment, task)
        for experiment in experiments
        for task in experiment.tasks(~experiment.finished, len(workers))
    )

    def shared(items: Iterator[Any]) -> Iterator[Any]:
        while not halt.requested():
            with lock:
                item = next(items, None)
            if item is None:
                return
            yield item

    def work(device: Any) -> None:
        for engine in shared(programs):  # so that different programs compile side by side
            engine.prepare(device)
        for experiment, task in shared(tasks):
            _perform(experiment, task, device, halt, bar)

    with Progress(progress, sum(experiment.size for experiment in experiments)) as bar:
        if len(workers) == 1:
            work(workers[0])
        else:
            with ThreadPoolExecutor(len(workers)) as pool:
                try:
                    for worker in as_completed([pool.submit(work, device) for device in workers]):
                        worker.result()
                except BaseException:
                    halt.reason = Stop.interrupted
                    raise
    if halt.requested():
        raise KeyboardInterrupt


def _perform(experiment: Experiment, task: Task, device: Any, halt: Halt, bar: Progress) -> None:
    done = 0.0
    for report in task.group.engine.slices(task.tile, device, halt):
        before, done = done, runs_done(report, experiment.request.budget)
        bar.add(done - before)
    if not halt.requested():
        experiment.enter(task.rows, report)
