"""The bound-constrained suites of CEC 2017 (Awad et al. 2016) and CEC 2022 (Kumar et al. 2021).

Published results come from the organisers' code, so these follow it where it departs from their
reports. Each definition here makes the terms that `cec_terms` evaluates.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from evojax_core.core.box import Box
from evojax_core.core.problem import Problem
from evojax_core.problems import cec_basics as basic
from evojax_core.problems.cec_data import Frame, frames
from evojax_core.problems.cec_terms import Term, as_function
from evojax_core.problems.registry import ENTRIES, Entry

BOUNDS = -100, 100  # of every coordinate


@dataclasses.dataclass(frozen=True)
class Simple:
    """A basic function, of coordinates that are multiplied by `scale`, or by `scale(n)`."""

    function: Callable[[basic.Points], Array]
    scale: Any = 1.0
    is_rotated: bool = True

    def terms(self, frame: Frame) -> list[Term]:
        return self.terms_on(frame.rotation if self.is_rotated else np.eye(len(frame.shift)), frame)

    def terms_on(self, rows: np.ndarray, frame: Frame) -> list[Term]:
        """For the coordinates that these `rows` of a matrix give."""
        scale = self.scale(len(rows))[:, None] if callable(self.scale) else self.scale
        return [Term(self.function, scale * rows, frame.shift)]


class Lunacek:
    """The code mirrors each coordinate by the sign of its shift, and rotates only the ripples."""

    def terms(self, frame: Frame) -> list[Term]:
        funnels, ripples = self.terms_on(np.eye(len(frame.shift)), frame)
        return [funnels, ripples._replace(matrix=frame.rotation @ ripples.matrix)]

    def terms_on(self, rows: np.ndarray, frame: Frame) -> list[Term]:
        mirrored = np.where(frame.shift[: len(rows), None] < 0, -0.2, 0.2) * rows
        return [
            Term(function, mirrored, frame.shift) for function in (basic.funnels, basic.ripples)
        ]


class OffCentreLevy:
    """In the code of 2017, its optimum is where every rotated coordinate is 1."""

    def terms(self, frame: Frame) -> list[Term]:
        offset = np.linalg.solve(frame.rotation, np.ones(len(frame.shift)))
        return LEVY.terms(frame._replace(shift=frame.shift + offset))


class Hybrid:
    """The rotated coordinates are shuffled, and each part gets its share of them."""

    def __init__(self, parts: list[Simple | Lunacek], tenths: list[int]) -> None:
        self.parts, self.tenths = parts, tenths

    def terms(self, frame: Frame) -> list[Term]:
        rows, terms = frame.rotation[frame.order], []
        ends = np.cumsum([share * len(rows) // 10 for share in self.tenths[:-1]])
        for part, own in zip(self.parts, np.split(rows, ends), strict=True):
            # Whatever its place, the code gives this one the first coordinates.
            terms += part.terms_on(rows[: len(own)] if part is SCHAFFER_F7 else own, frame)
        return terms


class Component(NamedTuple):
    """A part of a composition, with the report's lambda, sigma and bias."""

    part: Any
    factor: float = 1
    reach: float = 0
    bias: float = 0


def _first_apart(first: float, others: float) -> Callable[[int], np.ndarray]:
    return lambda n: np.append(first, np.full(n - 1, others))


ELLIPSOID = Simple(basic.sphere, lambda n: np.logspace(0, 3, n))
CIGAR = Simple(basic.sphere, _first_apart(1, 1000))
DISCUS = Simple(basic.sphere, _first_apart(1000, 1))
ZAKHAROV = Simple(basic.zakharov)
ROSENBROCK = Simple(basic.rosenbrock, 0.02048)
RASTRIGIN = Simple(basic.rastrigin, 0.0512)
SCHAFFER_F6 = Simple(basic.schaffer_f6)
SCHAFFER_F7 = Simple(basic.schaffer_f7, is_rotated=False)  # the code ignores its rotation
LUNACEK = Lunacek()
LEVY = Simple(basic.levy)
SCHWEFEL = Simple(basic.schwefel, 10)
ACKLEY = Simple(basic.ackley)
WEIERSTRASS = Simple(basic.weierstrass, 0.005)
GRIEWANK = Simple(basic.griewank, 6)
KATSUURA = Simple(basic.katsuura, 0.05)
HAPPY_CAT = Simple(basic.happy_cat, 0.05)
HGBAT = Simple(basic.hgbat, 0.05)
GRIEWANK_ROSENBROCK = Simple(basic.griewank_rosenbrock, 0.05)


def _composition(
    parts: list[Any], factors: list[float], reaches: list[int], hundreds: Any = None
) -> list[Component]:
    biases = np.multiply(100, hundreds or range(len(parts)))
    return [Component(*row) for row in zip(parts, factors, reaches, biases, strict=True)]


def _unrotated(part: Simple) -> Simple:
    return dataclasses.replace(part, is_rotated=False)


_HYBRIDS_2017 = {
    11: Hybrid([ZAKHAROV, ROSENBROCK, RASTRIGIN], [2, 4, 4]),
    12: Hybrid([ELLIPSOID, SCHWEFEL, CIGAR], [3, 3, 4]),
    13: Hybrid([CIGAR, ROSENBROCK, LUNACEK], [3, 3, 4]),
    14: Hybrid([ELLIPSOID, ACKLEY, SCHAFFER_F7, RASTRIGIN], [2, 2, 2, 4]),
    15: Hybrid([CIGAR, HGBAT, RASTRIGIN, ROSENBROCK], [2, 2, 3, 3]),
    16: Hybrid([SCHAFFER_F6, HGBAT, ROSENBROCK, SCHWEFEL], [2, 2, 3, 3]),
    17: Hybrid([KATSUURA, ACKLEY, GRIEWANK_ROSENBROCK, SCHWEFEL, RASTRIGIN], [1, 2, 2, 2, 3]),
    18: Hybrid([ELLIPSOID, ACKLEY, RASTRIGIN, HGBAT, DISCUS], [2] * 5),
    19: Hybrid([CIGAR, RASTRIGIN, GRIEWANK_ROSENBROCK, WEIERSTRASS, SCHAFFER_F6], [2] * 5),
    20: Hybrid([HGBAT, KATSUURA, ACKLEY, RASTRIGIN, SCHWEFEL, SCHAFFER_F7], [1, 1, 2, 2, 2, 2]),
}
_FIVE = [SCHAFFER_F6, SCHWEFEL, GRIEWANK, ROSENBROCK, RASTRIGIN], [5e-4, 1, 10, 1, 10]
_SIX = (
    [HGBAT, RASTRIGIN, SCHWEFEL, CIGAR, ELLIPSOID, SCHAFFER_F6],
    [10, 10, 2.5, 1e-26, 1e-6, 5e-4],
    [10, 20, 30, 40, 50, 60],
)
_CEC_2017: dict[int, Any] = {
    1: CIGAR,
    2: Simple(basic.different_powers),
    3: ZAKHAROV,
    4: ROSENBROCK,
    5: RASTRIGIN,
    6: SCHAFFER_F7,
    7: LUNACEK,
    8: RASTRIGIN,  # the report's is in steps, but the code's rounding has no effect
    9: OffCentreLevy(),
    10: SCHWEFEL,
    **_HYBRIDS_2017,
    21: _composition([ROSENBROCK, ELLIPSOID, RASTRIGIN], [1, 1e-6, 1], [10, 20, 30]),
    22: _composition([RASTRIGIN, GRIEWANK, SCHWEFEL], [1, 10, 1], [10, 20, 30]),
    23: _composition([ROSENBROCK, ACKLEY, SCHWEFEL, RASTRIGIN], [1, 10, 1, 1], [10, 20, 30, 40]),
    24: _composition([ACKLEY, ELLIPSOID, GRIEWANK, RASTRIGIN], [10, 1e-6, 10, 1], [10, 20, 30, 40]),
    25: _composition(
        [RASTRIGIN, HAPPY_CAT, ACKLEY, DISCUS, ROSENBROCK],
        [10, 1, 10, 1e-6, 1],
        [10, 20, 30, 40, 50],
    ),
    26: _composition(*_FIVE, [10, 20, 20, 30, 40]),
    27: _composition(*_SIX),
    28: _composition(
        [ACKLEY, GRIEWANK, DISCUS, ROSENBROCK, HAPPY_CAT, SCHAFFER_F6],
        [10, 10, 1e-6, 1, 1, 5e-4],
        [10, 20, 30, 40, 50, 60],
    ),
    29: _composition([_HYBRIDS_2017[number] for number in (15, 16, 17)], [1, 1, 1], [10, 30, 50]),
    30: _composition([_HYBRIDS_2017[number] for number in (15, 18, 19)], [1, 1, 1], [10, 30, 50]),
}
_CEC_2022: dict[int, Any] = {
    1: ZAKHAROV,
    2: ROSENBROCK,
    3: SCHAFFER_F7,
    4: RASTRIGIN,
    5: LEVY,
    6: Hybrid([CIGAR, HGBAT, RASTRIGIN], [4, 4, 2]),
    7: Hybrid([HGBAT, KATSUURA, ACKLEY, RASTRIGIN, SCHWEFEL, SCHAFFER_F7], [1, 2, 2, 2, 1, 2]),
    8: Hybrid([KATSUURA, HAPPY_CAT, GRIEWANK_ROSENBROCK, SCHWEFEL, ACKLEY], [3, 2, 2, 1, 2]),
    9: _composition(
        [ROSENBROCK, ELLIPSOID, CIGAR, DISCUS, _unrotated(ELLIPSOID)],
        [1, 1e-6, 1e-26, 1e-6, 1e-6],
        [10, 20, 30, 40, 50],
        [0, 2, 3, 1, 4],
    ),
    10: _composition([_unrotated(SCHWEFEL), RASTRIGIN, HGBAT], [1, 1, 1], [20, 10, 10], [0, 2, 1]),
    11: _composition(*_FIVE, [20, 20, 30, 30, 20], [0, 2, 3, 4, 2]),
    12: _composition(*_SIX, [0, 3, 5, 1, 4, 2]),
}
_OPTIMA_2022 = 300, 400, 600, 800, 900, 1800, 2000, 2200, 2300, 2400, 2600, 2700


def _register(year: int, number: int, definition: Any, optimum: float) -> None:
    is_composition = isinstance(definition, list)
    components = definition if is_composition else [Component(definition)]
    is_shuffled = isinstance(components[0].part, Hybrid)

    def build(dim: int, seed: int) -> Problem:
        placed = zip(components, frames(year, number, dim, len(components), is_shuffled))
        terms = [
            term._replace(factor=factor, reach=reach, bias=bias * (i == 0), share=float(i == 0))
            for (part, factor, reach, bias), frame in placed
            for i, term in enumerate(part.terms(frame))
        ]
        function, box = as_function(terms, optimum), Box(*BOUNDS, dim)
        return Problem(function, box, optimum=optimum, solutions=terms[0].shift[None])

    group = "unimodal" if number <= (3 if year == 2017 else 1) else "multimodal"
    group = "composition" if is_composition else "hybrid" if is_shuffled else group
    # The organisers withdrew this one, as its values are too large to be computed stably.
    tags = ("withdrawn",) if (year, number) == (2017, 2) else (f"cec{year}", f"cec-{group}")
    usual = (10, 30, 50, 100) if year == 2017 else (10, 20)
    others = () if is_shuffled else (20,) if number in (21, 22) else (2, 20)
    dims = sorted({*usual, *others})  # those that the organisers' code accepts
    ENTRIES[f"cec{year}_{number}"] = Entry(build, tags, None, suite_dims=usual, only_dims=dims)


for _number, _definition in _CEC_2017.items():
    _register(2017, _number, _definition, 100.0 * _number)
for _number, _definition in _CEC_2022.items():
    _register(2022, _number, _definition, float(_OPTIMA_2022[_number - 1]))
