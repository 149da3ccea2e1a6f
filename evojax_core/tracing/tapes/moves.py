"""The operations that only rearrange numbers, in NumPy. JAX would compile each of them."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _broadcast(params: Any, shape: Any, x: np.ndarray) -> np.ndarray:
    new = tuple(set(range(len(shape))) - set(params["broadcast_dimensions"]))
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _sliced(params: Any, shape: Any, x: np.ndarray) -> np.ndarray:
    strides = params["strides"] or [1] * x.ndim
    index: Any = (*map(slice, params["start_indices"], params["limit_indices"], strides), ...)
    return x[index]


def _padded(params: Any, shape: Any, x: np.ndarray, filler: np.ndarray) -> np.ndarray:
    places = [
        low + np.arange(n) * (gap + 1)
        for n, (low, _, gap) in zip(x.shape, params["padding_config"])
    ]
    is_kept = [(place >= 0) & (place < n) for place, n in zip(places, shape)]
    result = np.full(shape, filler)
    result[np.ix_(*(place[kept] for place, kept in zip(places, is_kept)))] = x[np.ix_(*is_kept)]
    return result


def _counted(params: Any, shape: Any) -> np.ndarray:
    return np.indices(shape, params["dtype"])[params["dimension"]]


# Each takes the operation's parameters, the shape of its first result, and its operands.
MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _sliced,
    "pad": _padded,
    "iota": _counted,
    "squeeze": lambda params, shape, x: x.reshape(shape),
    "reshape": lambda params, shape, x: x.transpose(params["dimensions"] or range(x.ndim)).reshape(
        shape
    ),
    "transpose": lambda params, shape, x: x.transpose(params["permutation"]),
    "rev": lambda params, shape, x: np.flip(x, params["dimensions"]),
    "concatenate": lambda params, shape, *x: np.concatenate(x, params["dimension"]),
    "stack": lambda params, shape, *x: np.stack(x, params["axis"]),
    "split": lambda params, shape, x: np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"]),
    "unstack": lambda params, shape, x: [
        x.take([i], params["axis"]).reshape(shape) for i in range(x.shape[params["axis"]])
    ],
}
