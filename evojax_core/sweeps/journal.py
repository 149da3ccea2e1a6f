"""A sweep's work in its folder: finished tiles, and checkpoints of the tiles in progress."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evojax_core.core.problem import ARGS
from evojax_core.core.stop import Stop
from evojax_core.engines.engine import Report, Tile
from evojax_core.running.results import tabled
from evojax_core.storage import manifest
from evojax_core.storage.files import write_arrays
from evojax_core.sweeps import migration
from evojax_core.sweeps.experiment import Experiment, Group, Task
from evojax_core.sweeps.folder import (
    ENDED,
    Call,
    Stored,
    own_files,
    read_calls,
    read_stored,
    write_call,
)
from evojax_core.sweeps.witnesses import Witnesses
from evojax_core.tracing.identity import digest

CHECKPOINT_SECONDS = 10.0


class Journal:
    def __init__(self, folder: Path, experiment: Experiment) -> None:
        """Check that `folder` suits `experiment`, and enter its finished runs. Write nothing."""
        self.folder, self._experiment, self._call = folder, experiment, experiment.call()
        self._identity, stored = experiment.identity(), manifest.read_manifest(folder)
        self._is_migrating = stored is not None and stored["format_version"] == 1
        calls = [*read_calls(folder), self._call]
        if stored is not None and self._is_migrating:
            self._call.variants.extend(migration.adopted_variants(folder, stored, experiment))
        elif stored is not None:
            manifest.refuse_if_different(folder, stored, self._identity)
            _refuse_if_relabelled(folder, calls)
        requests = {folder: experiment.request} | {
            folder / "cases" / case.identity: case.request
            for case in experiment.cases
            if case.request is not experiment.request
        }
        self._witnesses = [Witnesses(*pair) for pair in requests.items()]

        self._steps = {variant.name: variant.step for call in calls for variant in call.variants}
        self._cells: dict[tuple[str, bytes], list[tuple[Group, int]]] = {}
        for group in experiment.groups:
            for cell, numbers in zip(group.cells, group.numbers):
                self._cells.setdefault((group.step, numbers.tobytes()), []).append((group, cell))
        self.tiles = set(own_files(folder, "tile"))
        self.has_other_runs = False  # that this call does not ask for
        for path in self.tiles:
            tile = read_stored(path, "tile")
            is_wanted = np.zeros(len(tile.keys), bool)
            for _, slots, rows in self._locate(tile):
                experiment.enter(rows, {name: a[slots] for name, a in tile.arrays.items()})
                is_wanted[slots] = True
            self.has_other_runs |= not is_wanted.all()
        self.is_closed = self._is_migrating and migration.must_stay_as_it_is(folder, experiment)

    def claim(self) -> None:
        if not self.is_closed:
            if not self._is_migrating:
                manifest.claim(self.folder, self._identity)
            write_call(self.folder, self._call)
            if self._is_migrating:  # only now, as the call's file says what was adopted
                manifest.claim(self.folder, self._identity, replace=True)
            for kind in ("tiles", "checkpoints"):
                (self.folder / kind).mkdir(exist_ok=True)

    def _locate(self, tile: Stored) -> Iterator[tuple[Group, np.ndarray, np.ndarray]]:
        """The stored runs that this sweep wants: their places in the tile and in the table."""
        runs, step = tile.keys[:, 1].astype(np.int64), self._steps.get(tile.variant, "")
        for numbers, slots in tile.cells():
            slots = slots[runs[slots] < self._experiment.runs]
            for group, cell in self._cells.get((step, numbers.tobytes()), []):
                yield group, slots, cell * self._experiment.runs + runs[slots]

    def resumable(self) -> Iterator[Task]:
        """Checkpointed tiles that lie wholly within this sweep, and are not finished."""
        for path in own_files(self.folder, "checkpoint"):
            with contextlib.suppress(FileNotFoundError):  # another writer has just finished it
                stored = read_stored(path, "checkpoint")
                rows = np.full(len(stored.keys), -1)
                for group, slots, found in self._locate(stored):  # noqa: B007
                    rows[slots] = found
                if rows.min() < 0:
                    continue
                if self._experiment.finished[rows].all():
                    path.unlink()
                elif carry := group.engine.restored(stored.arrays, len(rows)):
                    tile = Tile(stored.numbers, stored.keys, carry, stored.generation)
                    yield Task(group, rows, tile)

    def _path(self, kind: str, task: Task) -> Path:
        name = digest(task.group.step, task.tile.numbers, task.tile.keys)
        return self.folder / f"{kind}s" / f"{name}.npz"

    def _write(self, kind: str, task: Task, arrays: Report) -> None:
        for witnesses in self._witnesses:
            witnesses.save()
        tile = task.tile
        header = {"variant": task.group.step, "generation": tile.generation}
        arrays = arrays | {"numbers": tile.numbers, "keys": tile.keys}
        write_arrays(self._path(kind, task), kind, header, arrays)

    def checkpoint(self, task: Task, device: Any, is_last: bool) -> None:
        """Save the tile's states, and the results of any runs in it that have stopped."""
        engine = task.group.engine
        if (arrays := engine.checkpoint(task.tile)) is None:
            return
        # Side by side, a report measures the answers, which is too dear to do again and again.
        is_dear = engine.wide and task.group.job.is_measured(task.group.adapted) and not is_last
        try:
            if len(task.tile) > 1 and not is_dear:  # such a tile may hold the whole sweep
                report = tabled(engine.report(task.tile, device))
                slots = np.flatnonzero(report["stop"] != Stop.running)
                ended = {name: values[slots] for name, values in report.items()} | {"slots": slots}
                arrays |= {ENDED + name: values for name, values in ended.items() if len(slots)}
        finally:
            self._write("checkpoint", task, arrays)

    def finish(self, task: Task, report: Report) -> None:
        self._write("tile", task, report)
        self.tiles.add(self._path("tile", task))
        self._path("checkpoint", task).unlink(missing_ok=True)


def _refuse_if_relabelled(folder: Path, calls: list[Call]) -> None:
    """A value on the grid, such as an operator, may keep its name through an edit."""
    steps: dict[str, str] = {}
    for variant in (variant for call in calls for variant in call.variants):
        cell = ", ".join(f"{name}={label}" for name, label in sorted(variant.labels.items()))
        if steps.setdefault(cell, variant.step) != variant.step:
            what = "args or the algorithm's code" if ARGS in cell else "the algorithm's code"
            raise manifest.different_experiment(
                folder, f"{what} was other than it is now for {cell or 'the grid'}"
            )
