"""Tables as CSV, Markdown and LaTeX. In each, text stays text."""

import numbers
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from tabulate import tabulate

from evojax_core.analysis.datasets import (
    has_fronts,
    is_finished,
    over_runs,
    per_run,
    ranked,
    settings_of,
)
from evojax_core.core import checks
from evojax_core.storage.files import atomically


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


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows as text. Settings, which come before "runs", keep their digits."""
    exact = list(table.columns).index("runs") if "runs" in table else 0
    rows = [
        [
            f"{v:g}" if i < exact and isinstance(v, float) and v == v else cell_text(v)
            for i, v in enumerate(row)
        ]
        for row in table.itertuples(index=False)
    ]
    return [[cell_text(name) for name in table.columns], *rows]


def _csv(table: pd.DataFrame) -> str:
    def inert(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    text = {str(name): table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    return table.assign(**text).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _markdown(table: pd.DataFrame) -> str:
    special = re.compile(r"([\\`*\[\]<>|$&~]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9]))")
    rows = [[special.sub(r"\\\1", text) for text in row] for row in cells(table)]
    return tabulate(rows, "firstrow", "github", disable_numparse=True) + "\n"


def _latex(table: pd.DataFrame) -> str:
    return tabulate(cells(table), "firstrow", "latex_booktabs", disable_numparse=True) + "\n"


FORMATS = {".csv": _csv, ".md": _markdown, ".tex": _latex}


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write in the format that the ending names: .csv (every digit), .md or .tex."""
    path = Path(path)
    text = FORMATS[checks.one_of("table format", path.suffix, FORMATS)](table)
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
