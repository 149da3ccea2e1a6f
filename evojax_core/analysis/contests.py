"""A comparison's runs, problem by problem, and how they rank there."""

import numpy as np
import pandas as pd

from evojax_core.analysis.measures import key_columns
from evojax_core.analysis.significance import Contest

_ROUNDING = 1e-12  # relative to the objective's value


def contests(runs: pd.DataFrame, tolerance: float | None = None) -> list[Contest]:
    """The runs on each problem and cell, with more columns, in which lower is better.

    `loss` is the final error, or else the minimised value. Losses within `resolution` are equal.
    `accuracy` ranks the runs by that alone, and `standing` also puts the quicker of two solved runs
    first.
    """
    keys, found = [key for key in key_columns(runs) if key != "algorithm"], []
    for key, own in runs.groupby(keys, sort=False, dropna=False):
        least_step = (tolerance or 0) if has_optimum(own) else 0
        own = own.assign(resolution=np.maximum(_ROUNDING * abs(own["cost"]), least_step))
        loss, violation = _losses(own), own["violation"].fillna(np.inf)
        if "solved" in own:
            violation = violation.where(np.isfinite(own["cost"]), np.inf)
            unsolved, time = ~own["solved"], own["runtime"].where(own["solved"], 0)
            order = unsolved, violation, loss.where(unsolved, 0)
            accuracy, standing = shared_ranks(*order), shared_ranks(*order, time)
        else:
            accuracy = standing = shared_ranks(violation, loss)
        more = {"loss": loss, "accuracy": accuracy, "standing": standing}
        found.append((dict(zip(keys, key)), own.assign(**more)))
    return found


def shared_ranks(*keys: pd.Series) -> pd.Series:
    """By the first key, then by the next. Ties share their rank."""
    table = pd.DataFrame(dict(enumerate(keys)))
    return table.groupby(list(table), dropna=False).ngroup().rank()


def has_optimum(runs: pd.DataFrame) -> bool:
    return "error" in runs and bool(np.isfinite(runs["error"]).any())


def _losses(runs: pd.DataFrame) -> pd.Series:
    cost = runs["cost"].astype(float)
    cost = cost.where(np.isfinite(cost), np.inf)
    if not has_optimum(runs):
        return levelled(cost, runs["resolution"])
    # An infeasible run has no error. It ranks by its violation, and then by its value.
    error = runs["error"].where(np.isfinite(runs["error"]), cost)
    return levelled(error.mask(runs["solved"]), runs["resolution"]).fillna(0)


def levelled(values: pd.Series, resolution: pd.Series) -> pd.Series:
    """With values that are within `resolution` of a lower one made equal to it.

    Runs that end in one local optimum differ by rounding, and by more for one algorithm than for
    another. A rank test would take that for a difference in quality.
    """
    finite = values[np.isfinite(values)].sort_values()
    levels, level = [], -np.inf
    for value, step in zip(finite, resolution[finite.index]):
        level = value if value > level + step else level
        levels.append(level)
    return pd.Series(levels, finite.index, float).reindex(values.index).fillna(values)
