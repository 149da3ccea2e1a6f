"""The engine for `host` functions: the same step, with Python doing the evaluating."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.packing import Packing
from evojax_core.core.problem import Host, Problem, violation
from evojax_core.engines import devices
from evojax_core.engines.compiled import Program, program_for, same_types
from evojax_core.engines.engine import Engine, Halt, Pace, Report, Tile
from evojax_core.running.loop import Job, Run
from evojax_core.running.stopping import Stop
from evojax_core.tracing.objective import scalar


class HostEngine(Engine):
    capacity = 1

    def __init__(self, job: Job, algorithm: Algorithm, problem: Problem) -> None:
        self.program = program_for(job, algorithm)
        self.pace, self.report_shapes = Pace(), self.program.report_shapes
        self._job, self._problem = job, problem

    def prepare(self, device: Any) -> None:
        self._steps = _steps_for(self.program, device)

    def advance(self, tile: Tile, until: int, device: Any, halt: Halt) -> Report:
        steps, x64 = self._steps, self.program.x64
        with jax.enable_x64(x64):
            if tile.carry is None:
                numbers = tile.numbers[0].astype(self._job.dtype)
                tile.carry = steps.begin(jax.tree.leaves(self._job), numbers, tile.keys[0])
            latest = [tile.carry]
        try:
            while True:
                status, *arrays = latest[0][: steps.offered]
                count, generation, stop = np.asarray(status).tolist()
                if stop != Stop.running or generation >= until or (generation and halt.requested()):
                    break
                results = self._evaluate(arrays, count, halt)
                with jax.enable_x64(x64):
                    # The old state is donated. `map` stores the new before Ctrl-C can intervene.
                    latest[:] = map(steps.exchange, [latest[0][steps.offered :]], [results])
        except KeyboardInterrupt:
            halt.reason = Stop.interrupted
        tile.carry = latest[0]
        return self._report(tile.carry[steps.offered :], halt)

    def _report(self, packed: list[Array], halt: Halt) -> Report:
        with jax.enable_x64(self.program.x64):
            report, answer, samples = jax.device_get(self._steps.report(packed, None))
        if not report["nfev"]:
            raise KeyboardInterrupt
        if self._job.noisy and (report["stop"] != Stop.running or halt.requested()):
            copies = [np.repeat(array[None], samples, axis=0) for array in answer]
            fresh = np.mean(list(self._results(copies)), axis=0, dtype=self._job.dtype)
            with jax.enable_x64(self.program.x64):
                report = jax.device_get(self._steps.report(packed, fresh)[0])
        return {name: values[None] for name, values in report.items()}

    def checkpoint(self, tile: Tile) -> list[np.ndarray]:
        return [np.array(array) for array in tile.carry]

    def can_resume(self, tile: Tile) -> bool:
        self.prepare(devices.local_devices()[0])
        return same_types(tile.carry, self._steps.carry_shapes)

    def _evaluate(self, arrays: list[Any], count: int, halt: Halt) -> np.ndarray:
        """Rows of values and violations, and a third row that starts with how many there are.

        Ctrl-C or the time limit cuts a generation short, and what was evaluated still counts.
        """
        results = np.zeros((3, len(arrays[0])), self._job.dtype)
        done = []
        try:
            with contextlib.closing(self._results([np.array(a)[:count] for a in arrays])) as each:
                for result in each:
                    done.append(result)
                    if halt.requested() and not getattr(self._problem.fn, "vectorized", False):
                        break
        except KeyboardInterrupt:
            halt.reason = Stop.interrupted
        if not done:
            raise KeyboardInterrupt
        results[:2, : len(done)], results[2, 0] = np.array(done).T, len(done)
        return results

    def _results(self, arrays: list[np.ndarray]) -> Any:
        problem = self._problem
        marked = problem.fn if isinstance(problem.fn, Host) else Host(problem.fn)
        assemble, constraints = problem.space.assemble, problem.constraints
        candidates = (assemble(list(row)) for row in zip(*arrays))
        evaluate = functools.partial(_evaluate_one, marked.fn, problem.args, constraints)
        if marked.vectorized:
            violations = [violation(constraints, x, np) if constraints else 0 for x in candidates]
            values = np.asarray(marked.fn(assemble(arrays), *problem.args), float)
            if values.shape != (len(violations),):
                raise ValueError(
                    f"A vectorized objective must return shape ({len(violations)},), one value "
                    f"for each candidate; got {values.shape}."
                )
            yield from zip(values.tolist(), violations)
        elif marked.executor is not None:
            # Results are read in order, so the number of workers changes nothing.
            yield from marked.executor.map(evaluate, candidates)
        else:
            yield from map(evaluate, candidates)


def _evaluate_one(fn: Any, args: tuple[Any, ...], constraints: Any, x: Any) -> tuple[float, float]:
    # Constraints come first, since an objective may write to its argument.
    excess = float(violation(constraints, x, np)) if constraints else 0.0
    value = fn(x, *args)
    return value if isinstance(value, float) else float(scalar(value, np)), excess


class _Steps:
    """The compiled part of the step: tell, then ask.

    A carry is the status and the candidates' arrays (the first `offered`), then the packed state.
    """

    def __init__(self, program: Program, device: Any) -> None:
        self._program = program
        with jax.enable_x64(program.x64), jax.default_device(device):
            given = program.inputs, program.numbers, jax.ShapeDtypeStruct((2,), np.uint32)
            offer, whole = jax.eval_shape(self._first, *given)
            self.offered, self._packing = len(offer), Packing(whole)
            results = jax.ShapeDtypeStruct((3, len(offer[1])), program.numbers.dtype)
            packed = self._packing.shapes
            self.carry_shapes = offer + packed
            exchange = jax.jit(self._exchange, donate_argnums=0).lower(packed, results)
            self.exchange = devices.compile_for(device, exchange, program.step_bytes)
            self.begin = devices.compile_for(
                device, jax.jit(self._begin).lower(*given), program.step_bytes
            )
        self.report = jax.jit(self._report)

    def _ask(self, inputs: list[Array], numbers: Array, run: Run) -> tuple[list[Array], Any]:
        job, algorithm = self._program.unflatten(inputs, numbers)
        _, state = algorithm.ask(run.state)
        status = jnp.stack([state.count, state.generation, run.stop])
        assert state.candidates is not None
        offer = [status, *job.space.unpack(state.candidates)]
        return offer, (inputs, numbers, run.replace(state=state))

    def _first(self, inputs: list[Array], numbers: Array, key: Array) -> tuple[list[Array], Any]:
        job, algorithm = self._program.unflatten(inputs, numbers)
        return self._ask(inputs, numbers, job.begin(algorithm, key))

    def _begin(self, inputs: list[Array], numbers: Array, key: Array) -> list[Array]:
        offer, whole = self._first(inputs, numbers, key)
        return offer + self._packing.pack(whole)

    def _exchange(self, packed: list[Array], results: Array) -> list[Array]:
        inputs, numbers, run = self._packing.unpack(packed)
        job, algorithm = self._program.unflatten(inputs, numbers)
        run = run.replace(state=run.state.replace(count=results[2, 0].astype(jnp.int32)))
        run = job.absorb(algorithm, run, results[0], results[1] if job.constrained else None)
        offer, whole = self._ask(inputs, numbers, job.note(run))
        return offer + self._packing.pack(whole)

    def _report(self, packed: list[Array], fresh: Array | None) -> tuple[Any, list[Array], Any]:
        inputs, numbers, run = self._packing.unpack(packed)
        job, _ = self._program.unflatten(inputs, numbers)
        measured = None if fresh is None else (fresh[0], fresh[1] if job.constrained else None)
        return job.report(run, measured), job.space.unpack(job.answer(run)), job.final_samples


_steps_for = functools.lru_cache(maxsize=32)(_Steps)
