"""The tables and plots of an output folder."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from evojax_core import problems
from evojax_core.analysis import tables
from evojax_core.analysis.datasets import has_fronts, settings_of
from evojax_core.analysis.layout import as_text
from evojax_core.command import contents, paper
from evojax_core.command.contents import Plot
from evojax_core.command.loading import is_own, problem_from
from evojax_core.command.outputs import Outputs
from evojax_core.core.problem import Problem
from evojax_core.storage.datasets import count_runs

_PRINTED_ROWS, _MOST_TYPESET_ROWS = 100, 10_000
_DETAILS = ["class", "sr_low", "sr_high", "cpem_std", "gne_std", "cpem_solved"]
_UNPRINTED = {"summary": _DETAILS, "best": _DETAILS, "tests": ["class", "p"]}
# Without a date, a figure that is drawn again has the same bytes.
_METADATA = {"png": None, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


def write_report(
    results: Any, folder: Path, formats: Sequence[str], problem: Problem | None = None
) -> None:
    """Write the tables and plots of a sweep or a study, and print the main tables."""
    sweeps, outputs = results if isinstance(results, list) else [results], Outputs(folder)
    finished, planned = count_runs(results), sum(sweep["nfev"].size for sweep in sweeps)
    if not finished:
        raise ValueError(f"{folder} has no finished run yet. Run it again to go on.")
    if finished < planned:
        print(f"Only {finished:,} of {planned:,} runs are finished. The report is of those.")
    if isinstance(results, xr.Dataset):
        report = contents.of_sweep(results, problem or _built_in(results))
    else:
        report = contents.of_study(results)
    if report.runs is not None:
        outputs.write("runs.csv", tables.formatted(report.runs, "runs.csv").encode())
    for name, table in report.tables.items():
        _save_table(outputs, name, table)
    for plot in report.plots:
        _save_plot(outputs, plot, formats)
    for section in report.sections.values():
        print(f"\n{section}")
    if report.sections:
        outputs.write("results.tex", paper.document(report.sections, outputs).encode())
    for line in dict.fromkeys(_reference_line(sweep) for sweep in sweeps if has_fronts(sweep)):
        print(line)
    for note in {sweep.attrs["notes"] for sweep in sweeps} - {""}:
        print(note)
    print(f"\nComputed on {sweeps[0].attrs['device']}. Results, tables and plots are in {folder}")


def _reference_line(sweep: xr.Dataset) -> str:
    point = ", ".join(f"{value:.6g}" for value in sweep["reference"].values)
    return f"The hypervolumes of {sweep.attrs['problem']} are measured up to ({point})."


def _save_table(outputs: Outputs, name: str, table: Any) -> None:
    outputs.write(f"{name}.csv", tables.formatted(table, f"{name}.csv").encode())
    is_plain = isinstance(table, pd.DataFrame)
    shown = _without_idle_columns(table) if is_plain else table
    for ending in () if is_plain and len(table) > _MOST_TYPESET_ROWS else (".md", ".tex"):
        outputs.write(f"{name}{ending}", tables.formatted(shown, f"{name}{ending}").encode())
    if (kind := name.partition("_")[0]) in ("summary", "best", "tests", "classes"):
        head = shown.head(_PRINTED_ROWS).drop(columns=_UNPRINTED.get(kind, []), errors="ignore")
        print(f"\n{as_text(tables.laid_out(head))}")
        if len(table) > _PRINTED_ROWS:
            print(f"... and {len(table) - _PRINTED_ROWS:,} more rows in {name}.csv")


def _without_idle_columns(table: pd.DataFrame) -> pd.DataFrame:
    has_enough_runs = "too_few_runs" in table and not table["too_few_runs"].any()
    return table.dropna(axis=1, how="all").drop(columns=["too_few_runs"] * has_enough_runs)


def _save_plot(outputs: Outputs, wanted: Plot, formats: Sequence[str]) -> None:
    import matplotlib.pyplot as plt  # only now, since it takes longer than many a sweep

    from evojax_core.analysis import plot

    plt.switch_backend("agg")
    try:
        figure = getattr(plot, wanted.function)(wanted.results, **wanted.options)
    except plot.TooManyCells:
        print(f"No {wanted.name} plot: there are too many cells to draw.")
        return
    for ending in formats:
        with plt.rc_context({"svg.hashsalt": "evojax-core"}):
            picture = io.BytesIO()
            figure.savefig(picture, format=ending, dpi=130, metadata=_METADATA[ending])
        outputs.write(f"{wanted.name}.{ending}", picture.getvalue())
        figure.set_layout_engine(None)  # finding the layout takes longer than drawing
    plt.close(figure)


def _built_in(results: xr.Dataset) -> Problem | None:
    """The problem, if a plot needs it and building it would not run the user's code."""
    recipe = settings_of(results)["problem"]["recipe"]
    is_built_in = not is_own(recipe) and recipe.get("name") in problems.names()
    return problem_from(recipe, Path()) if is_built_in and "population" in results else None
