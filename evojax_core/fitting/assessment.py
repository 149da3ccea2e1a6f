"""What can be said of a fit's answer: its uncertainties, in the user's structure and in words."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core.domain import Domain
from evojax_core.core.named import names_of
from evojax_core.core.problem import Problem
from evojax_core.core.space import Space
from evojax_core.fitting.jacobian import jacobian_at
from evojax_core.fitting.residuals import Terms
from evojax_core.fitting.uncertainty import Uncertainty, uncertainty
from evojax_core.tracing.arguments import quickly_compiled
from evojax_core.tracing.precision import precision


def assessed(
    problem: Problem, x: Any, is_feasible: bool, terms: Terms, dtype: np.dtype, evals: int
) -> dict[str, Any]:
    """The fields that a `Fit` adds at `x`, the evaluations that they took, and what to say."""
    assert problem.squares is not None
    with precision(dtype):
        space = problem.space.rounded(dtype)
        values, bounds = space.values_of(x).astype(float), space.extremes().astype(float)
        row, limits = quickly_compiled(_located, space, space.shaped(values.astype(dtype)))
    is_free = space.real() & (bounds[0] < bounds[1])
    covariance, residuals, dof, nfev = np.full((space.size,) * 2, np.nan), np.zeros(0), None, 0
    at_bound = (values == bounds).any(axis=0) & (bounds[0] < bounds[1])
    sentences = ["No evaluations were left for the standard errors."] * (not evals)
    if evals and is_feasible:
        jacobian = jacobian_at(row.astype(dtype), limits, is_free, terms, evals)
        residuals, nfev = jacobian.residuals, jacobian.nfev
        if np.isfinite(residuals).all():
            found = uncertainty(values, bounds, is_free, jacobian, problem.squares)
            covariance, at_bound, dof = found.covariance, found.at_bound, found.dof
            sentences = _statements(found, is_free, np.array(names_of(space)))
        elif np.isfinite(residuals).any():
            first = np.flatnonzero(~np.isfinite(residuals))[0]
            sentences = [f"If residual {first} is that of a missing value, give it a weight of 0."]
    return {
        "stderr": space.shaped(np.sqrt(abs(np.diag(covariance)))),
        "covariance": covariance,
        "at_bound": space.shaped(at_bound),
        "residuals": residuals,
        "dof": dof,
        "nfev": nfev,
        "message": " ".join(sentences),
    }


def _located(space: Space, x: Any) -> tuple[jax.Array, jax.Array]:
    """`x` as a flat row, and the lowest and the highest such row."""
    row = space.encode(x)[0]
    domain = Domain.of(space, row.dtype)
    limits = [jnp.broadcast_to(side, row.shape) for side in (domain.lower, domain.upper)]
    return domain.clip(row), jnp.stack(limits)


def _statements(found: Uncertainty, is_free: np.ndarray, labels: np.ndarray) -> list[str]:
    def listed(chosen: np.ndarray) -> str:
        *first, last = labels[chosen]
        return f"{', '.join(first)} and {last}" if first else last

    if not found.is_stationary:
        return [
            "The fit has not reached an optimum, so x and its errors are not to be trusted. Give "
            "it more evaluations, closer bounds or x0."
        ]
    sentences = [
        f"The data cannot tell {listed(group)} apart: other values of them fit equally well."
        for group in found.confounded
    ]
    for chosen, sentence in (
        (found.without_effect, "The fit does not change smoothly, or at all, with {}."),
        (
            found.is_weak,
            "The data hardly determine {}, as other parameters can make up for a change.",
        ),
        (found.at_bound & is_free, "On a bound, and so without a standard error: {}."),
    ):
        sentences += [sentence.format(listed(chosen))] if chosen.any() else []
    is_estimated = is_free & ~found.at_bound
    if np.isnan(np.diag(found.covariance)[is_estimated]).any():
        sentences.append(
            "There are too few residuals for standard errors."
            if found.dof <= 0
            else "The loss takes most residuals for outliers, so there are no standard errors. "
            "Raise f_scale."
        )
    return sentences
