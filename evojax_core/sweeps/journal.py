"""A sweep's folder: finished tiles, and checkpoints of the tiles in progress.

A file is named after the runs that it holds and is replaced atomically. Runs are deterministic, so
two writers can only ever replace a file with an equally good one.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evojax_core.core.settings import describe
from evojax_core.engines.engine import Report, Tile
from evojax_core.running import results
from evojax_core.storage.files import read_arrays, write_arrays
from evojax_core.storage.manifest import claim
from evojax_core.sweeps.experiment import Experiment, Group, Task
from evojax_core.sweeps.fingerprint import fingerprints
from evojax_core.tracing.traces import digest

CHECKPOINT_SECONDS = 10.0
_ADVICE = "Delete it, and its runs will be computed again."


def identity(experiment: Experiment) -> dict[str, Any]:
    """All that a run depends on, but for the values of the grid and the number of runs."""
    described = experiment.described()
    problem, algorithm = described.pop("problem"), described.pop("algorithm")
    for path in experiment.design.settings:
        *parents, name = path.split(".")
        holder = algorithm
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.pop(name, None)
    return {
        **fingerprints(experiment.request),
        **{key: problem[key] for key in ("space", "maximize", "noisy")},
        **{key: described[key] for key in ("budget", "x0", "history", "dtype", "seed")},
        "algorithm": algorithm,
        "grid": sorted(experiment.design.settings),
        "jax": jax.__version__,
        "device": results.device_name(),
    }


def _variant(group: Group) -> str:
    return digest(json.dumps(describe(jax.tree.map(lambda _: 0, group.algorithm))))


class Journal:
    def __init__(self, folder: Path, experiment: Experiment) -> None:
        """Claim `folder`, and enter its finished runs in the experiment's table."""
        claim(folder, identity(experiment))
        self._experiment = experiment
        self._tiles, self._checkpoints = folder / "tiles", folder / "checkpoints"
        self._variants = {id(group): _variant(group) for group in experiment.groups}
        self._cells: dict[tuple[str, bytes], list[tuple[Group, int]]] = {}
        for group in experiment.groups:
            for cell, numbers in zip(group.cells, group.numbers):
                key = self._variants[id(group)], numbers.tobytes()
                self._cells.setdefault(key, []).append((group, cell))
        for path in self._tiles.glob("*.npz"):
            header, arrays = read_arrays(path, "tile", _ADVICE)
            tile = Tile(arrays.pop("numbers"), arrays.pop("keys"))
            for _, slots, rows in self._locate(header["variant"], tile):
                experiment.enter(rows, {name: values[slots] for name, values in arrays.items()})
        for subfolder in (self._tiles, self._checkpoints):
            subfolder.mkdir(exist_ok=True)

    def _locate(self, variant: str, tile: Tile) -> Iterator[tuple[Group, np.ndarray, np.ndarray]]:
        """The stored runs that this sweep wants: their places in the tile and in the table."""
        runs = tile.keys[:, 1].astype(np.int64)
        distinct, which = np.unique(tile.numbers, axis=0, return_inverse=True)
        for index, numbers in enumerate(distinct):
            slots = np.flatnonzero((which.ravel() == index) & (runs < self._experiment.runs))
            for group, cell in self._cells.get((variant, numbers.tobytes()), []):
                yield group, slots, cell * self._experiment.runs + runs[slots]

    def resumable(self) -> Iterator[Task]:
        """Checkpointed tiles that lie wholly within this sweep, and are not finished."""
        for path in sorted(self._checkpoints.glob("*.npz")):
            with contextlib.suppress(FileNotFoundError):  # another writer has just finished it
                header, arrays = read_arrays(path, "checkpoint", _ADVICE)
                tile = Tile(arrays.pop("numbers"), arrays.pop("keys"), None, header["generation"])
                tile.carry = [arrays[f"carry_{i}"] for i in range(len(arrays))]
                rows = np.full(len(tile), -1)
                for group, slots, found in self._locate(header["variant"], tile):  # noqa: B007
                    rows[slots] = found
                if rows.min() >= 0 and self._experiment.finished[rows].all():
                    path.unlink()
                elif rows.min() >= 0 and group.engine.can_resume(tile):
                    yield Task(group, rows, tile)

    def _name(self, task: Task) -> str:
        return f"{digest(self._variants[id(task.group)], task.tile.numbers, task.tile.keys)}.npz"

    def _write(self, folder: Path, kind: str, task: Task, arrays: Report) -> None:
        tile = task.tile
        header = {"variant": self._variants[id(task.group)], "generation": tile.generation}
        arrays = arrays | {"numbers": tile.numbers, "keys": tile.keys}
        write_arrays(folder / self._name(task), kind, header, arrays)

    def checkpoint(self, task: Task) -> None:
        carry = task.group.engine.checkpoint(task.tile)
        arrays = {f"carry_{i}": array for i, array in enumerate(carry)}
        self._write(self._checkpoints, "checkpoint", task, arrays)

    def finish(self, task: Task, report: Report) -> None:
        self._write(self._tiles, "tile", task, report)
        (self._checkpoints / self._name(task)).unlink(missing_ok=True)
