"""What to optimise: an objective, its space, and its constraints."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from evojax_core.core import checks, paths
from evojax_core.core.carry import Carry
from evojax_core.core.constraints import Constraint, as_constraint
from evojax_core.core.evaluation import one_number, split_aux
from evojax_core.core.objectives import (
    checked_maximize,
    checked_objectives,
    checked_points,
    directions_of,
    in_order,
    several_numbers,
)
from evojax_core.core.settings import Settings, flag
from evojax_core.core.spaces import as_space
from evojax_core.core.squares import Squares
from evojax_core.core.tree import map_in_order, static

MOST_BATCH = 1024
ARGS = "args."  # begins the path of one of the args, or of a part of one
_FOR_ONE_OBJECTIVE = {
    "noisy": "A front of single draws would be one of luck: average over fixed seeds instead.",
    "has_aux": "Call the function again at the points of the front.",
    "carry": "A front needs values that stay as they are.",
    "squares": "Return each sum of squares as an objective.",
    "optimum": "Give the true front as front=.",
}


@dataclasses.dataclass(frozen=True)
class Host:
    """A function that JAX cannot trace. See `host`."""

    fn: Callable[..., Any]
    executor: Executor | None = None
    vectorized: bool = False
    gradient: Callable[..., Any] | bool = False
    batch: int = 1

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)


def host(
    fn: Callable[..., Any],
    executor: Executor | None = None,
    vectorized: bool = False,
    *,
    gradient: Callable[..., Any] | bool | None = None,
    batch: int | None = None,
) -> Host:
    """Mark `fn` as plain Python: NumPy, a simulator, a subprocess.

    Args:
        fn: It is called with NumPy candidates, one by one.
        executor: A `concurrent.futures.Executor` on which to call it.
        vectorized: Whether it gets a generation at once, with a candidate in each row.
        gradient: A function that is called like `fn` and returns its gradient, shaped like `x`;
            or True if `fn` returns the pair `(value, gradient)`. For residuals it is their
            Jacobian, with a row for each residual.
        batch: How many points the default asks for at a time; by default as many as the executor
            has workers. The result depends on this number, and not on the executor.
    """
    if not callable(fn):
        raise TypeError(f"host needs a function, got {fn!r}.")
    if isinstance(executor, type) or not (executor is None or hasattr(executor, "submit")):
        raise TypeError(
            f"executor must be an instance of a concurrent.futures.Executor, got {executor!r}."
        )
    if executor is not None and vectorized:
        raise ValueError("A vectorized function gets a whole generation, so it takes no executor.")
    if not (gradient is None or callable(gradient) or isinstance(gradient, bool)):
        raise TypeError(f"gradient must be a function of x, or True; got {gradient!r}.")
    if batch is None:  # executors have no public name for it, but Python's and loky's agree
        batch = min(getattr(executor, "_max_workers", 1), MOST_BATCH)
    batch = checks.integer("batch", batch, 1, MOST_BATCH)
    return Host(fn, executor, checks.boolean("vectorized", vectorized), gradient or False, batch)


def unmarked(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The user's own function, whether or not `host` has marked it."""
    return fn.fn if isinstance(fn, Host) else fn


class Problem(Settings):
    """Minimise (or maximise) `fn(x, *args)` over `space`.

    `constraints` is a function of `x`, or a list of them. Each returns values that are feasible
    at <= 0, or booleans that are feasible when true, and gets `args` if it needs more than `x`.
    scipy's constraints work too. `optimum` is the best value and `solutions` the points that reach
    it, if known. A `noisy` objective is called as `fn(x, key, *args)`, unless it is a `host`
    function, which brings its own noise. With `squares=Squares()`, `fn` returns residuals, and
    their sum of squares is minimised. With `has_aux`, it returns the pair `(value, aux)`. With a
    `Carry`, it gets the carried state before `args`.

    With `objectives`, which is their number or their names, `fn` returns a vector or a list, and
    `maximize` may have a flag for each. `reference` is then the point up to which hypervolumes are
    measured, and `front` a sample of the true front, if it is known.
    """

    fn: Callable[..., Any] = static()
    space: Any = None
    args: Any = ()
    constraints: Any = static(None)
    optimum: float | None = None
    maximize: Any = static(False)
    noisy: bool = flag(False)
    name: str = static("")
    solutions: Any = None
    tags: tuple[str, ...] = static(())
    recipe: str = static("{}")  # as JSON, the config table that makes this problem again
    squares: Squares | None = None
    has_aux: bool = flag(False)
    carry: Carry | None = static(None)
    objectives: Any = static(1, check=checked_objectives)
    reference: Any = None
    front: Any = None

    def check(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"The objective must be a function, got {self.fn!r}.")
        given = () if self.constraints is None else self.constraints
        listed = given if isinstance(given, list | tuple | set) else (given,)
        constraints = tuple(map(as_constraint, listed))
        for fn in map(_function_of, constraints):
            if isinstance(fn, Host) and (fn.vectorized or fn.executor):
                raise ValueError(
                    "Constraints are called one by one, where the objective is called."
                )
            if isinstance(fn, Host) and fn.gradient:
                raise ValueError("Only the objective takes a gradient, not a constraint.")
        if not isinstance(self.squares, Squares | None):
            raise TypeError(f"squares must be Squares(...), got {self.squares!r}.")
        if self.squares is not None and self.maximize:
            raise ValueError("A sum of squares is minimised, so it takes no maximize.")
        self._check_objectives()
        self._check_carry(constraints)
        self._set(
            space=as_space(self.space),
            args=self._args_as_tuple(),
            constraints=constraints,
            optimum=None if self.optimum is None else checks.real("optimum", self.optimum),
            name=self.name or getattr(unmarked(self.fn), "__name__", "objective").strip("<>"),
            tags=tuple(self.tags),
        )

    def _check_objectives(self) -> None:
        self._set(maximize=checked_maximize("maximize", in_order(self.maximize, self.objectives)))
        n = len(self.signs)
        if len(set(self.signs)) == 1:  # so that both ways to write it are the same experiment
            self._set(maximize=self.signs[0] < 0)
        for name, most in (("reference", 1), ("front", None)):
            if (given := getattr(self, name)) is not None:
                columns = in_order(given, self.objectives)
                points = checked_points(
                    name, given if columns is given else np.transpose(columns), most
                )
                if points.shape[1] != n:
                    raise ValueError(
                        f"{name} has {points.shape[1]} values for a point, but objectives is {n}."
                    )
                self._set(**{name: points[0] if most else points})
        for name, remedy in _FOR_ONE_OBJECTIVE.items() if n > 1 else ():
            if (given := getattr(self, name)) is not None and given is not False:
                raise ValueError(f"{name} is for a problem with one objective. {remedy}")

    @property
    def signs(self) -> tuple[float, ...]:
        """For each objective, the factor that makes it one to minimise."""
        named = isinstance(self.objectives, tuple)
        return directions_of(self.maximize, len(self.objectives) if named else self.objectives)

    @property
    def is_multi_objective(self) -> bool:
        return self.objectives != 1

    def _check_carry(self, constraints: tuple[Any, ...]) -> None:
        if self.carry is None:
            return
        if not isinstance(self.carry, Carry):
            raise TypeError(f"carry must be Carry(initial, update), got {self.carry!r}.")
        if not self.has_aux:
            raise ValueError("A Carry is updated from the objective's aux, so give has_aux=True.")
        if any(isinstance(fn, Host) for fn in (self.fn, *map(_function_of, constraints))):
            raise ValueError("A Carry is for a traced objective. Plain Python can keep its own.")

    def replace(self, **changes: Any) -> Self:
        """A checked copy. A path such as `**{"args.0.gravity": 3.7}` reaches into `args`."""
        within = {path: changes.pop(path) for path in list(changes) if path.startswith(ARGS)}
        problem = super().replace(**changes)
        for path, value in within.items():
            args = paths.replaced_at(problem.args, problem._steps(path), value, "args")
            problem = problem.replace(args=args)
        return problem

    def arg_at(self, path: str) -> Any:
        return paths.found_at(self.args, self._steps(path), "args")

    def overlap(self, *paths: str) -> bool:
        """Whether one of these paths into `args` leads to the other's part, or through it."""
        return all(len(set(step)) == 1 for step in zip(*map(self._steps, paths)))

    def _steps(self, path: str) -> list[str]:
        """Its first step is a place in `args`, or the objective's name for that parameter."""
        if not self.args:
            raise ValueError(f"{path!r} names nothing, as the problem has no args.")
        first, *rest = path.removeprefix(ARGS).split(".")
        places = {str(i): str(i) for i in range(len(self.args))}
        places |= dict(zip(self.arg_names, list(places)))
        return [places[checks.one_of("part of args,", first, places)], *rest]

    @property
    def arg_names(self) -> list[str]:
        """What the objective calls its `args`, if it has a signature."""
        return self._parameters[len(self._leading) :][: len(self.args)]

    @property
    def _parameters(self) -> list[str]:
        with contextlib.suppress(TypeError, ValueError):
            return list(checks.signature_of(unmarked(self.fn)).parameters)
        return []

    @property
    def _leading(self) -> list[str]:
        """What the objective gets before `args`."""
        has_key = self.noisy and not isinstance(self.fn, Host)
        return ["x", *["key"] * has_key, *["carry"] * (self.carry is not None)]

    @property
    def varies(self) -> bool:
        """Whether a point's value can change in the course of a run."""
        return self.noisy or self.carry is not None

    @property
    def own_args(self) -> tuple[Any, ...]:
        """`args`, after the initial carry if there is one."""
        return self.args if self.carry is None else (self.carry.initial, *self.args)

    def _args_as_tuple(self) -> tuple[Any, ...]:
        """A list is one argument, unless the objective needs its items as scipy would pass them."""
        if isinstance(self.args, tuple):
            return self.args
        fn, leading = unmarked(self.fn), len(self._leading)
        is_spread = isinstance(self.args, list) and checks.signature_mismatch(fn, leading + 1)
        return tuple(self.args) if is_spread else (self.args,)

    @property
    def arg_leaves(self) -> list[Any]:
        leaves: list[Any] = []
        map_in_order(leaves.append, self.args, rebuild=False)
        return leaves

    def __call__(self, x: Any) -> Any:
        """The objective at `x`."""
        result = self.fn(x, *self.own_args)
        if isinstance(self.fn, Host) and self.fn.gradient is True:
            result = result[0]
        result = self.split(result)[0]
        is_plain = self.squares is None and not self.is_multi_objective
        return result if is_plain else self.value_of(result, np if self.on_host else jnp)

    def split(self, result: Any) -> tuple[Any, Any]:
        """What `fn` returned apart from its aux, and that."""
        return split_aux(result) if self.has_aux else (result, None)

    def value_of(self, result: Any, xp: Any) -> Any:
        """What `fn` returned for one candidate, as the number or the vector to optimise."""
        if self.is_multi_objective:
            return several_numbers(in_order(result, self.objectives), len(self.signs), xp)
        return one_number(result, xp) if self.squares is None else self.squares.total(result, xp)

    @property
    def dim(self) -> int:
        return self.space.size

    @property
    def on_host(self) -> bool:
        return any(isinstance(fn, Host) for fn in (self.fn, *map(_function_of, self.constraints)))

    @property
    def marked(self) -> Host:
        """The objective with its options as a `host` function, whether or not it is one."""
        return self.fn if isinstance(self.fn, Host) else Host(self.fn)

    def check_signature(self) -> None:
        """Raise if the objective cannot be called as the drivers will call it."""
        leading = ["x"] if self.on_host else self._leading
        given = [*leading, *(f"args[{i}]" for i in range(len(self.args)))]
        if mismatch := checks.signature_mismatch(unmarked(self.fn), len(given)):
            raise TypeError(
                f"The objective is called as {self.name}({', '.join(given)}), but {mismatch}. It "
                "gets the whole candidate as x, a key only if it is traced and noisy=True, any "
                "carry, and then each item of the tuple args."
            )
        if self.noisy and self.carry is not None and self._parameters[2:3] in (["key"], ["rng"]):
            raise TypeError(f"{self.name} is called as ({', '.join(given)}): the key comes second.")
        gradient = self.fn.gradient if isinstance(self.fn, Host) else None
        if callable(gradient) and (mismatch := checks.signature_mismatch(gradient, len(given))):
            raise TypeError(f"gradient is called with ({', '.join(given)}), but {mismatch}.")

    def bound_constraints(self) -> list[Constraint]:
        """Each constraint with its bounds, and with the problem's `args` if it needs them."""
        bound = []
        for given in self.constraints:
            constraint = given if isinstance(given, Constraint) else Constraint(given)
            fn, args = unmarked(constraint.fn), constraint.args
            if mismatch := checks.signature_mismatch(fn, 1 + len(args or ())):
                if checks.signature_mismatch(fn, 1 + len(self.args)):
                    raise TypeError(
                        f"A constraint is called with x alone, or with x and the {len(self.args)} "
                        f"items of args, but {mismatch}."
                    )
                args = None
            bound.append(dataclasses.replace(constraint, fn=fn, args=args))
        return bound


def _function_of(constraint: Any) -> Callable[..., Any]:
    return constraint.fn if isinstance(constraint, Constraint) else constraint
