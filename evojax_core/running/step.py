"""The one step that every driver takes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm, Survivors, members
from evojax_core.core.convergence import is_same_optimum, standstill
from evojax_core.core.derivatives import Derivatives, Offer
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.platform import by_platform, can_target_accelerator, when
from evojax_core.core.ranking import Scores
from evojax_core.core.space import Space
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.core.transitions import (
    EVALUATE,
    ask,
    current,
    has_converged,
    recounted,
    start,
    stream,
    traced_afresh,
)
from evojax_core.core.tree import Record, select, spread_over, static, take
from evojax_core.running import batches
from evojax_core.running.history import Log, Recorder
from evojax_core.running.stopping import Limits
from evojax_core.tracing.identity import Identity
from evojax_core.tracing.objective import Objective

FINAL_SAMPLES = 32  # at most; the value of a noisy problem's answer is their mean
OPTIMA = ("optima_x", "optima_fun")  # in a report. Only `minimize` passes them on.


class Measurement(Record):
    """The mean of fresh evaluations at a noisy problem's answer."""

    mean: Evaluation
    samples: Array  # 0 until it is made, which is once, as the run ends


class Run(Record):
    """A run in progress: all that it takes to resume it. What a job does not use is None."""

    state: State
    stop: Array
    told_from: Array  # evaluations before the last generation that was told
    still_for: Array | None = None  # generations; see `convergence.standstill`
    sample: Array | None = None  # the last candidates, for the history if none survive
    log: Log | None = None
    tolerances: Array | None = None  # of the equalities that follow their scale
    measurement: Measurement | None = None


class Outcome(Record):
    """What a run found, as arrays and in the user's sign. `Stop(int(stop))` names the reason."""

    x: Any
    fun: Array
    nfev: Array
    njev: Array  # points at which exact derivatives were computed
    nit: Array
    stop: Array
    success: Array
    feasible: Array
    violation: Array
    nfail: Array
    evals_to_target: Array  # up to the first candidate that reached it; 0 if none did


class Job(Record):
    """Everything about a run but its algorithm and its key."""

    objective: Objective | None  # None for a `host` function
    space: Space
    x0: Array | None
    limits: Limits
    recorder: Recorder | None
    dtype: np.dtype = static()
    sign: float = static()
    constrained: bool = static()
    noisy: bool = static()
    mesh: Any = static(None)
    # What the algorithm computes at present, if it holds code of the user's.
    revision: Identity | None = static(None)
    offer: Offer | None = static(None)  # None unless the algorithm uses derivatives

    @property
    def final_samples(self) -> Any:
        """Evaluations held back to measure the answer afresh."""
        return final_samples(self.limits.max_evals, jnp) if self.noisy else 0

    @property
    def search_evals(self) -> Array:
        max_evals = self.limits.max_evals
        unlimited = max_evals == jnp.iinfo(max_evals.dtype).max
        return jnp.where(unlimited, max_evals, max_evals - self.final_samples)

    def begin(self, algorithm: Algorithm, key: Array) -> Run:
        with traced_afresh(self.revision is not None):
            state = current(start)(
                algorithm,
                key,
                self.space,
                self.x0,
                self.search_evals,
                self.dtype,
                self.constrained,
                self.offer,
            )
        run = Run(state, jnp.int32(Stop.running), state.nfev)
        if self.limits.until_converged:
            run = run.replace(still_for=jnp.int32(0))
        if self.objective is not None:
            run = run.replace(tolerances=self.objective.tolerances(state.domain))
        if self.noisy:
            run = run.replace(measurement=Measurement(self._blank(()), state.nfev))
        if self.recorder is None:
            return run
        if algorithm.survivors(state.search) is None:
            run = run.replace(sample=jnp.zeros((state.rows, self.space.size), self.dtype))
        return run.replace(log=self.recorder.blank(state, _members(algorithm, state, run.sample)))

    def _blank(self, shape: Any) -> Evaluation:
        zeros = jnp.zeros(shape, self.dtype)
        blank = Evaluation(zeros, zeros if self.constrained else None)
        if self.offer is None or self.offer.is_exact:
            return blank
        terms = Derivatives.blank(self.offer, shape, self.space.size, self.dtype)
        return blank.replace(derivatives=terms)

    def untried_starts(self, algorithm: Algorithm, state: State) -> Array | None:
        """The start points, unless the algorithm's first generation holds them all.

        They are evaluated in rounds of their own before it, which the search does not see.
        """
        if self.noisy or (self.x0 is None and state.domain.bounded):
            return None
        points = state.domain.centre[None] if self.x0 is None else self.x0.astype(self.dtype)
        return None if len(points) <= algorithm.starts_proposed else state.domain.clip(points)

    def start_rounds(self, algorithm: Algorithm, state: State) -> int:
        """How many steps those take, before the first generation."""
        starts = self.untried_starts(algorithm, state)
        return 0 if starts is None else -(-len(starts) // state.rows)

    def steps_taken(self, algorithm: Algorithm, state: State) -> Array:
        rounds = self.start_rounds(algorithm, state)
        return state.generation + jnp.minimum(-(-state.nfev // state.rows), rounds)

    def ask(self, algorithm: Algorithm, run: Run) -> Run:
        """The run with its next candidates."""
        with traced_afresh(self.revision is not None):
            _, state = current(ask)(algorithm, run.state)
        return run.replace(state=self._starts_first(algorithm, run.state, state))

    def rebudgeted(self, algorithm: Algorithm, run: Run) -> Run:
        """A run that has asked under another budget, with the same candidates under this job's."""
        state = recounted(algorithm, run.state.replace(max_evals=self.search_evals))
        return run.replace(state=self._starts_first(algorithm, state, state))

    def _starts_first(self, algorithm: Algorithm, old: State, state: State) -> State:
        """`state`, or else `old` with start points for its candidates while some are untried."""
        if (starts := self.untried_starts(algorithm, old)) is not None:
            if len(starts) > 1:
                rows = take(starts, jnp.minimum(old.nfev + jnp.arange(old.rows), len(starts) - 1))
            else:
                rows = jnp.broadcast_to(starts, (old.rows, self.space.size))
            left = jnp.minimum(len(starts), old.max_evals) - old.nfev
            search, x, count = select(
                old.nfev < len(starts),
                (old.search, rows, jnp.minimum(left, old.rows).astype(jnp.int32)),
                (state.search, state.candidates, state.count),
            )
            state = state.replace(search=search, candidates=x, count=count)
            if state.differentiated is not None:
                is_searching = old.nfev >= len(starts)
                state = state.replace(differentiated=state.differentiated * is_searching)
        return state

    def tell(self, algorithm: Algorithm, run: Run, evaluation: Evaluation) -> Run:
        """The run after the results of its candidates, with the verdict of the stop rules."""
        old, still_for, converged = run.state, run.still_for, jnp.bool(False)
        with traced_afresh(self.revision is not None):
            state = algorithm.tell(old, self._minimised(evaluation))
        if (starts := self.untried_starts(algorithm, old)) is not None:
            search, generation = select(
                old.nfev < len(starts), *((s.search, s.generation) for s in (old, state))
            )
            state = state.replace(search=search, generation=generation)
        if still_for is not None:
            if algorithm.converges:
                judged = _members(algorithm, state, old.candidates)
                still_for, converged = standstill(
                    still_for, judged, state, algorithm.escapes_collapse
                )
            converged |= has_converged(algorithm, state)
            converged |= jnp.all(state.domain.width == 0)  # the space is a single point
        level = _average(state) if self.noisy else state.best  # one lucky draw reaches no target
        return run.replace(
            state=state,
            stop=self.limits.verdict(state, level, converged),
            told_from=old.nfev,
            still_for=still_for,
            sample=None if run.sample is None else old.candidates,
        )

    def _minimised(self, evaluation: Evaluation) -> Evaluation:
        found = evaluation.derivatives
        if found is not None and found.gradient is not None:
            found = found.replace(gradient=self.sign * found.gradient)
        return evaluation.replace(value=self.sign * evaluation.value, derivatives=found)

    def step(self, algorithm: Algorithm, run: Run) -> Run:
        run = self.ask(algorithm, run)
        evaluation = self._evaluate(algorithm, run)
        if self.offer is not None and self.offer.is_exact:
            evaluation = evaluation.replace(derivatives=self._differentiate(algorithm, run))
        return self.tell(algorithm, run, evaluation)

    def _evaluate(self, algorithm: Algorithm, run: Run) -> Evaluation:
        state, objective = run.state, self.objective
        assert objective is not None and state.candidates is not None
        # The candidates of a generation share one key: common random numbers.
        words, rows = stream(state, EVALUATE).bits(2), spread_over(self.mesh, state.candidates)

        terms = None
        if self.offer is not None and not self.offer.is_exact:
            terms = Derivatives.shapes(self.offer, self.space.size)

        def evaluate(row: Array) -> Evaluation:
            return objective(self.space, row, words, run.tolerances, terms)

        blank = self._blank(state.rows)
        if not objective.trace.always_calls_back():
            descends = algorithm.needs_derivatives or bool(self.offer and self.offer.residuals)
            is_uneven = descends and objective.trace.calls("while")
            return batches.for_each(evaluate, rows, state.count, blank, is_uneven)
        # The user's Python would see the padding, and pay for it.
        is_full = state.count == state.rows
        count = jnp.where(is_full, 0, state.count)
        results = batches.in_turn(lambda i: evaluate(rows[i]), count, blank)
        return when(is_full, lambda _: jax.vmap(evaluate)(rows), results, is_costly=True)

    def _differentiate(self, algorithm: Algorithm, run: Run) -> Derivatives:
        """Values never come from here, so no custom rule for a derivative can change them."""
        state, objective, offer, dim = run.state, self.objective, self.offer, self.space.size
        assert objective is not None and offer is not None and state.candidates is not None
        rows = state.candidates[: algorithm.differentiated_rows(offer, dim)]
        names = list(Derivatives.shapes(offer, dim))

        def differentiate(row: Array) -> Derivatives:
            return objective.differentiate(self.space, row, run.tolerances, names)

        def compute(blank: Derivatives) -> Derivatives:
            # A derivative has several calls of LAPACK, which in batches can deadlock a CPU.
            is_serial = objective.trace.calls("while") or objective.trace.calls_lapack()
            return batches.for_each(differentiate, rows, state.differentiated, blank, is_serial)

        blank = Derivatives.blank(offer, len(rows), dim, self.dtype)
        is_costly = objective.is_slow or not algorithm.needs_derivatives  # or else seldom due
        return when(state.differentiated != 0, compute, blank, is_costly)

    def note(self, algorithm: Algorithm, run: Run) -> Run:
        if self.recorder is None or run.log is None:
            return run
        alive = _members(algorithm, run.state, run.sample)
        return run.replace(log=self.recorder.note(run.log, run.state, alive, self.sign))

    def answer(self, algorithm: Algorithm, run: Run) -> Array:
        """The flat row to report. Under noise the best draw is luck, so it is not that."""
        state = run.state
        if not self.noisy:
            return state.best_row
        return state.domain.clip(algorithm.answer(state.search, state.best_row))

    def measure(self, algorithm: Algorithm, run: Run, is_halted: Any = False) -> Run:
        """The run with its noisy answer measured, if it has ended and that is still to do."""
        if run.measurement is None or self.objective is None:
            return run
        objective, row = self.objective, self.answer(algorithm, run)
        due = ((run.stop != Stop.running) | is_halted) & (run.measurement.samples == 0)
        keys = stream(run.state, EVALUATE).bits((FINAL_SAMPLES, 2))
        count = jnp.where(due, self.final_samples, 0)

        def sample(i: Array) -> Evaluation:
            return objective(self.space, row, keys[i], run.tolerances)

        def in_turn() -> Evaluation:
            return batches.in_turn(sample, count, self._blank(FINAL_SAMPLES))

        def side_by_side() -> Evaluation:
            every = jnp.arange(FINAL_SAMPLES)
            return when(due, lambda _: jax.vmap(sample)(every), self._blank(FINAL_SAMPLES), True)

        is_serial = objective.trace.always_calls_back() or not can_target_accelerator()
        results = in_turn() if is_serial else by_platform(cpu=in_turn, wide=side_by_side)
        counted = jnp.arange(FINAL_SAMPLES) < count
        mean = jax.tree.map(lambda values: jnp.mean(values, where=counted), results)
        return run.replace(measurement=select(due, Measurement(mean, count), run.measurement))

    def with_measurement(self, run: Run, mean: Evaluation) -> Run:
        """The run with a measurement that was made elsewhere."""
        return run.replace(measurement=Measurement(mean, self.final_samples))

    def conclude(self, algorithm: Algorithm, run: Run) -> Outcome:
        """The outcome so far. Its `x` is a flat row."""
        state, stop, x = run.state, run.stop, self.answer(algorithm, run)
        fun, violation, nfev = self.sign * state.best_f, state.best_violation, state.nfev
        if run.measurement is not None:  # until it is made, the last generation stands in for it
            level, mean, samples = _average(state), run.measurement.mean, run.measurement.samples
            fun, violation = select(
                samples > 0,
                (mean.value, mean.violation),
                (self.sign * level.value, level.violation),
            )
            nfev += samples
        scores = Scores.of(self.sign * fun, violation)
        reached = self.limits.reached(state.told)
        first = run.told_from + jnp.argmax(reached).astype(nfev.dtype) + 1
        on_target = self.limits.reached(scores) | (self.limits.target == -jnp.inf)
        violation = jnp.zeros_like(fun) if violation is None else violation
        return Outcome(
            x=x,
            fun=fun,
            nfev=nfev,
            njev=jnp.zeros_like(nfev) if state.njev is None else state.njev,
            nit=state.nit,
            stop=stop,
            success=scores.feasible & on_target & jnp.logical_not(self.space.is_at_horizon(x)),
            feasible=violation == 0,
            violation=violation,
            nfail=state.nfail,
            evals_to_target=jnp.where(stop == Stop.target, first, 0),
        )

    def report(self, algorithm: Algorithm, run: Run) -> dict[str, Any]:
        """What the drivers bring back to the host: the outcome and the history, by name."""
        outcome = self.conclude(algorithm, run)
        report = vars(outcome) | {"x": self.space.values(outcome.x)}
        if (optima := algorithm.local_optima(run.state.search)) is not None:
            report |= self._other_optima(optima, run.state)
        if self.recorder is not None and run.log is not None:
            report |= self.recorder.read(run.log)
        return report

    def _other_optima(self, optima: Survivors, state: State) -> dict[str, Array]:
        """Their points and values. The value is NaN for the answer, a repeat or a free place."""
        x, value = optima.x, optima.scores.value
        others = jnp.vstack([state.best_row, x]), jnp.append(state.best_f, value)
        is_same = is_same_optimum(x[:, None], value[:, None], *others, state.domain)
        is_repeat = jnp.tril(is_same).any(axis=1)
        value = jnp.where(is_repeat | (value == jnp.inf), jnp.nan, self.sign * value)
        return dict(zip(OPTIMA, (self.space.values(x), value)))


def final_samples(max_evals: Any, xp: Any) -> Any:
    return xp.clip(max_evals // 20, 1, FINAL_SAMPLES)


def _members(algorithm: Algorithm, state: State, candidates: Array | None) -> Survivors:
    return members(algorithm, state.search, candidates, state.told, state.count)


def _average(state: State) -> Scores:
    """The mean score of the last generation's candidates."""
    return jax.tree.map(lambda key: jnp.mean(key, where=state.active), state.told)
