"""The table that built-in problems enter themselves in."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evojax_core.core.box import Box
from evojax_core.core.constraints import equality
from evojax_core.core.problem import Problem


@dataclasses.dataclass(frozen=True)
class Entry:
    build: Callable[..., Problem]  # from a dimension, a seed and any `objectives` or `instance`
    tags: tuple[str, ...]
    dim: int | None  # None if it is scalable
    least_dim: int = 1
    dim_step: int = 1  # every dim is a multiple of this
    usual_dim: int | None = None  # of a scalable problem that has one
    suite_dims: Sequence[int] = ()  # those at which its suite is run, if it is in BBOB or CEC
    only_dims: Sequence[int] = ()  # if it has data for no others


ENTRIES: dict[str, Entry] = {}


def benchmark[F: Callable[..., Any]](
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


def constrained[F: Callable[..., Any]](
    box: Box,
    optimum: float | None,
    solutions: Any = None,
    tags: tuple[str, ...] = (),
    inequalities: bool = True,
    equalities: bool = False,
) -> Callable[[F], F]:
    """Register a function that returns the objective, the inequalities and the equalities.

    It leaves out a kind of constraint that it does not have. Inequalities hold at <= 0, and
    equalities within 1e-4 of zero, as CEC 2006 prescribes.
    """

    def register(model: F) -> F:
        constraints: list[Any] = []
        if inequalities:
            constraints.append(lambda x: model(x)[1])
        if equalities:
            constraints.append(equality(lambda x: model(x)[-1], tolerance=1e-4))
        problem = Problem(lambda x: model(x)[0], box, (), constraints, optimum, solutions=solutions)
        ENTRIES[model.__name__] = Entry(lambda dim, seed: problem, ("constrained", *tags), box.size)
        return model

    return register
