"""What a run records on its way, thinned so that long runs stay small."""

from operator import length_hint
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.algorithm import Survivors
from evojax_core.core.settings import Settings, count
from evojax_core.core.state import State
from evojax_core.core.tree import Record, static
from evojax_core.running.stopping import Budget

Schedule = tuple[np.ndarray, np.ndarray]
CURVES = ("best_f", "mean_f", "std_f", "spread")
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
    curves: Array  # (marks, CURVES)
    evals: Array
    population: Array | None
    cursor: Array  # the mark that the run is heading for
    written: Array  # the last mark with an entry


class Recorder(Record):
    """A history's schedule as arrays."""

    marks: Array
    shots: Array

    @staticmethod
    def of(marks: np.ndarray, shots: np.ndarray) -> "Recorder":
        padded = np.pad(marks, (0, -len(marks) % _ROOM), mode="edge")
        return Recorder(padded.astype(np.int32), shots.astype(np.int32))  # type: ignore[arg-type]

    def blank(self, state: State, members: Survivors) -> Log:
        x = members.x
        # One more slot takes the generations after the last snapshot.
        shots = jnp.zeros((len(self.shots) + 1, *x.shape), x.dtype) if len(self.shots) else None
        curves = jnp.zeros((len(self.marks), len(CURVES)), x.dtype)
        evals, zero = jnp.zeros_like(state.nfev, shape=len(self.marks)), jnp.int32(0)
        return Log(curves, evals, shots, zero, zero)

    def note(self, log: Log, state: State, members: Survivors, sign: float) -> Log:
        """Enter the state under the next mark. Later states overwrite it until that is reached."""
        x, scores, active = members.x, members.scores, members.active
        mean, std = _moments(scores.value, active & jnp.isfinite(scores.value))
        width = jnp.broadcast_to(state.domain.width, x.shape[1])
        relative = _moments(x, active[:, None])[1] / jnp.where(width > 0, width, jnp.inf)
        spread = jnp.sqrt(jnp.sum(relative**2) / jnp.maximum(jnp.sum(width > 0), 1))
        best = jnp.where(state.best.feasible, state.best_f, jnp.nan)

        at, population = log.cursor, log.population
        if population is not None:
            values = state.domain.space.values(x).astype(x.dtype)
            slot = jnp.sum(self.shots < self.marks[at])
            population = population.at[slot].set(jnp.where(active[:, None], values, jnp.nan))
        return Log(
            log.curves.at[at].set(jnp.stack([sign * best, sign * mean, std, spread])),
            log.evals.at[at].set(state.nfev),
            population,
            jnp.minimum(at + (state.generation > self.marks[at]), len(self.marks) - 1),
            at,
        )

    def read(self, log: Log) -> dict[str, Array]:
        """The entries by name. A run that has stopped keeps its last values."""
        held = jnp.minimum(jnp.arange(len(self.marks)), log.written)
        entries = dict(zip(CURVES, log.curves[held].T), evals=log.evals[held])
        if log.population is not None:
            last = jnp.sum(self.shots < self.marks[log.written])
            entries["population"] = log.population[jnp.minimum(jnp.arange(len(self.shots)), last)]
        return entries


def _moments(values: Array, counted: Array) -> tuple[Array, Array]:
    """Mean and standard deviation down the rows, even where squares would overflow."""
    n = jnp.sum(counted, axis=0).astype(values.dtype)
    mean = jnp.sum(jnp.where(counted, values / n, 0), axis=0)
    deviation = jnp.where(counted, values - mean, 0)
    scale = jnp.maximum(jnp.max(abs(deviation), axis=0), jnp.finfo(values.dtype).tiny)
    std = scale * jnp.sqrt(jnp.sum((deviation / scale) ** 2, axis=0) / n)
    return jnp.where(n > 0, mean, jnp.nan), std
