"""State that an objective carries from one generation to the next."""

import dataclasses
from collections.abc import Callable
from typing import Any

from evojax_core.core import checks


@dataclasses.dataclass(frozen=True, eq=False)
class Carry:
    """State such as observation statistics, which all the candidates of a generation share.

    The objective gets it after `x` and any key, and must have `aux`.

    Args:
        initial: Its value in the first generation: a pytree of arrays or numbers.
        update: Called as `update(carry, aux)` after each generation, it returns the next value.
            The arrays in `aux` have a row for each candidate. Copies of the other rows stand in
            for any candidate that failed or did not count.
    """

    initial: Any
    update: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.update):
            raise TypeError(f"A Carry's update must be a function, got {self.update!r}.")
        if mismatch := checks.signature_mismatch(self.update, 2):
            raise TypeError(f"A Carry's update is called as update(carry, aux), but {mismatch}.")
