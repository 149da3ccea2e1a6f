"""Grids of settings x independent runs, on every core or device."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.running.request import Request
from evojax_core.storage.datasets import save_results
from evojax_core.sweeps.experiment import Experiment
from evojax_core.sweeps.scheduling import complete

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    problem: Problem,
    algorithm: Algorithm | None = None,
    grid: Any = None,
    *,
    runs: int = 25,
    seed: int = 0,
    x0: Any = None,
    dtype: Any = None,
    history: Any = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **budgets: Any,
) -> "xr.Dataset":
    """Run `algorithm` `runs` times in each cell of `grid`, a dict from settings to their values.

    The dataset has a dimension for each key of the grid, then "run". A run's random numbers
    depend only on `seed` and its number. With `out`, work is saved to that folder as it goes, and
    the same call resumes it. The budgets are those of `minimize`.
    """
    request = Request.of(problem, budgets, x0, dtype, history)
    experiment = Experiment(request, algorithm, grid, runs, seed)
    complete([experiment], None if out is None else [Path(out)], progress)
    results = experiment.dataset()
    if out is not None and jax.process_index() == 0:
        save_results(Path(out), results)
    return results
