"""An algorithm's state as a plain file."""

import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core.state import State
from evojax_core.storage.files import StorageError, read_arrays, write_arrays


def _named_leaves(state: Any) -> dict[str, Any]:
    if not isinstance(state, State):
        raise TypeError(f"Expected the state from init, ask or tell; got a {type(state).__name__}.")
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _type(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"


def save(path: str | os.PathLike[str], state: State) -> None:
    """Write `state`, from before or after `ask`, to one file. It holds no pickle."""
    leaves, arrays = _named_leaves(state), {}
    for name, leaf in leaves.items():
        array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        # NumPy's format has no bfloat16, so such leaves go as their bits.
        arrays[name] = array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array
    types = {name: _type(leaf) for name, leaf in leaves.items()}
    write_arrays(Path(path), "state", {"types": types}, arrays)


def load(path: str | os.PathLike[str], like: State) -> State:
    """Read a saved state. `like` gives the structure: any state of that algorithm and space."""
    _named_leaves(like)
    header, arrays = read_arrays(Path(path), "state")
    shape = (*like.generation.shape, like.rows, like.domain.dim)
    pending = jax.ShapeDtypeStruct(shape, like.best_row.dtype) if ".candidates" in arrays else None
    like = like.replace(candidates=pending)
    wanted = _named_leaves(like)
    for name in sorted(wanted.keys() | arrays.keys()):
        stored = header["types"].get(name, "absent")
        expected = _type(wanted[name]) if name in wanted else "absent"
        if stored != expected:
            raise StorageError(
                f"{path} is from another algorithm, size or dtype: state{name} is {stored} there, "
                f"and {expected} in `like`."
            )

    def restored(array: np.ndarray, leaf: Any) -> Any:
        if _is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
        return jnp.asarray(array.view(leaf.dtype), leaf.dtype)

    leaves = [restored(arrays[name], leaf) for name, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
