"""A state as plain arrays by name, for `save` and for flax."""

import functools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_core.core.random import is_key
from evojax_core.core.ranking import Scores
from evojax_core.core.state import State

# A state from release 0.1.0 lacks this. It then goes on with the sigma that it has.
_SIGMA_SETTING = ".sigma_setting"


def named_leaves(state: Any) -> dict[str, Any]:
    if not isinstance(state, State):
        raise TypeError(f"Expected the state from init, ask or tell; got a {type(state).__name__}.")
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def as_arrays(state: State) -> dict[str, Any]:
    leaves = named_leaves(state).items()
    return {name: jax.random.key_data(leaf) if is_key(leaf) else leaf for name, leaf in leaves}


def from_arrays(like: State, arrays: dict[str, Any]) -> State:
    """The state that `as_arrays` was given. `like` is any of that algorithm and space."""
    named_leaves(like)
    like = _with_the_parts_of(arrays, like)
    wanted = as_arrays(like)
    if _SIGMA_SETTING in wanted:
        arrays = {_SIGMA_SETTING: wanted[_SIGMA_SETTING]} | arrays
    for name in sorted(wanted.keys() | arrays.keys()):
        stored, expected = (type_of(each.get(name)) for each in (arrays, wanted))
        # A driver's state has 64 bits where one from `init` may have 32.
        if expected not in (stored, stored.replace("64[", "32[")):
            remedy = " Give like.replace(carry=its initial value)." * name.startswith(".carry")
            raise ValueError(
                f"is from another algorithm, size or dtype: state{name} is {stored} there, and "
                f"{expected} in `like`.{remedy}"
            )

    def restored(array: Any, leaf: Any) -> Any:
        if is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
        return jnp.asarray(array)

    with jax.enable_x64(jax.enable_x64.value or bool(arrays[".best_row"].dtype == np.float64)):
        leaves = [restored(arrays[name], leaf) for name, leaf in named_leaves(like).items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _with_the_parts_of(arrays: dict[str, Any], like: State) -> State:
    """The stored state says whether there are candidates, and whether violations are tracked."""

    def without_violation(node: Any) -> Any:
        return node.replace(violation=None) if isinstance(node, Scores) else node

    if ".best_violation" not in arrays:
        like = jax.tree.map(without_violation, like, is_leaf=lambda node: isinstance(node, Scores))
        like = like.replace(best_violation=None)
    shape = (*like.generation.shape, like.rows, like.domain.dim)
    pending = np.broadcast_to(np.zeros((), like.best_row.dtype), shape)
    return like.replace(candidates=pending if ".candidates" in arrays else None)


def type_of(leaf: Any) -> str:
    return "absent" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"


def introduce_to_flax() -> None:
    """Let `flax.serialization` handle states, if the user has imported flax."""
    if (serialization := sys.modules.get("flax.serialization")) is not None:
        _register_with(serialization)


@functools.cache
def _register_with(serialization: Any) -> None:
    def from_state_dict(like: State, arrays: dict[str, Any]) -> State:
        try:
            return from_arrays(like, arrays)
        except ValueError as error:
            raise ValueError(f"The stored state {error}") from None

    serialization.register_serialization_state(State, as_arrays, from_state_dict)
