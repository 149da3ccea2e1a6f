"""The derivatives of a `host` function, read from what it returns."""

import dataclasses
from typing import Any

import numpy as np

from evojax_core.core import constraints
from evojax_core.core.derivatives import Derivatives, Offer, nudges
from evojax_core.core.evaluation import WrongResult, as_numbers
from evojax_core.core.space import Space
from evojax_core.core.squares import Squares


@dataclasses.dataclass(frozen=True)
class HostDerivatives:
    """It goes to the executor's workers with the function, so it holds only plain data."""

    offer: Offer
    space: Space
    squares: Squares | None

    def numbers(self, x: Any, result: Any, slopes: Any, limits: Any) -> np.ndarray:
        """The fields of `Derivatives` for one candidate, end to end.

        `result` is the function's, `slopes` its gradient's, and `limits` are the constraints.
        """
        offer, squares = self.offer, self.squares
        if not offer.is_exact:
            found = Derivatives()
            if squares is not None and offer.residuals:
                found = Derivatives(residuals=squares.softened(squares.weighted(result, np), np))
        elif squares is None:
            found = Derivatives(self._flat(slopes))
        else:
            weighted = squares.weighted(result, np)
            residuals, factors = squares.softened(weighted, np), squares.slopes(weighted)
            slopes = self._flat(slopes, len(weighted))
            found = Derivatives.of_residuals(
                residuals, np.where(factors, slopes.T * factors, 0), np
            )
        if offer.margins:
            margins = limits.margins(x)
            jacobian = self._jacobian(x, margins, limits) if offer.is_exact else None
            found = found.replace(margins=margins, jacobian=jacobian)
        shapes = Derivatives.shapes(offer, self.space.size).items()
        fields = [np.broadcast_to(getattr(found, name), shape).ravel() for name, shape in shapes]
        return np.concatenate([[], *fields])

    def _flat(self, slopes: Any, *leading: int) -> np.ndarray:
        wanted = (*leading, self.space.size)
        if slopes is None:
            raise WrongResult("The gradient returned None. Does it lack a return?")
        pieces = [as_numbers(piece, np) for piece in self.space.pieces(slopes)]
        is_transposed = bool(leading) and any(p.ndim > 1 and len(p) != leading[0] for p in pieces)
        if sum(piece.size for piece in pieces) != np.prod(wanted) or is_transposed:
            if len(pieces) == pieces[0].size == 1 and not np.isfinite(pieces[0]).all():
                return np.full(wanted, np.nan)  # a lone NaN stands for a failure
            what = "a row for each residual, and " if leading else ""
            raise WrongResult(
                f"The gradient must have {what}a number for each coordinate of x, so shape "
                f"{wanted}; got {' and '.join(str(piece.shape) for piece in pieces)}."
            )
        return self.space.from_tree(slopes, leading, np).astype(float)

    def _jacobian(self, x: Any, margins: np.ndarray, limits: Any) -> np.ndarray:
        """By finite differences, which call the constraints alone."""
        flat, jacobian = self.space.values_of(x), np.zeros((len(margins), self.space.size))
        flat = flat if flat.dtype.kind == "f" else flat.astype(float)
        lower, upper = self.space.extremes()
        steps = nudges(flat, lower, upper, np) * self.space.real()
        for i in np.flatnonzero(steps):
            nudged = flat.copy()
            nudged[i] += steps[i]
            jacobian[:, i] = (limits.margins(self.space.restore(nudged)) - margins) / steps[i]
        return jacobian


@dataclasses.dataclass(frozen=True)
class HostConstraints:
    bound: list[constraints.Constraint]
    args: tuple[Any, ...]
    tolerances: np.ndarray | None = None

    def values(self, x: Any) -> constraints.Values:
        return constraints.evaluated(self.bound, x, self.args, np)

    def violation(self, x: Any) -> float:
        if not self.bound:
            return 0.0
        excess, gaps = constraints.measure(self.values(x), np)
        return float(constraints.violation(excess, gaps, self.tolerances, np))

    def margins(self, x: Any) -> np.ndarray:
        margins = constraints.margins(self.values(x), np)
        return constraints.tolerated(margins, self.tolerances, np)
