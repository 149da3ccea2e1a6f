"""The sum of squares that stands for a vector of residuals, plain or robust."""

from typing import Any

import numpy as np

from evojax_core.core.evaluation import WrongResult, as_numbers
from evojax_core.core.settings import Settings, choice, flag, positive

# scipy's losses: rho(z) of a squared residual z, and the first two derivatives of rho.
_LOSSES: dict[str, Any] = {
    "linear": lambda z, xp: (z, 1 + 0 * z, 0 * z),
    "soft_l1": lambda z, xp: (
        2 * z / (xp.sqrt(1 + z) + 1),
        (1 + z) ** -0.5,
        -((1 + z) ** -1.5) / 2,
    ),
    "huber": lambda z, xp: (
        xp.where(z <= 1, z, 2 * xp.sqrt(z) - 1),
        xp.where(z <= 1, 1, z**-0.5),
        xp.where(z <= 1, 0, -(z**-1.5) / 2),
    ),
    "cauchy": lambda z, xp: (xp.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z, xp: (xp.arctan(z), 1 / (1 + z**2), -2 * z / (1 + z**2) ** 2),
}
_NEGLIGIBLE = 1e-17  # below this z, every loss is z itself to rounding


class Squares(Settings):
    """Makes a `Problem` minimise the sum of squares of the residuals that its function returns.

    Args:
        weights: One number, or one for each residual, by which it is multiplied before it is
            squared. For measurements with known errors, that is `1 / error`.
        loss: "linear", or one of scipy's robust losses: "soft_l1", "huber", "cauchy" or "arctan".
        f_scale: The size of a weighted residual beyond which a robust loss takes it for an outlier.
        absolute_sigma: Whether the weights are `1 / error` exactly, so that standard errors need
            not be scaled by the size of the residuals. With a robust loss they always are.
    """

    weights: Any = None
    loss: str = choice("linear", _LOSSES)
    f_scale: float = positive(1.0)
    absolute_sigma: bool = flag(False)

    def check(self) -> None:
        if self.weights is None:
            return
        try:
            weights = np.array(self.weights, float)
        except TypeError, ValueError:
            raise TypeError(f"weights must be numbers, got {self.weights!r}.") from None
        if (bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))).size:
            raise ValueError(
                f"weights must be finite and not negative, but weight {bad[0]} is "
                f"{weights.flat[bad[0]]}. A weight of 0 leaves a residual out."
            )
        if not weights.any():
            raise ValueError("Every weight is 0, which leaves nothing to fit.")
        self._set(weights=weights)

    def weighted(self, result: Any, xp: Any) -> Any:
        """What the user's function returned, as one vector, times the weights."""
        if result is None or isinstance(result, dict | str):
            remedy = " Does it lack a return?" if result is None else ""
            raise WrongResult(
                f"Expected an array of residuals, got {type(result).__name__}.{remedy}"
            )
        if isinstance(result, list | tuple):
            residuals = xp.concatenate([as_numbers(piece, xp).ravel() for piece in result])
        else:
            residuals = as_numbers(result, xp)
        if (weights := self.weights) is None:
            return residuals.ravel() * 1.0
        # Plain Python often answers a failed simulation with a lone NaN.
        is_failure = xp is np and residuals.size == 1 and not np.isfinite(residuals).all()
        tables = {array.shape for array in (weights, residuals) if array.squeeze().ndim > 1}
        if weights.ndim and (weights.size != residuals.size or len(tables) > 1) and not is_failure:
            raise WrongResult(
                f"Expected residuals of shape {weights.shape}, one for each weight, but the "
                f"function returned shape {residuals.shape}."
            )
        # A residual that is left out may be NaN, as it is where a measurement is missing.
        return xp.where(weights.ravel() > 0, residuals.ravel(), 0) * weights.ravel()

    def softened(self, weighted: Any, xp: Any) -> Any:
        """Residuals whose plain sum of squares is the loss, so that the usual methods apply."""
        if self.loss == "linear":
            return weighted
        z = self._squared(weighted, xp)
        return weighted * xp.sqrt(_LOSSES[self.loss](z, xp)[0] / z)

    def total(self, result: Any, xp: Any) -> Any:
        return xp.sum(self.softened(self.weighted(result, xp), xp) ** 2)

    def slopes(self, weighted: np.ndarray) -> np.ndarray:
        """The derivative of each softened residual by the user's own."""
        z = self._squared(weighted, np)
        rho, first, _ = _LOSSES[self.loss](z, np)
        return first * np.sqrt(z / rho) * (1 if self.weights is None else self.weights.ravel())

    def influence(self, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the first and half the second derivative of the loss, by each weighted residual."""
        z = self._squared(weighted, np)
        _, first, second = _LOSSES[self.loss](z, np)
        return first * weighted, first + 2 * z * second

    def _squared(self, weighted: Any, xp: Any) -> Any:
        return xp.maximum((weighted / self.f_scale) ** 2, _NEGLIGIBLE)
