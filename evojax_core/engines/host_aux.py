"""The aux of a `host` function, which may be any object. Only its scalars enter the program."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_core.core.auxiliary import AUX, HOST_SCALARS
from evojax_core.core.paths import named_leaves
from evojax_core.core.tree import own_copy


class HostAux(NamedTuple):
    whole: Any
    scalars: dict[str, Any]  # by their names in tables

    @staticmethod
    def of(aux: Any) -> HostAux:
        named = named_leaves(AUX, aux).items()
        scalars = {name: np.asarray(x).item() for name, x in named if _is_scalar(x)}
        return HostAux(own_copy(aux), scalars)  # the function may fill the same dict each time

    @staticmethod
    def stored(scalars: dict[str, Any]) -> HostAux:
        """From a folder, which keeps only the scalars."""
        by_key = {name.removeprefix(f"{AUX}."): value for name, value in scalars.items()}
        return HostAux(scalars.get(AUX, by_key), scalars)


def _is_scalar(leaf: Any) -> bool:
    is_number = isinstance(leaf, numbers.Real | np.ndarray | np.generic | jax.Array)
    return is_number and np.ndim(leaf) == 0 and np.asarray(leaf).dtype.kind in "fiub"


class Places:
    """Each scalar gets the next place when it is first seen. Those that find none are left out."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def row(self, scalars: dict[str, Any]) -> np.ndarray:
        self.names += [name for name in scalars if name not in self.names]
        del self.names[HOST_SCALARS:]
        row = np.full(HOST_SCALARS, np.nan)
        row[: len(self.names)] = [scalars.get(name, np.nan) for name in self.names]
        return row

    def scalars(self, row: np.ndarray) -> dict[str, Any]:
        return dict(zip(self.names, row.tolist()))

    def adopt(self, names: list[str]) -> bool:
        """Take a checkpoint's places, unless they conflict with those that are given out."""
        is_alike = all(ours == theirs for ours, theirs in zip(self.names, names))
        if is_alike:
            self.names = max(self.names, names, key=len)
        return is_alike


def averaged(auxes: list[Any]) -> Any:
    """The mean of each number and array over an answer's samples. Other leaves are the last."""

    def mean(*leaves: Any) -> Any:
        try:
            return np.mean(leaves, axis=0)
        except TypeError, ValueError:
            return leaves[-1]

    is_alike = len(set(map(jax.tree.structure, auxes))) == 1
    return jax.tree.map(mean, *auxes) if is_alike and len(auxes) > 1 else auxes[-1]
