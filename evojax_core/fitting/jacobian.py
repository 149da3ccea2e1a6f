"""The Jacobian at a fit's answer, with an estimate of its own error.

It comes from central differences of the residuals themselves, so the standard errors are right
even where the derivatives are missing or wrong. No one step suits every parameter. So each is
moved by a ladder of steps, and the two neighbouring rungs that agree best are believed.
"""

from typing import Any, NamedTuple

import numpy as np

from evojax_core.fitting.residuals import Terms

# Steps as powers of ten of a parameter's size, with the most useful first.
_RUNGS = {8: (-5, -4, -6, -3, -7, -2, -8, -1, -9, -10), 4: (-3, -2, -4, -1, -5)}


class Jacobian(NamedTuple):
    residuals: np.ndarray  # at the answer
    margins: np.ndarray
    of_residuals: np.ndarray
    of_margins: np.ndarray
    error: np.ndarray  # of each column of `of_residuals`, as a share of its norm
    nfev: int


def evals_to_reserve(dim: int, max_evals: int | None) -> int:
    """A tenth of a small budget, but at least two rungs, or none if that would be most of it."""
    rungs = len(_RUNGS[8]) if max_evals is None else min(max_evals // (20 * dim), len(_RUNGS[8]))
    evals = dim * (2 * max(rungs, 2) + 1)
    return evals if max_evals is None or 2 * evals <= max_evals else 0


def jacobian_at(
    row: np.ndarray, limits: np.ndarray, is_free: np.ndarray, terms: Terms, evals: int
) -> Jacobian:
    """At a flat row between `limits`. Only coordinates that are free are moved."""
    powers = np.sort(_RUNGS[row.itemsize][: evals // len(row) // 2])
    sizes = np.maximum(abs(row), 1e-2 * np.minimum(limits[1] - limits[0], 1)) * is_free
    ladder = np.concatenate([[0], 10.0**powers, -(10.0**powers)])
    found = {}
    for i in np.flatnonzero(is_free) if is_free.any() else [0]:
        rows = np.tile(row, (len(ladder), 1))
        rows[:, i] = np.clip(row[i] + sizes[i] * ladder, *limits[:, i])
        values, residuals, margins = terms(rows)
        found[i] = _column(values[:, i], residuals, margins)
    of_residuals, of_margins = (np.zeros((t.shape[1], len(row))) for t in (residuals, margins))
    error = np.zeros(len(row))
    for i, column in found.items():
        of_residuals[:, i], of_margins[:, i], error[i] = column
    nfev = len(found) * len(ladder)
    return Jacobian(residuals[0], margins[0], of_residuals, of_margins, error, nfev)


def _column(values: np.ndarray, residuals: np.ndarray, margins: np.ndarray) -> tuple[Any, ...]:
    """The slopes of the residuals and of the margins along a ladder, and the first's error."""

    def rises(table: np.ndarray) -> np.ndarray:
        return np.subtract(*np.split(table[1:], 2))

    with np.errstate(all="ignore"):
        slopes = [rises(table) / rises(values)[:, None] for table in (residuals, margins)]
        disagreements = np.linalg.norm(np.diff(slopes[0], axis=0), axis=1)
        errors = disagreements / np.linalg.norm(slopes[0][1:], axis=1)
    # Of the pair that agrees best, the shorter step has a hundredth of the other's truncation.
    errors = np.where(np.isfinite(errors), errors, np.inf)
    best = errors.argmin()
    return *(np.nan_to_num(each[best], posinf=0, neginf=0) for each in slopes), errors[best]
