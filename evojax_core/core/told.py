"""Reading what the user's own loop passes to `tell`."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core import checks, stepping
from evojax_core.core.derivatives import Derivatives
from evojax_core.core.domain import Domain
from evojax_core.core.evaluation import as_numbers
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.state import State

if TYPE_CHECKING:
    from evojax_core.core.algorithm import Algorithm


def per_row(name: str, values: Any, state: State, objectives: int = 1) -> Any:
    if values is None and name == "violation":
        return None
    if isinstance(values, np.ma.MaskedArray):
        values = as_numbers(values, np)
    try:
        values = values if isinstance(values, jax.Array | np.ndarray) else jnp.asarray(values)
    except TypeError, ValueError:
        raise TypeError(
            f"{name} must be an array with one number for each candidate, got a "
            f"{type(values).__name__}. Call tell(state, fitness), and add candidates= by name."
        ) from None
    if objectives > 1 and values.shape != (state.rows, objectives):
        raise ValueError(
            f"{name} must have shape {(state.rows, objectives)}, a row for each candidate; got "
            f"{values.shape}. The number of columns is init's objectives=."
        )
    if objectives == 1 and values.shape != (state.rows,):
        raise ValueError(
            f"{name} must have shape ({state.rows},), one value for each candidate; "
            f"got {values.shape}."
        )
    if not stepping.is_on_one_device(values) and any(
        (sharding := jax.typeof(values).sharding).spec
    ):
        # Ranking reads every value, and an explicit mesh gathers only when told to.
        mesh = sharding.mesh if checks.is_traced(values) else values.sharding.mesh  # type: ignore[attr-defined]
        return jax.sharding.reshard(values, jax.NamedSharding(mesh, jax.P()))
    return values


class Edits(NamedTuple):
    rows: jax.Array
    edited: jax.Array  # for each coordinate of each row
    is_in_space: jax.Array  # for each row. One that is not counts as a failure.


def edits(candidates: Any, state: State) -> Edits:
    assert state.candidates is not None
    rows = state.flat(candidates, "candidates")
    if len(rows) != state.rows:
        raise ValueError(f"candidates must have {state.rows} rows, as ask gave; got {len(rows)}.")
    found = _compared(state.domain, state.candidates, rows)
    if not checks.is_traced(found) and not np.all(found.is_in_space):
        raise ValueError(
            f"Row {np.argmin(found.is_in_space)} of candidates is outside the space: it is not "
            "finite, or has a fraction where an integer belongs."
        )
    return found


@jax.jit
@numpys_rules()
def _compared(domain: Domain, asked: jax.Array, rows: jax.Array) -> Edits:
    """A coordinate that still has its value keeps the digits that the user could not see."""
    space, rows = domain.space, rows.astype(asked.dtype)
    allowed = domain.clip(space.snapped(rows))
    is_in_space = (abs(rows - allowed) <= 8 * jnp.finfo(rows.dtype).eps * abs(allowed)).all(axis=1)
    if space.kind == "permutation":
        is_in_space &= (jnp.sort(rows) == jnp.arange(domain.dim)).all(axis=1)
    edited = (space.values(allowed) != space.values(asked)) & is_in_space[:, None]
    return Edits(jnp.where(edited, allowed, asked), edited, is_in_space)


def flat_derivatives(
    algorithm: "Algorithm", state: State, gradient: Any, residuals: Any, constraints: Any
) -> Derivatives | None:
    """For the rows of which the algorithm wants them."""
    offer, space, rows = state.offer, state.domain.space, state.rows
    given = {"gradient": gradient, "residuals": residuals, "constraints": constraints}
    if offer is None:
        if any(value is not None for value in given.values()):
            name = type(algorithm).__name__
            raise ValueError(
                f"tell got derivatives, but this state takes none. Either {name} does not use "
                "them, or init was not given gradient=True."
            )
        return None
    needed = ["residuals" if offer.residuals else "gradient"]
    needed += ["constraints"] if offer.margins else []
    if needed != [name for name, value in given.items() if value is not None]:
        raise ValueError(
            f"For this state, tell needs {'= and '.join(needed)}= and no other derivatives. "
            "Which they are is chosen in init."
        )

    def flat(name: str, tree: Any, *leading: int) -> Any:
        pieces = space.pieces(tree)
        fits = sum(map(np.size, pieces)) == np.prod(leading) * space.size
        if not fits or any(np.shape(piece)[0] != rows for piece in pieces):
            raise ValueError(
                f"The derivatives in {name} must have the axes {leading}, and then the shape "
                f"of x; got {[np.shape(piece) for piece in pieces]}."
            )
        return space.from_tree(tree, leading)

    if offer.residuals:
        values = jnp.asarray(residuals[0]).reshape(rows, -1)
        slopes = flat("residuals", residuals[1], *values.shape).mT
        with numpys_rules():
            found = Derivatives.of_residuals(values, slopes, jnp)
    else:
        found = Derivatives(flat("gradient", gradient, rows))
    if offer.margins:
        jacobian = flat("constraints", constraints[1], rows, offer.margins)
        margins = jnp.asarray(constraints[0]).reshape(rows, offer.margins)
        found = found.replace(margins=margins, jacobian=jacobian)
    used = algorithm.suited_to(space).differentiated_rows(offer, space.size)
    return found if used == rows else jax.tree.map(lambda leaf: leaf[:used], found)
