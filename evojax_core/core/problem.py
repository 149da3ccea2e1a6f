"""What to optimise: an objective, its space, and its constraints."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from evojax_core.core import checks
from evojax_core.core.settings import Settings, flag
from evojax_core.core.spaces import as_space
from evojax_core.core.tree import static


@dataclasses.dataclass(frozen=True)
class Host:
    """A function that JAX cannot trace. See `host`."""

    fn: Callable[..., Any]
    executor: Executor | None = None
    vectorized: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)


def host(
    fn: Callable[..., Any], executor: Executor | None = None, vectorized: bool = False
) -> Host:
    """Mark `fn` as plain Python: NumPy, a simulator, a subprocess.

    It is called with NumPy candidates, one by one, on `executor` if there is one. With
    `vectorized`, it gets a generation at once, a candidate in each row.
    """
    if not callable(fn):
        raise TypeError(f"host needs a function, got {fn!r}.")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}.")
    if executor is not None and vectorized:
        raise ValueError("A vectorized function gets a whole generation, so it takes no executor.")
    return Host(fn, executor, checks.boolean("vectorized", vectorized))


@dataclasses.dataclass(frozen=True)
class Equality:
    """A constraint that holds where `|fn(x)| <= tolerance`. See `equality`."""

    fn: Callable[..., Any]
    tolerance: float

    def __call__(self, x: Any) -> Any:
        values = self.fn(x)
        if isinstance(values, list | tuple):
            return [abs(value) - self.tolerance for value in values]
        return abs(values) - self.tolerance


def equality(fn: Callable[..., Any], tolerance: float = 1e-4) -> Equality:
    """The constraint that every value of `fn(x)` is zero, to within `tolerance`."""
    return Equality(fn, checks.real("tolerance", tolerance, 0, open_low=True))


class Problem(Settings):
    """Minimise (or maximise) the scalar `fn(x, *args)` over `space`.

    `constraints` is a function of `x`, or a list of them. Each returns values that are feasible
    at <= 0, or booleans that are feasible when true. `optimum` is the best value and `solutions`
    the points that reach it, if known. A `noisy` objective is called as `fn(x, key, *args)`,
    unless it is a `host` function, which brings its own noise.
    """

    fn: Callable[..., Any] = static()
    space: Any = None
    args: Any = ()
    constraints: Any = static(None)
    optimum: float | None = None
    maximize: bool = flag(False)
    noisy: bool = flag(False)
    name: str = static("")
    solutions: Any = None
    tags: tuple[str, ...] = static(())
    recipe: str = static("{}")  # as JSON, the config table that makes this problem again

    def check(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"The objective must be a function, got {self.fn!r}.")
        given = () if self.constraints is None else self.constraints
        constraints = tuple(given) if isinstance(given, list | tuple) else (given,)
        for constraint in constraints:
            if not callable(constraint):
                raise TypeError(f"A constraint must be a function of x, got {constraint!r}.")
            if isinstance(constraint, Host) and (constraint.vectorized or constraint.executor):
                raise ValueError(
                    "Constraints are called one by one, where the objective is called."
                )
        named = self.fn.fn if isinstance(self.fn, Host) else self.fn
        self._set(
            space=as_space(self.space),
            args=self.args if isinstance(self.args, tuple) else (self.args,),
            constraints=constraints,
            optimum=None if self.optimum is None else checks.real("optimum", self.optimum),
            name=self.name or getattr(named, "__name__", "objective").strip("<>"),
            tags=tuple(self.tags),
        )

    def __call__(self, x: Any) -> Any:
        """The objective at `x`."""
        return self.fn(x, *self.args)

    @property
    def dim(self) -> int:
        return self.space.size

    @property
    def on_host(self) -> bool:
        functions = [self.fn, *(c.fn if isinstance(c, Equality) else c for c in self.constraints)]
        return any(isinstance(function, Host) for function in functions)


def violation(constraints: tuple[Callable[..., Any], ...], x: Any, xp: Any) -> Any:
    """The total violation at `x`, computed with `xp`: NumPy or `jax.numpy`."""

    def excess(values: Any) -> Any:
        if isinstance(values, list | tuple):
            return sum(map(excess, values))
        if values is None:
            raise TypeError("A constraint returned None, not numbers or booleans.")
        values = xp.asarray(values)
        return xp.sum(~values if values.dtype == bool else xp.maximum(values, 0))

    return excess([constraint(x) for constraint in constraints])
