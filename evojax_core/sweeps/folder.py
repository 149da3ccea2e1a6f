"""The files of a sweep's folder, which docs/large-sweeps.md describes.

A file is named after what it holds and is replaced atomically. Runs are deterministic, so two
writers can only ever replace a file with an equally good one.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evojax_core.engines.engine import Report
from evojax_core.storage.files import StorageError, read_arrays, read_json, write_json
from evojax_core.tracing.identity import digest

ENDED = "ended_"  # in a checkpoint, before the name of each result of the runs that have stopped
_OWN_NAME = "[0-9a-f]" * 32  # so that a user's own files beside these are never read


@dataclasses.dataclass(frozen=True)
class Variant:
    """Cells that share a program, and how a stored run tells which of them it belongs to."""

    name: str  # as the header of a tile has it
    step: str  # the identity of the algorithm's step; the same as `name` except in a migration
    labels: dict[str, Any]  # of the grid's settings that all these cells share
    columns: dict[str, int]  # where each of the grid's other settings stands among a run's numbers
    numbers: list[float]  # of the first cell

    def cell_of(self, numbers: np.ndarray) -> dict[str, Any] | None:
        """The grid's labels for a run with these numbers, or None if it is not of this variant."""
        if not set(np.flatnonzero(numbers != self.numbers)) <= set(self.columns.values()):
            return None
        return self.labels | {name: numbers[i].item() for name, i in self.columns.items()}


@dataclasses.dataclass(frozen=True)
class Call:
    """What one call asked of the folder: enough to label its runs without the user's code."""

    settings: dict[str, tuple[str, list[Any]]]  # a dimension and labels, as in a `Design`
    runs: int
    variants: list[Variant]
    coordinates: list[Any] | int  # their names, or how many there are
    attrs: dict[str, Any]  # of the dataset


class Stored(NamedTuple):
    """The contents of a tile's file."""

    variant: str
    numbers: np.ndarray
    keys: np.ndarray
    arrays: Report
    generation: int

    def cells(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of each cell that has runs here, and where those runs are."""
        distinct, which = np.unique(self.numbers, axis=0, return_inverse=True)
        for index, numbers in enumerate(distinct):
            yield numbers, np.flatnonzero(which.ravel() == index)


def own_files(folder: Path, kind: str) -> list[Path]:
    """The files of a "tile", a "checkpoint" or a "call"."""
    return sorted((folder / f"{kind}s").glob(_OWN_NAME + (".json" if kind == "call" else ".npz")))


def read_stored(path: Path, kind: str) -> Stored:
    header, arrays = read_arrays(path, kind, "Delete it, and its runs will be computed again.")
    numbers, keys = arrays.pop("numbers"), arrays.pop("keys")
    return Stored(header["variant"], numbers, keys, arrays, header["generation"])


def finished_runs(folder: Path) -> list[Stored]:
    """The finished tiles, after the runs that have stopped in the tiles still in progress."""
    found = []
    for path in own_files(folder, "checkpoint"):
        # Another writer may just have finished it, and a damaged one must not hide the tiles.
        with contextlib.suppress(FileNotFoundError, StorageError):
            stored = read_stored(path, "checkpoint")
            arrays = stored.arrays.items()
            ended = {name.removeprefix(ENDED): a for name, a in arrays if name.startswith(ENDED)}
            if ended:
                slots = ended.pop("slots")
                numbers, keys = stored.numbers[slots], stored.keys[slots]
                found.append(stored._replace(numbers=numbers, keys=keys, arrays=ended))
    return found + [read_stored(path, "tile") for path in own_files(folder, "tile")]


def read_calls(folder: Path) -> list[Call]:
    """From the earliest to the latest."""
    records = (read_json(path) for path in own_files(folder, "call"))
    calls = [record["call"] for record in sorted(records, key=lambda record: record["time"])]
    return [Call(**call | {"variants": [Variant(**v) for v in call["variants"]]}) for call in calls]


def write_call(folder: Path, call: Call) -> None:
    plain = vars(call) | {"variants": list(map(vars, call.variants))}
    (folder / "calls").mkdir(exist_ok=True)
    path = folder / "calls" / f"{digest(repr(plain))}.json"
    write_json(path, {"time": time.time(), "call": plain})
