"""`ask` and `tell` when a Python loop calls them, one generation at a time.

A small generation takes less time than passing a state's twenty arrays in and out of a compiled
function. So such calls pass the state along packed, and it is unpacked only if someone reads it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.packing import Packing
from evojax_core.core.platform import as_one_kernel
from evojax_core.core.state import State
from evojax_core.core.tree import shapes_of, size_in_bytes

Move = Callable[..., tuple[Any, State]]  # (algorithm, state, *inputs) -> outputs, state


class _Layout:
    """The compiled functions for one structure of algorithm and state."""

    def __init__(self, algorithm: Any, state: Any, shapes: tuple[Any, ...], x64: bool) -> None:
        self.algorithm, self.outline, self.x64 = algorithm, state.unflatten(shapes), x64
        self.packing = Packing(self.outline)
        self.pack, self.unpack = jax.jit(self.packing.pack), jax.jit(self.packing.unpack)
        self.moves: dict[Move, tuple[Any, _Layout]] = {}

    def learn(self, move: Move, numbers: Array, inputs: tuple[Any, ...]) -> tuple[Any, _Layout]:
        """`move` on packed arrays, and the layout of its result."""

        def unpacked(numbers: Array, arrays: list[Array], *inputs: Any) -> tuple[Any, State]:
            return move(self.algorithm.unflatten(numbers), self.packing.unpack(arrays), *inputs)

        state = jax.eval_shape(unpacked, numbers, self.packing.shapes, *inputs)[1]
        after = _layout_of(self.algorithm, state)

        def packed(*arguments: Any) -> Any:
            def results() -> Any:
                outputs, state = unpacked(*arguments)
                return outputs, after.packing.pack(state)

            return as_one_kernel(results, size_in_bytes(state))

        return self.moves.setdefault(move, (jax.jit(packed), after))


_cached_layout = functools.lru_cache(maxsize=256)(_Layout)


def _layout_of(algorithm: Any, state: State) -> _Layout:
    leaves, structure = jax.tree.flatten(state)
    return _cached_layout(algorithm, structure, shapes_of(leaves), jax.enable_x64.value)


@dataclasses.dataclass(slots=True)
class _Packed:
    layout: _Layout
    arrays: list[Array]
    algorithm: Any  # that made the last move
    numbers: Array  # its leaves

    def __call__(self) -> State:
        with jax.enable_x64(self.layout.x64):
            return self.layout.unpack(self.arrays)


def outline(state: State) -> State:
    """The state, or one with its structure and shapes, if that saves unpacking it."""
    return state if state.source is None else state.source.layout.outline


def make(move: Move, algorithm: Any, state: State, *inputs: Any) -> tuple[Any, State]:
    """`move(algorithm, state, *inputs)`."""
    is_plain = all(map(is_on_one_device, jax.tree.leaves(inputs)))
    old = _packed(algorithm, state) if is_plain else None
    if old is None:
        return move(algorithm, state, *inputs)
    function, layout = old.layout.moves.get(move) or old.layout.learn(move, old.numbers, inputs)
    outputs, arrays = function(old.numbers, old.arrays, *inputs)
    return outputs, State.deferred(_Packed(layout, arrays, algorithm, old.numbers))


def _packed(algorithm: Any, state: State) -> _Packed | None:
    """None for what is traced, stacked or sharded."""
    last = state.source
    if last is not None and last.layout.x64 != jax.enable_x64.value:
        return None
    if last is not None and last.algorithm is algorithm:
        return last
    numbers, structure = jax.tree.flatten(algorithm)
    if any(type(number) is not float for number in numbers):
        return None
    if last is not None and last.layout.algorithm == structure:
        layout, arrays = last.layout, last.arrays
    elif all(map(is_on_one_device, jax.tree.leaves(state))):
        layout = _layout_of(structure, state)
        arrays = layout.pack(state)
    else:
        return None
    return _Packed(layout, arrays, algorithm, jnp.asarray(np.array(numbers)))


def is_on_one_device(value: Any) -> bool:
    if isinstance(value, jax.core.Tracer):
        return False
    sharding = getattr(value, "sharding", None)
    return sharding is None or (sharding.num_devices == 1 and not hasattr(sharding, "mesh"))
