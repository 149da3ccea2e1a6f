"""Small pure parts that algorithms are made of. Those here have settings; others go by name."""

from evojax_core.operators.crossover import SBX, Blend
from evojax_core.operators.mutation import BitFlip, Gaussian, Polynomial
from evojax_core.operators.selection import Rank, Tournament, Truncation
from evojax_core.operators.self_adaptation import Exclusive, LogNormal, Members, UniformSigma

__all__ = [
    "SBX",
    "BitFlip",
    "Blend",
    "Exclusive",
    "Gaussian",
    "LogNormal",
    "Members",
    "Polynomial",
    "Rank",
    "Tournament",
    "Truncation",
    "UniformSigma",
]
