"""Evenly spread directions in the space of the objectives."""

import functools
import itertools
import math

import numpy as np


@functools.cache
def simplex_lattice(objectives: int, most: int) -> np.ndarray:
    """Das and Dennis's (1998) finest lattice of at most `most` rows, each of which sums to 1.

    With fewer divisions than objectives it has no inner point, so a second one of half the size is
    added if there is room (Deb and Jain 2014). The corners are there however small `most` is.
    """
    outer = _divisions(objectives, most)
    points = _lattice(objectives, outer)
    if outer < objectives and (room := most - len(points)) >= objectives:
        inner = _lattice(objectives, _divisions(objectives, room))
        points = np.vstack([points, (inner + 1 / objectives) / 2])
    return points


def _divisions(objectives: int, most: int) -> int:
    return next(n for n in itertools.count(1) if math.comb(n + objectives, objectives - 1) > most)


def _lattice(objectives: int, divisions: int) -> np.ndarray:
    """Each way to put bars between `divisions` stars gives one row."""
    places = divisions + objectives - 1
    bars = np.array(list(itertools.combinations(range(places), objectives - 1)))
    return (np.diff(bars, prepend=-1, append=places) - 1) / divisions


@functools.cache
def rays(objectives: int, n: int) -> np.ndarray:
    """`n` unit vectors with positive coordinates, uniform on the sphere and the same every time."""
    from scipy.special import ndtri

    # A Kronecker sequence on the square roots of the primes fills the cube more evenly than chance.
    primes = (p for p in itertools.count(2) if all(p % q for q in range(2, p)))
    steps = np.sqrt(list(itertools.islice(primes, objectives)))
    normal = ndtri(0.5 + np.outer(np.arange(1, n + 1), steps) % 1 / 2)
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)
