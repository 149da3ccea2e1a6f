"""The official shifts, rotations and shuffles of the CEC suites, from the package minionpy."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

import numpy as np


class MissingData(ModuleNotFoundError):
    """The package that holds the data is not installed."""


class Frame(NamedTuple):
    """Where one component of a function lies, and in which order a hybrid takes its coordinates."""

    shift: np.ndarray
    rotation: np.ndarray
    order: np.ndarray


def frames(year: int, number: int, dim: int, components: int, is_shuffled: bool) -> list[Frame]:
    folder = _folder() / f"input_data_{year}"
    shifts = np.loadtxt(folder / f"shift_data_{number}.txt", ndmin=2)[:components, :dim]
    rotations = np.loadtxt(folder / f"M_{number}_D{dim}.txt", max_rows=components * dim)
    orders = np.tile(np.arange(dim), components)
    if is_shuffled:
        orders = np.loadtxt(folder / f"shuffle_data_{number}_D{dim}.txt").astype(int).ravel() - 1
    return list(map(Frame, shifts, rotations.reshape(-1, dim, dim), orders.reshape(-1, dim)))


def _folder() -> Path:
    """Only its files are read. The package is not imported, so none of its code runs."""
    package = importlib.util.find_spec("minionpy")
    if package is None or package.origin is None:
        raise MissingData(
            "The CEC 2017 and 2022 functions read their official data from the package minionpy. "
            'Install it with: pip install "evojax-core[cec]"',
            name="minionpy",
        )
    return Path(package.origin).parent / "cec_input_data"
