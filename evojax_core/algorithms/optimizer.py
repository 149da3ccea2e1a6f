"""The optax optimiser of an algorithm that estimates a gradient."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax

from evojax_core.core import checks
from evojax_core.core.factory import Factory

_NAMES = ("adam", "adamw", "adabelief", "adagrad", "adamax", "lion", "rmsprop", "sgd")


@jax.tree_util.register_pytree_with_keys_class
class Optimizer(Factory):
    """A factory that takes `learning_rate`, its name in optax, or a finished transformation."""

    @staticmethod
    def of(setting: str, value: Any) -> Optimizer:
        if isinstance(value, Optimizer):
            return value
        keywords = dict(value) if isinstance(value, Mapping) else {"name": value}
        if (given := keywords.pop("name", None)) is None:
            raise ValueError(f"{setting} needs a name, one of: {', '.join(_NAMES)}.")
        if isinstance(given, str):
            # Stored settings name a function of optax by its module too.
            checks.one_of(setting, given.rpartition(":")[2] if "optax." in given else given, _NAMES)
        elif not (callable(given) or hasattr(given, "update")):
            raise TypeError(
                f"{setting} must be an optax transformation or its factory, got {value!r}."
            )
        return Optimizer(given, {}).replace(**keywords)

    @property
    def is_finished(self) -> bool:
        return hasattr(self.given, "update")

    @property
    def function(self) -> Callable[..., Any]:
        import optax

        is_named = isinstance(self.given, str)
        return getattr(optax, self.given.rpartition(":")[2]) if is_named else self.given

    def replace(self, **changes: Any) -> Self:
        if changes and self.is_finished:
            raise ValueError(
                "A finished optax transformation has its own settings. To set or sweep "
                f"{', '.join(changes)}, give a factory such as optax.adamw."
            )
        if "learning_rate" in changes:
            raise ValueError("learning_rate is a setting of the algorithm, not of its optimizer.")
        return super().replace(**changes)

    def transformation(self, learning_rate: Any) -> Any:
        if self.is_finished:
            return self.given
        return self.function(learning_rate=learning_rate, **self.keywords)
