"""An algorithm's state as a plain file."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from evojax_core.core.serialisation import as_arrays, from_arrays, type_of
from evojax_core.core.state import State
from evojax_core.storage.files import StorageError, read_arrays, write_arrays


def save(path: str | os.PathLike[str], state: State) -> None:
    """Write `state`, from before or after `ask`, to one file. It holds no pickle."""
    arrays = {name: np.asarray(leaf) for name, leaf in as_arrays(state).items()}
    types = {name: type_of(array) for name, array in arrays.items()}
    # NumPy's format has no bfloat16, so such leaves go as their bits.
    bits = {n: a.view(f"u{a.itemsize}") if a.dtype.kind == "V" else a for n, a in arrays.items()}
    write_arrays(Path(path), "state", {"types": types}, bits)


def read_leaves(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    header, arrays = read_arrays(Path(path), "state")
    dtypes = {name: text.partition("[")[0] for name, text in header["types"].items()}
    return {
        name: array if dtypes[name].startswith("key") else array.view(jnp.dtype(dtypes[name]))
        for name, array in arrays.items()
    }


def load(path: str | os.PathLike[str], like: State) -> State:
    """Read a saved state. `like` gives the structure: any state of that algorithm and space."""
    arrays = read_leaves(path)
    try:
        return from_arrays(like, arrays)
    except ValueError as error:
        raise StorageError(f"{path} {error}") from None
