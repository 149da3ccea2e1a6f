"""The base of the algorithms that run another one inside them."""

from typing import Any, Self

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.space import Space


class _Wrapping(Algorithm):
    """It has the shape and the needs of `algorithm`, unless a subclass says otherwise."""

    algorithm: Any

    def check(self) -> None:
        if not isinstance(self.algorithm, Algorithm):
            raise TypeError(f"algorithm must be an instance such as DE(), got {self.algorithm!r}.")

    @property
    def space_kinds(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.algorithm.space_kinds

    @property
    def starts_proposed(self) -> float:  # type: ignore[override]
        return self.algorithm.starts_proposed

    @property
    def needs_derivatives(self) -> bool:  # type: ignore[override]
        return self.algorithm.needs_derivatives

    @property
    def rows(self) -> int:
        return self.algorithm.rows

    def suited_to(self, space: Space) -> Self:
        return self.replace(algorithm=self.algorithm.suited_to(space))
