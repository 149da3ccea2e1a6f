"""Derivatives on their way from a problem to an algorithm."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core.tree import Record

DENSE_DIM = 500  # beyond this, the matrices of SQP and Levenberg-Marquardt take too long to factor


@dataclasses.dataclass(frozen=True)
class Offer:
    """What a problem can tell an algorithm beside its value. It shapes the program."""

    margins: int = 0  # how many one-sided constraints it has
    residuals: int = 0  # how many, if its value is their sum of squares; 0 beyond `DENSE_DIM`
    is_exact: bool = True  # if not, derivatives have to come from finite differences
    work: float = float("inf")  # rough operations in one evaluation; infinite if unknown
    passes: int = 3  # evaluations that take as long as one with its exact derivatives
    numbers: int = 0  # in the largest array that one point's derivatives need


class Derivatives(Record):
    """At some candidates, with one in each row. What a problem does not offer is None."""

    gradient: Any = None
    curvature: Any = None  # Gauss and Newton's estimate of the Hessian of a sum of squares
    margins: Any = None  # the constraints, each of which holds where its margin is <= 0
    jacobian: Any = None  # of the margins
    residuals: Any = None  # only where finite differences are to be taken of them

    @staticmethod
    def shapes(offer: Offer, dim: int) -> dict[str, tuple[int, ...]]:
        """The fields that an evaluation fills, with their shapes for one candidate."""
        margins = {"margins": (offer.margins,)} if offer.margins else {}
        if not offer.is_exact:
            return margins | ({"residuals": (offer.residuals,)} if offer.residuals else {})
        shapes: dict[str, tuple[int, ...]] = {"gradient": (dim,)}
        shapes |= {"curvature": (dim, dim)} if offer.residuals else {}
        return shapes | margins | ({"jacobian": (offer.margins, dim)} if margins else {})

    @staticmethod
    def blank(offer: Offer, rows: int, dim: int, dtype: Any) -> Derivatives:
        shapes = Derivatives.shapes(offer, dim).items()
        return Derivatives(**{name: jnp.zeros((rows, *shape), dtype) for name, shape in shapes})

    @staticmethod
    def of_residuals(residuals: Any, slopes: Any, xp: Any) -> Derivatives:
        """Of the sum of squares. `slopes` is the Jacobian with a row for each coordinate."""
        slopes = xp.where(xp.isfinite(slopes), slopes, 0)  # one bad point must not spoil the rest
        exactly = {"precision": "highest"} if xp is jnp else {}
        return Derivatives(
            2 * xp.sum(slopes * residuals[..., None, :], axis=-1),
            2 * xp.einsum("...ir,...jr->...ij", slopes, slopes, **exactly),
        )

    def rescaled(self, units: Array) -> Derivatives:
        """With respect to `x / units`. Where a unit is 0 they are 0, even if they were NaN."""

        def times(values: Any, factors: Array) -> Any:
            return None if values is None else jnp.where(factors == 0, 0, values * factors)

        across = units[..., None, :]
        return self.replace(
            gradient=times(self.gradient, units),
            curvature=times(self.curvature, units[..., None] * across),
            jacobian=times(self.jacobian, across),
        )


def nudges(x: Any, lower: Any, upper: Any, xp: Any) -> Any:
    """For each coordinate, the step of a finite difference, which leads to the further bound."""
    size = xp.maximum(abs(x), 1e-3 * xp.minimum(upper - lower, 1))
    # A little above the usual square root, since a simulator is seldom exact to rounding.
    step = xp.minimum(float(xp.finfo(x.dtype).eps) ** 0.45 * size, (upper - lower) / 2)
    return xp.where(x - lower > upper - x, -step, step)
