"""The table that built-in problems enter themselves in."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from evojax_core.core.box import Box
from evojax_core.core.problem import Problem

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Entry:
    build: Callable[[int, int], Problem]  # from a dimension and a seed
    tags: tuple[str, ...]
    dim: int | None  # None if it is scalable
    least_dim: int = 1


ENTRIES: dict[str, Entry] = {}


def benchmark(
    tags: tuple[str, str],
    bounds: Any,
    at: Any = 0.0,
    optimum: Any = 0.0,
    dim: int | None = None,
    least_dim: int = 1,
) -> Callable[[F], F]:
    """Register a test function. `bounds`, `at` and `optimum` may be functions of the dimension."""

    def register(fn: F) -> F:
        def build(dim: int, seed: int) -> Problem:
            (lower, upper), points, value = (
                given(dim) if callable(given) else given for given in (bounds, at, optimum)
            )
            solutions = np.atleast_2d(points) * np.ones(dim)
            return Problem(fn, Box(lower, upper, dim), optimum=value, solutions=solutions)

        separable = ("separable",) if tags[1] != "non-separable" else ()
        scalable = ("scalable",) if dim is None else ()
        all_tags = (*tags, *separable, *scalable, "benchmark")
        ENTRIES[fn.__name__] = Entry(build, all_tags, dim, least_dim)
        return fn

    return register
