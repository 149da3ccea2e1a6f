"""The form of what an objective returns beside its value."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.evaluation import WrongResult
from evojax_core.core.paths import named_leaves

HOST_SCALARS = 64  # at most, in the aux of a `host` function
# In tables, each of these is followed by the path of a scalar in aux.
AUX, BEST_AUX, MEAN_AUX = "aux", "best_aux", "mean_aux"


@dataclasses.dataclass(frozen=True)
class AuxForm:
    types: tuple[jax.ShapeDtypeStruct, ...]  # of its leaves
    structure: Any = None
    names: tuple[str, ...] = ()  # of the leaves

    @staticmethod
    def of(aux: Any) -> tuple[AuxForm, list[Array]]:
        """The form of a traced objective's aux, and its leaves as arrays."""
        named, leaves = named_leaves(AUX, aux), []
        for name, leaf in named.items():
            is_number = isinstance(leaf, int | float | np.ndarray | np.generic | jax.Array)
            if not is_number or getattr(jnp.result_type(leaf), "kind", "key") not in "fiubcV":
                raise WrongResult(
                    f"The aux of a traced objective holds numbers and arrays, but {name} is "
                    f"{leaf!r}."
                )
            leaves.append(jnp.asarray(leaf, jnp.result_type(leaf)))
        types = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return AuxForm(types, jax.tree.structure(aux), tuple(named)), leaves

    @staticmethod
    def of_host(dtype: np.dtype) -> AuxForm:
        """A program is compiled before the function is called, so it has places for any scalars."""
        return AuxForm((jax.ShapeDtypeStruct((HOST_SCALARS,), dtype),))

    @property
    def _is_scalar(self) -> list[bool]:
        return [not kind.shape and kind.dtype.kind != "c" for kind in self.types]

    @property
    def scalar_names(self) -> list[str]:
        return [name for name, is_scalar in zip(self.names, self._is_scalar) if is_scalar]

    def scalars(self, leaves: list[Array], shape: tuple[int, ...], dtype: Any) -> Array:
        """Those leaves that tables hold, along a last axis. The leaves begin with `shape`."""
        if self.structure is None:
            return leaves[0]
        chosen = [leaf.astype(dtype) for leaf, is_one in zip(leaves, self._is_scalar) if is_one]
        return jnp.stack(chosen, -1) if chosen else jnp.zeros((*shape, 0), dtype)


def with_named_scalars(report: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A report with a variable for each scalar, in the place of those that hold them all."""
    named = dict(report)
    for kind in (AUX, BEST_AUX, MEAN_AUX):
        if (columns := named.pop(kind, None)) is not None:
            named |= {kind + n.removeprefix(AUX): columns[..., i] for i, n in enumerate(names)}
    return named
