"""Working through sweeps' tiles on a thread for each core or device."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax

from evojax_core.core.stop import Stop
from evojax_core.engines import devices
from evojax_core.engines.engine import Halt, Report
from evojax_core.running.progress import Progress, runs_done
from evojax_core.running.request import Request
from evojax_core.running.results import tabled
from evojax_core.sweeps import cluster, journal
from evojax_core.sweeps.experiment import Experiment, Task
from evojax_core.sweeps.journal import Journal


def complete(
    experiments: Sequence[Experiment], journals: Sequence[Journal], progress: bool | None
) -> None:
    """Fill the experiments' tables, saving to their `journals` if they have any."""
    shares = [_Share(*pair) for pair in itertools.zip_longest(experiments, journals)]
    runs = sum(share.runs for share in shares)
    with cluster.keeping_in_touch():
        if runs:
            with Progress(progress if jax.process_index() == 0 else False, runs) as bar:
                _work_through(shares, bar)
    for experiment in experiments:
        cluster.gather(experiment)


class _Share:
    """What this process has left to do of one experiment."""

    def __init__(self, experiment: Experiment, saved: Journal | None) -> None:
        self.experiment, self.journal = experiment, saved
        self.wanted = ~experiment.finished & (cluster.owners(experiment) == jax.process_index())
        self.runs = int(self.wanted.sum())
        groups = [g for g in experiment.groups if self.wanted[experiment.rows_of(g)].any()]
        self.engines = [group.engine for group in groups]

    def tasks(self, workers: int) -> Iterator[Task]:
        for task in self.journal.resumable() if self.journal else ():
            if self.wanted[task.rows].any():
                self.wanted[task.rows] = False
                yield task
        yield from self.experiment.tasks(self.wanted, workers)

    def perform(self, task: Task, device: Any, halt: Halt, bar: Progress) -> None:
        request, done, saved_at = self.experiment.request, 0.0, time.monotonic()

        def watch(report: Report) -> None:
            nonlocal done, saved_at
            before, done = done, runs_done(report, request.budget)
            bar.add(done - before)
            if (report["stop"] != Stop.running).all():
                report = tabled(report)
                self.experiment.enter(task.rows, report)
                if self.journal:
                    self.journal.finish(task, report)
            elif self.journal and (
                halt.requested() or time.monotonic() - saved_at >= journal.CHECKPOINT_SECONDS
            ):
                self.journal.checkpoint(task, device, is_last=halt.requested())
                saved_at = time.monotonic()

        try:
            task.group.engine.drive(task.tile, device, halt, watch)
        except BaseException:
            if self.journal:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    self.journal.checkpoint(task, device, is_last=True)
            raise


def _needs_one_thread(request: Request) -> bool:
    if request.objective is None:
        return True  # a host function brings its own executor, and may not be thread-safe
    # Batched LAPACK calls wait on XLA's thread pool, and one from every core can deadlock it.
    return devices.on_cpu() and request.objective.trace.calls_lapack()


def _work_through(shares: list[_Share], bar: Progress) -> None:
    alone = any(_needs_one_thread(share.experiment.request) for share in shares)
    workers = devices.workers()[: 1 if alone else sum(share.runs for share in shares)]
    halt, lock = Halt(), threading.Lock()
    engines = (engine for share in shares for engine in share.engines)
    tasks = ((share, task) for share in shares for task in share.tasks(len(workers)))

    def dealt(items: Iterator[Any]) -> Iterator[Any]:
        while not halt.requested():
            with lock:
                item = next(items, None)
            if item is None:
                return
            yield item

    def work(device: Any) -> None:
        try:
            for engine in dealt(engines):  # so that different programs compile side by side
                engine.prepare(device)
            for share, task in dealt(tasks):
                share.perform(task, device, halt, bar)
        except BaseException:
            halt.reason = Stop.interrupted
            raise

    helpers = [_helpers(len(devices.workers())).submit(work, device) for device in workers[1:]]
    try:
        work(workers[0])
        wait(helpers)
    except BaseException:
        halt.reason = Stop.interrupted
        wait(helpers)
        raise
    for helper in helpers:
        helper.result()
    if halt.requested():
        raise KeyboardInterrupt


@functools.cache
def _helpers(threads: int) -> ThreadPoolExecutor:
    """Kept between sweeps, since starting threads takes a good part of a short one."""
    return ThreadPoolExecutor(threads)
