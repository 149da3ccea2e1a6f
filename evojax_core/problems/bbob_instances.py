"""The official instances of the BBOB functions: their optima, rotations and peaks.

An instance is defined by the generator of COCO, the platform that runs BBOB, and by the seeds that
it gives to each function. So none of this may use NumPy's generators.
"""

import dataclasses
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

MOST_INSTANCE = 200_000  # beyond this, seeds leave the generator's range
_MODULUS, _MULTIPLIER, _SLOTS, _WARM_UP = 2**31 - 1, 16807, 32, 40
_SECOND_SEED = 1_000_000
_SHARED_SEEDS = {4: 3, 18: 17}  # these two functions are variants of the ones before them


def uniform(n: int, seed: int) -> np.ndarray:
    """Park and Miller's minimal standard generator, with the shuffle of Bays and Durham."""
    warm_up = [seed * pow(_MULTIPLIER, k, _MODULUS) % _MODULUS for k in range(_WARM_UP, 0, -1)]
    table, state, drawn, numbers = warm_up[:_SLOTS], warm_up[0], warm_up[0], np.empty(n)
    slot_width = 2**31 // _SLOTS + 1
    for i in range(n):
        slot, state = drawn // slot_width, state * _MULTIPLIER % _MODULUS
        numbers[i] = drawn = table[slot]
        table[slot] = state
    return numbers / _MODULUS


def normal(n: int, seed: int) -> np.ndarray:
    """By Box and Muller's method."""
    radial, angular = uniform(2 * n, seed).reshape(2, n)
    return np.sqrt(-2 * np.log(radial)) * np.cos(2 * np.pi * angular)


def rotation(dim: int, seed: int) -> np.ndarray:
    """Normal columns made orthonormal. The signs are those that Gram and Schmidt's method gives."""
    q, r = np.linalg.qr(normal(dim * dim, seed).reshape(dim, dim).T)
    return q * np.sign(np.diag(r))


class Peaks(NamedTuple):
    """Those of a Gallagher function, with the highest first."""

    centres: np.ndarray
    heights: np.ndarray
    curvatures: np.ndarray  # along each rotated axis


@dataclasses.dataclass(frozen=True)
class Instance:
    """The data of one function, in the notation of its definition. Each is made on first use."""

    function: int
    number: int
    dim: int

    @property
    def seed(self) -> int:
        return _SHARED_SEEDS.get(self.function, self.function) + 10_000 * self.number

    @cached_property
    def f_opt(self) -> float:
        cauchy = 100 * 100 * normal(1, self.seed)[0] / normal(1, self.seed + 1)[0]
        return min(max(math.floor(cauchy + 0.5) / 100, -1000.0), 1000.0)

    @cached_property
    def x_opt(self) -> np.ndarray:
        unit = uniform(self.dim, self.seed + _SECOND_SEED * (self.function == 12))
        point = 8 * np.floor(1e4 * unit) / 1e4 - 4
        point[point == 0] = -1e-5
        match self.function:
            case 4:
                point[::2] = abs(point[::2])
            case 5:
                return 5 * np.sign(point)
            case 8:
                return 0.75 * point
            case 9 | 19:
                return self.Q.sum(axis=0) / (2 * self.stretch)
            case 20:
                return np.where(unit < 0.5, -1, 1) * 4.2096874637 / 2
            case 21 | 22:
                return self.peaks.centres[0]
            case 24:
                return np.where(normal(self.dim, self.seed) < 0, -1.25, 1.25)
        return point

    @cached_property
    def R(self) -> np.ndarray:
        return rotation(self.dim, self.seed + _SECOND_SEED)

    @cached_property
    def Q(self) -> np.ndarray:
        return rotation(self.dim, self.seed)

    @property
    def stretch(self) -> float:
        """The factor on the argument of Rosenbrock's function."""
        return max(1.0, math.sqrt(self.dim) / 8)

    @cached_property
    def peaks(self) -> Peaks:
        n, span, first_condition = (101, 10, 1000**0.5) if self.function == 21 else (21, 9.8, 1000)
        centres = span * uniform(n * self.dim, self.seed).reshape(n, self.dim) - span / 2
        centres[0] *= 0.8
        others = 1000 ** (np.argsort(uniform(n - 1, self.seed)) / (n - 2))
        orders = np.argsort([uniform(self.dim, self.seed + 1000 * i) for i in range(n)])
        conditions = np.append(first_condition, others)[:, None]
        heights = np.append(10, np.linspace(1.1, 9.1, n - 1))
        return Peaks(centres, heights, conditions ** (orders / (self.dim - 1) - 0.5))
