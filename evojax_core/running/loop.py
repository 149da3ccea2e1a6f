"""The one step that every driver takes, and the compiled loop around it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_core.core.algorithm import EVALUATE, Algorithm, members, start, stream
from evojax_core.core.convergence import Convergence
from evojax_core.core.ranking import Scores
from evojax_core.core.spaces import Space
from evojax_core.core.state import State
from evojax_core.core.tree import Record, select, spread_over, static
from evojax_core.running.history import Log, Recorder
from evojax_core.running.stopping import Limits, Stop
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.rewriting import padding

FINAL_SAMPLES = 32  # at most; the value of a noisy problem's answer is their mean


class Run(Record):
    """A run in progress: all that it takes to resume it."""

    state: State
    stop: Array
    told_from: Array  # evaluations before the last generation that was told
    convergence: Convergence | None
    sample: Array | None  # the last candidates, for the history of a search without survivors
    log: Log | None


class Outcome(Record):
    """What a run found, as arrays and in the user's sign. `Stop(int(stop))` names the reason."""

    x: Any
    fun: Array
    nfev: Array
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
    on_cpu: bool = static()
    mesh: Any = static(None)

    @property
    def final_samples(self) -> Any:
        """Evaluations held back to measure the answer afresh."""
        return jnp.clip(self.limits.max_evals // 20, 1, FINAL_SAMPLES) if self.noisy else 0

    def begin(self, algorithm: Algorithm, key: Array) -> Run:
        max_evals = self.limits.max_evals
        unlimited = max_evals == jnp.iinfo(max_evals.dtype).max
        max_evals = jnp.where(unlimited, max_evals, max_evals - self.final_samples)
        state = start(algorithm, key, self.space, self.x0, max_evals, self.dtype, self.constrained)
        convergence = Convergence.fresh() if self.limits.until_converged else None
        run = Run(state, jnp.int32(Stop.running), state.nfev, convergence, None, None)
        if self.recorder is None:
            return run
        x = jnp.zeros((state.rows, self.space.size), self.dtype)
        sample = None if hasattr(state.search, "population") else x
        return run.replace(sample=sample, log=self.recorder.blank(state, x))

    def absorb(self, algorithm: Algorithm, run: Run, value: Array, violation: Array | None) -> Run:
        """Tell a run the results of the candidates that it was asked for, and judge it."""
        x, convergence = run.state.candidates, run.convergence
        state = algorithm.tell(run.state, self.sign * value, violation)
        if convergence is not None and algorithm.converges:
            judged = members(state.search, x, state.told, state.count)
            convergence = convergence.update(*judged, state.domain)
        level = state.best
        if self.noisy:  # one lucky draw reaches no target
            level = jax.tree.map(lambda key: jnp.mean(key, where=state.active), state.told)
        stop = self.limits.verdict(state, level, convergence is not None and convergence.converged)
        sample = None if run.sample is None else x
        return Run(state, stop, run.state.nfev, convergence, sample, run.log)

    def step(self, algorithm: Algorithm, run: Run) -> Run:
        _, state = algorithm.ask(run.state)
        assert self.objective is not None
        # The candidates of a generation share one key: common random numbers.
        words = stream(state, EVALUATE).bits(2)
        objective, rows = self.objective, spread_over(self.mesh, state.candidates)
        results = jax.vmap(lambda row: objective(self.space, row, words))(rows)
        return self.absorb(algorithm, run.replace(state=state), *results)

    def note(self, run: Run) -> Run:
        if self.recorder is None or run.log is None:
            return run
        return run.replace(log=self.recorder.note(run.log, run.state, run.sample, self.sign))

    def advance(self, algorithm: Algorithm, run: Run, until: Any, block: int = 1) -> Run:
        """Step until the run stops or has had `until` generations.

        The loop's test runs once per `block` steps, as on a GPU it may cost a wait for the host.
        """
        pads = self.on_cpu and self.mesh is None and self.space.size in algorithm.padded_dims

        def going(run: Run, until: Any) -> Array:
            return (run.stop == Stop.running) & (run.state.generation < until)

        def steps(run: Run, until: Any) -> Run:
            def guarded(_: Any, run: Run) -> Run:
                return select(going(run, until), self.step(algorithm, run), run)

            def body(run: Run) -> Run:
                if block == 1:
                    return self.step(algorithm, run)
                return lax.fori_loop(0, block, guarded, run)

            if pads:
                return padding.while_loop(lambda run: going(run, until), body, run, self.space.size)
            return lax.while_loop(lambda run: going(run, until), body, run)

        if self.recorder is None:
            return steps(run, until)

        # The inner loop is the same with or without a history, and so are its bits.
        def to_next_mark(run: Run) -> Run:
            assert self.recorder is not None and run.log is not None
            mark = jnp.maximum(self.recorder.marks[run.log.cursor], run.state.generation)
            paused = steps(run.replace(log=None), jnp.minimum(until - 1, mark) + 1)
            return self.note(paused.replace(log=run.log))

        return lax.while_loop(lambda run: going(run, until), to_next_mark, run)

    def answer(self, run: Run) -> Array:
        """The flat row to report. Under noise the best draw is luck, so it is not that."""
        state, search = run.state, run.state.search
        if self.noisy and hasattr(search, "mean"):
            return state.domain.clip(search.mean)
        if self.noisy and hasattr(search, "population"):
            return search.population[search.scores.best()]
        return state.best_row

    def measure(self, run: Run) -> tuple[Array, Array | None] | None:
        """A fresh value and violation for the answer of a noisy problem."""
        if not self.noisy or self.objective is None:
            return None
        objective, row = self.objective, self.answer(run)
        keys = stream(run.state, EVALUATE).bits((FINAL_SAMPLES, 2))
        results = lax.map(lambda words: objective(self.space, row, words), keys)
        counted = jnp.arange(FINAL_SAMPLES) < self.final_samples
        return jax.tree.map(lambda values: jnp.mean(values, where=counted), results)

    def conclude(self, run: Run, measured: Any) -> Outcome:
        """The outcome so far. Its `x` is a flat row."""
        state, stop = run.state, run.stop
        fun, violation, nfev = self.sign * state.best_f, state.best_violation, state.nfev
        if measured is not None:
            (fun, violation), nfev = measured, nfev + self.final_samples
        scores = Scores.of(self.sign * fun, violation)
        reached = self.limits.reached(state.told)
        first = run.told_from + jnp.argmax(reached).astype(nfev.dtype) + 1
        on_target = self.limits.reached(scores) | (self.limits.target == -jnp.inf)
        violation = jnp.zeros_like(fun) if violation is None else violation
        return Outcome(
            x=self.answer(run),
            fun=fun,
            nfev=nfev,
            nit=state.nit,
            stop=stop,
            success=scores.feasible & on_target,
            feasible=violation == 0,
            violation=violation,
            nfail=state.nfail,
            evals_to_target=jnp.where(stop == Stop.target, first, 0),
        )

    def report(self, run: Run, measured: Any) -> dict[str, Any]:
        """What the drivers bring back to the host: the outcome and the history, by name."""
        outcome = self.conclude(run, measured)
        report = vars(outcome) | {"x": self.space.values(outcome.x)}
        if self.recorder is not None and run.log is not None:
            report |= self.recorder.read(run.log)
        return report
