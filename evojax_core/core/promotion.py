"""What becomes of JAX's strict rules for ranks and dtypes, if the user has switched them on.

The algorithms are written as their papers are, with rows added to matrices and counts multiplied by
floats, so they are traced under NumPy's rules. The user's objective is still held to the rule for
ranks, which catches its mistakes. It is not held to that for dtypes, as the drivers choose the
dtypes that it gets.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax

_users: contextvars.ContextVar[str | None] = contextvars.ContextVar("rule_for_ranks", default=None)


def _users_rule() -> Any:
    return _users.get() or jax.numpy_rank_promotion.value


@contextlib.contextmanager
def numpys_rules() -> Iterator[None]:
    """The scope of the library's own arithmetic. It can decorate a function too."""
    token = _users.set(_users_rule())
    try:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        _users.reset(token)


def users_rules() -> Any:
    """The scope, within that one, in which the user's objective is called."""
    return jax.numpy_rank_promotion(_users_rule())
