"""Sizes that keep a number of workers busy."""

from typing import Any


def whole_batches(points: Any, batch: int) -> Any:
    """The least multiple of `batch` that has room for so many points."""
    return -(-points // batch) * batch
