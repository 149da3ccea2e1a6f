"""The Jacobian at a fit's answer, with an estimate of its own error.

It comes from central differences of the residuals themselves, so the standard errors are right
even where the derivatives are missing or wrong. No one step suits every parameter. So each is
moved by a ladder of steps, and the two neighbouring rungs that agree best are believed.
"""

from typing import NamedTuple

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
    evals = 2 * dim * max(rungs, 2) + 1
    return evals if max_evals is None or 2 * evals <= max_evals else 0


def jacobian_at(
    row: np.ndarray, limits: np.ndarray, is_free: np.ndarray, terms: Terms, evals: int
) -> Jacobian:
    """At a flat row between `limits`. Only coordinates that are free are moved."""
    free, (lower, upper) = np.flatnonzero(is_free), limits
    powers = sorted(_RUNGS[row.itemsize][: (evals - 1) // (2 * len(row))])
    size = np.maximum(abs(row), 1e-2 * np.minimum(upper - lower, 1))
    moves = np.diag(size)[free]
    steps = np.concatenate([sign * 10.0**power * moves for power in powers for sign in (1, -1)])
    values, residuals, margins = terms(np.vstack([row, np.clip(row + steps, lower, upper)]))

    def differences(table: np.ndarray) -> np.ndarray:
        pairs = table[1:].reshape(len(powers), 2, len(free), table.shape[1])
        return pairs[:, 0] - pairs[:, 1]

    every = np.arange(len(free))
    with np.errstate(all="ignore"):
        lengths = differences(values)[:, every, free, None]
        slopes = [differences(table) / lengths for table in (residuals, margins)]
        norms = np.linalg.norm(slopes[0], axis=2)
        errors = np.linalg.norm(np.diff(slopes[0], axis=0), axis=2) / norms[1:]
    errors = np.where(np.isfinite(errors), errors, np.inf)
    # Of the pair that agrees best, the shorter step has a hundredth of the other's truncation.
    best = errors.argmin(axis=0)
    error, columns = np.zeros(len(row)), [np.zeros((len(row), s.shape[2])) for s in slopes]
    error[free] = errors[best, every]
    for chosen, found in zip(columns, slopes):
        chosen[free] = np.nan_to_num(found[best, every], posinf=0, neginf=0)
    return Jacobian(residuals[0], margins[0], columns[0].T, columns[1].T, error, len(values))
