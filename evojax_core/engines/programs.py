"""The one cache of programs, which both engines and `run` share."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.packing import Packing
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.tree import shapes_of, size_in_bytes
from evojax_core.engines import devices
from evojax_core.engines.engine import Pace
from evojax_core.tracing import callbacks
from evojax_core.tracing.identity import digest
from evojax_core.tracing.memo import Memo
from evojax_core.tracing.precision import precision
from evojax_core.tracing.rewriting import exact

if TYPE_CHECKING:
    from evojax_core.running.job import Job

_HASHED_NUMBERS = 2**16  # hashing more takes longer than learning a pace again
# Each holds a few megabytes. Nothing else refers to one, so the memory is freed when it drops out.
cache: Memo[Any] = Memo(80)


class Program:
    """One structure of job and algorithm: its shapes, and all that was compiled for it."""

    def __init__(self, job: Any, job_shapes: Any, algorithm: Any, dtype: np.dtype, x64: bool):
        self._job, self._algorithm = job, algorithm
        self._sizes = algorithm.unflatten([0] * algorithm.num_leaves)  # its numbers are blank
        self.inputs = list(job_shapes)
        swept = job.unflatten(self.inputs).swept
        self.numbers = jax.ShapeDtypeStruct((algorithm.num_leaves + len(swept),), dtype)
        self.x64 = x64
        self._compiled: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._paces: Memo[Pace] = Memo(8)
        self.idle_seconds = 0.0  # that `GridEngine` has lost to blocks with few runs going

        def outline(inputs: list[Array], numbers: Array) -> Any:
            job, algorithm = self.unflatten(inputs, numbers)
            run = job.begin(algorithm, jnp.zeros(2, jnp.uint32))
            return run, job.report(algorithm, run)

        with self._building(devices.local_devices()[0]):  # JAX then keeps these traces for later
            run, self.report_shapes = jax.eval_shape(outline, self.inputs, self.numbers)
        self.runs, self.reports = Packing(run), Packing(self.report_shapes)
        # A generation's candidates exist only within a step, but need room too.
        self.run_bytes = size_in_bytes((run, self.report_shapes))
        self.run_bytes += run.state.rows * size_in_bytes(run.state.best_row)
        objective = job.unflatten(self.inputs).objective
        scratch = 0 if objective is None else objective.trace.largest_intermediate()
        # A call that runs the user's Python can fail, or meet Ctrl-C, and then returns no carry.
        self.consumes_carry = objective is None or not objective.trace.calls(*callbacks.NAMES)
        self.is_on_tape = objective is not None and objective.trace.calls("play")
        self.step_bytes = self.run_bytes + run.state.rows * scratch * dtype.itemsize
        self.differentiated_rows = 0
        if (offer := run.state.offer) is not None:
            self.differentiated_rows = self._sizes.differentiated_rows(offer, run.state.domain.dim)
            self.step_bytes += self.differentiated_rows * offer.numbers * dtype.itemsize

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether a CPU gives it exact arithmetic, so that a grid's cells can go side by side.

        A run's bits depend on this, so it does not depend on the driver or on a history.
        """
        job = self._job.unflatten(self.inputs)
        rewriting, dims = job.objective.rewriting, self._sizes.laned_dims
        if not (rewriting.is_on and rewriting.may_be_exact and job.space.size in dims):
            return False

        def whole_run(inputs: list[Array], numbers: Array) -> Any:
            job, algorithm = self.unflatten(inputs, numbers)
            job = job.replace(recorder=None)
            run = job.step(algorithm, job.begin(algorithm, jnp.zeros(2, jnp.uint32)))
            return job.report(algorithm, run)

        with self._building(devices.local_devices()[0]):
            return exact.covers(jax.make_jaxpr(whole_run)(self.inputs, self.numbers))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """In which to build or call it. It is compiled even where the user has disabled `jit`."""
        with jax.enable_x64(self.x64), jax.disable_jit(False):
            yield

    @contextlib.contextmanager
    def _building(self, device: Any) -> Iterator[None]:
        with self.scope(), jax.default_device(device), numpys_rules():
            yield

    def unflatten(self, inputs: list[Array], numbers: Array) -> tuple["Job", Algorithm]:
        job, own = self._job.unflatten(inputs), self._algorithm.num_leaves
        if job.swept:
            types = [job.objective.args[i].dtype for i in job.swept]
            values = map(jnp.asarray, numbers[own:], types)
            job = job.replace(objective=job.objective.with_args(dict(zip(job.swept, values))))
        return job, self._algorithm.unflatten(list(numbers[:own]))

    def tile_shapes(self, rows: tuple[int, ...]) -> Any:
        """Of the numbers, the keys and the carry of so many `rows` of runs."""
        keys = jax.ShapeDtypeStruct((2,), np.uint32)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((*rows, *leaf.shape), leaf.dtype),
            (self.numbers, keys, self.runs.shapes),
        )

    def pace_for(self, job: "Job", width: int = 0) -> Pace:
        """A pace is kept only for the same data and `width` of tile, as others may be slower."""
        data = jax.tree.leaves((job.objective, job.space))
        is_hidden = job.objective is None or job.swept or job.objective.trace.asks_python()
        if is_hidden or sum(map(np.size, data)) > _HASHED_NUMBERS:
            return Pace()
        return self._paces.get((digest(data), width), Pace)

    def has_compiled(self, purpose: Hashable, device: Any) -> bool:
        return (purpose, device) in self._compiled

    def compiled[T](self, purpose: Hashable, device: Any, build: Callable[[], T]) -> T:
        """`build()` in the program's precision and for `device`, once for each `purpose`."""
        # A lock for each, so that several devices compile at once.
        with self._locks.setdefault((purpose, device), threading.Lock()):
            if (purpose, device) not in self._compiled:
                with self._building(device):
                    self._compiled[purpose, device] = build()
            return self._compiled[purpose, device]


def program_for(job: "Job", algorithm: Algorithm) -> Program:
    leaves, structure = jax.tree.flatten(job)
    with precision(job.dtype):
        shapes, x64 = shapes_of(leaves), jax.enable_x64.value
        key = structure, shapes, jax.tree.structure(algorithm), job.dtype, x64
        program = cache.get(key, lambda: Program(*key))
    memory = devices.device_memory(devices.local_devices()[0])
    if program.run_bytes > memory / 2:
        raise MemoryError(
            f"One run needs {program.run_bytes / 1e9:,.1f} GB, and the device has "
            f"{memory / 1e9:,.1f} GB. Reduce pop_size, the dimension or the snapshots."
        )
    return program
