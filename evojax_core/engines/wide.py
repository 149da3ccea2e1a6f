"""The engine for traced objectives on an accelerator, which takes a tile's runs side by side.

The runs stay on the device, and a slice brings back only how far each has come. At fixed
generations, the *milestones*, those that have stopped give up their places: the rest go on in
narrower chunks. Nothing here depends on the clock, so the same call gives the same bits.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.stop import Stop
from evojax_core.engines import compiler, devices, loops
from evojax_core.engines.compiled import TracedEngine
from evojax_core.engines.engine import Halt, Report, Tile
from evojax_core.engines.lanes import Layout, milestones
from evojax_core.engines.programs import Program

if TYPE_CHECKING:
    from evojax_core.running.job import Job

_TILE_RUNS = 2**14
_WORKING_COPIES = 8  # of a run's state, as an allowance for a step's temporaries
# With fewer bytes than this in a step, a large card is partly idle, so narrowing gains nothing.
_BUSY_BYTES = 2**23
_SLOW_BYTES = 2**32  # with more than this in a step, a block of steps could outlast Ctrl-C


def begin(program: Program, inputs: Any, numbers: Array, keys: Array) -> list[Array]:
    def begun(numbers: Array, key: Array) -> list[Array]:
        job, algorithm = program.unflatten(inputs, numbers)
        return program.runs.pack(job.begin(algorithm, key))

    return jax.vmap(begun)(numbers, keys)


def advance(
    program: Program,
    block: int,
    inputs: Any,
    numbers: Array,
    lanes: Array,
    blocks: Array,
    carry: Any,
) -> tuple[list[Array], Any]:
    """Blocks of steps for the chunk of runs in `lanes`.

    It takes `blocks[0]` while any of them is going, and up to `blocks[1]` while all are. Beside the
    carry, it gives the number taken, and the stop, nit, nfev and steps of each run in the tile.
    """
    is_alone = len(numbers) == 1  # as the run of `minimize` is, whose result has the state

    def take_block(numbers: Array, run: Any, shared: Any) -> Any:
        job, algorithm = program.unflatten(inputs, numbers)
        return loops.take_steps(job, algorithm, run, block, shared=shared, keeps_state=is_alone)

    def steps_taken(numbers: Array, run: Any) -> Array:
        job, algorithm = program.unflatten(inputs, numbers)
        return job.steps_taken(algorithm, run.state)

    def take_block_in_row(numbers: Array, runs: Any) -> Any:
        # Those that have stopped lag behind the rest.
        shared = runs.state.key[0], jax.vmap(steps_taken)(numbers, runs).max()
        return jax.vmap(take_block, (0, 0, None))(numbers, runs, shared)

    def going(held: tuple[Array, Any]) -> Array:
        taken, is_running = held[0], held[1].stop == Stop.running
        return (taken < blocks[0]) & is_running.any() | (taken < blocks[1]) & is_running.all()

    is_shared = lanes.shape[1] > 1
    lanes = lanes if is_shared else lanes[:, 0]
    step = jax.vmap(take_block_in_row if is_shared else functools.partial(take_block, shared=None))
    chosen, runs = numbers[lanes], program.runs.unpack([array[lanes] for array in carry])
    taken, runs = lax.while_loop(
        going, lambda held: (held[0] + 1, step(chosen, held[1])), (jnp.int32(0), runs)
    )
    runs = jax.tree.map(lambda leaf: leaf.reshape(lanes.size, *leaf.shape[lanes.ndim :]), runs)
    packed = jax.vmap(program.runs.pack)(runs)
    carry = [old.at[lanes.ravel()].set(new) for old, new in zip(carry, packed)]
    runs = program.runs.unpack(carry)
    progress = runs.stop, runs.state.nit, runs.state.nfev, jax.vmap(steps_taken)(numbers, runs)
    return carry, (taken, jnp.stack(progress))


def finish(program: Program, inputs: Any, numbers: Array, is_halted: Array, carry: Any) -> Any:
    def reported(numbers: Array, packed: list[Array]) -> list[Array]:
        job, algorithm = program.unflatten(inputs, numbers)
        run = job.measure(algorithm, program.runs.unpack(packed), is_halted)
        return program.reports.pack(job.report(algorithm, run))

    return jax.vmap(reported)(numbers, carry)


class WideEngine(TracedEngine):
    wide = True

    def __init__(
        self, job: "Job", algorithm: Algorithm, runs: int, streams: int, is_watched: bool
    ) -> None:
        """`runs` is this process's share, and has so many `streams` of random numbers.

        A run that `is_watched` pauses after each generation.
        """
        super().__init__(job, algorithm)
        available, step_bytes = devices.local_devices(), self.program.step_bytes
        room = devices.device_memory(available[0]) / (2 * _WORKING_COPIES)
        most = int(np.clip(room // step_bytes, 1, _TILE_RUNS))
        self.capacity = math.ceil(
            runs / (len(available) * math.ceil(runs / (most * len(available))))
        )
        self.block = (
            1 if is_watched or self.capacity * step_bytes > _SLOW_BYTES else loops.block_length(job)
        )
        self.pace = self.program.pace_for(job, self.capacity)
        assert job.objective is not None
        # A callback takes the candidates in turn, so it gains from any narrowing.
        narrowest = 1 if job.objective.trace.always_calls_back() else _BUSY_BYTES / step_bytes
        # Beside a slow objective the draws cost nothing, and spare lanes much.
        streams = self.capacity if job.objective.is_slow else streams
        self.layout = Layout(self.capacity, streams, narrowest)

    def advancing(self, chunk: tuple[int, ...]) -> tuple[Any, tuple[Any, ...]]:
        """The function that holds the loop, and the shapes of its arguments."""
        function = functools.partial(advance, self.program, self.block)
        jitted = jax.jit(function, donate_argnums=[4] * self.program.consumes_carry)
        lanes, blocks = (jax.ShapeDtypeStruct(shape, np.int32) for shape in (chunk, (2,)))
        numbers, _, carry = self.tile_shapes()
        return jitted, (self.program.inputs, numbers, lanes, blocks, carry)

    def _compiled(self, purpose: Any, device: Any, make: Callable[[], Any]) -> Any:
        def build() -> Any:
            function, shapes = make()
            return compiler.compile_for(device, function.lower(*shapes), self.program.step_bytes)

        return self.program.compiled((purpose, self.capacity), device, build)

    def _begin(self, device: Any) -> Any:
        given = self.program.inputs, *self.tile_shapes()[:2]
        function = functools.partial(begin, self.program)
        return self._compiled("begin", device, lambda: (jax.jit(function), given))

    def _advance(self, chunk: tuple[int, ...], device: Any) -> Any:
        return self._compiled((chunk, self.block), device, lambda: self.advancing(chunk))

    def _finish(self, device: Any) -> Any:
        numbers, _, carry = self.tile_shapes()
        given = self.program.inputs, numbers, jax.ShapeDtypeStruct((), bool), carry
        function = functools.partial(finish, self.program)
        return self._compiled("finish", device, lambda: (jax.jit(function), given))

    def prepare(self, device: Any) -> None:
        super().prepare(device)
        widest = self.layout.shape(self.capacity)
        self._begin(device), self._advance(widest, device), self._finish(device)

    def advance(self, tile: Tile, until: int, device: Any, halt: Halt) -> Report:
        numbers, keys = self.filled(tile)
        with self.running():
            if tile.carry is None:
                tile.carry = self._begin(device)(self._placed[device], numbers, keys)
                tile.progress = np.zeros((4, self.capacity), int)
            elif tile.progress is None:  # no step is taken, but it says where a checkpoint stands
                idle = np.zeros((1, *self.layout.shape(self.capacity)), int)
                _, tile.progress = self._call(tile, idle, (0, 0), device)
            while tile.generation < until and (tile.progress[0, : len(tile)] == Stop.running).any():
                self._to_milestone(tile, until, device)
        stop, nit, nfev, _ = tile.progress[:, : len(tile)]
        if len(tile) > 1 and (stop == Stop.running).any():
            return {"stop": stop, "nit": nit, "nfev": nfev}
        return self.report(tile, device)

    def _to_milestone(self, tile: Tile, until: int, device: Any) -> None:
        passed, coming = milestones(tile.generation, self.block)
        stop, _, _, steps = tile.progress[:, : len(tile)]
        is_running = stop == Stop.running
        # Ctrl-C between two chunks leaves some runs ahead, and they then have other draws.
        latest = steps[is_running].max()
        lanes = np.flatnonzero(is_running | (passed < steps) & (steps <= latest))
        draws = np.where(is_running, steps, latest).astype(np.int64) << 32 | tile.keys[:, 1]
        chunks = self.layout.chunks(lanes, draws[lanes])
        least, most = (-((tile.generation - end) // self.block) for end in (coming, until))
        least = min(least, most)
        # A milestone changes nothing while no run has stopped, so a lone chunk need not pause.
        blocks = least, most if len(chunks) == 1 else least
        taken, progress = self._call(tile, chunks, blocks, device)
        tile.generation += max(least, int(taken)) * self.block
        tile.progress = progress

    def _call(self, tile: Tile, chunks: Any, blocks: tuple[int, int], device: Any) -> Any:
        given = self._placed[device], self.filled(tile)[0]
        for lanes in chunks:
            carry, outcome = self._advance(lanes.shape, device)(
                *given, lanes.astype(np.int32), np.array(blocks, np.int32), tile.carry
            )
            self.keep(tile, carry)
        return jax.device_get(outcome)

    def _report(self, tile: Tile, device: Any, is_halted: bool) -> Report:
        with self.running():
            given = self._placed[device], self.filled(tile)[0], np.bool(is_halted), tile.carry
            return self.unpacked(self._finish(device)(*given), tile)
