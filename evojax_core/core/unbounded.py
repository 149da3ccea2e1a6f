"""The space of a model's parameters: any pytree, with no bounds."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import checks, models
from evojax_core.core.random import is_key
from evojax_core.core.space import Space, as_rows


@dataclasses.dataclass(frozen=True)
class _Key:
    """A leaf that is a JAX key. It is carried as its words, which NumPy and files can hold."""

    implementation: str


class Unbounded(Space):
    """Pytrees like `params`, starting from `params`.

    Float leaves are searched, and keep their dtypes. Other leaves pass through: arrays and
    integers gain the candidates' axis like the rest, and anything else stays as it is. Of a flax
    or equinox model, only the parameters are searched, unless `all_floats` is true.
    """

    kind = "unbounded"
    params: dataclasses.InitVar[Any]
    all_floats: dataclasses.InitVar[bool] = False
    searched: list[Any] = dataclasses.field(init=False)
    carried: list[Any] = dataclasses.field(init=False)
    # For each leaf: a ShapeDtypeStruct if searched, None or a `_Key` if carried, or else itself.
    layout: tuple[Any, ...] = dataclasses.field(init=False, metadata={"static": True})
    structure: Any = dataclasses.field(init=False, metadata={"static": True})

    def __new__(cls, params: Any = None, all_floats: bool = False) -> Self:
        return object.__new__(cls)

    def __post_init__(self, params: Any, all_floats: bool) -> None:  # type: ignore[override]
        leaves, structure = jax.tree.flatten(params)
        searched, carried = [], []
        layout: list[Any] = []
        is_plain = checks.boolean("all_floats", all_floats)
        for leaf, role in zip(leaves, ["free"] * len(leaves) if is_plain else models.roles(params)):
            if role == "static" or not (hasattr(leaf, "dtype") or type(leaf) in (int, float)):
                layout.append(leaf)
            elif is_key(leaf):
                carried.append(jax.random.key_data(leaf))
                layout.append(_Key(str(jax.random.key_impl(leaf))))
            elif role == "free" and jnp.issubdtype(
                getattr(leaf, "dtype", type(leaf)), jnp.floating
            ):
                dtype = leaf.dtype if hasattr(leaf, "dtype") else jnp.result_type(float)
                searched.append(leaf)
                layout.append(jax.ShapeDtypeStruct(np.shape(leaf), dtype))
            else:
                carried.append(leaf)
                layout.append(None)
        self._set(searched=searched, carried=carried, layout=tuple(layout), structure=structure)
        if not self.size:
            raise ValueError("Unbounded needs at least one float leaf or parameter to search.")

    @property
    def _shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [slot for slot in self.layout if isinstance(slot, jax.ShapeDtypeStruct)]

    @property
    def size(self) -> int:
        return sum(math.prod(slot.shape) for slot in self._shapes)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the search: that of the widest leaf, and at least float32."""
        wide = any(slot.dtype == np.float64 for slot in self._shapes)
        return np.dtype(np.float64 if wide else np.float32)

    def limits(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def ranges(self) -> list[tuple[float, float]]:
        return [self.limits()] * (len(self.searched) + len(self.carried))

    def origin(self, dtype: Any) -> Array:
        """`params` as a flat row."""
        return jnp.concatenate([jnp.asarray(leaf, dtype).ravel() for leaf in self.searched])

    def _split(self, flat: Any) -> list[Any]:
        ends = np.cumsum([math.prod(slot.shape) for slot in self._shapes])
        pieces = [flat[..., start:end] for start, end in zip([0, *ends], ends)]
        return [p.reshape(flat.shape[:-1] + slot.shape) for p, slot in zip(pieces, self._shapes)]

    def unpack(self, flat: Array) -> list[Array]:
        searched = [
            piece.astype(jax.dtypes.canonicalize_dtype(slot.dtype))
            for piece, slot in zip(self._split(flat), self._shapes)
        ]
        return searched + [
            jnp.broadcast_to(x, flat.shape[:-1] + jnp.shape(x)) for x in self.carried
        ]

    def values(self, flat: Array) -> Array:
        searched = self.unpack(flat)[: len(self._shapes)]
        return jnp.concatenate([x.reshape(*flat.shape[:-1], -1) for x in searched], axis=-1)

    def assemble(self, arrays: list[Any]) -> Any:
        searched, carried = iter(arrays), iter(arrays[len(self._shapes) :])

        def fill(slot: Any) -> Any:
            if isinstance(slot, jax.ShapeDtypeStruct):
                return next(searched)
            if isinstance(slot, _Key):
                return jax.random.wrap_key_data(next(carried), impl=slot.implementation)
            return next(carried) if slot is None else slot

        return jax.tree.unflatten(self.structure, [fill(slot) for slot in self.layout])

    def restore(self, values: np.ndarray) -> Any:
        searched = [x.astype(slot.dtype) for x, slot in zip(self._split(values), self._shapes)]
        return self.assemble(searched + self.carried)

    def described(self) -> Any:
        return {"name": "Unbounded", "shapes": [list(slot.shape) for slot in self._shapes]}

    def as_tree(self, flat: Array) -> Any:
        """A flat row in the shape of `params`, unrounded, with zeros for the other leaves."""
        pieces = iter(self._split(flat))
        leaves = [
            next(pieces) if isinstance(slot, jax.ShapeDtypeStruct) else jnp.zeros((), flat.dtype)
            for slot in self.layout
        ]
        return jax.tree.unflatten(self.structure, leaves)

    def _searched_in(self, tree: Any) -> list[tuple[Any, Any]]:
        pairs = zip(self.structure.flatten_up_to(tree), self.layout)
        return [(leaf, slot) for leaf, slot in pairs if isinstance(slot, jax.ShapeDtypeStruct)]

    def pieces(self, tree: Any) -> list[Any]:
        return [leaf for leaf, _ in self._searched_in(tree)]

    def encode(self, x: Any) -> Array:
        paths = jax.tree.leaves_with_path(self.structure.unflatten(range(len(self.layout))))
        columns = []
        for (path, _), leaf, slot in zip(paths, self.structure.flatten_up_to(x), self.layout):
            if isinstance(slot, jax.ShapeDtypeStruct):
                columns.append(as_rows(leaf, slot.shape, jax.tree_util.keystr(path)))
        return jnp.hstack(columns)
