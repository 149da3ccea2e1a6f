"""The tables and plots of an output folder."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from tabulate import tabulate

from evojax_core import problems
from evojax_core.analysis import measures, tables
from evojax_core.analysis.comparison import Comparison
from evojax_core.analysis.datasets import grid_dims, has_fronts, settings_of
from evojax_core.command.loading import is_own, problem_from
from evojax_core.command.outputs import Outputs
from evojax_core.core.problem import Problem
from evojax_core.storage.datasets import count_runs

Plots = Iterator[tuple[Any, ...]]  # a file's name, a function of `plot` by name, and its arguments
_PRINTED_ROWS = 100
_PLOTTED_PROBLEMS = 12
_DETAILS = ["class", "sr_low", "sr_high", "cpem_std", "gne_std", "cpem_solved"]
_UNPRINTED = {"summary": _DETAILS, "best": _DETAILS, "tests": ["class", "p"]}


def write_report(results: Any, folder: Path, problem: Problem | None = None) -> None:
    """Write the tables and plots of a sweep or a study, and print the main tables."""
    sweeps, outputs = results if isinstance(results, list) else [results], Outputs(folder)
    finished, planned = count_runs(results), sum(sweep["nfev"].size for sweep in sweeps)
    if not finished:
        raise ValueError(f"{folder} has no finished run yet. Run it again to go on.")
    if finished < planned:
        print(f"Only {finished:,} of {planned:,} runs are finished. The report is of those.")
    if isinstance(results, xr.Dataset):
        made = {"summary": tables.summary(results)}
        plots = _sweep_plots(results, problem or _built_in(results))
    else:
        made, plots = _study_tables(results), _study_plots(results)
        outputs.write("runs.csv", tables.FORMATS[".csv"](measures.trials(results)).encode())
    for name, table in made.items():
        for ending in tables.FORMATS if len(table) <= 10_000 else [".csv"]:
            outputs.write(f"{name}{ending}", tables.FORMATS[ending](table).encode())
        _print_table(name, table)
    for name, *drawing in plots:
        _save_plot(outputs, f"{name}.png", *drawing)
    for line in dict.fromkeys(_reference_line(sweep) for sweep in sweeps if has_fronts(sweep)):
        print(line)
    for note in {sweep.attrs["notes"] for sweep in sweeps} - {""}:
        print(note)
    print(f"\nComputed on {sweeps[0].attrs['device']}. Results, tables and plots are in {folder}")


def _reference_line(sweep: xr.Dataset) -> str:
    point = ", ".join(f"{value:.6g}" for value in sweep["reference"].values)
    return f"The hypervolumes of {sweep.attrs['problem']} are measured up to ({point})."


def _save_plot(outputs: Outputs, name: str, function: str, *arguments: Any) -> None:
    import matplotlib.pyplot as plt  # only now, since it takes longer than many a sweep

    from evojax_core.analysis import plot

    plt.switch_backend("agg")
    try:
        figure = getattr(plot, function)(*arguments)
    except plot.TooManyCells:
        print(f"No {name}: there are too many cells to draw.")
        return
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    outputs.write(name, picture.getvalue())
    plt.close(figure)


def _print_table(name: str, table: pd.DataFrame) -> None:
    rows = tables.cells(
        table.head(_PRINTED_ROWS).drop(columns=_UNPRINTED.get(name, []), errors="ignore")
    )
    print(f"\n{tabulate(rows, 'firstrow', disable_numparse=True)}")
    if len(table) > _PRINTED_ROWS:
        print(f"... and {len(table) - _PRINTED_ROWS:,} more rows in {name}.csv")


def _built_in(results: xr.Dataset) -> Problem | None:
    """The problem, unless building it would run the user's code."""
    recipe = settings_of(results)["problem"]["recipe"]
    is_built_in = not is_own(recipe) and recipe.get("name") in problems.names()
    return problem_from(recipe, Path()) if is_built_in else None


def _sweep_plots(results: xr.Dataset, problem: Problem | None) -> Plots:
    if "sample" in results.dims:
        yield "sensitivity", "sensitivity", results
    elif grid_dims(results):
        yield "heatmap", "heatmap", results
    if has_fronts(results):
        yield "front", "front", results
    if "spread" in results:
        yield from _curve_plots(results, "")
    if "population" in results and results.sizes["coordinate"] == 2:
        yield "population", "population", results, problem


def _curve_plots(results: Any, suffix: str, x: str = "generation") -> Plots:
    yield f"convergence{suffix}", "convergence", results, x
    yield f"diversity{suffix}", "diversity", results, x
    first = next(iter(results.values())) if isinstance(results, dict) else results
    if "std_f" in first:
        yield f"fitness_std{suffix}", "diversity", results, x, "std_f"
    if "igd_plus" in first:
        yield f"igd_plus{suffix}", "convergence", results, x, "igd_plus"


def _study_tables(sweeps: list[xr.Dataset]) -> dict[str, pd.DataFrame]:
    about = json.loads(sweeps[0].attrs["study"])
    runs = measures.trials(sweeps)
    # A test needs both sides whole, or it would favour the runs that end soonest.
    is_whole = len(runs) == sum(sweep["nfev"].size for sweep in sweeps)
    if not is_whole:
        return {"summary": measures.summarize(runs)}
    if runs["algorithm"].nunique() > 1:
        comparison = Comparison.of(sweeps, about.get("alpha", 0.05))
        return {
            "summary": comparison.table,
            "tests": comparison.tests,
            "classes": comparison.classes,
        }
    table = measures.summarize(runs)
    cells = len(table) // len(sweeps)
    published = pd.DataFrame(about.get("published", []))
    for name in map(str, published):
        place = list(table.columns).index(name) + 1 if name in table else len(table.columns)
        table.insert(place, f"published_{name}", published[name].repeat(cells).to_numpy())
    return {"summary": table} | ({"best": measures.best_settings(table)} if cells > 1 else {})


def _study_plots(sweeps: list[xr.Dataset]) -> Plots:
    runs = measures.trials(sweeps)
    if "solved" in runs and runs["solved"].any():
        yield "ecdf", "ecdf", runs
    by_problem: dict[str, dict[str, xr.Dataset]] = {}
    for sweep in filter(count_runs, sweeps):
        labels = json.loads(sweep.attrs["study"])["labels"]
        algorithm = labels.pop("algorithm")
        by_problem.setdefault("\n".join(map(str, labels.values())), {})[algorithm] = sweep
    if len(by_problem) > _PLOTTED_PROBLEMS:
        return
    for name, own in zip(_file_names(list(by_problem)), by_problem.values()):
        results = own if len(own) > 1 else next(iter(own.values()))
        suffix = f"_{name}" * (len(by_problem) > 1)
        if has_fronts(sweeps[0]):
            yield f"front{suffix}", "front", results
        if "spread" in sweeps[0]:
            yield from _curve_plots(results, suffix, "evals")


def _file_names(titles: list[str]) -> list[str]:
    """Names that differ on any file system, even for the titles "C+" and "c-"."""
    names = [re.sub(r"\W+", "_", title)[:60] for title in titles]
    folded = [name.casefold() for name in names]
    return [
        f"{name}-{folded[: i + 1].count(folded[i])}" if folded.count(folded[i]) > 1 else name
        for i, name in enumerate(names)
    ]
