"""A cache of bounded size, for results whose key is not the arguments that make them."""

import functools
from collections.abc import Callable, Hashable


class Memo[T]:
    """Keeps the `size` results that were used last."""

    def __init__(self, size: int) -> None:
        self._slot: Callable[[Hashable], list[T]] = functools.lru_cache(size)(lambda key: [])

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        slot = self._slot(key)
        if not slot:
            slot.append(make())
        return slot[0]
