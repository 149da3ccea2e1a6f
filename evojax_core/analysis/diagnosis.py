"""Why a run ended where it did, read from its history."""

import numpy as np
import xarray as xr

from evojax_core.analysis.datasets import is_finished, settings_of, with_history
from evojax_core.running.results import UNFINISHED

DIAGNOSES = ("solved", "improving", "collapsed", "stagnant")
_LAST_PART = 0.2  # of a run's evaluations
_NOTABLE_GAIN = 0.01  # of the error that is left
_COLLAPSED_SPREAD = 1e-4  # of the box


def diagnose(results: xr.Dataset, tolerance: float = 1e-6) -> xr.DataArray:
    """One of `DIAGNOSES` for each run of a sweep with a history, or of `minimize`'s result.

    A run that is not solved is *improving* if its last fifth removed 1% of its error (without a
    known optimum, 1% of the members' standard deviation of fitness). Otherwise it has *collapsed*
    if its members lie within 1e-4 of the box, and is *stagnant* if they are still apart.
    """
    results = with_history(results)
    if "best_f" not in results:
        raise ValueError("diagnose is for one objective. For several, see plot.convergence.")
    settings = settings_of(results)
    optimum, target = settings["problem"]["optimum"], settings["budget"]["target"]
    sign = -1 if settings["problem"]["maximize"] else 1
    if target is None and optimum is not None:
        target = optimum + sign * tolerance

    best, last = (sign * results["best_f"]).fillna(np.inf), results.isel(generation=-1, drop=True)
    final = best.isel(generation=-1, drop=True)
    before = best.where(results["evals"] <= (1 - _LAST_PART) * last["evals"], np.inf)
    gain = before.min("generation") - final
    left = last["std_f"].fillna(0) if optimum is None else final - sign * optimum
    rounding = 100 * np.finfo(best.dtype).eps * abs(final)

    unsolved = xr.where(last["spread"] < _COLLAPSED_SPREAD, "collapsed", "stagnant")
    unsolved = xr.where((gain > _NOTABLE_GAIN * left) & (gain > rounding), "improving", unsolved)
    solved = final <= (-np.inf if target is None else sign * target)
    diagnosis = xr.where(solved, "solved", unsolved)
    return diagnosis.where(is_finished(results), UNFINISHED).rename("diagnosis")
