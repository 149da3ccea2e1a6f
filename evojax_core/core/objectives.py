"""Reading what a problem declares about its several objectives, and what its function returns."""

from typing import Any

import numpy as np

from evojax_core.core import checks
from evojax_core.core.evaluation import WrongResult, as_numbers

MOST_OBJECTIVES = 32
_DIRECTIONS = {"min", "max", "minimize", "maximize", "minimise", "maximise"}


class OtherCount(WrongResult):
    """A function has another number of objectives than was declared, or than `pareto` guessed."""

    def __init__(self, found: int, expected: int, paid: Any = None) -> None:
        super().__init__(found, expected, paid)
        self.found, self.expected, self.paid = found, expected, paid

    def __str__(self) -> str:
        return f"The objective must return {self.expected} values, but it gave {self.found}."


def checked_objectives(name: str, value: Any) -> int | tuple[str, ...]:
    """Their number, or their names."""
    if not isinstance(value, list | tuple) and np.ndim(value) != 1:
        return checks.integer(name, value, 1, MOST_OBJECTIVES)
    if not all(isinstance(item, str) for item in value) or len(set(value)) < len(value):
        raise ValueError(f"{name} must be their number, or a different name for each; got {value}.")
    if "violation" in list(value):
        raise ValueError(f'In tables, "violation" is that of the constraints: rename it in {name}.')
    if {item.lower() for item in value} & _DIRECTIONS:
        raise ValueError(f"{name} takes names. Give the directions as maximize=[False, True].")
    checks.integer(f"The number of names in {name}", len(value), 2, MOST_OBJECTIVES)
    return tuple(map(str, value))


def in_order(value: Any, objectives: Any) -> Any:
    """A dict or a pandas Series whose keys are the objectives' names, as a list in their order."""
    is_named = isinstance(objectives, tuple) and hasattr(value, "keys")
    if is_named and set(value.keys()) == set(objectives):
        return [value[name] for name in objectives]
    return value


def checked_maximize(name: str, value: Any) -> bool | tuple[bool, ...]:
    if isinstance(value, list | tuple) or np.ndim(value) == 1:
        return tuple(checks.boolean(name, item) for item in value)
    return checks.boolean(name, value)


def directions_of(maximize: Any, objectives: int) -> tuple[float, ...]:
    """The sign that turns each objective into one to minimise."""
    flags = checked_maximize("maximize", maximize)
    flags = flags if isinstance(flags, tuple) else (flags,) * objectives
    if len(flags) != objectives:
        raise ValueError(f"maximize has {len(flags)} flags, but objectives is {objectives}.")
    return tuple(-1.0 if flag else 1.0 for flag in flags)


def checked_points(name: str, value: Any, most: int | None = None) -> np.ndarray:
    """Finite objective values, with a point in each row."""
    try:
        points = np.atleast_2d(np.asarray(value, float))
    except TypeError, ValueError:
        points = np.zeros((0, 0))
    is_sound = points.ndim == 2 and points.size and np.isfinite(points).all()
    if not is_sound or points.shape[1] < 2 or len(points) > (most or len(points)):
        what = "a finite number" if most == 1 else "rows with a finite number"
        raise ValueError(f"{name} must have {what} for each objective, got {str(value)[:80]}.")
    return points


def several_numbers(result: Any, expected: int | None, xp: Any) -> Any:
    """What an objective returned for one candidate, as a vector.

    If no length is `expected` it may have any, and a lone NaN stays one.
    """
    if result is None or isinstance(result, dict | str | set):
        remedy = "Return a list of the values, or a dict whose keys are the names in objectives=."
        remedy = "Does it lack a return? For a failure, give NaN." if result is None else remedy
        raise WrongResult(
            f"The objective must return several numbers, got {type(result).__name__}. {remedy}"
        )
    pieces = result if isinstance(result, list | tuple) else [result]
    if any(piece is None or isinstance(piece, dict) for piece in pieces):
        raise WrongResult(
            "Each of the objective's values must be a number. For a failure, give NaN."
        )
    arrays = [as_numbers(piece, xp) for piece in pieces]
    if len(arrays) > 1 and (wide := [array.shape for array in arrays if array.size != 1]):
        raise WrongResult(f"Each objective must be one number, but one has shape {wide[0]}.")
    if arrays and np.sum(np.array(arrays[0].shape) > 1) > 1:
        raise WrongResult(f"The objective must return a vector, got shape {arrays[0].shape}.")
    values = xp.concatenate([array.ravel() * 1.0 for array in arrays] or [np.zeros(0)])
    if len(values) == 1 and xp is np and not np.isfinite(values[0]):  # a failure of them all
        return np.repeat(values, expected or 1)
    if len(values) < 2:
        raise WrongResult("The objective must return several numbers. For one, use minimize.")
    if len(values) > MOST_OBJECTIVES:
        raise WrongResult(
            f"The objective gave {len(values):,} values, and {MOST_OBJECTIVES} is the limit. If "
            "they are residuals, use least_squares."
        )
    if expected not in (None, len(values)):
        raise OtherCount(len(values), expected)  # type: ignore[arg-type]
    return values
