"""What flax and equinox need: which leaves of a model are its parameters, and serialisation.

Neither library is imported here. A user who has one of their models has imported it already.
"""

import sys
from collections.abc import Mapping
from typing import Any

import jax


def _classes(module: str, *names: str) -> tuple[type, ...]:
    loaded = sys.modules.get(module)
    return tuple(getattr(loaded, name) for name in names if hasattr(loaded, name))


def is_model(value: Any) -> bool:
    return isinstance(value, _classes("flax.nnx", "Module") + _classes("equinox", "Module"))


def roles(tree: Any) -> list[str]:
    """For each leaf, "free" if it may be searched, "held" if not, or "static" for a setting.

    In flax the parameters are each `nnx.Param`, or all but linen's "batch_stats". In equinox they
    are the arrays outside its state, while a Python number such as a rate of dropout is a setting.
    """
    params, variables = _classes("flax.nnx", "Param"), _classes("flax.nnx", "Variable", "Module")
    modules, states = _classes("equinox", "Module"), _classes("equinox.nn", "State", "StateIndex")

    def within(node: Any, role: str, is_in_model: bool) -> list[str]:
        if jax.tree_util.all_leaves([node]):
            return ["static" if is_in_model and type(node) in (int, float) else role]
        if isinstance(node, params):
            role, is_in_model = "free", False
        elif isinstance(node, variables + states):
            role = "held"
        is_in_model |= isinstance(node, modules)
        children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
        is_linen = isinstance(node, Mapping) and "params" in node
        return [
            each
            for (key,), child in children
            for is_held in [is_linen and getattr(key, "key", None) == "batch_stats"]
            for each in within(child, "held" if is_held else role, is_in_model)
        ]

    return within(tree, "free", False)
