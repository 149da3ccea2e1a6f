"""The tables of a config whose task is a fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from tabulate import tabulate

from evojax_core.analysis import tables
from evojax_core.analysis.datasets import ranked
from evojax_core.command.outputs import Outputs
from evojax_core.core.named import names_of
from evojax_core.core.problem import Problem
from evojax_core.fitting.assessment import assessed
from evojax_core.fitting.jacobian import evals_to_reserve
from evojax_core.fitting.residuals import terms_of

_FAILED = "The fit has failed: it is not finite, breaks a constraint or misses the target."


def write_fit(results: xr.Dataset, folder: Path, problem: Problem) -> None:
    """Write and print the parameters of the best run, with their uncertainties."""
    best, space = results.isel(run=int(ranked(results).values.argmin())), problem.space
    x, labels, outputs = best["x"].values, names_of(space), Outputs(folder)
    evals = evals_to_reserve(problem.dim, None)
    terms, dtype = terms_of(problem, results.attrs["dtype"])
    fit = assessed(problem, space.restore(x), bool(best["feasible"]), terms, dtype, evals)
    columns = {name: space.from_tree(fit[name], (), np) for name in ("stderr", "at_bound")}
    parameters = pd.DataFrame({"parameter": labels, "value": x} | columns)
    covariance = pd.DataFrame(fit["covariance"], pd.Index(labels, name=""), labels).reset_index()
    for name, table in (("parameters", parameters), ("covariance", covariance)):
        outputs.write(f"{name}.csv", tables.formatted(table, "fit.csv").encode())
    digits = ("", ".8g", ".3g")
    shown = tabulate(parameters, "keys", floatfmt=digits, showindex=False, disable_numparse=[0])
    lines = [
        f"\n{shown}\n",
        f"The sum of squares is {best['fun'].item():.10g}.",
        f"It has {fit['dof']} degrees of freedom." if best["success"] else _FAILED,
        fit["message"],
        results.attrs["notes"],
        f"The results and the tables are in {folder}",
    ]
    print(*filter(None, lines), sep="\n")
