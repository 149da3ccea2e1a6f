"""Which tables and plots a sweep or a study gets."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from evojax_core.analysis import measures, tables
from evojax_core.analysis.comparison import Comparison
from evojax_core.analysis.datasets import (
    about_study,
    by_problem,
    grid_dims,
    has_fronts,
    labels_of,
    settings_of,
)
from evojax_core.core.problem import Problem
from evojax_core.storage.datasets import count_runs

_PLOTTED_ALONE = 30  # problems, beyond which a plot for each would take too long
_PANELS = 30  # problems in one figure


@dataclasses.dataclass(frozen=True)
class Plot:
    name: str  # of its file
    function: str  # in `plot`, which is slow to import
    results: Any
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Contents:
    tables: dict[str, Any]
    plots: list[Plot]
    runs: pd.DataFrame | None = None  # of a study
    # The parts of a paper's results, by the suffix that the names of their files have.
    sections: dict[str, Comparison] = dataclasses.field(default_factory=dict)


def of_sweep(results: xr.Dataset, problem: Problem | None) -> Contents:
    plots = [*_grid_plots(results, ""), *_curve_plots(results, results, "")]
    if has_fronts(results):
        plots.append(Plot("front", "front", results))
    if "population" in results and results.sizes["coordinate"] == 2:
        plots.append(Plot("population", "population", results, {"problem": problem}))
    return Contents({"summary": tables.summary(results)}, plots)


class _Part(NamedTuple):
    """Some of a study's sweeps with their `trials`, which take long to make."""

    sweeps: list[xr.Dataset]
    runs: pd.DataFrame


def of_study(sweeps: list[xr.Dataset]) -> Contents:
    is_whole = count_runs(sweeps) == sum(sweep["nfev"].size for sweep in sweeps)
    has_rivals = len({labels_of(sweep)["algorithm"] for sweep in sweeps}) > 1
    parts = _by_dimension(begun := list(filter(count_runs, sweeps)))
    if not (is_whole and has_rivals):
        runs = measures.trials(sweeps)
        plots = [
            plot
            for suffix, part in parts.items()
            for plot in _pooled_plots(_Part(part, _runs_of(part, runs)), suffix)
        ]
        table = measures.summarize(runs)
        found = _characterization(table, sweeps) if is_whole else {"summary": table}
        return Contents(found, [*plots, *_plots_of_each_problem(begun)], runs)

    sections = {suffix: Comparison.of(part) for suffix, part in parts.items()}
    plots = [plot for suffix, own in sections.items() for plot in _pooled_plots(own, suffix)]
    plots += _plots_of_each_problem(sweeps)
    made: dict[str, Any] = {"summary": pd.concat([own.table for own in sections.values()])}
    for suffix, section in sections.items():
        made |= {
            f"{name}{suffix}": getattr(section, name) for name in ("tests", "classes", "errors")
        }
        if len(section.errors.ranks) > 1:
            made[f"friedman{suffix}"] = section.friedman
            plots.append(Plot(f"critical_difference{suffix}", "critical_difference", section))
    return Contents(made, plots, pd.concat([own.runs for own in sections.values()]), sections)


def _runs_of(part: list[xr.Dataset], runs: pd.DataFrame) -> pd.DataFrame:
    dims = {labels_of(sweep)["dim"] for sweep in part}
    return runs[runs["dim"].isin(dims)].reset_index(drop=True)


def _by_dimension(sweeps: list[xr.Dataset]) -> dict[str, list[xr.Dataset]]:
    """A suite that is run in several dimensions is reported for each. Any other study is not."""
    parts: dict[str, list[xr.Dataset]] = {}
    for sweep in sweeps:
        parts.setdefault(f"_{labels_of(sweep)['dim']}D", []).append(sweep)
    suites = {frozenset(labels_of(sweep)["problem"] for sweep in part) for part in parts.values()}
    is_suite = len(parts) > 1 and len(suites) == 1 and len(next(iter(suites))) > 1
    return parts if is_suite else {"": sweeps}


def _characterization(table: pd.DataFrame, sweeps: list[xr.Dataset]) -> dict[str, pd.DataFrame]:
    problems = [next(iter(own.values()))[0] for _, own in by_problem(sweeps)]
    cells = len(table) // len(problems)
    published = about_study(sweeps[0]).get("published") or [{}] * len(sweeps)
    of_sweep = dict(zip(map(id, sweeps), published))
    figures = pd.DataFrame([of_sweep[id(sweep)] for sweep in problems])
    for name in map(str, figures):
        place = list(table.columns).index(name) + 1 if name in table else len(table.columns)
        table.insert(place, f"published_{name}", figures[name].repeat(cells).to_numpy())
    return {"summary": table} | ({"best": measures.best_settings(table)} if cells > 1 else {})


def _grid_plots(results: xr.Dataset, suffix: str) -> Iterator[Plot]:
    if not grid_dims(results):
        return
    function = "sensitivity" if "sample" in results.dims else "heatmap"
    yield Plot(f"{function}{suffix}", function, results)
    if "study" in results.attrs and (results["stop"] == "target").any():
        # Solved runs have the same error, and differ in how long they took.
        yield Plot(f"{function}_evaluations{suffix}", function, results, {"value": "nfev"})


def _curve_plots(results: Any, first: xr.Dataset, suffix: str) -> Iterator[Plot]:
    if "spread" not in first:
        return
    yield Plot(f"convergence{suffix}", "convergence", results)
    yield Plot(f"diversity{suffix}", "diversity", results)
    if "std_f" in first and (results is first or len(by_problem(results)) == 1):
        yield Plot(f"fitness_std{suffix}", "diversity", results, {"measure": "std_f"})
    if "igd_plus" in first and (results is first or all("igd_plus" in s for s in results)):
        yield Plot(f"igd_plus{suffix}", "convergence", results, {"value": "igd_plus"})


def _pooled_plots(part: _Part | Comparison, suffix: str) -> Iterator[Plot]:
    """Those that have all the problems in one figure."""
    sweeps = part.sweeps
    if any((sweep["stop"] == "target").any() for sweep in sweeps):
        yield Plot(f"ecdf{suffix}", "ecdf", part)
    optima = (settings_of(sweep)["problem"]["optimum"] for sweep in sweeps)
    if "best_f" in sweeps[0] and any(optimum is not None for optimum in optima):
        yield Plot(f"ecdf_targets{suffix}", "ecdf", part, {"targets": "coco"})
    problems = [] if grid_dims(sweeps[0]) else [_flat(own) for _, own in by_problem(sweeps)]
    for first in range(0, len(problems), _PANELS):
        page = [sweep for own in problems[first : first + _PANELS] for sweep in own]
        yield from _curve_plots(page, page[0], suffix + f"_{first // _PANELS + 1}" * bool(first))


def _plots_of_each_problem(sweeps: list[xr.Dataset]) -> Iterator[Plot]:
    """Fronts and grids need a figure for each problem."""
    problems = by_problem(sweeps)
    if not (has_fronts(sweeps[0]) or grid_dims(sweeps[0])):
        return
    if len(problems) > _PLOTTED_ALONE:
        print(f"There are over {_PLOTTED_ALONE} problems, so they get no plots of their own.")
        return
    names = _file_names(["\n".join(map(str, labels.values())) for labels, _ in problems])
    for name, (_, own) in zip(names, problems):
        suffix, flat = f"_{name}" * (len(problems) > 1), _flat(own)
        if has_fronts(flat[0]):
            yield Plot(f"front{suffix}", "front", flat if len(own) > 1 else flat[0])
        if grid_dims(flat[0]):
            yield from _curve_plots(flat, flat[0], suffix)
            titles = [
                f"{labels_of(s)['algorithm']} {labels_of(s).get('instance', '')}" for s in flat
            ]
            for title, sweep in zip(_file_names(list(map(str.strip, titles))), flat):
                yield from _grid_plots(sweep, suffix + f"_{title}" * (len(flat) > 1))


def _flat(by_algorithm: dict[str, list[xr.Dataset]]) -> list[xr.Dataset]:
    return [sweep for instances in by_algorithm.values() for sweep in instances]


def _file_names(titles: list[str]) -> list[str]:
    """Names that differ on any file system, even for the titles "C+" and "c-"."""
    names = [re.sub(r"\W+", "_", title)[:60] for title in titles]
    folded = [name.casefold() for name in names]
    return [
        f"{name}-{folded[: i + 1].count(folded[i])}" if folded.count(folded[i]) > 1 else name
        for i, name in enumerate(names)
    ]
