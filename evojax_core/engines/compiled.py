"""The engine for traced objectives: one executable that every driver shares.

On a CPU it takes a tile's runs one after another, so that each stays in cache, costs nothing once
it has stopped, and has the same bits in any tile. On an accelerator it takes them side by side.
"""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.tree import when
from evojax_core.engines import blas, compiler, devices
from evojax_core.engines.engine import Engine, Halt, Report, Tile, numbered, unnumbered
from evojax_core.engines.programs import Program, program_for

if TYPE_CHECKING:
    from evojax_core.running.step import Job

_CPU_TILE_BYTES, _CPU_TILE_RUNS = 2**19, 256
_WIDE_TILE_RUNS, _WIDE_BLOCK = 2**14, 8
_WORKING_COPIES = 8  # of a run's state, as an allowance for a step's temporaries


def tile_function(program: Program, capacity: int, wide: bool) -> jax.stages.Wrapped:
    def advance_tile(inputs: Any, numbers: Array, keys: Array, orders: Array, carry: Any) -> Any:
        count, until, fresh, is_halted = orders

        def advance_run(numbers: Array, key: Array, carry: Any) -> Any:
            job, algorithm = program.unflatten(inputs, numbers)
            run = program.runs.unpack(carry)
            run = when(fresh > 0, lambda _: job.begin(algorithm, key), run)
            run = job.advance(algorithm, run, until, _WIDE_BLOCK if wide else 1)
            run = job.measure(algorithm, run, is_halted > 0)
            return program.runs.pack(run), program.reports.pack(job.report(algorithm, run))

        if wide:
            return jax.vmap(advance_run)(numbers, keys, carry)

        def advance_slot(slot: Array, slots: Any) -> Any:
            def read(array: Array) -> Array:
                return lax.dynamic_index_in_dim(array, slot, 0, False, allow_negative_indices=False)

            def write(array: Array, row: Array) -> Array:
                return lax.dynamic_update_index_in_dim(
                    array, row, slot, 0, allow_negative_indices=False
                )

            results = advance_run(*jax.tree.map(read, (numbers, keys, slots[0])))
            return jax.tree.map(write, slots, results)

        return lax.fori_loop(
            0, count, advance_slot, (carry, _zeros(program.reports.shapes, capacity, jnp))
        )

    return jax.jit(advance_tile, donate_argnames="carry")


def tile_shapes(program: Program, capacity: int) -> tuple[Any, ...]:
    """The arguments of `tile_function`."""
    keys = jax.ShapeDtypeStruct((2,), np.uint32)
    numbers, keys, carry = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((capacity, *leaf.shape), leaf.dtype),
        (program.numbers, keys, program.runs.shapes),
    )
    orders = jax.ShapeDtypeStruct((4,), np.int64 if program.x64 else np.int32)
    return program.inputs, numbers, keys, orders, carry


def _zeros(shapes: Any, capacity: int, xp: Any) -> Any:
    return jax.tree.map(lambda leaf: xp.zeros((capacity, *leaf.shape), leaf.dtype), shapes)


class CompiledEngine(Engine):
    def __init__(self, job: "Job", algorithm: Algorithm, runs: int) -> None:
        self.program = program_for(job, algorithm)
        self.pace, self.report_shapes = self.program.pace_for(job), self.program.report_shapes
        self._inputs = jax.tree.leaves(job)
        self._placed: dict[Any, Any] = {}

        available = devices.local_devices()
        self.wide = side_by_side(available[0])
        if self.wide:
            room = devices.device_memory(available[0]) / (2 * _WORKING_COPIES)
            most = int(np.clip(room // self.program.step_bytes, 1, _WIDE_TILE_RUNS))
            tiles = len(available) * math.ceil(runs / (most * len(available)))
            self.capacity = math.ceil(runs / tiles)
        else:
            # Never a function of `runs`: one executable serves every sweep and `minimize`.
            self.capacity = int(
                np.clip(_CPU_TILE_BYTES // self.program.run_bytes, 1, _CPU_TILE_RUNS)
            )

    def _executable(self, device: Any) -> Any:
        program, capacity = self.program, self.capacity

        def build() -> Any:
            function = tile_function(program, capacity, self.wide)
            lowered = function.lower(*tile_shapes(program, capacity))
            return compiler.compile_for(device, lowered, program.step_bytes)

        return program.compiled((capacity, self.wide), device, build)

    def prepare(self, device: Any) -> None:
        self._executable(device)
        if device not in self._placed:
            with jax.enable_x64(self.program.x64):
                # A call copies small host arrays faster than `device_put` does.
                self._placed[device] = [
                    jax.device_put(leaf, device)
                    if isinstance(leaf, jax.Array) or np.size(leaf) > 4096
                    else leaf
                    for leaf in self._inputs
                ]

    def advance(self, tile: Tile, until: int, device: Any, halt: Halt) -> Report:
        return self._call(tile, until, device, is_halted=False)

    def conclude(self, tile: Tile, device: Any) -> Report | None:
        return self._call(tile, 0, device, is_halted=True) if _has_carry(tile) else None

    def _call(self, tile: Tile, until: int, device: Any, is_halted: bool) -> Report:
        program, fresh = self.program, tile.carry is None
        slots = np.minimum(np.arange(self.capacity), len(tile) - 1)
        orders = np.array(
            [len(tile), min(until, 2**31 - 1), fresh, is_halted], "i8" if program.x64 else "i4"
        )
        carry = _zeros(program.runs.shapes, self.capacity, np) if fresh else tile.carry
        if not fresh and isinstance(carry[0], np.ndarray):  # read from a checkpoint
            carry = [array[slots] for array in carry]
        numbers = tile.numbers[slots].astype(program.numbers.dtype)
        with jax.enable_x64(program.x64), blas.single_threaded():
            tile.carry, report = self._executable(device)(
                self._placed[device], numbers, tile.keys[slots], orders, carry
            )
            return program.reports.unpack([np.asarray(values)[: len(tile)] for values in report])

    def checkpoint(self, tile: Tile) -> dict[str, np.ndarray] | None:
        if not _has_carry(tile):
            return None
        return numbered([np.asarray(array)[: len(tile)] for array in tile.carry])

    def restored(self, arrays: dict[str, np.ndarray], runs: int) -> Any:
        fits = runs <= self.capacity
        return unnumbered(arrays, self.program.runs.shapes, (runs,)) if fits else None


def _has_carry(tile: Tile) -> bool:
    """A call consumes the old carry, and Ctrl-C may come before the new one is stored."""
    if tile.carry is None:
        return False
    return not any(isinstance(array, jax.Array) and array.is_deleted() for array in tile.carry)


def side_by_side(device: Any) -> bool:
    return device.platform != "cpu"
