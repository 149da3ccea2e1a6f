"""One job, as every contender is given it."""

import dataclasses
from collections.abc import Callable

import jax

from bench.objectives import BOUNDS

F, CR = 0.5, 0.9
ON_CPU = jax.default_backend() == "cpu"
# Every rule is tested in each generation, though only convergence can end a run.
STOP_RULES = {"target": -1.0, "stall": 10**6, "until_converged": True}


@dataclasses.dataclass(frozen=True)
class Workload:
    fn: Callable
    runs: int
    members: int
    dim: int
    generations: int
    dtype: str = "float32"
    history: bool = False
    constraints: bool = False
    stop_rules: bool = False

    @property
    def bounds(self):
        return BOUNDS[self.fn]

    @property
    def evaluations(self):
        """Of one run."""
        return self.members * (self.generations + 1)

    @property
    def extras(self):
        return [name for name in ("history", "constraints", "stop_rules") if getattr(self, name)]

    def precision(self):
        return jax.enable_x64(self.dtype == "float64")

    def length(self, brief):
        return max(self.generations // 8, min(self.generations, 20)) if brief else self.generations

    def __str__(self):
        sizes = f"{self.runs} runs x {self.members} members x {self.dim}-D x {self.generations}"
        return ", ".join([self.fn.__name__, f"{sizes} generations", self.dtype, *self.extras])
