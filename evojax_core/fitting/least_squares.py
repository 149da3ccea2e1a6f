"""The best fit within bounds, with its uncertainties."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from evojax_core.core.box import Box
from evojax_core.core.problem import Problem
from evojax_core.core.squares import Squares
from evojax_core.fitting.assessment import assessed
from evojax_core.fitting.jacobian import evals_to_reserve
from evojax_core.fitting.residuals import terms_of, with_known_size
from evojax_core.running.minimize import Result, as_long_as, minimize
from evojax_core.running.request import checked_budget
from evojax_core.running.stopping import Budget


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(Result):
    """A `Result` whose `fun` is the sum of squares, with the uncertainty of its parameters.

    Attributes:
        stderr: The standard errors, shaped like `x`. One is infinite for a parameter that the data
            do not determine, NaN for one that is on a bound or an integer, and 0 for a fixed one.
        covariance: A matrix with a row for each parameter, in the order of the bounds.
        at_bound: Shaped like `x`, whether each parameter sits on one of its bounds.
        residuals: At `x`, as one vector and times their weights.
        dof: The degrees of freedom: the residuals, less the parameters that they determine. It is
            None if there are no standard errors.
    """

    stderr: Any
    covariance: np.ndarray = dataclasses.field(repr=False)
    at_bound: Any
    residuals: np.ndarray = dataclasses.field(repr=False)
    dof: int | None


def least_squares(
    residuals: Callable[..., Any],
    bounds: Any,
    *,
    args: Any = (),
    weights: Any = None,
    absolute_sigma: bool = False,
    loss: str = "linear",
    f_scale: float = 1.0,
    constraints: Any = None,
    has_aux: bool = False,
    x0: Any = None,
    **options: Any,
) -> Fit:
    """Find the parameters within `bounds` that give `residuals(x, *args)` the least sum of squares.

    The search is global, so it needs no start point, and the bounds may be generous.

    Args:
        residuals: A function that returns the differences between a model and the data, as an array
            or a list of arrays. Mark plain Python with `host`.
        bounds: A list with a `(low, high)` pair for each parameter, a dict of them, or a space.
        args: More arguments for `residuals`, and for any constraint that needs them.
        weights: One number, or one for each residual, by which it is multiplied before it is
            squared. For measurements with known errors, that is `1 / error`. 0 leaves one out.
        absolute_sigma: Whether the weights are `1 / error` exactly. By default only their ratios
            count, and the size of the errors is estimated from the residuals.
        loss: "linear", or a robust loss: "soft_l1", "huber", "cauchy" or "arctan".
        f_scale: The size of a weighted residual beyond which a robust loss takes it for an outlier.
        constraints: As for `minimize`.
        has_aux: Whether `residuals` returns the pair `(residuals, aux)`.
        x0: A start point, or several.
        **options: The others of `minimize`, such as `seed`, `max_evals` and `max_time`.

    Returns:
        The best fit. Its `message` says if parameters are on a bound or cannot be told apart.
    """
    for name in options.keys() & _REMEDIES:
        raise TypeError(f"least_squares takes no {name}. {_REMEDIES[name]}")
    squares = Squares(weights, loss, f_scale, absolute_sigma)
    space = _space(bounds, x0)
    problem = Problem(residuals, space, args, constraints, squares=squares, has_aux=has_aux)
    if problem.space.kind not in ("box", "unbounded"):
        raise TypeError("least_squares needs real parameters. For bits or orders, use minimize.")
    rules = {name: options[name] for name in options.keys() & vars(Budget()).keys()}
    max_evals = checked_budget(problem, rules).max_evals
    problem, spent = with_known_size(problem, x0)
    terms, dtype = terms_of(problem, options.get("dtype"))
    reserve = evals_to_reserve(problem.dim, max_evals)
    if max_evals is not None:
        if max_evals <= spent + reserve:
            raise ValueError(f"max_evals must be more than {spent + reserve} for this fit.")
        options["max_evals"] = max_evals - spent - reserve
    result = minimize(problem, x0=x0, **options)
    reserve = 0 if result.stop == "interrupted" else reserve
    more = assessed(problem, result.x, result.feasible, terms, dtype, reserve)
    more["nfev"] += spent + result.nfev
    more["message"] = f"{result.message} {more['message']}".strip()
    return Fit(**vars(result) | more)


_REMEDIES = {
    "sigma": "Give weights=1 / sigma.",
    "p0": "Give x0.",
    "max_nfev": "Give max_evals.",
    "method": "It chooses by itself, or takes an algorithm such as LevenbergMarquardt().",
    "carry": "A fit's residuals depend on its parameters alone.",
    "maximize": "A sum of squares is minimised.",
    "noisy": "That is for a function that is random in each call. Noisy data need no option.",
}


def _space(bounds: Any, x0: Any) -> Any:
    """scipy's `least_squares` takes the tuple `(lower, upper)`, which may be unambiguous."""
    if isinstance(bounds, tuple) and len(bounds) == 2:
        lengths = {np.size(side) for side in bounds if np.ndim(side)}
        if lengths == {2} and all(map(np.ndim, bounds)):
            raise ValueError(
                f"The bounds {bounds} could be two (low, high) pairs, or scipy's (lower, upper). "
                "Write a list of pairs, or Box(lower, upper)."
            )
        if lengths or np.ndim(x0):
            return Box(*bounds, dim=None if lengths else np.shape(x0)[-1])
    return as_long_as(x0, bounds)
