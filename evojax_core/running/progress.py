"""A progress bar that appears only on long work, and only where someone is watching."""

import sys
import threading
import time
from typing import Any

import numpy as np

from evojax_core.core.stop import Stop
from evojax_core.engines.engine import Report
from evojax_core.running.stopping import Budget

_PATIENCE_SECONDS = 3.0


class Progress:
    """`wanted` is True for a bar at once, False for none, and None for one on long work."""

    def __init__(self, wanted: bool | None, runs: int) -> None:
        if wanted is None:
            watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
            self._due = time.monotonic() + (_PATIENCE_SECONDS if watched else np.inf)
        else:
            self._due = 0 if wanted else np.inf
        self._runs, self._done = runs, 0.0
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Progress:
        self.add(0)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def add(self, runs: float) -> None:
        with self._lock:
            self._done += runs
            if self._bar is None and time.monotonic() >= self._due:
                from rich import console, progress

                columns = *progress.Progress.get_default_columns(), progress.TimeElapsedColumn()
                self._bar = progress.Progress(*columns, console=console.Console(stderr=True))
                label = "1 run" if self._runs == 1 else f"{self._runs:,} runs"
                self._task = self._bar.add_task(label, total=self._runs)
                self._bar.start()
            if self._bar is not None:
                self._bar.update(self._task, completed=round(self._done, 6))


def runs_done(report: Report, budget: Budget) -> float:
    """How many runs' worth of a tile is finished."""
    share = (report["stop"] != Stop.running).astype(float)
    if budget.max_evals:
        share = np.maximum(share, report["nfev"] / budget.max_evals)
    if budget.max_generations:
        share = np.maximum(share, report["nit"] / budget.max_generations)
    return float(share.sum())
