"""What a run records on its way, thinned so that long runs stay small."""

from operator import length_hint
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.algorithm import Survivors
from evojax_core.core.auxiliary import BEST_AUX, MEAN_AUX
from evojax_core.core.settings import Settings, count
from evojax_core.core.state import State
from evojax_core.core.tree import Record, optional, select, static
from evojax_core.running.stopping import Budget

Schedule = tuple[np.ndarray, np.ndarray]
CURVES = ("best_f", "mean_f", "std_f", "spread")
# With several objectives a report has FRONTS, from which a dataset gets the INDICATOR_CURVES.
FRONTS, INDICATOR_CURVES = "fronts", ("hypervolume_history", "igd_plus_history")
MAX_ENTRIES = 10**7  # generations in one run's history
_ROOM = 128  # logs grow in steps of this, so that most budgets share a program


def _generations(name: str, value: Any) -> tuple[int, ...] | bool:
    if isinstance(value, bool):
        return value or ()
    if isinstance(value, str) or not np.iterable(value):
        raise TypeError(f"{name} must be true or a list of generations, got {value!r}.")
    if length_hint(value) > MAX_ENTRIES:
        raise ValueError(f"{name} lists over {MAX_ENTRIES:,} generations, which is the limit.")
    return tuple(sorted({checks.integer(name, generation, 0, 2**31 - 2) for generation in value}))


class History(Settings):
    """Record every generation up to `dense`, then `dense / 2` in each doubling of the run.

    `snapshots` lists generations at which to keep the whole population; `True` means all that
    are recorded.
    """

    dense: int = count(128, low=2)
    snapshots: Any = static((), check=_generations)

    def schedule(self, budget: Budget) -> Schedule:
        """The generations to record within `budget`, and those to snapshot."""
        bounds = budget.max_generations, budget.max_evals, 2**31 - 2
        last = min(bound for bound in bounds if bound is not None)
        asked = () if self.snapshots is True else self.snapshots
        if asked and asked[-1] > last:
            raise ValueError(f"snapshots asks for generation {asked[-1]}, but the last is {last}.")
        stretches, stride = [range(min(self.dense, last))], 2
        while (first := self.dense * stride // 2) < last:
            stretches.append(range(first, min(2 * first, last), stride))
            stride *= 2
        if (entries := sum(map(len, stretches))) > MAX_ENTRIES:
            raise ValueError(
                f"This history would record {entries:,} generations, and the limit is "
                f"{MAX_ENTRIES:,}. Reduce dense."
            )
        pieces = [np.arange(each.start, each.stop, each.step) for each in stretches]
        marks = np.unique(np.concatenate([*pieces, [last, *asked]]))
        return marks, marks if self.snapshots is True else np.array(asked, int)


def as_history(history: Any) -> History | None:
    if history is None or isinstance(history, bool):
        return History() if history else None
    if isinstance(history, dict):
        return History(**history)
    if not isinstance(history, History):
        raise TypeError(f"history must be true, false or a History(...), got {history!r}.")
    return history


class Log(Record):
    # (marks, CURVES). Any scalars of aux follow `best_f` for the answer, and `spread` as means.
    curves: Array
    evals: Array
    population: Array | None
    cursor: Array  # the mark that the run is heading for
    written: Array  # the last mark with an entry
    fronts: Array | None = optional()  # with several objectives, the feasible survivors' values


class Recorder(Record):
    """A history's schedule as arrays."""

    marks: Array
    shots: Array

    @staticmethod
    def of(marks: np.ndarray, shots: np.ndarray) -> Recorder:
        padded = np.pad(marks, (0, -len(marks) % _ROOM), mode="edge")
        return Recorder(padded.astype(np.int32), shots.astype(np.int32))  # type: ignore[arg-type]

    def blank(self, state: State, members: Survivors, aux: Array | None) -> Log:
        x, scalars = members.x, 0 if aux is None else len(aux)
        # One more slot takes the generations after the last snapshot.
        shots = jnp.zeros((len(self.shots) + 1, *x.shape), x.dtype) if len(self.shots) else None
        curves = jnp.full((len(self.marks), len(CURVES) + 2 * scalars), jnp.nan, x.dtype)
        evals = jnp.zeros_like(state.nfev, shape=len(self.marks))
        # A run that goes on from a state has no entries for its past.
        first = jnp.minimum(jnp.sum(self.marks < state.generation), len(self.marks) - 1)
        log = Log(curves, evals, shots, *[first.astype(jnp.int32)] * 2)
        if (values := members.scores.values) is None:
            return log
        return log.replace(fronts=jnp.zeros((len(self.marks), *values.shape), values.dtype))

    @staticmethod
    def entry(value: Array, is_feasible: Array, aux: Array | None) -> Array:
        """What is recorded of the answer."""
        return jnp.hstack([jnp.where(is_feasible, value, jnp.nan), *([] if aux is None else [aux])])

    def last_answer(self, log: Log) -> Array:
        return log.curves[log.written, : _answer_columns(log)]

    def with_last_answer(self, log: Log, entry: Array) -> Log:
        return log.replace(curves=log.curves.at[log.written, : len(entry)].set(entry))

    def is_at_mark(self, log: Log, state: State) -> Array:
        return state.generation > self.marks[log.cursor]

    def note(
        self,
        log: Log,
        state: State,
        members: Survivors,
        signs: tuple[float, ...],
        evals: Array,
        answer: Array,
        mean_aux: Array | None,
    ) -> Log:
        """Enter the state under the next mark. Later states overwrite it until that is reached."""
        x, scores, active = members.x, members.scores, members.active
        mean, std = _moments(scores.value, active & jnp.isfinite(scores.value))
        width = jnp.broadcast_to(state.domain.width, x.shape[1])
        relative = _moments(x, active[:, None])[1] / jnp.where(width > 0, width, jnp.inf)
        spread = jnp.sqrt(jnp.sum(relative**2) / jnp.maximum(jnp.sum(width > 0), 1))
        row = [answer, signs[0] * mean, std, spread, *([] if mean_aux is None else [mean_aux])]

        at, population = log.cursor, log.population
        if population is not None:
            values = state.domain.space.values(x).astype(x.dtype)
            slot = jnp.sum(self.shots < self.marks[at])
            population = population.at[slot].set(jnp.where(active[:, None], values, jnp.nan))
        fronts = log.fronts
        if fronts is not None:
            front = np.array(signs, x.dtype) * scores.values
            fronts = fronts.at[at].set(select(active & scores.feasible, front, jnp.nan))
        return Log(
            log.curves.at[at].set(jnp.hstack(row)),
            log.evals.at[at].set(evals),
            population,
            jnp.minimum(at + self.is_at_mark(log, state), len(self.marks) - 1),
            at,
            fronts,
        )

    def read(self, log: Log, final: Any, has_aux: bool) -> dict[str, Array]:
        """The entries by name. A run that has stopped keeps its last values.

        `final` may say that the answer has been measured, in which generation, its `entry`, and
        the evaluations by then.
        """
        held, n = jnp.minimum(jnp.arange(len(self.marks)), log.written), _answer_columns(log)
        answers, others, evals = log.curves[held, :n], log.curves[held, n:], log.evals[held]
        if final is not None:
            is_measured, generation, *measured = final
            is_last = is_measured & (self.marks >= generation)
            answers = jnp.where(is_last[:, None], measured[0], answers)
            evals = jnp.where(is_last, measured[1], evals)
        entries = dict(zip(CURVES, [answers[:, 0], *others.T]), evals=evals)
        if log.fronts is not None:
            entries = {"spread": entries["spread"], "evals": evals, FRONTS: log.fronts[held]}
        if has_aux:
            entries |= {BEST_AUX: answers[:, 1:], MEAN_AUX: others[:, len(CURVES) - 1 :]}
        if log.population is not None:
            last = jnp.sum(self.shots < self.marks[log.written])
            entries["population"] = log.population[jnp.minimum(jnp.arange(len(self.shots)), last)]
        return entries


def _answer_columns(log: Log) -> int:
    return 1 + (log.curves.shape[1] - len(CURVES)) // 2


def is_curve(name: str) -> bool:
    """Whether a variable has an entry for each recorded generation."""
    return name.partition(".")[0] in (*CURVES, "evals", BEST_AUX, MEAN_AUX, *INDICATOR_CURVES)


def _moments(values: Array, counted: Array) -> tuple[Array, Array]:
    """Mean and standard deviation down the rows, even where squares would overflow."""
    n = jnp.sum(counted, axis=0).astype(values.dtype)
    mean = jnp.sum(jnp.where(counted, values / n, 0), axis=0)
    deviation = jnp.where(counted, values - mean, 0)
    scale = jnp.maximum(jnp.max(abs(deviation), axis=0), jnp.finfo(values.dtype).tiny)
    std = scale * jnp.sqrt(jnp.sum((deviation / scale) ** 2, axis=0) / n)
    return jnp.where(n > 0, mean, jnp.nan), std
