"""A function of another library, with keywords that can be swept like any other setting."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax

from evojax_core.core import checks


@jax.tree_util.register_pytree_with_keys_class
class Factory:
    """Real numbers among its `keywords` are traced; any other value shapes the program."""

    def __init__(self, given: Any, keywords: dict[str, Any], traced: Iterable[str] = ()) -> None:
        self.given, self.keywords, self._traced = given, keywords, tuple(sorted(traced))

    @property
    def function(self) -> Callable[..., Any]:
        return self.given

    def replace(self, **changes: Any) -> Self:
        """A copy with these keywords, which the function must take."""
        keywords, traced = self.keywords | changes, set(self._traced) - set(changes)
        for name, value in changes.items():
            if self._is_real(value, self._default_of(name)):
                keywords[name] = checks.real(name, value)
                traced.add(name)
        return type(self)(self.given, keywords, traced)

    def _default_of(self, name: str) -> Any:
        known = checks.signature_of(self.function).parameters
        if name not in known and all(each.kind != each.VAR_KEYWORD for each in known.values()):
            checks.one_of(f"setting of {self!r},", name, known)
        return known[name].default if name in known else None

    @staticmethod
    def _is_real(value: Any, default: Any) -> bool:
        """A whole number is a size if its default is one, and otherwise stands for a float."""
        if isinstance(value, bool) or (
            isinstance(value, numbers.Integral) and type(default) is int
        ):
            return False
        is_scalar = getattr(value, "shape", None) == () and value.dtype.kind in "fiu"
        is_mistyped = isinstance(value, str) and type(default) is float
        return is_scalar or isinstance(value, numbers.Real) or is_mistyped

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        leaves = [(jax.tree_util.GetAttrKey(name), self.keywords[name]) for name in self._traced]
        fixed = sorted(self.keywords.keys() - set(self._traced))
        return leaves, (self.given, self._traced, tuple((n, self.keywords[n]) for n in fixed))

    @classmethod
    def tree_unflatten(cls, fixed: Any, leaves: Iterable[Any]) -> Self:
        given, traced, others = fixed
        return cls(given, dict(zip(traced, leaves)) | dict(others), traced)

    def __repr__(self) -> str:
        name = getattr(self.given, "__name__", None) or str(self.given)
        keywords = ", ".join(f"{key}={value!r}" for key, value in self.keywords.items())
        return f"{name}({keywords})" if keywords else name
