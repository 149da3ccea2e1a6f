"""One answer to one problem."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.algorithms.default import default_algorithm
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.box import Box
from evojax_core.core.carry import Carry
from evojax_core.core.problem import Problem
from evojax_core.core.state import State
from evojax_core.engines.engine import Report
from evojax_core.running.job import OPTIMA, WHOLE_AUX
from evojax_core.running.request import Request, checked_budget
from evojax_core.running.resuming import given_leaves
from evojax_core.running.solver import Solver, problem_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclasses.dataclass(frozen=True)
class Optimum:
    """A local optimum: its point, and the objective there."""

    x: Any
    fun: float


@dataclasses.dataclass(frozen=True)
class Result:
    """What `minimize` found.

    `fun` is the objective at `x`. `nfev` counts the points evaluated, `njev` those at which exact
    derivatives were computed too, and `nfail` those that were not finite. `optima` begins with the
    answer, and goes on with the best of the other local optima in which descents have settled.
    `aux` is the objective's at `x`, `carry` the carried state with which `fun` was measured, and
    `state` the algorithm's, from which `minimize` or a loop of your own can go on.
    """

    x: Any
    fun: float
    success: bool
    message: str
    stop: str
    nfev: int
    nit: int
    nfail: int
    feasible: bool
    violation: float
    evals_to_target: int
    dtype: str
    device: str
    algorithm: Algorithm = dataclasses.field(repr=False)
    history: "xr.Dataset | None" = dataclasses.field(default=None, repr=False)
    njev: int = 0
    optima: list[Optimum] = dataclasses.field(default_factory=list, repr=False)
    aux: Any = dataclasses.field(default=None, repr=False, compare=False)
    carry: Any = dataclasses.field(default=None, repr=False, compare=False)
    state: State | None = dataclasses.field(default=None, repr=False, compare=False)
    _evaluations: Callable[[], "pd.DataFrame"] | None = dataclasses.field(
        default=None, repr=False, compare=False
    )

    @property
    def evaluations(self) -> "pd.DataFrame | None":
        """Every point at which a `host` function was evaluated, and its value; else None."""
        return None if self._evaluations is None else self._evaluations()


def minimize(
    fn: Problem | Callable[..., Any],
    bounds: Any = None,
    *,
    algorithm: Algorithm | None = None,
    args: Any = (),
    constraints: Any = None,
    maximize: bool = False,
    noisy: bool = False,
    has_aux: bool = False,
    carry: Carry | None = None,
    gradient: bool = True,
    x0: Any = None,
    state: State | str | os.PathLike[str] | None = None,
    seed: int = 0,
    run: int = 0,
    dtype: Any = None,
    device: str | jax.Device | None = None,
    history: Any = False,
    callback: Callable[[Result], Any] | None = None,
    max_time: float | None = None,
    progress: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    **budgets: Any,
) -> Result:
    """Minimise `fn(x, *args)` within `bounds`, or solve a `Problem`.

    Args:
        fn: The objective, which returns one number, or a `Problem`. Mark plain Python with `host`.
        bounds: A `(low, high)` pair for each coordinate, a space, or scipy's `Bounds`.
        algorithm: An instance such as `DE()`. By default it is `default_algorithm`'s choice.
        args: More arguments for `fn`, and for any constraint that needs them.
        constraints: A function of `x` that is feasible at <= 0, one of scipy's, or a list of them.
        maximize: Whether to look for the largest value.
        noisy: Whether `fn` is random. A traced one is then called as `fn(x, key, *args)`.
        has_aux: Whether `fn` returns the pair `(value, aux)`.
        carry: State that `fn` carries between generations, and gets before `args`.
        gradient: Whether derivatives may be used: JAX's, or those that `host` was given.
        x0: A start point, or several. Without noise, the answer is never worse than any of them.
        state: An earlier result's, or a file from `save`, to go on from. Its random numbers go on
            too, and the budgets count from the start of its run.
        seed: With `run`, it fixes the random numbers.
        run: The result is that of this run in any sweep with the same seed, bit for bit on a CPU.
        dtype: "float64", which is the default, or "float32".
        device: "cpu", "gpu", "gpu:1", "tpu" or a JAX device. By default, where the job is faster.
        history: True or a `History`, to record the progress.
        callback: It sees the result after each generation, and ends the run by returning true or
            by raising `StopIteration`.
        max_time: Seconds, compilation included.
        progress: Whether to show a bar. By default it appears on long work in a terminal.
        out: A folder for each evaluation of a `host` function, as soon as it returns. The same call
            then goes on from those, and so does one with a larger budget.
        **budgets: `max_evals` (by default 10,000 for each dimension), `max_generations`, `target`,
            `stall` and `until_converged`.

    Returns:
        The best point found, also if the callback, `max_time` or Ctrl-C ended the run.
    """
    solver = Solver(seed, run, device, callback, max_time, progress, out)
    declared = {"maximize": maximize, "noisy": noisy, "has_aux": has_aux, "carry": carry}
    problem = problem_of("minimize", fn, as_long_as(x0, bounds), args, constraints, declared)
    if problem.is_multi_objective:
        raise ValueError(f"{problem.name} has several objectives, and so no one best: call pareto.")
    if state is not None and out is not None:
        raise ValueError("A folder goes on from its own evaluations, so give either state or out.")
    resumed = given_leaves(state, checked_budget(problem, budgets), x0)
    request = Request.of(problem, budgets, x0, dtype, history, gradient)
    request = dataclasses.replace(request, resumed=resumed)
    return solver.solve(request, algorithm, default_algorithm, _result)


def as_long_as(x0: Any, bounds: Any) -> Any:
    """scipy's `Bounds(0, 1)` holds for every coordinate of `x0`."""
    if x0 is not None and np.shape(getattr(bounds, "lb", 0)) == (1,) and np.ndim(x0):
        return Box(bounds.lb[0], bounds.ub[0], np.shape(x0)[-1])
    return bounds


def _result(request: Request, report: Report, common: dict[str, Any], notes: list[str]) -> Result:
    scalars = "fun", "success", "feasible", "violation", "evals_to_target", "njev"
    figures = common | {name: report[name][0].item() for name in scalars}
    sentences = [figures.pop("message")]
    if figures["nfail"] == figures["nfev"] or (
        figures["feasible"] and not np.isfinite(figures["fun"])
    ):
        sentences.append(f"No finite value was found: the objective gave {_name(figures['fun'])}.")
    elif not figures["feasible"]:
        sentences.append(
            f"No feasible point was found: the violation is {figures['violation']:.3g}."
        )
    elif not figures["success"] and _misses_target(request, figures["fun"]):
        sentences.append("The target was not reached.")
    elif not figures["success"]:
        sentences.append(
            "x went as far towards an infinite bound as a search can, so there may be no optimum."
        )
    x = request.problem.space.restore(np.array(report["x"][0]))
    is_sound = figures["feasible"] and np.isfinite(figures["fun"])
    return Result(
        x=x,
        optima=[Optimum(x, figures["fun"]), *_other_optima(request.problem, report)]
        * bool(is_sound),
        message=" ".join(sentences + notes),
        carry=figures["state"] and figures["state"].carry,
        **{"aux": _aux(request, report)} | figures,
    )


def _aux(request: Request, report: Report) -> Any:
    if request.objective is None or (form := request.objective.aux) is None:
        return None
    return form.structure.unflatten([np.array(leaf[0])[()] for leaf in report[WHOLE_AUX]])


def _other_optima(problem: Problem, report: Report) -> list[Optimum]:
    if OPTIMA[0] not in report:
        return []
    points, values = (report[name][0] for name in OPTIMA)
    found = [
        Optimum(problem.space.restore(np.array(x)), float(fun))
        for x, fun in zip(points, values)
        if not np.isnan(fun)
    ]
    return sorted(found, key=lambda optimum: optimum.fun, reverse=problem.maximize)


def _misses_target(request: Request, fun: float) -> bool:
    target = request.budget.target
    return target is not None and (fun < target if request.problem.maximize else fun > target)


def _name(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:+}"
