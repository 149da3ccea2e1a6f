"""Tables as CSV, Markdown and LaTeX. In each, text stays text."""

import numbers
import os
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from evojax_core.analysis.datasets import (
    has_fronts,
    is_finished,
    over_runs,
    per_run,
    ranked,
    settings_of,
)
from evojax_core.analysis.error_table import ErrorTable
from evojax_core.analysis.friedman import Friedman
from evojax_core.analysis.headings import setting_text
from evojax_core.analysis.latex import as_latex
from evojax_core.analysis.layout import Layout, as_markdown
from evojax_core.core import checks
from evojax_core.storage.files import atomically

type Table = pd.DataFrame | ErrorTable | Friedman

_FIRST_MEASURES = ("runs", "a12", "problems")


def summary(results: xr.Dataset) -> pd.DataFrame:
    """A row for each cell of a sweep: the spread of `fun`, or of the hypervolume, over its runs."""
    first_runs = per_run(results.isel(run=[0]))
    table = first_runs[first_runs.columns[: list(first_runs.columns).index("run")]].copy()
    best = int(has_fronts(results) or settings_of(results)["problem"]["maximize"])
    quantiles = {"median": 0.5, "q1": 0.25, "q3": 0.75, "best": best, "worst": 1 - best}
    columns = {name: over_runs(ranked(results), quantile) for name, quantile in quantiles.items()}
    if "igd_plus" in results:
        columns["igd_plus"] = over_runs(ranked(results, "igd_plus"))
    columns |= {name: ranked(results, name).mean("run") for name in ("success", "nfev")}
    columns = {"runs": is_finished(results).sum("run")} | columns
    return table.assign(**{name: column.values.ravel() for name, column in columns.items()})


def cell_text(value: Any) -> str:
    """Three significant digits, but whole numbers in full."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        if pd.isna(value):  # type: ignore[call-overload]
            return ""
        return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"  # type: ignore[operator]
    return " ".join(str(value).split())


def laid_out(table: Table) -> Layout:
    """The table as text. Settings, which come before the first measure, keep their digits."""
    if not isinstance(table, pd.DataFrame):
        return table.layout
    names = list(table.columns)
    keys = next((names.index(name) for name in _FIRST_MEASURES if name in names), 0)
    rows = [
        [setting_text(v) if i < keys else cell_text(v) for i, v in enumerate(row)]
        for row in table.itertuples(index=False)
    ]
    return Layout([cell_text(name) for name in names], rows, keys or min(len(names), 1))


def _csv(table: Table) -> str:
    def inert(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    if not isinstance(table, pd.DataFrame):
        table = table.numbers if isinstance(table, ErrorTable) else table.tests
    text = {str(name): table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    return table.assign(**text).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def formatted(table: Table, name: str) -> str:
    """The text of the file of this name."""
    path = Path(name)
    match checks.one_of("table format", path.suffix, [".csv", ".md", ".tex"]):
        case ".csv":
            return _csv(table)
        case ".md":
            return as_markdown(laid_out(table))
    return as_latex(laid_out(table), path.stem)


def write_table(table: Table | pd.Series, path: str | os.PathLike[str]) -> None:
    """Save a table.

    Args:
        table: A DataFrame, or a comparison's `errors` or `friedman`. An index of names becomes a
            column.
        path: Its ending gives the format: .csv, which keeps every digit, .md or .tex. The last
            needs the LaTeX packages booktabs and graphicx, and is split and scaled to fit a page.
    """
    path = Path(path)
    if not isinstance(table, pd.DataFrame | pd.Series | ErrorTable | Friedman):
        raise TypeError(
            f"write_table needs a DataFrame, got a {type(table).__name__}. Of a comparison, give "
            ".errors, .friedman, .table, .tests or .classes."
        )
    if isinstance(table, pd.DataFrame | pd.Series):
        table = pd.DataFrame(table)
        if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
            table = table.reset_index()
    text = formatted(table, path.name)
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
