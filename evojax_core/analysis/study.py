"""A study: a sweep for each algorithm and problem, and the table of all their runs."""

import json
import os
import warnings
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

RUNS, TOLERANCE = 25, 1e-6
_DOUBT = 1e-3  # relative; a published optimum is often rounded
_COARSE_HISTORY = History(dense=32)


def study(
    algorithms: Mapping[str, Any],
    problems: Any,
    *,
    grid: Any = None,
    runs: int = RUNS,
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
    """Sweep each algorithm on each problem, and return a dataset for each pair.

    Args:
        algorithms: A dict from labels to algorithms. None stands for the default.
        problems: A `Problem`, or a list of them. An entry `(problem, settings)` changes the
            algorithms for that problem alone.
        grid: As in `sweep`, for every algorithm.
        runs: Of each algorithm on each problem.
        seed: The i-th algorithm uses `seed + i`, so that their samples are independent.
        tolerance: A run is solved, and stops, within this of a known optimum. None stops no run.
        gradient: Whether derivatives may be used. An evaluation with one tells far more than an
            evaluation without, so by default they are not.
        dtype: As in `sweep`, like `device`, `out` and `progress`.
        device: Where to run.
        history: By default a coarse one, which is enough for the plots.
        out: A folder to which work is saved as it goes, and from which the same call resumes.
        progress: Whether to show a bar.
        extra: Plain data to store with each dataset.
        **budgets: Those of `minimize`. `max_evals` may be a dict from dimensions to budgets.
    """
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0)
    seed, experiments, labels = checks.integer("seed", seed), [], []
    for problem, settings in as_cases(problems):
        rules = {"until_converged": False} | budgets_at(problem.dim, budgets)
        if tolerance is not None and problem.optimum is not None:
            rules.setdefault(
                "target", problem.optimum + (-tolerance if problem.maximize else tolerance)
            )
        request = Request.of(problem, rules, None, dtype, history, gradient)
        for i, (label, algorithm) in enumerate(algorithms.items()):
            algorithm = request.chosen(algorithm).replace(**settings)
            names = {"algorithm": label, "problem": problem.name, "dim": problem.dim}
            names |= {"instance": instance} if (instance := _instance(problem)) else {}
            labels.append(names | describe(settings))
            about = json.dumps({"labels": labels[-1], "tolerance": tolerance, **(extra or {})})
            experiments.append(Experiment(request, algorithm, grid, runs, seed + i, study=about))
    sweeps = perform(experiments, out, device, progress, labels)
    for experiment, sweep in zip(experiments, sweeps):
        _doubt_optimum(experiment.request.problem, sweep)
    return sweeps


def _doubt_optimum(problem: Problem, sweep: "xr.Dataset") -> None:
    if problem.optimum is None or problem.varies:
        return
    gains = (sweep["fun"] - problem.optimum) * (1 if problem.maximize else -1)
    if (gain := gains.where(sweep["feasible"]).max().item()) > _DOUBT * max(
        abs(problem.optimum), 1
    ):
        warnings.warn(
            f"A run on {problem.name} beat its optimum={problem.optimum:g} by {gain:.3g}. If that "
            "is not the best value, runs count as solved too soon.",
            stacklevel=3,
        )


def budgets_at(dim: int, budgets: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(by_dim := budgets.get("max_evals"), Mapping):
        return budgets
    by_dim = {str(key): value for key, value in by_dim.items()}  # a config's keys are text
    if str(dim) not in by_dim:
        raise ValueError(f"max_evals has no budget for dim {dim}, only for {', '.join(by_dim)}.")
    return budgets | {"max_evals": by_dim[str(dim)]}


def _instance(problem: Problem) -> int | None:
    return json.loads(problem.recipe).get("instance", 1) if "bbob" in problem.tags else None


def pooled_as(problem: Problem, settings: dict[str, Any]) -> tuple[str, int, str]:
    """What a table tells its rows apart by. The instances of a function share one."""
    return problem.name, problem.dim, repr(settings)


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
        key = pooled_as(problem, settings), _instance(problem)
        seen[key] += 1
        name = problem.name if seen[key] == 1 else f"{problem.name} ({seen[key]})"
        cases.append((problem.replace(name=name), dict(settings)))
    if len({problem.is_multi_objective for problem, _ in cases}) > 1:
        raise ValueError("A study's problems must all have one objective, or all have several.")
    return cases


def checked_judging(
    cases: list[Any], labels: list[str], alpha: Any, indicator: Any, control: Any
) -> dict[str, Any]:
    """How a comparison reaches its verdicts, as its results store it."""
    judging: dict[str, Any] = {"alpha": checks.real("alpha", alpha, 0, 1, open_low=True)}
    if isinstance(control, Algorithm):
        raise TypeError(f"control is the label of an algorithm, one of: {', '.join(labels)}.")
    if control is not None:
        judging["control"] = checks.one_of("control", str(control), labels)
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
