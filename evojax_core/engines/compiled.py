"""The engine for traced objectives on a CPU: one executable that every driver shares.

It takes a tile's runs one after another, so that each stays in cache, costs nothing once it has
stopped, and has the same bits in any tile.
"""

import contextlib
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.platform import when
from evojax_core.core.state import State
from evojax_core.core.tree import row_at, with_row
from evojax_core.engines import blas, compiler, loops
from evojax_core.engines.engine import Engine, Halt, Report, Tile, numbered, unnumbered
from evojax_core.engines.programs import Program, program_for
from evojax_core.tracing.rewriting.exact import exactly

if TYPE_CHECKING:
    from evojax_core.running.job import Job

_TILE_BYTES, _TILE_RUNS = 2**19, 256


class Orders(NamedTuple):
    """What one call of a tile's executable is to do. They reach it as one array."""

    count: Any  # slots in use
    until: Any  # the generation at which to pause
    is_fresh: Any  # whether the runs have yet to begin
    is_halted: Any  # whether they will not go on, so that their answers are measured now
    fewest: Any = 0  # a block of runs also pauses when no more than this many are going
    zero: Any = 0  # for `exactly`


class TracedEngine(Engine):
    """What this engine shares with the accelerator's: a carry of packed runs, one in each row."""

    def __init__(self, job: "Job", algorithm: Algorithm) -> None:
        self.program = program_for(job, algorithm)
        self.report_shapes = self.program.report_shapes
        self._inputs = jax.tree.leaves(job)
        self._placed: dict[Any, Any] = {}

    def tile_shapes(self) -> Any:
        return self.program.tile_shapes((self.capacity,))

    def prepare(self, device: Any) -> None:
        if device not in self._placed:
            with self.program.scope():
                # A call copies small host arrays faster than `device_put` does.
                self._placed[device] = [
                    jax.device_put(leaf, device)
                    if isinstance(leaf, jax.Array) or np.size(leaf) > 4096
                    else leaf
                    for leaf in self._inputs
                ]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self.program.scope(), blas.single_threaded():
            try:
                yield
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                # Ctrl-C may strike within a callback, of whose exception XLA keeps only the text.
                if re.search(r"^KeyboardInterrupt\b", str(error), re.MULTILINE):
                    raise KeyboardInterrupt from None
                raise

    def _slots(self, runs: int) -> np.ndarray:
        return np.minimum(np.arange(self.capacity), runs - 1)

    def filled(self, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        """The tile's numbers and keys, with its last run repeated up to the capacity."""
        slots = self._slots(len(tile))
        return tile.numbers[slots].astype(self.program.numbers.dtype), tile.keys[slots]

    def unpacked(self, report: list[Any], tile: Tile) -> Report:
        return self.program.reports.unpack([np.asarray(values)[: len(tile)] for values in report])

    def keep(self, tile: Tile, carry: Any) -> None:
        """Give the tile its new carry. An old one that exists stays until the new is sound."""
        tile.carry = carry if self.program.consumes_carry else jax.block_until_ready(carry)

    def _report(self, tile: Tile, device: Any, is_halted: bool) -> Report:
        raise NotImplementedError

    def report(self, tile: Tile, device: Any) -> Report:
        return self._report(tile, device, is_halted=False)

    def conclude(self, tile: Tile, device: Any) -> Report | None:
        return self._report(tile, device, is_halted=True) if _has_carry(tile) else None

    def state(self, tile: Tile) -> State | None:
        if not _has_carry(tile):
            return None
        return self.program.runs.unpack([np.array(np.asarray(a)[0]) for a in tile.carry]).state

    def checkpoint(self, tile: Tile) -> dict[str, np.ndarray] | None:
        if not _has_carry(tile):
            return None
        return numbered([np.asarray(array)[: len(tile)] for array in tile.carry])

    def restored(self, arrays: dict[str, np.ndarray], runs: int) -> Any:
        carry = runs <= self.capacity and unnumbered(arrays, self.program.runs.shapes, (runs,))
        return [array[self._slots(runs)] for array in carry] if carry else None


def _has_carry(tile: Tile) -> bool:
    """A call may consume the old carry, and Ctrl-C may come before the new one is stored."""
    if tile.carry is None:
        return False
    return not any(isinstance(array, jax.Array) and array.is_deleted() for array in tile.carry)


class CompiledEngine(TracedEngine):
    def __init__(self, job: "Job", algorithm: Algorithm) -> None:
        super().__init__(job, algorithm)
        # Never a function of the number of runs: one executable serves every sweep and `minimize`.
        self.capacity = int(np.clip(_TILE_BYTES // self.program.run_bytes, 1, _TILE_RUNS))
        self.pace = self.program.pace_for(job)

    def _executable(self, device: Any) -> Any:
        return compiled_tile(self.program, _advance_run, (self.capacity,), device)

    def is_ready(self, device: Any) -> bool:
        return self.program.has_compiled((self.capacity,), device)

    def prepare(self, device: Any) -> None:
        super().prepare(device)
        self._executable(device)

    def advance(self, tile: Tile, until: int, device: Any, halt: Halt) -> Report:
        report = self._report(tile, device, False, until)
        tile.generation = until
        return report

    def _report(self, tile: Tile, device: Any, is_halted: bool, until: int = 0) -> Report:
        orders = Orders(len(tile), until, tile.carry is None, is_halted)
        with self.running():
            carry, report = self.call(device, *self.filled(tile), orders, tile.carry)
            self.keep(tile, carry)
            return self.unpacked(report, tile)

    def call(self, device: Any, numbers: Any, keys: Any, orders: Orders, carry: Any) -> Any:
        """The new carry and the packed reports. Fresh runs need no `carry`."""
        program = self.program
        return self._executable(device)(
            self._placed[device],
            numbers.astype(program.numbers.dtype, copy=False),
            keys,
            np.minimum(orders, 2**31 - 1).astype("i8" if program.x64 else "i4"),
            carry or _zeros(program.runs.shapes, keys.shape[:-1], np),
        )


def compiled_tile(program: Program, advance: Any, shape: tuple[int, ...], device: Any) -> Any:
    """The executable that takes a tile of this `shape` through `advance`, slot by slot."""

    def build() -> Any:
        numbers, keys, carry = program.tile_shapes(shape)
        size = len(Orders._fields)
        orders = jax.ShapeDtypeStruct((size,), np.int64 if program.x64 else np.int32)
        function = partial(_advance_tile, program, advance)
        jitted = jax.jit(function, donate_argnums=[4] * program.consumes_carry)
        lowered = jitted.lower(program.inputs, numbers, keys, orders, carry)
        return compiler.compile_for(device, lowered, program.step_bytes, program.is_on_tape)

    return program.compiled(shape, device, build)


def _advance_run(
    program: Program, inputs: Any, orders: Orders, numbers: Array, key: Array, carry: Any
) -> Any:
    job, algorithm = program.unflatten(inputs, numbers)

    def arithmetic(function: Any) -> Any:
        return exactly(function, orders.zero) if program.is_exact else function

    begin = arithmetic(lambda _: job.begin(algorithm, key))
    run = when(orders.is_fresh > 0, begin, program.runs.unpack(carry, is_for_loop=True))
    run = loops.advance_until(job, algorithm, run, orders.until, orders.is_halted > 0, arithmetic)
    report = arithmetic(partial(job.report, algorithm))(run)
    return program.runs.pack(run), program.reports.pack(report)


def _advance_tile(
    program: Program,
    advance: Any,
    inputs: Any,
    numbers: Array,
    keys: Array,
    given: Array,
    carry: Any,
) -> Any:
    orders = Orders(*given)

    def advance_slot(slot: Array, slots: Any) -> Any:
        given = jax.tree.map(lambda array: row_at(array, slot), (numbers, keys, slots[0]))
        results = advance(program, inputs, orders, *given)
        return jax.tree.map(lambda array, row: with_row(array, slot, row), slots, results)

    reports = _zeros(program.reports.shapes, keys.shape[:-1], jnp)
    return lax.fori_loop(0, orders.count, advance_slot, (carry, reports))


def _zeros(shapes: Any, rows: tuple[int, ...], xp: Any) -> Any:
    return jax.tree.map(lambda leaf: xp.zeros((*rows, *leaf.shape), leaf.dtype), shapes)
