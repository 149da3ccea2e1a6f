"""The covariance of fitted parameters, and what the data leave undetermined."""

from typing import NamedTuple

import numpy as np

from evojax_core.core.squares import Squares
from evojax_core.fitting.jacobian import Jacobian

_UNMEASURABLE = 0.05  # an error in a column of the Jacobian beyond which it is only noise
_ON_THE_EDGE = 1e-4  # of a standard error: this close to a bound or a constraint counts as on it
_OFF_THE_OPTIMUM = 0.3  # standard errors
_INFLATED = 1e4  # times the variance that a parameter would have if the others were known


class Uncertainty(NamedTuple):
    covariance: np.ndarray
    at_bound: np.ndarray
    without_effect: np.ndarray  # a mask of the parameters
    confounded: list[np.ndarray]  # groups of indices, each of which the data cannot tell apart
    is_weak: np.ndarray
    dof: int
    is_stationary: bool  # whether the linearised fit agrees that `x` is its optimum


def uncertainty(
    x: np.ndarray, bounds: np.ndarray, is_free: np.ndarray, jacobian: Jacobian, squares: Squares
) -> Uncertainty:
    """Linearised at `x`. A parameter that is not free, or is on a bound, is held where it is."""
    used = np.ones(len(jacobian.residuals), bool)
    used &= True if squares.weights is None else squares.weights.ravel() > 0
    residuals, slopes = jacobian.residuals[used], jacobian.of_residuals[used]
    norms, gap = np.linalg.norm(slopes, axis=0), abs(x - bounds).min(axis=0)
    has_effect = (norms > 0) & (jacobian.error < _UNMEASURABLE)
    noise = np.sqrt(np.mean(residuals**2))
    at_bound = (gap <= 1e-14 * abs(x)) | (has_effect & (gap * norms <= _ON_THE_EDGE * noise))
    at_bound &= bounds[0] < bounds[1]
    fitted = np.flatnonzero(is_free & has_effect & ~at_bound)

    # In these units every column has length 1, so the rank does not depend on the user's units.
    units = 1 / norms[fitted]
    allowed = _along_active_constraints(jacobian, fitted, units, noise)
    columns = slopes[:, fitted] * units
    triangle = np.linalg.qr(columns @ allowed, mode="r")
    _, singular, axes = np.linalg.svd(triangle)
    axes = axes @ allowed.T
    resolution = max(10 * np.linalg.norm(jacobian.error[fitted]), 1e-9)
    rank = int(np.sum(singular > resolution))
    inverse = (axes[:rank].T / singular[:rank] ** 2) @ axes[:rank]
    dof = len(residuals) - rank

    covariance = np.full((len(x), len(x)), np.nan)
    covariance[np.ix_(fitted, fitted)] = inverse * np.outer(units, units)
    covariance *= _variance_of_a_residual(residuals, dof, squares)
    blur = resolution / singular[rank - 1] if rank else 0
    confounded = [fitted[group] for group in _groups(axes[rank:], min(max(blur, 1e-4), 0.05))]
    without_effect = is_free & ~has_effect & ~at_bound
    lost = np.concatenate([np.flatnonzero(without_effect), *confounded])
    covariance[lost], covariance[:, lost] = np.nan, np.nan
    covariance[lost, lost] = np.inf
    is_fixed = bounds[0] == bounds[1]
    covariance[is_fixed], covariance[:, is_fixed] = 0, 0
    is_weak, variance = np.zeros(len(x), bool), np.diag(covariance)
    is_weak[fitted] = np.diag(inverse) > _INFLATED
    is_weak &= (x**2 < variance) & (variance < np.inf)
    # Gauss and Newton's next step, which counts if both the noise and the digits of `x` resolve it.
    influence = squares.influence(residuals)[0]
    step = inverse @ (influence @ columns)
    is_resolved = np.linalg.norm(columns @ step) > _OFF_THE_OPTIMUM * np.sqrt(np.mean(influence**2))
    is_stationary = not is_resolved or bool(
        np.linalg.norm(step) < 1e-5 * np.linalg.norm(x[fitted] / units)
    )
    return Uncertainty(
        covariance, at_bound, without_effect, confounded, is_weak, dof, is_stationary
    )


def _along_active_constraints(
    jacobian: Jacobian, fitted: np.ndarray, units: np.ndarray, noise: float
) -> np.ndarray:
    """Orthonormal columns that span the directions in which no active constraint changes."""
    normals = jacobian.of_margins[:, fitted] * units
    sizes = np.linalg.norm(normals, axis=1)
    is_active = (sizes > 0) & (jacobian.margins >= -_ON_THE_EDGE * noise * sizes)
    if not is_active.any():
        return np.eye(len(fitted))
    _, singular, axes = np.linalg.svd(normals[is_active] / sizes[is_active, None])
    return axes[np.sum(singular > 1e-6) :].T


def _variance_of_a_residual(residuals: np.ndarray, dof: int, squares: Squares) -> float:
    """With a robust loss, it is Huber's first estimate, H1, which outliers do not inflate."""
    if squares.absolute_sigma and squares.loss == "linear":
        return 1.0
    influence, curvature = squares.influence(residuals)
    if dof <= 0 or (mean := curvature.mean()) <= 0:
        return np.nan
    correction = 1 + (1 - dof / len(residuals)) * curvature.var() / mean**2
    return correction**2 * np.sum(influence**2) / dof / mean**2


def _groups(null_space: np.ndarray, least: float) -> list[np.ndarray]:
    """The parameters that take part in these directions, split into sets that move together."""
    projector = null_space.T @ null_space
    shares = np.sqrt(np.diag(projector))
    is_involved = shares > least
    is_linked = (
        (abs(projector) > 0.01 * np.outer(shares, shares)) & is_involved & is_involved[:, None]
    )
    for _ in range(len(shares).bit_length()):
        is_linked = is_linked @ is_linked
    return [np.flatnonzero(row) for row in np.unique(is_linked[is_involved], axis=0)[::-1]]
