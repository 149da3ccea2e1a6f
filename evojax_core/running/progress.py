"""A progress bar that appears only on long work, and only where someone is watching."""

import sys
import threading
import time

import numpy as np

from evojax_core.core.stop import Stop
from evojax_core.engines.engine import Report
from evojax_core.running.stopping import Budget

_PATIENCE_SECONDS, _REFRESH_SECONDS = 3.0, 0.25


class Progress:
    """`wanted` is True for a bar at once, False for none, and None for one on long work."""

    def __init__(self, wanted: bool | None, runs: int) -> None:
        if wanted is None:
            watched = (sys.stderr is not None and sys.stderr.isatty()) or _in_notebook()
            self._due = time.monotonic() + (_PATIENCE_SECONDS if watched else np.inf)
        else:
            self._due = 0 if wanted else np.inf
        self._runs, self._done = runs, 0.0
        self._bar: _TerminalBar | _NotebookBar | None = None
        self._lock, self._thread = threading.Lock(), threading.current_thread()

    def __enter__(self) -> Progress:
        self.add(0)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop(self._done)

    def add(self, runs: float) -> None:
        with self._lock:
            self._done = self._done + runs
            # A notebook puts a thread's output under the cell that started the thread.
            is_own = threading.current_thread() is self._thread
            if self._bar is None and is_own and time.monotonic() >= self._due:
                label = "1 run" if self._runs == 1 else f"{self._runs:,} runs"
                self._bar = (_NotebookBar if _in_notebook() else _TerminalBar)(label, self._runs)
            if self._bar is not None:
                self._bar.show(self._done)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return hasattr(shell, "kernel")


class _TerminalBar:
    def __init__(self, label: str, total: int) -> None:
        from rich import console, progress

        columns = *progress.Progress.get_default_columns(), progress.TimeElapsedColumn()
        self._bar = progress.Progress(*columns, console=console.Console(stderr=True))
        self._task = self._bar.add_task(label, total=total)
        self._bar.start()

    def show(self, done: float) -> None:
        self._bar.update(self._task, completed=round(done, 3))

    def stop(self, done: float) -> None:
        self._bar.stop()


class _NotebookBar:
    """In plain HTML, since rich's needs ipywidgets there."""

    def __init__(self, label: str, total: int) -> None:
        from IPython.display import display

        self._label, self._total, self._began = label, total, time.monotonic()
        self._shown_at, self._handle = self._began, display(self._as(0), raw=True, display_id=True)

    def _as(self, done: float) -> dict[str, str]:
        share, seconds = done / self._total, time.monotonic() - self._began
        text = f"{share:.0%} of {self._label}, {seconds:.0f} s"
        return {
            "text/html": f'<progress value="{share:.3f}"></progress> {text}',
            "text/plain": text,
        }

    def show(self, done: float) -> None:
        if time.monotonic() - self._shown_at > _REFRESH_SECONDS:
            self.stop(done)

    def stop(self, done: float) -> None:
        self._handle.update(self._as(done), raw=True)
        self._shown_at = time.monotonic()


def runs_done(report: Report, budget: Budget) -> float:
    """How many runs' worth of a tile is finished."""
    share = (report["stop"] != Stop.running).astype(float)
    if budget.max_evals:
        share = np.maximum(share, report["nfev"] / budget.max_evals)
    if budget.max_generations:
        share = np.maximum(share, report["nit"] / budget.max_generations)
    return float(share.sum())
