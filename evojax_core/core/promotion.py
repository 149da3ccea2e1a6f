"""JAX's strict rules for ranks and dtypes hold for the user's functions, and not for ours.

The algorithms are written as their papers are, with rows added to matrices and counts multiplied by
floats. Tracing them under NumPy's rules gives the same program whatever the user has switched on.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax

_NUMPYS = "allow", "standard"
_users: contextvars.ContextVar[Any] = contextvars.ContextVar("users_rules", default=None)


@contextlib.contextmanager
def _under(rules: Any, users: Any) -> Iterator[None]:
    token = _users.set(users)
    try:
        with jax.numpy_rank_promotion(rules[0]), jax.numpy_dtype_promotion(rules[1]):
            yield
    finally:
        _users.reset(token)


def _users_own() -> Any:
    return _users.get() or (jax.numpy_rank_promotion.value, jax.numpy_dtype_promotion.value)


@contextlib.contextmanager
def numpys_rules() -> Iterator[None]:
    """The scope of the library's own arithmetic. It can decorate a function too."""
    with _under(_NUMPYS, _users_own()):
        yield


@contextlib.contextmanager
def users_rules() -> Iterator[None]:
    """The scope in which the user's objective is called."""
    with _under(_users_own(), None):
        yield
