"""The one step that every driver takes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm, Survivors, members
from evojax_core.core.auxiliary import AuxForm
from evojax_core.core.convergence import standstill
from evojax_core.core.derivatives import Derivatives, Offer
from evojax_core.core.dtypes import is_unlimited
from evojax_core.core.evaluation import Evaluation
from evojax_core.core.platform import when
from evojax_core.core.ranking import Scores
from evojax_core.core.space import Space
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.core.transitions import (
    EVALUATE,
    ask,
    current,
    following_sigma,
    has_converged,
    recounted,
    start,
    stream,
    traced_afresh,
)
from evojax_core.core.tree import Record, select, spread_over, static, take
from evojax_core.running import batches
from evojax_core.running.history import Log, Recorder
from evojax_core.running.resuming import taken_over
from evojax_core.running.stopping import Limits
from evojax_core.tracing.carrying import Carrying
from evojax_core.tracing.identity import Identity
from evojax_core.tracing.objective import Objective

FINAL_SAMPLES = 32  # at most; the value of a noisy problem's answer is their mean
_BLOCK = 32  # rows of a shrinking population that are evaluated together


class Measurement(Record):
    """The mean of fresh evaluations at an answer that is not simply the best candidate."""

    mean: Evaluation
    samples: Array  # 0 until it is made, which is once, as the run ends


class Probes(Record):
    """Single evaluations of that answer on the way, for a history."""

    count: Array  # each is taken from the search's budget as it falls due
    is_due: Array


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
    probes: Probes | None = None
    # The leaves of the best candidate's aux; or if values vary, their mean in the last generation.
    aux: list[Array] | None = None
    mean_aux: Array | None = None  # of the scalars in the last generation, for the history


class Stepping(Record):
    """Everything about a run but its algorithm and its key. `Job` adds how a run ends."""

    objective: Objective | None  # None for a `host` function
    space: Space
    x0: Array | None
    limits: Limits
    recorder: Recorder | None
    dtype: np.dtype = static()
    signs: tuple[float, ...] = static()  # for each objective; see `Problem.signs`
    constrained: bool = static()
    noisy: bool = static()
    mesh: Any = static(None)
    # What the algorithm computes at present, if it holds code of the user's.
    revision: Identity | None = static(None)
    offer: Offer | None = static(None)  # None unless the algorithm uses derivatives
    aux: AuxForm | None = static(None)
    carrying: Carrying | None = None
    resumed: dict[str, Array] | None = None  # the leaves of a state to go on from
    swept: tuple[int, ...] = static(())  # which of the objective's `args` differ between runs

    @property
    def sign(self) -> float:
        """Of the first objective, by which a state's best point goes if there are several."""
        return self.signs[0]

    @property
    def objectives(self) -> int:
        return len(self.signs)

    @property
    def varies(self) -> bool:
        """Whether a point's value can change, so that the best of the past says little."""
        return self.noisy or self.carrying is not None

    def is_measured(self, algorithm: Algorithm) -> bool:
        """Whether the answer is evaluated afresh as the run ends."""
        return self.varies or algorithm.answers_with_mean

    def final_samples(self, algorithm: Algorithm) -> Any:
        """Evaluations held back for that."""
        if not self.is_measured(algorithm):
            return 0
        most = self.limits.max_evals
        left = most if self.resumed is None else jnp.maximum(most - self.resumed[".nfev"], 0)
        if self.varies:
            return jnp.minimum(final_samples(most, jnp) if self.noisy else 1, left)
        # Within a smaller budget the mean cannot move, and the start points come first.
        starts = 0 if self.x0 is None else len(self.x0)
        return (left > starts + algorithm.rows).astype(most.dtype)

    def _search_evals(self, algorithm: Algorithm, probes: Any = 0) -> Array:
        most = self.limits.max_evals
        return jnp.where(is_unlimited(most), most, most - self.final_samples(algorithm) - probes)

    def begin(self, algorithm: Algorithm, key: Array) -> Run:
        state = self._first_state(algorithm, key)
        run = Run(state, jnp.int32(Stop.running), state.nfev)
        if self.limits.until_converged:
            run = run.replace(still_for=jnp.int32(0))
        if self.objective is not None:
            run = run.replace(tolerances=self.objective.tolerances(state.domain))
        if self.is_measured(algorithm):
            blank = self._mean(self._blank(1), jnp.ones(1, bool))
            run = run.replace(measurement=Measurement(blank, jnp.zeros_like(state.nfev)))
        if self.aux is not None:
            run = run.replace(aux=self._mean(self._blank(1).aux, jnp.ones(1, bool)))
        if self.resumed is not None:
            run = self._reopened(run)
        if self.recorder is None:
            return run
        if algorithm.survivors(state.search) is None:
            run = run.replace(sample=jnp.zeros((state.rows, self.space.size), self.dtype))
        if self.varies:
            run = run.replace(probes=Probes(jnp.zeros_like(state.nfev), jnp.bool(False)))
        run = run.replace(mean_aux=self._scalars(run.aux))
        alive = _members(algorithm, state, run.sample)
        return run.replace(log=self.recorder.blank(state, alive, run.mean_aux))

    def _first_state(self, algorithm: Algorithm, key: Array) -> State:
        given = self.space, self.x0, self._search_evals(algorithm), self.dtype, self.constrained
        with traced_afresh(self.revision is not None):
            state = current(start)(algorithm, key, *given, self.offer, self.objectives)
        if self.objective is not None:
            state = state.replace(carry=jax.tree.map(jnp.asarray, self.objective.first_carry))
        if self.resumed is not None:
            state = following_sigma(algorithm, taken_over(state, self.resumed))
        return state.replace(sigma_setting=None)  # no setting changes within a run

    def _reopened(self, run: Run) -> Run:
        """The objective may have been changed, so the best point has to prove its value again."""
        state, worst = run.state, Scores.worst((), self.dtype, self.constrained)
        state = state.replace(
            improved_at=state.generation,
            best_row=state.domain.clip(state.best_row),
            best_f=worst.value,
            best_violation=worst.violation,
        )
        return run.replace(state=state, stop=self.limits.verdict(state, worst, False))

    def _blank(self, shape: Any) -> Evaluation:
        zeros = jnp.zeros(shape, self.dtype)
        blank = Evaluation(zeros, zeros if self.constrained else None)
        if self.objectives > 1:
            return blank.replace(value=jnp.zeros((*zeros.shape, self.objectives), self.dtype))
        if self.aux is not None:
            types = self.aux.types
            blank = blank.replace(aux=[jnp.zeros(zeros.shape + t.shape, t.dtype) for t in types])
        if self.offer is None or self.offer.is_exact:
            return blank
        terms = Derivatives.blank(self.offer, shape, self.space.size, self.dtype)
        return blank.replace(derivatives=terms)

    def _mean(self, rows: Any, counted: Array) -> Any:
        """Of the rows that are `counted`, in each leaf. Without noise, the first stands for all."""

        def mean(leaf: Array) -> Array:
            floats = leaf.astype(jnp.promote_types(leaf.dtype, self.dtype))
            return jnp.mean(floats, 0, where=counted.reshape(-1, *[1] * (leaf.ndim - 1)))

        return jax.tree.map(mean if self.noisy else lambda leaf: leaf[0], rows)

    def _scalars(self, aux: list[Array] | None, shape: tuple[int, ...] = ()) -> Array | None:
        return None if self.aux is None or aux is None else self.aux.scalars(aux, shape, self.dtype)

    def untried_starts(self, algorithm: Algorithm, state: State) -> Array | None:
        """The start points, unless the algorithm's first generation holds them all.

        They are evaluated in rounds of their own before it, which the search does not see.
        """
        if self.varies:
            return None
        if self.resumed is not None:
            return state.domain.clip(self.resumed[".best_row"][None])
        if self.x0 is None and state.domain.bounded:
            return None
        points = state.domain.centre[None] if self.x0 is None else self.x0.astype(self.dtype)
        return None if len(points) <= algorithm.starts_proposed else state.domain.clip(points)

    def _own_evals(self, state: State) -> Array:
        return state.nfev if self.resumed is None else state.nfev - self.resumed[".nfev"]

    def start_rounds(self, algorithm: Algorithm, state: State) -> int:
        """How many steps those take, before the first generation."""
        starts = self.untried_starts(algorithm, state)
        return 0 if starts is None else -(-len(starts) // state.rows)

    def steps_taken(self, algorithm: Algorithm, state: State) -> Array:
        rounds = self.start_rounds(algorithm, state)
        return state.generation + jnp.minimum(-(-self._own_evals(state) // state.rows), rounds)

    def ask(self, algorithm: Algorithm, run: Run) -> Run:
        """The run with its next candidates."""
        with traced_afresh(self.revision is not None):
            _, state = current(ask)(algorithm, run.state)
        return run.replace(state=self._starts_first(algorithm, run.state, state))

    def rebudgeted(self, algorithm: Algorithm, run: Run) -> Run:
        """A run that has asked under another budget, with the same candidates under this job's."""
        most = self._search_evals(algorithm, 0 if run.probes is None else run.probes.count)
        state = recounted(algorithm, run.state.replace(max_evals=jnp.maximum(most, run.state.nfev)))
        return run.replace(state=self._starts_first(algorithm, state, state))

    def _starts_first(self, algorithm: Algorithm, old: State, state: State) -> State:
        """`state`, or else `old` with start points for its candidates while some are untried."""
        if (starts := self.untried_starts(algorithm, old)) is not None:
            tried = self._own_evals(old)
            if len(starts) > 1:
                rows = take(starts, jnp.minimum(tried + jnp.arange(old.rows), len(starts) - 1))
            else:
                rows = jnp.broadcast_to(starts, (old.rows, self.space.size))
            left = jnp.minimum(len(starts) - tried, old.max_evals - old.nfev)
            search, x, count = select(
                tried < len(starts),
                (old.search, rows, jnp.minimum(left, old.rows).astype(jnp.int32)),
                (state.search, state.candidates, state.count),
            )
            state = state.replace(search=search, candidates=x, count=count)
            if state.differentiated is not None:
                state = state.replace(differentiated=state.differentiated * (tried >= len(starts)))
        return state

    def tell(self, algorithm: Algorithm, run: Run, evaluation: Evaluation) -> Run:
        """The run after the results of its candidates, with the verdict of the stop rules."""
        old, still_for, converged = run.state, run.still_for, jnp.bool(False)
        with traced_afresh(self.revision is not None):
            state = algorithm.tell(old, self._minimised(evaluation))
        if (starts := self.untried_starts(algorithm, old)) is not None:
            search, generation = select(
                self._own_evals(old) < len(starts),
                *((s.search, s.generation) for s in (old, state)),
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
        level = average(state) if self.varies else state.best  # one lucky draw reaches no target
        run = run.replace(
            state=state,
            stop=self.limits.verdict(state, level, converged),
            told_from=old.nfev,
            still_for=still_for,
            sample=None if run.sample is None else old.candidates,
        )
        return run if evaluation.aux is None else self._with_aux(run, old, evaluation.aux)

    def _with_aux(self, run: Run, old: State, aux: list[Array]) -> Run:
        state = run.state
        is_sound = state.told.value < jnp.inf
        if self.carrying is not None:
            state = state.replace(carry=self.carrying(state.carry, aux, is_sound))
        if run.mean_aux is not None:
            scalars = self._scalars(aux, (state.rows,))
            run = run.replace(mean_aux=jnp.nanmean(scalars, 0, where=is_sound[:, None]))  # type: ignore[arg-type]
        if self.varies:
            return run.replace(state=state, aux=self._mean(aux, is_sound))
        has_improved = state.best.beats(old.best) | (self._own_evals(old) == 0)
        return run.replace(aux=select(has_improved, take(aux, state.told.best()), run.aux))

    def _minimised(self, evaluation: Evaluation) -> Evaluation:
        found = evaluation.derivatives
        if found is not None and found.gradient is not None:
            found = found.replace(gradient=self.sign * found.gradient)
        sign = self.sign if self.objectives == 1 else np.array(self.signs, self.dtype)
        return evaluation.replace(value=sign * evaluation.value, derivatives=found, aux=None)

    def step(self, algorithm: Algorithm, run: Run) -> Run:
        run = self.ask(algorithm, run)
        evaluation = self._evaluate(algorithm, run)
        if self.offer is not None and self.offer.is_exact:
            evaluation = evaluation.replace(derivatives=self._differentiate(algorithm, run))
        return self.tell(algorithm, run, evaluation)

    def _evaluate(self, algorithm: Algorithm, run: Run) -> Evaluation:
        state = run.state
        assert self.objective is not None and state.candidates is not None
        objective = self.objective.carrying(state.carry)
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
            if algorithm.shrinks and state.rows > _BLOCK and self.mesh is None and not is_uneven:
                return batches.in_blocks(evaluate, rows, state.count, blank, _BLOCK)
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
        """The run with its present state in the history."""
        if self.recorder is None or run.log is None:
            return run
        state, log = run.state, run.log
        if run.probes is None:
            aux = self._scalars(run.aux)
            answer = self.recorder.entry(self.sign * state.best_f, state.best.feasible, aux)
        else:
            # Until the probe is made, the entry keeps the value of the one before.
            answer = self.recorder.last_answer(log)
            is_due = (run.stop == Stop.running) & self.recorder.is_at_mark(log, state)
            is_due &= state.nfev + 1 < state.max_evals
            probes = Probes(run.probes.count + is_due, run.probes.is_due | is_due)
            state = state.replace(max_evals=self._search_evals(algorithm, probes.count))
            run = run.replace(state=state, probes=probes)
        alive = _members(algorithm, state, run.sample)
        evals = state.nfev + (0 if run.probes is None else run.probes.count)
        log = self.recorder.note(log, state, alive, self.signs, evals, answer, run.mean_aux)
        return run.replace(log=log)


def final_samples(max_evals: Any, xp: Any) -> Any:
    return xp.clip(max_evals // 20, 1, FINAL_SAMPLES)


def _members(algorithm: Algorithm, state: State, candidates: Array | None) -> Survivors:
    return members(algorithm, state.search, candidates, state.told, state.count)


def average(state: State) -> Scores:
    """The mean score of the last generation's candidates."""
    return jax.tree.map(lambda key: jnp.mean(key, where=state.active), state.told)
