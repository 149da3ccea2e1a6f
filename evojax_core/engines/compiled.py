"""The engine for traced objectives: one executable that every driver shares.

On a CPU it takes a tile's runs one after another, so that each stays in cache, costs nothing once
it has stopped, and has the same bits in any tile. On an accelerator it takes them side by side.
"""

import functools
import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.packing import Packing
from evojax_core.core.tree import shapes_of, size_in_bytes, when
from evojax_core.engines import blas, devices
from evojax_core.engines.engine import Engine, Halt, Pace, Report, Tile
from evojax_core.running.loop import Job
from evojax_core.tracing.objective import precision

_CPU_TILE_BYTES, _CPU_TILE_RUNS = 2**19, 256
_WIDE_TILE_RUNS, _WIDE_BLOCK = 2**14, 8
_WORKING_COPIES = 8  # of a run's state, as an allowance for a step's temporaries


class Program:
    """The functions of flat arrays for one structure of job and algorithm."""

    def __init__(self, job: Any, job_shapes: Any, algorithm: Any, dtype: np.dtype, x64: bool):
        self._job, self._algorithm = job, algorithm
        self.inputs = list(job_shapes)
        self.numbers = jax.ShapeDtypeStruct((algorithm.num_leaves,), dtype)
        self.x64 = x64
        self.pace = Pace()
        self._executables: dict[Any, Any] = {}
        self._lock = threading.Lock()

        def outline(inputs: list[Array], numbers: Array) -> Any:
            job, algorithm = self.unflatten(inputs, numbers)
            run = job.begin(algorithm, jnp.zeros(2, jnp.uint32))
            return run, job.report(run, None)

        run, self.report_shapes = jax.eval_shape(outline, self.inputs, self.numbers)
        self.runs, self.reports = Packing(run), Packing(self.report_shapes)
        # A generation's candidates exist only within a step, but need room too.
        self.run_bytes = size_in_bytes((run, self.report_shapes))
        self.run_bytes += run.state.rows * size_in_bytes(run.state.best_row)
        objective = job.unflatten(self.inputs).objective
        scratch = 0 if objective is None else objective.trace.largest_intermediate()
        self.step_bytes = self.run_bytes + run.state.rows * scratch * dtype.itemsize

    def unflatten(self, inputs: list[Array], numbers: Array) -> tuple[Job, Algorithm]:
        return self._job.unflatten(inputs), self._algorithm.unflatten(list(numbers))

    def tile_function(self, capacity: int, wide: bool) -> jax.stages.Wrapped:
        def advance_tile(
            inputs: Any, numbers: Array, keys: Array, orders: Array, carry: Any
        ) -> Any:
            count, until, fresh = orders

            def advance_run(numbers: Array, key: Array, carry: Any) -> Any:
                job, algorithm = self.unflatten(inputs, numbers)
                run = self.runs.unpack(carry)
                run = when(fresh > 0, lambda _: job.begin(algorithm, key), run)
                run = job.advance(algorithm, run, until, _WIDE_BLOCK if wide else 1)
                return self.runs.pack(run), self.reports.pack(job.report(run, job.measure(run)))

            if wide:
                return jax.vmap(advance_run)(numbers, keys, carry)

            def advance_slot(slot: Array, slots: Any) -> Any:
                def read(array: Array) -> Array:
                    return lax.dynamic_index_in_dim(
                        array, slot, 0, False, allow_negative_indices=False
                    )

                def write(array: Array, row: Array) -> Array:
                    return lax.dynamic_update_index_in_dim(
                        array, row, slot, 0, allow_negative_indices=False
                    )

                results = advance_run(*jax.tree.map(read, (numbers, keys, slots[0])))
                return jax.tree.map(write, slots, results)

            return lax.fori_loop(
                0, count, advance_slot, (carry, _zeros(self.reports.shapes, capacity, jnp))
            )

        return jax.jit(advance_tile, donate_argnames="carry", keep_unused=True)

    def tile_shapes(self, capacity: int) -> tuple[Any, ...]:
        """The arguments of `tile_function`."""
        keys = jax.ShapeDtypeStruct((2,), np.uint32)
        numbers, keys, carry = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((capacity, *leaf.shape), leaf.dtype),
            (self.numbers, keys, self.runs.shapes),
        )
        orders = jax.ShapeDtypeStruct((3,), np.int64 if self.x64 else np.int32)
        return self.inputs, numbers, keys, orders, carry

    def executable(self, capacity: int, wide: bool, device: Any) -> Any:
        with self._lock:
            if (capacity, wide, device) not in self._executables:
                with jax.enable_x64(self.x64), jax.default_device(device):
                    lowered = self.tile_function(capacity, wide).lower(*self.tile_shapes(capacity))
                    self._executables[capacity, wide, device] = devices.compile_for(
                        device, lowered, self.step_bytes
                    )
            return self._executables[capacity, wide, device]


def _zeros(shapes: Any, capacity: int, xp: Any) -> Any:
    return jax.tree.map(lambda leaf: xp.zeros((capacity, *leaf.shape), leaf.dtype), shapes)


_cached_program = functools.lru_cache(maxsize=128)(Program)


def program_for(job: Job, algorithm: Algorithm) -> Program:
    leaves, structure = jax.tree.flatten(job)
    with precision(job.dtype):
        shapes = shapes_of(leaves)
        x64 = jax.enable_x64.value
        program = _cached_program(structure, shapes, jax.tree.structure(algorithm), job.dtype, x64)
    memory = devices.device_memory(devices.local_devices()[0])
    if program.run_bytes > memory / 2:
        raise MemoryError(
            f"One run needs {program.run_bytes / 1e9:,.1f} GB, and the device has "
            f"{memory / 1e9:,.1f} GB. Reduce pop_size, the dimension or the snapshots."
        )
    return program


class CompiledEngine(Engine):
    def __init__(self, job: Job, algorithm: Algorithm, runs: int) -> None:
        self.program = program_for(job, algorithm)
        self.pace, self.report_shapes = self.program.pace, self.program.report_shapes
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

    def prepare(self, device: Any) -> None:
        self.program.executable(self.capacity, self.wide, device)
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
        program, fresh = self.program, tile.carry is None
        slots = np.minimum(np.arange(self.capacity), len(tile) - 1)
        orders = np.array([len(tile), min(until, 2**31 - 1), fresh], "i8" if program.x64 else "i4")
        carry = _zeros(program.runs.shapes, self.capacity, np) if fresh else tile.carry
        if not fresh and isinstance(carry[0], np.ndarray):  # read from a checkpoint
            carry = [array[slots] for array in carry]
        numbers = tile.numbers[slots].astype(program.numbers.dtype)
        with jax.enable_x64(program.x64), blas.single_threaded():
            tile.carry, report = program.executable(self.capacity, self.wide, device)(
                self._placed[device], numbers, tile.keys[slots], orders, carry
            )
            return program.reports.unpack([np.asarray(values)[: len(tile)] for values in report])

    def checkpoint(self, tile: Tile) -> list[np.ndarray]:
        return [np.array(array)[: len(tile)] for array in tile.carry]

    def can_resume(self, tile: Tile) -> bool:
        rows = [array[0] for array in tile.carry]
        return len(tile) <= self.capacity and same_types(rows, self.program.runs.shapes)


def same_types(arrays: list[Any], shapes: list[Any]) -> bool:
    return [(a.shape, a.dtype) for a in arrays] == [(s.shape, s.dtype) for s in shapes]


def side_by_side(device: Any) -> bool:
    return device.platform != "cpu"
