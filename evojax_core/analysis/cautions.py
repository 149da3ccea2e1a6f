"""What would make a comparison misleading, said before its runs are made."""

from collections import Counter
from typing import Any

from evojax_core.algorithms.default import default_algorithm
from evojax_core.analysis.significance import pairs, runs_needed
from evojax_core.analysis.study import RUNS, pooled_as
from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.sweeps.design import as_design


def cautions(
    algorithms: dict[str, Any], cases: list[Any], judging: dict[str, Any], options: dict[str, Any]
) -> list[str]:
    """For a comparison with these `options` of `study`."""
    found = _too_few_runs(list(algorithms), cases, judging, options)
    return list(filter(None, [found, _unequal_budgets(algorithms, cases, options)]))


def _too_few_runs(
    labels: list[str], cases: list[Any], judging: dict[str, Any], options: dict[str, Any]
) -> str:
    runs = checks.integer("runs", options.get("runs", RUNS), 1)
    instances = Counter(pooled_as(*case) for case in cases)
    cells = as_design(options.get("grid"), runs).cells
    tests = len(instances) * cells * len(list(pairs(labels, judging.get("control"))))
    needed = -(-runs_needed(tests, judging["alpha"]) // min(instances.values()))
    if runs >= needed:
        return ""
    return (
        f"With runs={runs}, even an algorithm that always wins may get no verdict. At alpha="
        f"{judging['alpha']:g} over {tests} test{'s' * (tests > 1)}, that takes runs={needed}, "
        "and closer contests take more."
    )


def _unequal_budgets(algorithms: dict[str, Any], cases: list[Any], options: dict[str, Any]) -> str:
    if options.get("max_generations") is None or options.get("max_evals") is not None:
        return ""
    if "pop_size" in as_design(options.get("grid"), 1).settings:  # all then have the cell's size
        return ""
    for problem, settings in cases:
        chosen = {label: given or default_algorithm(problem) for label, given in algorithms.items()}
        sizes = {
            label: algorithm.replace(**settings).suited_to(problem.space).rows
            for label, algorithm in chosen.items()
            if isinstance(algorithm, Algorithm)
        }
        if len(set(sizes.values())) > 1:
            costs = ", ".join(f"{size:,} for {label}" for label, size in sizes.items())
            return (
                f"With max_generations alone the budgets differ: on {problem.name}, a generation's "
                f"evaluations are {costs}. Give max_evals for a fair comparison."
            )
    return ""
