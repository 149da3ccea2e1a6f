"""Budgets and stop rules."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks
from evojax_core.core.dtypes import limit
from evojax_core.core.problem import Problem
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import Settings, checked, flag
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.core.transitions import EVALS_PER_DIMENSION
from evojax_core.core.tree import Record, static


def _whole(low: int) -> Any:
    def check(name: str, value: Any) -> Any:
        return value if checks.is_traced(value) else checks.integer(name, value, low)

    return checked(None, check, f"a whole number, at least {low}")


class Budget(Settings):
    """The stop rules that every driver takes as keywords."""

    max_evals: int | None = _whole(1)
    max_generations: int | None = _whole(0)
    target: float | None = checked(None, checks.real, "a number")
    stall: int | None = _whole(1)
    until_converged: bool | None = flag(None)  # type: ignore[arg-type]

    @property
    def fixed_generations(self) -> int | None:
        """With the initial population, if `max_generations` is a constant and the only rule."""
        is_alone = not self.until_converged and self.max_evals is self.target is self.stall is None
        is_fixed = is_alone and isinstance(self.max_generations, int)
        return self.max_generations + 1 if is_fixed else None  # type: ignore[operator]

    def completed(self, dim: int) -> Budget:
        """With the defaults: a fixed number of generations runs to its end; other runs need not."""
        open_ended = self.max_generations is None
        changes: dict[str, Any] = {}
        if open_ended and self.max_evals is None:
            changes["max_evals"] = min(EVALS_PER_DIMENSION * dim, 2**31 - 2)
        if self.until_converged is None:
            changes["until_converged"] = open_ended
        return self.replace(**changes)


class Limits(Record):
    """A budget as arrays. A missing rule is one that never fires, so none compiles anything."""

    max_evals: Array
    max_generations: Array
    target: Array  # in the minimised sign
    stall: Array
    until_converged: bool = static()

    @staticmethod
    def of(budget: Budget, problem: Problem, dtype: np.dtype) -> Limits:
        target: Any = -np.inf
        if budget.target is not None:
            target = -budget.target if problem.maximize else budget.target
        return Limits(
            limit("max_evals", budget.max_evals, 1),
            limit("max_generations", budget.max_generations, 0),
            target.astype(dtype) if checks.is_traced(target) else _round_down(target, dtype),
            limit("stall", budget.stall, 1),
            bool(budget.until_converged),
        )

    def reached(self, scores: Scores) -> Array:
        return scores.feasible & (scores.value <= self.target)

    def verdict(self, state: State, level: Scores, converged: Any) -> Array:
        """The first rule that holds. `level` is what the target is compared with."""
        rules = {
            Stop.target: self.reached(level),
            Stop.max_evals: state.nfev >= state.max_evals,
            Stop.max_generations: state.generation > self.max_generations,
            Stop.stall: state.nit - state.improved_at >= self.stall,
            Stop.converged: converged,
        }
        code = jnp.int32(Stop.running)
        for reason, holds in reversed(rules.items()):
            code = jnp.where(holds, jnp.int32(reason), code)
        return code


def _round_down(target: float, dtype: np.dtype) -> Any:
    with np.errstate(over="ignore"):
        rounded = np.asarray(target, dtype)
    return np.nextafter(rounded, dtype.type(-np.inf)) if float(rounded) > target else rounded
