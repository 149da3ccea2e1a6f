"""Evaluations of a `host` function: in a file that grows by a line for each, and as a table."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evojax_core.storage.files import StorageError
from evojax_core.storage.manifest import EVALUATIONS, read_manifest

if TYPE_CHECKING:
    import pandas as pd

# The system has each line at once, which is enough for a kill. Only a power cut needs a flush.
_FLUSH_SECONDS = 1.0
Key = int | str  # an evaluation's place in the search, or the name of a sample of a noisy answer


class Stage(NamedTuple):
    """A budget, which holds from the round that reaches so many evaluations."""

    after: int
    max_evals: int | None


class Columns(NamedTuple):
    """How flat rows in the user's units become a table."""

    names: list[str]
    kinds: str  # for each, "f" for a real number, "i" for an integer and "b" for a bit
    options: dict[str, list[Any]]  # for a choice, pairs of an option's number and the option
    constrained: bool
    objectives: list[str] | None = None  # if there are several: their names, if they have any

    def table(self, x: np.ndarray, scores: np.ndarray, aux: list[Any]) -> "pd.DataFrame":
        import pandas as pd

        columns: dict[str, Any] = {}
        scalars, funs = pd.DataFrame(aux), self.objectives or ["fun"]
        if self.objectives == []:
            funs = [f"fun.{i}" for i in range(scores.shape[1] - 1)]
        for name, kind, values in zip(self.names, self.kinds, x.T):
            if name in self.options:
                numbers, options = zip(*self.options[name])
                places = np.searchsorted(numbers, values)
                values = pd.Series([options[place] for place in places], dtype=object)
                if len(set(map(type, options))) == 1:  # else pandas would turn None or 1 to floats
                    values = values.infer_objects()
            elif kind != "f":
                values = values.astype(bool if kind == "b" else np.int64)
            columns[f"x.{name}" if name in (*funs, "violation", *scalars) else name] = values
        columns |= dict(zip([*funs, *["violation"] * self.constrained], scores.T))
        return pd.DataFrame(columns | dict(scalars.items())).rename_axis("evaluation")


class EvaluationLog:
    """The lines of a folder's file. One that a kill has torn is left out, and evaluated again."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / EVALUATIONS
        self.entries: dict[Key, dict[str, Any]] = {}
        self.stages: list[Stage] = []
        # It is called before each line, with the number written so far, and gives any that precede.
        self.prepare: Callable[[Key, int], list[dict[str, Any]]] = lambda key, written: []
        self._written: set[Key] = set()
        self._lock, self._flushed_at, self._is_torn = threading.Lock(), 0.0, False
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                self._is_torn = not line.endswith(b"\n")
                with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):
                    self._read(json.loads(line))

    def _read(self, entry: Any) -> None:
        if not isinstance(entry, dict) or not entry.keys() & {"after", "key"}:
            raise StorageError(f"{self.path} is damaged: it has the line {entry!r}.")
        if "after" in entry:
            self.stages.append(Stage(entry["after"], entry["max_evals"]))
        else:
            self.entries.setdefault(entry["key"], entry)

    @property
    def reached(self) -> int:
        """One past the furthest place in the search that has been evaluated."""
        return max((key + 1 for key in self.entries if isinstance(key, int)), default=0)

    def append(self, key: Key, entry: dict[str, Any]) -> None:
        """Write an evaluation, unless that is done. Any thread may call this."""
        with self._lock:
            if key in self._written:
                return
            lines = [*self.prepare(key, len(self._written)), {"key": key, **entry}]
            text = "\n" * self._is_torn + "".join(json.dumps(line) + "\n" for line in lines)
            self._is_torn = True  # until the write is known to be whole
            with self.path.open("ab") as file:
                file.write(text.encode())
                file.flush()
                if time.monotonic() > self._flushed_at + _FLUSH_SECONDS:
                    os.fsync(file.fileno())
                    self._flushed_at = time.monotonic()
            self._is_torn = False
            self._written.add(key)


def load_evaluations(path: str | os.PathLike[str]) -> "pd.DataFrame":
    """The evaluations that `minimize` or `pareto` has stored so far, as in `fit.evaluations`.

    Args:
        path: The folder. Its run may be finished, interrupted or still going.

    Returns:
        A row for each evaluation. An option other than a number, a string or None is its `repr`.
    """
    stored = read_manifest(Path(path))
    if stored is None or "columns" not in stored:
        raise FileNotFoundError(f"Neither minimize nor pareto has stored evaluations in {path}.")
    columns, entries = Columns(**stored["columns"]), EvaluationLog(Path(path)).entries
    in_order = sorted(entries, key=lambda key: key if isinstance(key, int) else np.inf)
    x = np.array([entries[key]["x"] for key in in_order], float).reshape(-1, len(columns.names))
    # A lone NaN from before the number of objectives was known stands for all of them.
    funs = [entries[key]["fun"] for key in in_order]
    scores = np.zeros((len(funs), 1 + max([len(columns.objectives or ()), 1, *map(np.size, funs)])))
    for row, key in zip(scores, in_order):
        row[:-1], row[-1] = entries[key]["fun"], entries[key]["violation"]
    aux = [entries[key].get("aux", {}) for key in in_order]
    return columns.table(x, scores, aux)
