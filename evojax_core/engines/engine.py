"""Tiles of runs, advanced in slices of time so that they can be watched, saved and stopped."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from evojax_core.core.state import State
from evojax_core.core.stop import Stop

Report = dict[str, np.ndarray]  # by variable, with a row for each run
_SLICE_SECONDS = 0.25


@dataclasses.dataclass
class Halt:
    """A request from outside the loop to end early."""

    reason: Stop | None = None
    deadline: float = math.inf

    def requested(self) -> bool:
        if self.reason is None and time.monotonic() >= self.deadline:
            self.reason = Stop.max_time
        return self.reason is not None


@dataclasses.dataclass
class Tile:
    """Runs that advance together."""

    numbers: np.ndarray  # (runs, leaves): each run's algorithm, and then any swept `args`
    keys: np.ndarray  # (runs, 2): seed and run, the words of `run_key`
    carry: Any = None  # their states, in the engine's own form; None before they begin
    generation: int = 0  # that those still running have reached
    progress: Any = None  # what an engine has last read of them

    def __len__(self) -> int:
        return len(self.keys)


@dataclasses.dataclass
class Pace:
    """How many generations take about one slice: summed over the runs, if they go in turn."""

    generations: float = 1

    def learn(self, generations: int, seconds: float) -> None:
        fitting = generations * min(_SLICE_SECONDS / max(seconds, 1e-9), 1024)
        # A short slice is mostly overhead, and says nothing against a faster pace.
        slow = seconds > 2 * _SLICE_SECONDS
        self.generations = fitting if slow else max(fitting, self.generations)


class Engine:
    """Runs tiles of one job and one kind of algorithm."""

    capacity: int  # runs in a tile, at most
    wide = False  # whether they run side by side, so that a full tile is the fastest
    width = 1  # runs with the same random numbers that it takes best together
    program: Any  # which engines with the same structure of job and algorithm share
    pace: Pace
    report_shapes: dict[str, Any]  # of one run

    def prepare(self, device: Any) -> None:
        """Compile, if that is still to do."""

    def advance(self, tile: Tile, until: int, device: Any, halt: Halt) -> Report:
        """Move the tile's runs on to generation `until`, or to their stop.

        While any of several runs is going, the report may hold only `stop`, `nit` and `nfev`.
        After a halt or an exception the tile still holds the seed's runs, and can go on.
        """
        raise NotImplementedError

    def report(self, tile: Tile, device: Any) -> Report:
        """Every variable of the runs as they stand. Only a tile of several runs is asked."""
        raise NotImplementedError

    def conclude(self, tile: Tile, device: Any) -> Report | None:
        """The best so far of runs that will not go on, or None if there is none to be had."""
        raise NotImplementedError

    def state(self, tile: Tile) -> State | None:
        """Of the tile's first run, in NumPy arrays, unless Ctrl-C has taken it."""
        raise NotImplementedError

    def checkpoint(self, tile: Tile) -> dict[str, np.ndarray] | None:
        """The tile's carry as plain arrays, or None if it has none."""
        raise NotImplementedError

    def restored(self, arrays: dict[str, np.ndarray], runs: int) -> Any:
        """The carry in a checkpoint, or None if it has another layout than this engine's."""
        raise NotImplementedError

    def drive(
        self, tile: Tile, device: Any, halt: Halt, watch: Callable[[Report], None], stride: int = 0
    ) -> None:
        """Advance until every run has stopped, calling `watch` after each slice or `stride`.

        This is no generator, as one would swallow an objective's `StopIteration`.
        """
        self.prepare(device)
        running = np.ones(len(tile), bool)
        while running.any():
            began, before = time.perf_counter(), tile.generation
            left = halt.deadline - time.monotonic()
            # Side by side, a generation takes about as long however many runs are going.
            share = min(max(left, 0) / _SLICE_SECONDS, 1) / (1 if self.wide else running.sum())
            length = stride or int(min(max(self.pace.generations * share, 1), 2**24))
            report = self.advance(tile, before + length, device, halt)
            done = (report["nit"][running] + 1 - before).clip(0)
            self.pace.learn(
                int(done.max() if self.wide else done.sum()), time.perf_counter() - began
            )
            running = report["stop"] == Stop.running
            watch(report)
            if halt.requested():
                return


def numbered(arrays: list[Any]) -> dict[str, np.ndarray]:
    return {f"carry_{i}": np.array(array) for i, array in enumerate(arrays)}


def unnumbered(arrays: dict[str, Any], shapes: list[Any], rows: tuple[int, ...] = ()) -> Any:
    """The list that `numbered` was given, if it has these shapes after `rows`, or else None."""
    found = [arrays[f"carry_{i}"] for i in range(sum(name.startswith("carry") for name in arrays))]
    fits = [(a.shape, a.dtype) for a in found] == [(rows + s.shape, s.dtype) for s in shapes]
    return found if fits else None
