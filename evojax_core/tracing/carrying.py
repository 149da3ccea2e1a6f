"""A `Carry`'s update as a traced program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core import varying
from evojax_core.core.paths import named_leaves
from evojax_core.core.promotion import users_rules
from evojax_core.core.tree import Record, select, static, take
from evojax_core.tracing.interpreter import bind, interpret
from evojax_core.tracing.objective import Objective
from evojax_core.tracing.traces import Trace


class Carrying(Record):
    """The trace takes `constants`, the carry's leaves, and those of a generation's aux."""

    constants: list[Any]
    trace: Trace = static()

    @staticmethod
    def of(update: Any, objective: Objective, rows: int) -> Carrying:
        aux, initial = objective.aux, objective.first_carry
        assert aux is not None

        def updated(carry: Any, leaves: list[Array]) -> list[Array]:
            with users_rules():
                new = update(carry, aux.structure.unflatten(leaves))
            if (structure := jax.tree.structure(new)) != objective.carry:
                raise ValueError(
                    f"A Carry's update must return the structure of its initial value, "
                    f"{objective.carry}; got {structure}."
                )
            pairs = zip(named_leaves("carry", initial).items(), jax.tree.leaves(new))
            return [_like(jnp.asarray(leaf), jax.typeof(old), name) for (name, old), leaf in pairs]

        batch = [jax.ShapeDtypeStruct((rows, *kind.shape), kind.dtype) for kind in aux.types]
        trace, constants = Trace.of(updated, initial, varying.widened(batch))
        return Carrying(constants, trace)

    def __call__(self, carry: Any, aux: list[Array], is_sound: Array) -> Any:
        """One failed episode would otherwise leave NaN in the statistics for good."""
        leaves, structure = jax.tree.flatten(carry)
        rows, sound = jnp.arange(len(is_sound)), jnp.sum(is_sound)
        turn = (jnp.cumsum(~is_sound) - 1) % jnp.maximum(sound, 1)
        stand_in = jnp.searchsorted(jnp.cumsum(is_sound), turn + 1, method="compare_all")
        aux = take(varying.widened(aux), jnp.where(is_sound | (sound == 0), rows, stand_in))
        new = interpret(self.trace.runnable, [*self.constants, *leaves, *aux], bind)
        return jax.tree.unflatten(structure, select(sound > 0, new, leaves))


def _like(new: Array, old: Any, name: str) -> Array:
    if new.shape != old.shape or not np.can_cast(new.dtype, old.dtype, "same_kind"):
        raise ValueError(
            f"A Carry's update turns {name} from {old.dtype}{list(old.shape)} into "
            f"{new.dtype}{list(new.shape)}. Give it an initial value of that shape and kind, such "
            "as 0.0 for a float."
        )
    return new.astype(old.dtype)
