"""Constraints in the forms that people write, and how far a point is from meeting them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from evojax_core.core import checks
from evojax_core.core.domain import Domain
from evojax_core.core.evaluation import WrongResult, as_numbers
from evojax_core.core.tree import own_copy

LOOSEST_TOLERANCE = 1e-4  # the convention of the CEC 2006 benchmark
_SAMPLES = 16  # points at which the scale of an equality is measured
_SHARE_OF_SCALE = 1e-3


@dataclasses.dataclass(frozen=True, eq=False)
class Constraint:
    """`lower <= fn(x) <= upper` for each value of `fn`. A boolean value holds when it is true."""

    fn: Callable[..., Any]
    lower: Any = -np.inf
    upper: Any = 0.0
    tolerance: float | None = None  # of an equality; None follows the scale of its values
    args: tuple[Any, ...] | None = ()  # None stands for the problem's own

    @cached_property
    def follows_scale(self) -> bool:
        """Whether any of its values is an equality with the default tolerance."""
        return self.tolerance is None and bool(np.equal(self.lower, self.upper).any())


Values = list[tuple[Constraint, Any]]  # each array that a constraint returned, after the constraint


def equality(fn: Callable[..., Any], tolerance: float | None = None) -> Constraint:
    """The constraint that every value of `fn(x)` is zero, or true if it is a boolean.

    Args:
        fn: A function of `x`. If it needs more arguments, it gets the problem's `args`.
        tolerance: How far from zero a value may be. The default is 1e-4, or a thousandth of the
            value's typical size within the space if that is less.
    """
    if not callable(fn):
        raise TypeError(f"equality needs a function of x, got {fn!r}.")
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0, open_low=True)
    return Constraint(fn, 0.0, 0.0, tolerance)


def as_constraint(given: Any) -> Any:
    """A function or a `Constraint`, also from scipy's classes and dicts."""
    if isinstance(given, Constraint) or callable(given):
        return given
    if isinstance(given, Mapping) and callable(given.get("fun")):
        kind = checks.one_of("constraint type", given.get("type"), ["eq", "ineq"])
        upper = 0.0 if kind == "eq" else np.inf  # scipy's inequalities hold at >= 0
        return Constraint(given["fun"], 0.0, upper, args=tuple(given.get("args", ())))
    match getattr(given, "__dict__", {}):
        case {"lb": lower, "ub": upper, "fun": fn}:
            pass
        case {"lb": lower, "ub": upper, "A": matrix}:
            dense = matrix.toarray() if hasattr(matrix, "toarray") else matrix
            fn = partial(_linear, np.asarray(dense, float))
        case {"lb": lower, "ub": upper}:
            fn = _itself
        case _:
            raise TypeError(
                f"A constraint must be a function of x, or one of scipy's; got {given!r}."
            )
    low, high = np.broadcast_arrays(np.asarray(lower, float), np.asarray(upper, float))
    if not (low <= high).all():
        raise ValueError(f"A constraint needs lb <= ub, got {lower} and {upper}.")
    return Constraint(fn, low.ravel(), high.ravel())


def _linear(matrix: np.ndarray, x: Any) -> Any:
    return x @ matrix.T


def _itself(x: Any) -> Any:
    return x


def evaluated(constraints: Sequence[Constraint], x: Any, args: tuple[Any, ...], xp: Any) -> Values:
    """What the constraints return at `x`, as arrays of `xp`: NumPy or `jax.numpy`."""
    found = []
    for constraint in constraints:
        result = constraint.fn(own_copy(x), *(args if constraint.args is None else constraint.args))
        pieces = [as_numbers(piece, xp) for piece in _pieces(result)]
        if np.size(constraint.lower) > 1:
            pieces = [_joined(pieces, len(constraint.lower), xp)]
        found += [(constraint, values) for values in pieces]
    return found


def measure(found: Values, xp: Any) -> tuple[Any, Any]:
    """How far these values miss their constraints.

    The result is the violation of all that have a known tolerance, and the gaps of the equalities
    whose tolerance follows their scale. `violation` joins the two.
    """
    excess, gaps = 0, []
    for constraint, values in found:
        if values.dtype == bool:
            excess += xp.sum(~values)
            continue
        lower, upper = constraint.lower, constraint.upper
        beyond = _beyond(values, lower, upper, xp)
        if constraint.tolerance is not None:
            beyond = xp.maximum(beyond - constraint.tolerance, 0)
        elif constraint.follows_scale:
            gaps.append(xp.where(lower == upper, beyond, 0).ravel())
            beyond = xp.where(lower == upper, 0, beyond)
        excess += xp.sum(beyond)
    return excess, xp.concatenate(gaps) if gaps else np.zeros(0)


def margins(found: Values, xp: Any) -> Any:
    """The constraints as one-sided ones, which are smooth and hold where they are <= 0.

    The two sides of `measure`'s gaps come last, and `tolerated` gives them their tolerances.
    """
    sides, offsets = [np.zeros(0, np.float32)], []
    for constraint, values in found:
        if values.dtype == bool:
            sides.append(xp.where(values, -1.0, 1.0).ravel())
            continue
        shape = np.broadcast_shapes(values.shape, np.shape(constraint.lower))
        values = xp.broadcast_to(values, shape).ravel()
        lower, upper = (
            np.broadcast_to(bound, shape).ravel() for bound in (constraint.lower, constraint.upper)
        )
        is_scaled = (lower == upper) & constraint.follows_scale
        if constraint.follows_scale:
            offsets.append(xp.where(is_scaled, values - np.where(is_scaled, upper, 0), 0))
        for sign, bound in ((1, upper), (-1, lower)):
            if (used := np.isfinite(bound) & ~is_scaled).any():
                chosen = values if used.all() else values[used]
                sides.append(sign * (chosen - bound[used]) - (constraint.tolerance or 0))
    return xp.concatenate([*sides, *offsets, *(-offset for offset in offsets)])


def tolerated(margins: Any, tolerances: Any, xp: Any) -> Any:
    if tolerances is None:
        return margins
    exact = xp.zeros(len(margins) - 2 * len(tolerances), margins.dtype)
    return margins - xp.concatenate([exact, tolerances, tolerances])


def _pieces(result: Any) -> Iterator[Any]:
    if result is None:
        raise WrongResult("A constraint returned None. Does it lack a return?")
    if isinstance(result, list | tuple):
        for item in result:
            yield from _pieces(item)
    else:
        yield result


def _joined(pieces: list[Any], length: int, xp: Any) -> Any:
    values = xp.concatenate([piece.ravel() for piece in pieces])
    if len(values) not in (1, length):
        raise WrongResult(f"A constraint has {length} bounds, but returned {len(values)} values.")
    return values


def _beyond(values: Any, lower: Any, upper: Any, xp: Any) -> Any:
    """The distance from each value to its interval. NaN stays NaN."""
    above = values - upper
    if np.ndim(lower) == 0 and lower == -np.inf:
        return xp.maximum(above, 0)
    return xp.maximum(xp.maximum(lower - values, above), 0)


def scale_points(domain: Domain) -> Any:
    """The rows at which equalities are measured. In a box, the first lies next to the origin."""
    rows = domain.test_points(_SAMPLES)
    if domain.space.kind != "box":
        return rows
    origin = domain.clip(0 * rows[0])  # which itself is often a singularity
    return rows.at[0].set(domain.clip(origin + 1e-9 * (rows[0] - origin)))


def tolerances(gaps: Any, xp: Any) -> Any:
    """A tolerance for each equality, from its gaps at `scale_points`, which are the rows.

    The scale is their lower quartile, since far from the feasible set a gap can be of any size. Or
    it is the gap at the origin, such as the 5e-5 in `a + b = 5e-5`, if that is less but not zero.
    """
    gaps = gaps.astype(xp.result_type(gaps, 1.0))
    usable = (gaps > 0) & (gaps < np.inf)
    ordered = xp.sort(xp.where(usable, gaps, np.inf), axis=0)
    scale = xp.take_along_axis(ordered, xp.sum(usable, axis=0)[None] // 4, axis=0)[0]
    scale = xp.where(gaps[0] > 1e-6 * scale, xp.minimum(gaps[0], scale), scale)
    return xp.minimum(_SHARE_OF_SCALE * scale, LOOSEST_TOLERANCE)


def violation(excess: Any, gaps: Any, tolerances: Any, xp: Any) -> Any:
    """The total violation, from the two parts that `measure` gives."""
    return excess if tolerances is None else excess + xp.sum(xp.maximum(gaps - tolerances, 0))
