"""A study: a sweep for each algorithm and problem, and the table of all their runs."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.core.settings import describe
from evojax_core.running.history import History
from evojax_core.running.request import Request
from evojax_core.sweeps.experiment import Experiment
from evojax_core.sweeps.sweep import perform

if TYPE_CHECKING:
    import xarray as xr

TOLERANCE = 1e-6
_COARSE_HISTORY = History(dense=32)


def study(
    algorithms: Mapping[str, Any],
    problems: Any,
    *,
    grid: Any = None,
    runs: int = 25,
    seed: int = 0,
    tolerance: float | None = TOLERANCE,
    gradient: bool = False,
    dtype: Any = None,
    device: Any = None,
    history: Any = _COARSE_HISTORY,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    extra: dict[str, Any] | None = None,
    **budgets: Any,
) -> list["xr.Dataset"]:
    """Sweep each algorithm on each problem, stopping runs within `tolerance` of a known optimum.

    A problem may be a pair `(problem, settings)` that changes the algorithms for it alone. The
    i-th algorithm uses `seed + i`, so that samples are independent. An evaluation with a
    derivative tells far more than one without, so they are used only with `gradient=True`.
    """
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0)
    seed, experiments, labels = checks.integer("seed", seed), [], []
    for problem, settings in as_cases(problems):
        rules = {"until_converged": False} | budgets
        if tolerance is not None and problem.optimum is not None:
            rules.setdefault(
                "target", problem.optimum + (-tolerance if problem.maximize else tolerance)
            )
        request = Request.of(problem, rules, None, dtype, history, gradient)
        for i, (label, algorithm) in enumerate(algorithms.items()):
            algorithm = request.chosen(algorithm).replace(**settings)
            names = {"algorithm": label, "problem": problem.name, "dim": problem.dim}
            labels.append(names | describe(settings))
            about = json.dumps({"labels": labels[-1], "tolerance": tolerance, **(extra or {})})
            experiments.append(Experiment(request, algorithm, grid, runs, seed + i, study=about))
    return perform(experiments, out, device, progress, labels)


def as_cases(problems: Any) -> list[tuple[Problem, dict[str, Any]]]:
    """Problems with their settings, renamed where a table could not tell two apart."""
    given = [problems] if isinstance(problems, Problem) else problems
    if isinstance(given, str) or not isinstance(given, Iterable) or not (given := list(given)):
        raise TypeError(f"problems must be a list of at least one Problem, got {problems!r}.")
    cases = []
    seen: Counter[Any] = Counter()
    for entry in given:
        problem, settings = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, {})
        if not isinstance(problem, Problem):
            raise TypeError(f"Expected a Problem(fn, space) or problems.get(name), got {entry!r}.")
        key = problem.name, problem.dim, repr(settings)
        seen[key] += 1
        name = problem.name if seen[key] == 1 else f"{problem.name} ({seen[key]})"
        cases.append((problem.replace(name=name), dict(settings)))
    if len({problem.is_multi_objective for problem, _ in cases}) > 1:
        raise ValueError("A study's problems must all have one objective, or all have several.")
    return cases


def checked_judging(cases: list[Any], alpha: Any, indicator: Any) -> dict[str, Any]:
    """How a comparison reaches its verdicts, as its results store it."""
    judging: dict[str, Any] = {"alpha": checks.real("alpha", alpha, 0, 1, open_low=True)}
    if indicator is None:
        return judging
    checks.one_of("indicator", indicator, ["hypervolume", "igd_plus"])
    for problem, _ in cases:
        if not problem.is_multi_objective:
            raise ValueError(f"An indicator ranks fronts, but {problem.name} has one objective.")
        if indicator == "igd_plus" and problem.front is None:
            raise ValueError(f"igd_plus needs the true front, but {problem.name} has no front=.")
    return judging | {"indicator": indicator}


def characterization(
    algorithm: Algorithm | None, problems: Any, **options: Any
) -> list["xr.Dataset"]:
    cases = as_cases(problems)
    checks.real("tolerance", options.get("tolerance", TOLERANCE), 0)
    for problem, _ in cases:
        if problem.is_multi_objective:
            raise ValueError(f"{problem.name} has several objectives: use compare or sweep.")
        if problem.optimum is None:
            raise ValueError(f"{problem.name} needs an optimum= for its errors to be measured.")
    return study({label_of(algorithm): algorithm}, cases, **options)


def label_of(algorithm: Algorithm | None) -> str:
    return "default" if algorithm is None else type(algorithm).__name__
