"""The engine for grids on a CPU, with a cell in each lane of the vector registers.

The cells of a grid share a run's random numbers, so a *block* of them can share its instructions
too. Only programs with exact arithmetic come here. A run therefore has the same bits as in
`CompiledEngine`, and may pass from one engine to the other at any generation.
"""

import math
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.domain import Domain
from evojax_core.core.platform import when
from evojax_core.core.stop import Stop
from evojax_core.core.tree import select
from evojax_core.engines.compiled import CompiledEngine, Orders, compiled_tile
from evojax_core.engines.engine import Tile
from evojax_core.engines.lanes import arranged
from evojax_core.engines.programs import Program
from evojax_core.tracing.rewriting.exact import exactly
from evojax_core.tracing.rewriting.lanes import in_lanes

if TYPE_CHECKING:
    from evojax_core.running.job import Job
    from evojax_core.running.step import Run

# Fewer bytes in the lanes leave too much to scalar code, and more overflow the cache.
_LANE_BYTES = 128
_GAINS = {"float32": 2.4, "float64": 1.6}  # of a full block over its runs in turn, at the least
_BLOCK_BYTES, _TILE_BYTES, _TILE_BLOCKS = 2**20, 2**21, 16
_COMPILING_SECONDS = 0.5


def _width(job: "Job") -> int:
    return _LANE_BYTES // job.dtype.itemsize


def suits_lanes(job: "Job", program: Program, cells: int) -> bool:
    """Whether so many cells go faster side by side, and with the same bits."""
    width = _width(job)
    is_full = cells * _GAINS[job.dtype.name] > width * math.ceil(cells / width)
    is_small = width * program.run_bytes <= _BLOCK_BYTES
    # A history sums over the population, which exact arithmetic does not cover.
    return is_full and is_small and job.recorder is None and program.is_exact


class GridEngine(CompiledEngine):
    """Its carry stays in NumPy, as the runs are dealt into blocks anew for each call."""

    def __init__(self, job: "Job", algorithm: Algorithm) -> None:
        super().__init__(job, algorithm)
        self.width, self._gain = _width(job), _GAINS[job.dtype.name]
        room = _TILE_BYTES // (self.width * self.program.run_bytes)
        self._blocks = int(np.clip(room, 1, _TILE_BLOCKS))
        self.capacity = self._blocks * self.width
        self.pace = self.program.pace_for(job, self.width)
        self._one_by_one = CompiledEngine(job, algorithm)

    def _executable(self, device: Any) -> Any:
        return compiled_tile(self.program, _advance_block, (self._blocks, self.width), device)

    def _report(self, tile: Tile, device: Any, is_halted: bool, until: int = 0) -> Any:
        program, is_fresh = self.program, tile.carry is None
        carry = _rows(program.runs.shapes, len(tile), tile.carry)
        reports = _rows(program.reports.shapes, len(tile), tile.progress)

        def going() -> np.ndarray:
            runs = program.runs.unpack(carry)
            return np.flatnonzero((runs.stop == Stop.running) & (runs.state.generation < until))

        def advance(engine: CompiledEngine, places: np.ndarray, size: int, orders: Orders) -> None:
            for first in range(0, len(places), size):
                rows = places[first : first + size]
                filled = rows[np.minimum(np.arange(size), len(rows) - 1)]
                given = None if orders.is_fresh else [array[filled] for array in carry]
                runs = tile.numbers[filled], tile.keys[filled]
                found = engine.call(device, *runs, orders._replace(count=len(rows)), given)
                for array, new in zip(carry + reports, jax.tree.leaves(found)):
                    array[rows] = np.asarray(new)[: len(rows)]

        # Compiling for the last runs of blocks pays once they have wasted as long as it takes.
        hands_over = program.idle_seconds > _COMPILING_SECONDS or self._one_by_one.is_ready(device)
        orders = Orders(0, until, is_fresh, is_halted, int(hands_over * self.width / self._gain))
        rows = np.arange(len(tile)) if tile.progress is None else going()
        with self.running():
            if len(rows):
                began, before = time.perf_counter(), self._generations(carry)
                blocks = arranged(rows, tile.keys[rows, 1], (1, self.width))[:, 0]
                advance(self, blocks, self._blocks, orders)
                taken = self._generations(carry) - before
                program.idle_seconds += (time.perf_counter() - began) * self._waste(blocks, taken)
            if len(rows := going()):
                engine = self._one_by_one
                engine.prepare(device)
                advance(engine, rows, engine.capacity, orders._replace(is_fresh=False))
        tile.carry, tile.progress = carry, reports
        return self.unpacked(reports, tile)

    def _waste(self, blocks: np.ndarray, generations: np.ndarray) -> float:
        """The share of the blocks' time that their runs would have saved by going in turn."""
        taken = np.where(np.diff(blocks, prepend=-1) == 0, 0, generations[blocks])
        return max(1 - self._gain * taken.mean() / max(taken.max(axis=1).mean(), 1), 0)

    def _generations(self, carry: list[np.ndarray]) -> np.ndarray:
        return self.program.runs.unpack(carry).state.generation.copy()


def _rows(shapes: list[Any], rows: int, old: list[np.ndarray] | None) -> list[np.ndarray]:
    """New arrays, so that Ctrl-C never finds a tile half advanced."""
    if old is None:
        return [np.zeros((rows, *shape.shape), shape.dtype) for shape in shapes]
    return [np.array(array[:rows]) for array in old]


def _advance_block(
    program: Program, inputs: Any, orders: Orders, numbers: Array, keys: Array, carry: Any
) -> Any:
    """One slot of the executable. Within it, the lanes are the last axis of every array."""
    zero, numbers = orders.zero, numbers.T
    whole = program.unflatten(inputs, numbers[:, 0])[0]
    domain = exactly(lambda: Domain.of(whole.space, whole.dtype), zero)()
    # A spare lane repeats the one before it.
    is_own = jnp.append(True, jnp.any(numbers[:, 1:] != numbers[:, :-1], axis=0))

    def for_each_cell(function: Any, runs: Any) -> Any:
        def for_cell(given: Any) -> Any:
            return function(*program.unflatten(inputs, given[0]), given[1])

        return in_lanes(exactly(for_cell, zero), (numbers, runs))

    def is_going(run: "Run") -> Array:
        return (run.stop == Stop.running) & (run.state.generation < orders.until) & is_own

    def step(runs: "Run") -> "Run":
        # Those that have stopped lag behind the rest.
        shared = {"key": key, "generation": runs.state.generation.max(), "domain": domain}

        def guarded(job: "Job", algorithm: Algorithm, run: "Run") -> "Run":
            moved = job.step(algorithm, run.replace(state=run.state.replace(**shared)))
            new = select(run.stop == Stop.running, moved, run)
            return new.replace(state=new.state.replace(key=run.state.key, domain=run.state.domain))

        return for_each_cell(guarded, runs)

    def begun(_: Any) -> "Run":
        return for_each_cell(lambda job, algorithm, _: job.begin(algorithm, keys[0]), None)

    unpacked = jax.vmap(partial(program.runs.unpack, is_for_loop=True), 0, -1)(carry)
    runs = when(orders.is_fresh > 0, begun, unpacked)
    key = runs.state.key[:, 0]
    runs = jax.lax.while_loop(lambda runs: jnp.sum(is_going(runs)) > orders.fewest, step, runs)
    reports = for_each_cell(lambda job, algorithm, run: job.report(algorithm, run), runs)
    return jax.vmap(program.runs.pack, -1)(runs), jax.vmap(program.reports.pack, -1)(reports)
