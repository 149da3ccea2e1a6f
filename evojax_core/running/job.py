"""How a run ends: its answer, the measurement of that, and the report."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.auxiliary import AUX, with_named_scalars
from evojax_core.core.convergence import is_same_optimum
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.paths import named_leaves
from evojax_core.core.platform import by_platform, can_target_accelerator, when
from evojax_core.core.ranking import Scores, lexicographic_order
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.core.transitions import EVALUATE, following_sigma, stream
from evojax_core.core.tree import Record, select, take
from evojax_core.running import batches
from evojax_core.running.step import FINAL_SAMPLES, Measurement, Run, Stepping, average

# In a report, only `minimize` passes these on.
OPTIMA, WHOLE_AUX, SIGMA_SETTING = ("optima_x", "optima_fun"), "whole_aux", "sigma_setting"
CARRY = "carry"


class Outcome(Record):
    """What a run found, as arrays and in the user's sign. `Stop(int(stop))` names the reason.

    With several objectives, `x` and `fun` have a row for each survivor. The front comes first, by
    its first objective. The other rows repeat the first point, and have NaN for their `fun`.
    """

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
    aux: Any = None  # at `x`
    carry: Any = None  # with which `fun` was measured
    state: State | None = None  # to go on from
    history: dict[str, Array] | None = None


class Job(Stepping):
    """A whole run, but for its algorithm and its key."""

    def answer(self, algorithm: Algorithm, run: Run) -> Array:
        """The flat row to measure: the centre of the search, where the best draw is luck."""
        state = run.state
        if not self.is_measured(algorithm):
            return state.best_row
        return state.domain.clip(algorithm.answer(state.search, state.best_row))

    def is_unmeasured(self, run: Run, is_halted: Any) -> Array:
        assert run.measurement is not None
        return ((run.stop != Stop.running) | is_halted) & (run.measurement.samples == 0)

    def measure(
        self, algorithm: Algorithm, run: Run, is_halted: Any = False, is_loopless: bool = False
    ) -> Run:
        """The run with its answer measured if it has ended, or else probed if that is due.

        Only if it `is_loopless` can reverse mode differentiate this.
        """
        if run.measurement is None or self.objective is None:
            return run
        has_ended = self.is_unmeasured(run, is_halted)
        count = jnp.where(has_ended, self.final_samples(algorithm), 0)
        samples = count if run.probes is None else jnp.maximum(count, run.probes.is_due)
        mean = self._sampled(algorithm, run, samples, FINAL_SAMPLES * self.noisy or 1, is_loopless)
        measurement = select(has_ended, Measurement(mean, count), run.measurement)
        return self.with_probe(run, mean).replace(measurement=measurement)

    def probe(self, algorithm: Algorithm, run: Run, is_loopless: bool = False) -> Run:
        if run.probes is None:
            return run
        count = run.probes.is_due.astype(int)
        return self.with_probe(run, self._sampled(algorithm, run, count, 1, is_loopless))

    def _sampled(
        self, algorithm: Algorithm, run: Run, count: Array, most: int, is_loopless: bool
    ) -> Evaluation:
        """The mean of `count` evaluations of the answer, with keys that have not shaped it."""
        assert self.objective is not None
        objective, row = self.objective.carrying(run.state.carry), self.answer(algorithm, run)
        keys, blank = stream(run.state, EVALUATE).bits((most, 2)), self._blank(most)

        def sample(i: Array) -> Evaluation:
            return objective(self.space, row, keys[i], run.tolerances)

        def every(_: Any = None) -> Evaluation:
            return jax.vmap(sample)(jnp.arange(most))

        def in_turn() -> Evaluation:
            return batches.in_turn(sample, count, blank)

        if is_loopless:
            results = every()
        elif objective.trace.always_calls_back() or not can_target_accelerator():
            results = in_turn()
        else:
            results = by_platform(cpu=in_turn, wide=lambda: when(count > 0, every, blank, True))
        return self._mean(results, jnp.arange(most) < count)

    def with_measurement(self, algorithm: Algorithm, run: Run, mean: Evaluation) -> Run:
        """The run with a measurement that was made elsewhere."""
        samples = jnp.asarray(self.final_samples(algorithm), run.state.nfev.dtype)
        return run.replace(measurement=Measurement(mean, samples))

    def with_probe(self, run: Run, found: Evaluation) -> Run:
        """The run with this evaluation of its answer in the history, if one was due."""
        if run.probes is None or run.log is None or self.recorder is None:
            return run
        is_feasible = Scores.of(self.sign * found.value, found.violation).feasible
        entry = self.recorder.entry(found.value, is_feasible, self._scalars(found.aux))
        entry = jnp.where(run.probes.is_due, entry, self.recorder.last_answer(run.log))
        return run.replace(
            log=self.recorder.with_last_answer(run.log, entry),
            probes=run.probes.replace(is_due=jnp.bool(False)),
        )

    def conclude(self, algorithm: Algorithm, run: Run) -> Outcome:
        """The outcome so far. Its `x` is a flat row, and its `aux` a list of leaves."""
        state, stop, nfev, nfail = run.state, run.stop, run.state.nfev, run.state.nfail
        x, found = state.best_row, Evaluation(state.best_f, state.best_violation, aux=run.aux)
        reached = self.limits.reached(state.told)
        first = run.told_from + jnp.argmax(reached).astype(nfev.dtype) + 1
        if run.probes is not None:
            nfev, first = nfev + run.probes.count, first + run.probes.count
        if run.measurement is not None:
            answer, samples = self.answer(algorithm, run), run.measurement.samples
            mean = run.measurement.mean
            mean, nfev = mean.replace(value=self.sign * mean.value), nfev + samples
            if self.varies:  # until it is made, the last generation stands in for it
                level = Evaluation(**vars(average(state))).replace(aux=run.aux)
                x, found = answer, select(samples > 0, mean, level)
            else:
                scores = Scores.of(mean.value, mean.violation)
                is_better = (samples > 0) & scores.beats(state.best)
                x, found = select(is_better, (answer, mean), (x, found))
                nfail += (samples > 0) & ~jnp.isfinite(mean.value)
                is_first = is_better & self.limits.reached(scores) & (stop != Stop.target)
                stop, first = select(is_first, (jnp.int32(Stop.target), nfev), (stop, first))
        scores = Scores.of(found.value, found.violation)
        on_target = self.limits.reached(scores) | (self.limits.target == -jnp.inf)
        violation = jnp.zeros_like(found.value) if found.violation is None else found.violation
        fun, success = self.sign * found.value, scores.feasible & on_target
        if self.objectives > 1:
            x, fun = self._front(algorithm, state)
        else:
            success &= jnp.logical_not(self.space.is_at_horizon(x))
        return Outcome(
            x=x,
            fun=fun,
            nfev=nfev,
            njev=jnp.zeros_like(nfev) if state.njev is None else state.njev,
            nit=state.nit,
            stop=stop,
            success=success,
            feasible=violation == 0,
            violation=violation,
            nfail=nfail,
            evals_to_target=jnp.where(stop == Stop.target, first, 0),
            aux=found.aux,
            carry=state.carry,
        )

    def _front(self, algorithm: Algorithm, state: State) -> tuple[Array, Array]:
        survivors, on_front = algorithm.survivors(state.search), algorithm.on_front(state.search)
        assert survivors is not None and survivors.scores.values is not None
        fun = np.array(self.signs, self.dtype) * survivors.scores.values
        order = lexicographic_order(jnp.where(on_front, fun[:, 0], jnp.inf))
        x, fun, on_front = take((survivors.x, fun, on_front), order)
        return select(on_front, x, x[:1]), jnp.where(on_front[:, None], fun, jnp.nan)

    def history(self, run: Run, outcome: Outcome) -> dict[str, Array]:
        """The entries by name. They end with the measured answer, if there is one."""
        if self.recorder is None or run.log is None:
            return {}
        last = None
        if run.measurement is not None:
            is_feasible = outcome.feasible & jnp.isfinite(outcome.fun)
            entry = self.recorder.entry(outcome.fun, is_feasible, self._scalars(outcome.aux))
            last = run.measurement.samples > 0, outcome.nit, entry, outcome.nfev
        return self.named(self.recorder.read(run.log, last, self.aux is not None))

    def named(self, report: dict[str, Any]) -> dict[str, Any]:
        """With a variable for each scalar of aux. A `host` function's engine names its own."""
        is_known = self.aux is not None and self.objective is not None
        return with_named_scalars(report, self.aux.scalar_names) if is_known else report  # type: ignore[union-attr]

    def sigma_setting(self, algorithm: Algorithm, run: Run) -> Array | None:
        return following_sigma(algorithm, run.state).sigma_setting

    def report(self, algorithm: Algorithm, run: Run) -> dict[str, Any]:
        """What the drivers bring back to the host: the outcome and the history, by name."""
        outcome = self.conclude(algorithm, run)
        report = vars(outcome) | {"x": self.space.values(outcome.x)}
        if self.objectives > 1:
            report["x"] = jnp.where(jnp.isnan(outcome.fun[:, :1]), outcome.fun[:, :1], report["x"])
        report |= {AUX: self._scalars(outcome.aux), WHOLE_AUX: outcome.aux}
        report |= named_leaves(CARRY, report.pop(CARRY))
        report[SIGMA_SETTING] = self.sigma_setting(algorithm, run)
        if (optima := algorithm.local_optima(run.state.search)) is not None:
            report |= self._other_optima(optima, run.state)
        report = {name: value for name, value in report.items() if value is not None}
        return self.named(report) | self.history(run, outcome)

    def _other_optima(self, optima: Survivors, state: State) -> dict[str, Array]:
        """Their points and values. The value is NaN for the answer, a repeat or a free place."""
        x, value = optima.x, optima.scores.value
        others = jnp.vstack([state.best_row, x]), jnp.append(state.best_f, value)
        is_same = is_same_optimum(x[:, None], value[:, None], *others, state.domain)
        is_repeat = jnp.tril(is_same).any(axis=1)
        value = jnp.where(is_repeat | (value == jnp.inf), jnp.nan, self.sign * value)
        return dict(zip(OPTIMA, (self.space.values(x), value)))
