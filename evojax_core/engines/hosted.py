"""The engine for `host` functions: the same step, with Python doing the evaluating."""

import contextlib
import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.auxiliary import HOST_SCALARS, with_named_scalars
from evojax_core.core.derivatives import Derivatives
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.packing import Packing
from evojax_core.core.platform import as_one_kernel, when
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.engines import compiler, devices
from evojax_core.engines.engine import Engine, Halt, Report, Tile, numbered, unnumbered
from evojax_core.engines.host_aux import HostAux, Places
from evojax_core.engines.host_function import HostFunction, Keep, Results, score_table, scores_of
from evojax_core.engines.programs import Program, program_for

if TYPE_CHECKING:
    from evojax_core.running.job import Job
    from evojax_core.running.step import Run

_NO_PHASE = -1


class _Status(NamedTuple):
    size: int  # of the candidates
    generation: int
    stop: int
    differentiated: int = 0  # how many of them need derivatives
    phase: int = 0
    is_stale: int = 0  # whether they were asked for by the program of another phase


@dataclasses.dataclass
class _Round:
    """A run between `ask` and `tell`. It is replaced as a whole, so Ctrl-C cannot tear it."""

    arrays: list[Any]  # the status, the arrays of the candidates, and then the packed run
    # Of the candidates; or, once the run has stopped, of any samples of its answer.
    results: Results = dataclasses.field(default_factory=list)
    is_told: bool = True  # whether any round came before

    @functools.cached_property
    def status(self) -> _Status:
        return _Status(*np.asarray(self.arrays[0]).tolist())


class HostEngine(Engine):
    capacity = 1

    def __init__(self, job: "Job", algorithm: Algorithm, function: HostFunction) -> None:
        self.program = program_for(job, algorithm)
        self.pace = self.program.pace_for(job)
        self.report_shapes = with_named_scalars(self.program.report_shapes, [])
        self._job, self._function, self._places = job, function, Places()
        self._is_measured = job.is_measured(algorithm)

    def prepare(self, device: Any) -> None:
        self._steps = self.program.compiled("steps", device, lambda: _Steps(self.program, device))
        if not self._steps.has_phases:
            self._steps.exchange(0)

    def advance(self, tile: Tile, until: int, device: Any, halt: Halt) -> Report:
        steps = self._steps
        if tile.carry is None:
            numbers = tile.numbers[0].astype(self._job.dtype)
            with self.program.scope():
                tile.carry = _Round(
                    steps.begin(jax.tree.leaves(self._job), numbers, tile.keys[0]), [], False
                )
        while True:
            if steps.is_probe_due(tile.carry.arrays):
                self._probe(tile)
            status = tile.carry.status
            if status.stop != Stop.running or status.generation >= until:
                break
            if status.is_stale:
                tile.carry = dataclasses.replace(
                    self._told(tile.carry, []), is_told=tile.carry.is_told
                )
            self._evaluate(tile, halt)
            if not all(tile.carry.results):
                break
            tile.carry = self._told(tile.carry, tile.carry.results)
            if halt.requested():
                break
        tile.generation = until
        return self._report(tile.carry, is_final=status.stop != Stop.running)

    def _probe(self, tile: Tile) -> None:
        packed, results = tile.carry.arrays[self._steps.offered :], [None]
        with self.program.scope():
            answer = jax.device_get(self._steps.report(packed, None)[1])
        self._sample([array[None] for array in answer], results)  # type: ignore[arg-type]
        with self.program.scope():
            packed = self._steps.probed(packed, self._scores(results[0]).astype(self._job.dtype))
        tile.carry = dataclasses.replace(
            tile.carry, arrays=tile.carry.arrays[: self._steps.offered] + packed
        )

    def _scores(self, result: Any) -> np.ndarray:
        """Its `scores_of`, and then the scalars of any aux."""
        if self._job.aux is None:
            return np.array(scores_of(result))
        return np.hstack([result[:2], self._places.row(result[3].scalars if result[3:] else {})])

    def _evaluate(self, tile: Tile, halt: Halt) -> None:
        """Enter the results that the tile's round lacks."""
        self._fill(tile.carry, self._candidates(tile.carry), halt)

    def _candidates(self, asked: _Round) -> list[np.ndarray]:
        count = asked.status.size
        return [np.asarray(array)[:count] for array in asked.arrays[1 : self._steps.offered]]

    def _fill(
        self, asked: _Round, arrays: list[np.ndarray], halt: Halt, keep: Keep | None = None
    ) -> None:
        asked.results = asked.results or [None] * asked.status.size
        self._function.fill(
            arrays, asked.results, halt, self._job.offer, asked.status.differentiated, keep
        )

    def _sample(self, copies: list[np.ndarray], results: Results) -> None:
        """Enter the results that the measurement of an answer lacks."""
        self._function.fill(copies, results, Halt())

    def _told(self, asked: _Round, results: Any) -> _Round:
        """The next round, after these results of the leading candidates, if there are any."""
        # One array, since each costs time in a call: see `_Steps.table`.
        steps, objectives = self._steps, self._job.objectives
        table = np.zeros(steps.table.shape, self._job.dtype)
        scores, derivatives = steps.parts(table)
        with np.errstate(over="ignore"), self.program.scope():
            table[0] = len(results)
            if self._job.aux is None:
                scores[: len(results)] = score_table(results, objectives)
            else:
                scores[: len(results)] = list(map(self._scores, results)) or 0
            for row, result in zip(derivatives, results):
                row[:] = result[2] if result[2:] and len(result[2]) else 0
            return _Round(steps.exchange(asked.status.phase)(asked.arrays[steps.offered :], table))

    def conclude(self, tile: Tile, device: Any) -> Report | None:
        """What was evaluated of a generation that was cut short still counts."""
        last, gaps = tile.carry, 0
        if last is None:
            return None
        done = [i for i, result in enumerate(last.results) if result is not None]
        if done and last.status.stop == Stop.running:
            failure = np.nan if self._job.objectives == 1 else [np.nan] * self._job.objectives
            leading = [result or (failure, np.nan) for result in last.results[: done[-1] + 1]]
            last, gaps = self._told(last, leading), len(leading) - len(done)
        report = self._report(last, is_final=False)
        if not report["nfev"][0]:
            return None
        with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C skips the measuring
            report = self._report(last, is_final=True)
        # Workers finish out of order, and the candidates between were told as failures.
        return report | {name: report[name] - gaps for name in ("nfev", "nfail")}

    def _report(self, last: _Round, is_final: bool) -> Report:
        def reported(mean: Any) -> Any:
            with self.program.scope():
                return jax.device_get(self._steps.report(last.arrays[self._steps.offered :], mean))

        report, answer, samples = reported(None)
        if self._is_measured and is_final and samples:
            is_running = report["stop"] == Stop.running
            last.results = (
                last.results if last.results and not is_running else [None] * int(samples)
            )
            copies = [np.repeat(array[None], samples, axis=0) for array in answer]
            self._sample(copies, last.results)
            scores = np.mean(list(map(self._scores, last.results)), axis=0, dtype=self._job.dtype)
            report = reported(scores)[0]
        report = with_named_scalars(report, self._places.names)
        return jax.tree.map(lambda values: values[None], report)

    def state(self, tile: Tile) -> State:
        return self._steps.state(tile.carry.arrays)

    def checkpoint(self, tile: Tile) -> dict[str, np.ndarray] | None:
        if tile.carry is None or not (tile.carry.is_told or any(tile.carry.results)):
            return None  # so that a function which fails at once leaves the folder free
        width = 2 + self._job.objectives + self._steps.width
        paid = np.zeros((len(tile.carry.results), width + self._steps.scalars))
        for row, result in zip(paid, tile.carry.results):
            numbers: Any = [] if result is None else np.hstack([1, *result[:3]])
            row[: len(numbers)] = numbers
            row[width:] = 0 if result is None else self._scores(result)[1 + self._job.objectives :]
        names = {"aux_names": np.array(self._places.names, str)} if self._steps.scalars else {}
        return numbered(tile.carry.arrays) | {"paid": paid} | names

    def restored(self, arrays: dict[str, np.ndarray], runs: int) -> Any:
        self.prepare(devices.local_devices()[0])
        carry, end = unnumbered(arrays, self._steps.shapes), 2 + self._job.objectives
        width = end + self._steps.width
        if not carry or not self._places.adopt(list(map(str, arrays.get("aux_names", ())))):
            return None

        def result(row: np.ndarray) -> tuple[Any, ...]:
            aux = [HostAux.stored(self._places.scalars(row[width:]))] * bool(self._steps.scalars)
            value = row[1] if self._job.objectives == 1 else row[1 : end - 1].tolist()
            return value, row[end - 1], row[end:width], *aux

        return _Round(carry, [result(row) if row[0] else None for row in arrays.get("paid", ())])


class _Steps:
    """The compiled part of the step: tell, then ask. Each gives the arrays of a `_Round`."""

    def __init__(self, program: Program, device: Any) -> None:
        self._program, self._differentiated = program, program.differentiated_rows
        given = program.inputs, program.numbers, jax.ShapeDtypeStruct((2,), np.uint32)
        offer, whole = jax.eval_shape(self._first, *given)
        self.scalars = 0 if whole[2].aux is None else HOST_SCALARS
        self.offered, self._packing = len(offer), Packing(whole)
        self.shapes = offer + self._packing.shapes
        self.flat_candidates = self._packing.reader(lambda whole: whole[2].state.candidates)
        self._probes = whole[2].probes and self._packing.reader(lambda w: w[2].probes.is_due)
        state = whole[2].state
        self._rows, self.has_phases = state.rows, offer[0].size == len(_Status._fields)
        self.width = sum(map(math.prod, _derivative_shapes(state).values()))
        # How many results there are, then their `_scores`, and then any derivatives.
        self._scored = (1 + state.objectives + self.scalars) * self._rows
        size = 1 + self._scored + self._differentiated * self.width
        self.table = jax.ShapeDtypeStruct((size,), program.numbers.dtype)
        self._device, self._exchanges = device, dict[int, Any]()
        begin = jax.jit(self._begin).lower(*given)
        self.begin = compiler.compile_for(device, begin, program.step_bytes)
        self.report, self.amended, self.probed = (
            jax.jit(numpys_rules()(function))
            for function in (self._report, self._amended, self._probed)
        )

    def is_probe_due(self, arrays: list[Any]) -> bool:
        return bool(self._probes and self._probes(arrays[self.offered :]))

    def state(self, arrays: list[Any]) -> State:
        """Of a round, whose candidates are then dropped."""
        return self._packing.unpack(list(map(np.array, arrays[self.offered :])))[2].state

    def exchange(self, phase: int) -> Any:
        """A phase is compiled when a run reaches it, which one on a small budget may never do."""

        def compiled() -> Any:
            def exchange(*given: Any) -> list[Array]:
                return as_one_kernel(lambda: self._exchange(phase, *given), self._program.run_bytes)

            lowered = jax.jit(exchange).lower(self._packing.shapes, self.table)
            return compiler.compile_for(self._device, lowered, self._program.step_bytes)

        if phase not in self._exchanges:
            self._exchanges[phase] = self._program.compiled(
                ("exchange", phase), self._device, compiled
            )
        return self._exchanges[phase]

    def parts(self, table: Any) -> tuple[Any, Any]:
        """Its scores and its derivatives, each with a row for each candidate."""
        scores, derivatives = table[1 : 1 + self._scored], table[1 + self._scored :]
        return scores.reshape(self._rows, -1), derivatives.reshape(self._differentiated, self.width)

    def _ask(
        self, inputs: list[Array], numbers: Array, run: "Run", phase: int
    ) -> tuple[list[Array], Any]:
        job, algorithm = self._program.unflatten(inputs, numbers)
        run = job.ask(algorithm.only_in(phase), run)
        return self._offered(job, algorithm, run, phase), (inputs, numbers, run)

    def _offered(
        self, job: "Job", algorithm: Algorithm, run: "Run", asked_in: int | None
    ) -> list[Array]:
        state = run.state
        assert state.candidates is not None
        status: list[Any] = [state.count, state.generation, run.stop]
        if state.offer is not None:  # finite differences need the residuals in every generation
            every = jnp.minimum(state.count, self._differentiated)
            status.append(state.differentiated if state.offer.is_exact else every)
        if (phase := algorithm.phase(state.search)) is not None:
            status = [*[*status, 0][:4], phase, asked_in is not None and phase != asked_in]
        return [jnp.stack(status), *job.space.unpack(state.candidates)]

    def _first(self, inputs: list[Array], numbers: Array, key: Array) -> tuple[list[Array], Any]:
        job, algorithm = self._program.unflatten(inputs, numbers)
        return self._ask(inputs, numbers, job.begin(algorithm, key), _NO_PHASE)

    def _begin(self, inputs: list[Array], numbers: Array, key: Array) -> list[Array]:
        offer, whole = self._first(inputs, numbers, key)
        return offer + self._packing.pack(whole)

    def _exchange(self, phase: int, packed: list[Array], table: Array) -> list[Array]:
        inputs, numbers, run = self._packing.unpack(packed, is_for_loop=self.has_phases)
        job, algorithm = self._program.unflatten(inputs, numbers)
        run = run.replace(state=run.state.replace(count=table[0].astype(jnp.int32)))
        scores, derivatives = self.parts(table)
        evaluation = _evaluation(job, scores)
        if job.offer is not None:
            evaluation = evaluation.replace(derivatives=_derivatives(derivatives, run.state))
        algorithm = algorithm.only_in(phase)

        def tell(run: "Run") -> "Run":
            run = run.replace(state=run.state.replace(candidates=candidates))
            return job.note(algorithm, job.tell(algorithm, run, evaluation))

        candidates, run = (
            run.state.candidates,
            run.replace(state=run.state.replace(candidates=None)),
        )
        run = when(table[0] > 0, tell, run, is_costly=True) if self.has_phases else tell(run)
        offer, whole = self._ask(inputs, numbers, run, phase)
        return offer + self._packing.pack(whole)

    def _amended(self, packed: list[Array], max_evals: Array, rows: Array) -> list[Array]:
        """The same round with this budget and these candidates."""
        inputs, numbers, run = self._packing.unpack(packed)
        job, algorithm = self._program.unflatten(inputs, numbers)
        job = job.replace(limits=job.limits.replace(max_evals=max_evals))
        run = job.rebudgeted(algorithm, run)
        run = run.replace(state=run.state.replace(candidates=rows))
        whole = jax.tree.leaves(job), numbers, run
        return self._offered(job, algorithm, run, None) + self._packing.pack(whole)

    def _probed(self, packed: list[Array], scores: Array) -> list[Array]:
        inputs, numbers, run = self._packing.unpack(packed)
        job, _ = self._program.unflatten(inputs, numbers)
        return self._packing.pack((inputs, numbers, job.with_probe(run, _evaluation(job, scores))))

    def _report(self, packed: list[Array], mean: Array | None) -> tuple[Any, list[Array], Any]:
        inputs, numbers, run = self._packing.unpack(packed)
        job, algorithm = self._program.unflatten(inputs, numbers)
        run = run if mean is None else job.with_measurement(algorithm, run, _evaluation(job, mean))
        answer = job.space.unpack(job.answer(algorithm, run))
        return job.report(algorithm, run), answer, job.final_samples(algorithm)


def _evaluation(job: "Job", scores: Array) -> Evaluation:
    aux = None if job.aux is None else [scores[..., 2:]]
    value = scores[..., 0] if job.objectives == 1 else scores[..., : job.objectives]
    return Evaluation(value, scores[..., job.objectives] if job.constrained else None, aux=aux)


def _derivative_shapes(state: State) -> dict[str, tuple[int, ...]]:
    return {} if state.offer is None else Derivatives.shapes(state.offer, state.domain.dim)


def _derivatives(rows: Array, state: State) -> Derivatives:
    """From rows that hold the fields end to end."""
    fields, start = {}, 0
    for name, shape in _derivative_shapes(state).items():
        fields[name] = rows[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
    return Derivatives(**fields)
