"""The trade-offs of one problem with several objectives."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.algorithms.default import FRONT_SIZE, default_for_front
from evojax_core.core import checks, indicators
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.objectives import OtherCount
from evojax_core.core.problem import Problem
from evojax_core.core.state import State
from evojax_core.engines.engine import Report
from evojax_core.running.minimize import as_long_as
from evojax_core.running.request import Request
from evojax_core.running.run_folder import columns_of
from evojax_core.running.solver import Solver, problem_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclasses.dataclass(frozen=True)
class Front:
    """What `pareto` found: feasible points, none of which dominates another.

    Attributes:
        x: The points, one in each row, by rising first objective. For a dict or a model, each of
            its leaves has that leading axis. `points` lists them one by one.
        fun: The objectives at each, in the user's signs.
        success: Whether there is any point. If not, `message` says why.
        stop: The name of the rule that ended the run.
        nfev: How many points were evaluated, of which `nfail` had a value that was not finite.
        nit: Generations after the first.
        violation: The least that was found, which is 0 if the front has a point.
        history: If one was asked for, a dataset with "hypervolume" for each "generation".
        state: The algorithm's, from which a loop of your own can go on.
    """

    x: Any = dataclasses.field(repr=False)
    fun: np.ndarray = dataclasses.field(repr=False)
    success: bool
    message: str
    stop: str
    nfev: int
    nit: int
    nfail: int
    violation: float
    dtype: str
    device: str
    problem: Problem = dataclasses.field(repr=False)
    algorithm: Algorithm = dataclasses.field(repr=False)
    state: State | None = dataclasses.field(repr=False)
    _rows: np.ndarray = dataclasses.field(repr=False)
    history: "xr.Dataset | None" = dataclasses.field(default=None, repr=False)
    _evaluations: Callable[[], "pd.DataFrame"] | None = dataclasses.field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.fun)

    @property
    def maximize(self) -> Any:
        return self.problem.maximize

    @property
    def points(self) -> list[Any]:
        """Each point as the objective gets it."""
        return [self.problem.space.restore(row) for row in self._rows]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each point, with its coordinates and its objectives."""
        columns = columns_of(self.problem, np.dtype(self.dtype))._replace(constrained=False)
        scores = np.column_stack([self.fun, np.zeros(len(self))])
        return columns.table(self._rows, scores, []).rename_axis("point")

    @property
    def hypervolume(self) -> float | None:
        """At the problem's `reference`, or None if it has none."""
        reference = self.problem.reference
        return None if reference is None else indicators.hypervolume(self, reference)

    @property
    def igd_plus(self) -> float | None:
        """From the problem's true `front`, or None if that is not known."""
        return None if self.problem.front is None else indicators.igd_plus(self, self.problem.front)

    @property
    def evaluations(self) -> "pd.DataFrame | None":
        """Every point at which a `host` function was evaluated, and its values; else None."""
        return None if self._evaluations is None else self._evaluations()


def pareto(
    fn: Problem | Callable[..., Any],
    bounds: Any = None,
    *,
    algorithm: Algorithm | None = None,
    args: Any = (),
    constraints: Any = None,
    maximize: bool | Sequence[bool] = False,
    objectives: int | Sequence[str] | None = None,
    reference: Sequence[float] | None = None,
    size: int = FRONT_SIZE,
    x0: Any = None,
    seed: int = 0,
    run: int = 0,
    dtype: Any = None,
    device: str | jax.Device | None = None,
    history: Any = False,
    callback: Callable[[Front], Any] | None = None,
    max_time: float | None = None,
    progress: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    **budgets: Any,
) -> Front:
    """Find the best trade-offs between the values of `fn(x, *args)` within `bounds`.

    Args:
        fn: The objectives, as a function that returns a vector or a list, or a `Problem`. Mark
            plain Python with `host`. A point with a NaN or an infinity among its values has failed.
        bounds: A `(low, high)` pair for each coordinate, a space, or scipy's `Bounds`.
        algorithm: `NSGA2()`, `NSGA3()` or `SMSEMOA()`. By default it is the last, with settings
            that follow from the space and the budget.
        args: More arguments for `fn`, and for any constraint that needs them.
        constraints: A function of `x` that is feasible at <= 0, one of scipy's, or a list of them.
        maximize: Whether more is better: one flag, or one for each objective.
        objectives: Their names, for tables and plots, or their number. By default `fn` shows that.
        reference: The worst value of interest in each objective, up to which hypervolumes are
            measured. It does not steer the search.
        size: The most points to return. A larger front is thinned evenly. The default keeps at
            least so many members, and any other algorithm its `pop_size`.
        x0: A start point, or several, such as an earlier front's `x`.
        seed: With `run`, it fixes the random numbers.
        run: The result is that of this run in any sweep with the same seed, bit for bit on a CPU.
        dtype: "float64", which is the default, or "float32".
        device: "cpu", "gpu", "gpu:1", "tpu" or a JAX device. By default, where the job is faster.
        history: True or a `History`, to record the hypervolume along the run.
        callback: It sees the front after each generation, and ends the run by returning true or by
            raising `StopIteration`.
        max_time: Seconds, compilation included.
        progress: Whether to show a bar. By default it appears on long work in a terminal.
        out: A folder for each evaluation of a `host` function, as soon as it returns. The same call
            then goes on from those, and so does one with a larger budget.
        **budgets: `max_evals` (by default 10,000 for each dimension) and `max_generations`.

    Returns:
        The front, also if the callback, `max_time` or Ctrl-C ended the run.
    """
    solver = Solver(seed, run, device, callback, max_time, progress, out)
    size = checks.integer("size", size, 1)
    is_guess, lengths = objectives is None and not isinstance(fn, Problem), {}
    if is_guess:
        listed: dict[str, Any] = {"maximize": maximize, "reference": reference}
        lengths = {name: len(given) for name, given in listed.items() if np.ndim(given) == 1}
        objectives, is_guess = next(iter(lengths.values()), 2), not lengths
    declared = {"maximize": maximize, "objectives": objectives, "reference": reference}
    problem = problem_of("pareto", fn, as_long_as(x0, bounds), args, constraints, declared)
    if not problem.is_multi_objective:
        raise ValueError(
            f"{problem.name} is declared with one objective. Call minimize, or else give their "
            "number: Problem(..., objectives=2)."
        )

    def solved(problem: Problem, is_guess: bool, paid: Any = None) -> Front:
        request = Request.of(problem, budgets, x0, dtype, history, gradient=False)
        if is_guess and problem.on_host:
            request.host_function.objectives = None
        default = functools.partial(default_for_front, size=size)
        return solver.solve(request, algorithm, default, functools.partial(_front, size), paid)

    try:
        return solved(problem, is_guess)
    except OtherCount as shown:
        if lengths:
            raise ValueError(
                f"{' and '.join(lengths)} must have an item for each objective, but there are "
                f"{shown.expected} and the function gave {shown.found} values."
            ) from None
        # A `host` function that changes its count in mid-run has no `paid`, and is at fault.
        if not is_guess or (problem.on_host and shown.paid is None):
            raise
        problem, paid = problem.replace(objectives=shown.found), shown.paid
    return solved(problem, False, paid)


def _front(
    size: int, request: Request, report: Report, common: dict[str, Any], notes: list[str]
) -> Front:
    problem, fun, violation = request.problem, report["fun"][0], report["violation"][0].item()
    fun = fun[~np.isnan(fun[:, 0])]
    chosen = indicators.spread_subset(fun * problem.signs, size)
    rows = report["x"][0][chosen]
    if common["nfail"] == common["nfev"]:
        notes = ["No point was found at which all the objectives are finite.", *notes]
    elif not len(fun):
        notes = [f"No feasible point was found: the violation is {violation:.3g}.", *notes]
    elif problem.reference is not None:
        notes = [*indicators.notes_on(fun, problem.reference, problem.maximize), *notes]
    return Front(
        x=problem.space.restore_rows(rows),
        fun=fun[chosen],
        success=bool(len(fun)),
        violation=violation,
        problem=problem,
        _rows=rows,
        message=" ".join([common.pop("message"), *notes]),
        **common,
    )
