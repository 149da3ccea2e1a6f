"""What the plots share: panels, and labels that stay text."""

import itertools
import math
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

MAX_PANELS, MAX_CURVES = 16, 20


class TooManyCells(ValueError):
    """The results have more cells than one figure can show."""


def plain(value: Any) -> str:
    """Text that matplotlib will not read as mathematics."""
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text.replace("$", r"\$")


def panels_of(
    n: int, title: str, size: tuple[float, float], **shared: Any
) -> tuple[Figure, list[Any]]:
    if n > MAX_PANELS:
        raise TooManyCells(f"That is {n} panels, over {MAX_PANELS}: pick some with results.sel().")
    columns = n if n <= 4 else math.ceil(math.sqrt(n))
    rows = math.ceil(n / columns)
    figsize = size[0] * columns + 1.5, size[1] * rows + 0.5
    figure, axes = plt.subplots(
        rows, columns, figsize=figsize, layout="constrained", squeeze=False, **shared
    )
    for spare in axes.ravel()[n:]:
        spare.remove()
    figure.suptitle(plain(title))
    return figure, list(axes.ravel()[:n])


def slices_of(data: Any, dims: list[str], most: int) -> list[tuple[str, Any]]:
    """`data` at each combination of values along `dims`, with a label."""
    if math.prod(data.sizes[dim] for dim in dims) > most:
        raise TooManyCells(
            f"{', '.join(dims)} has over {most} values: pick some with results.sel()."
        )
    slices = []
    for index in itertools.product(*(range(data.sizes[dim]) for dim in dims)):
        part = data.isel(dict(zip(dims, index)))
        slices.append((", ".join(f"{dim} = {plain(part[dim].item())}" for dim in dims), part))
    return slices
