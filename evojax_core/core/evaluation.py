"""What evaluating a candidate yields, and how a user's return value is read."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.derivatives import Derivatives
from evojax_core.core.tree import Record, optional

_SEVERAL = " For several objectives, call pareto, or declare them: Problem(..., objectives=2)."


class Evaluation(Record):
    """The one record that goes from an objective to an algorithm's `update`.

    The step handles it as a pytree with a row for each candidate, and `Scores` extends it, so a
    new field reaches `update` and follows the survivors. The derivatives do not follow them:
    `update` finds those in its context. A field that a problem does not use is None, which adds
    nothing to a compiled program or to a saved state.
    """

    value: Array
    violation: Array | None = None  # the total over the constraints; 0 where they all hold
    derivatives: Derivatives | None = optional()  # of the leading rows, in the user's units
    aux: list[Array] | None = optional()  # its leaves, which only the drivers see
    # Several objectives arrive on the last axis of `value`, and `tell` moves them here. `value` is
    # then the first of them, or NaN if any has failed.
    values: Array | None = optional()

    @staticmethod
    def of_several(values: Array, violation: Array | None) -> Evaluation:
        first = jnp.where(jnp.isfinite(values).all(axis=-1), values[..., 0], jnp.nan)
        return Evaluation(first, violation, values=values)


class WrongResult(ValueError):
    """A function returned something other than the numbers that were expected of it."""


def as_numbers(result: Any, xp: Any) -> Any:
    """`result` as an array of `xp`, NumPy or `jax.numpy`. What NumPy has masked is NaN."""
    if isinstance(result, np.ma.MaskedArray) and np.ma.is_masked(result):
        result = np.ma.filled(result.astype(float), np.nan)
    array = xp.asarray(result)
    if array.dtype.kind in "cSU":
        kind = "a complex number" if array.dtype.kind == "c" else "text"
        raise WrongResult(f"The objective and the constraints must be real, but one gave {kind}.")
    # Python's exact numbers, such as Fraction and Decimal, arrive as objects.
    return np.vectorize(float, otypes="d")(array) if array.dtype == object else array


def split_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        length = f" of length {len(result)}" if isinstance(result, tuple | list) else ""
        raise WrongResult(
            "With has_aux=True, the objective must return the pair (value, aux); got "
            f"{type(result).__name__ + length if length or result is None else 'one value'}."
        )
    return result[0], result[1]


def one_number(result: Any, xp: Any) -> Any:
    """What an objective returned for one candidate, as a scalar. One element in an array is one."""
    if result is None or isinstance(result, tuple | dict | str):
        remedy = "Does it lack a return?" if result is None else "Return only the value itself."
        remedy += " For a pair (value, aux), give has_aux=True." * isinstance(result, tuple)
        remedy += _SEVERAL * isinstance(result, tuple)
        raise WrongResult(
            f"The objective must return one number, got {type(result).__name__}. {remedy}"
        )
    value = as_numbers(result, xp)
    if value.size != 1:
        raise WrongResult(
            f"The objective must return one number, got shape {value.shape}. Combine the values "
            f"into one, as with a sum of squares.{_SEVERAL}"
        )
    return value.reshape(())
