"""The text of `evojax-core list`."""

import textwrap
from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

from evojax_core import problems
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.core.box import Box
from evojax_core.core.settings import Settings, fields
from evojax_core.problems import cec
from evojax_core.problems.registry import ENTRIES

_EXAMPLE_DIM = 10


def listing() -> str:
    rows = [_problem_row(name) for name in problems.names()]
    sections = [
        f"Problems (bounds and optima of scalable ones are for dim = {_EXAMPLE_DIM})",
        tabulate(rows, ["name", "dim", "space", "optimum", "classes"], disable_numparse=True),
    ]
    for name, algorithm in ALGORITHMS.items():
        settings = tabulate(
            list(_setting_rows(algorithm)), ["setting", "default", "allowed"], disable_numparse=True
        )
        sections += [f"{name}: {(algorithm.__doc__ or '').splitlines()[0]}", settings]
    return "\n\n".join(sections)


def _problem_row(name: str) -> list[Any]:
    entry = ENTRIES[name]
    if entry.only_dims:  # its data may not be installed
        dims = ", ".join(map(str, entry.only_dims))
        return [name, dims, str(list(cec.BOUNDS)), "", ", ".join(entry.tags)]
    step = entry.dim_step
    problem = problems.get(name, entry.dim or entry.usual_dim or _EXAMPLE_DIM // step * step)
    space, text = problem.space, type(problem.space).__name__
    if isinstance(space, Box) and len({*space.lower, *space.upper}) == 2:
        text = f"[{space.lower[0]:g}, {space.upper[0]:g}]"
    optimum = "" if problem.optimum is None else f"{problem.optimum:.10g}"
    dim = entry.dim or ("any" if step == 1 else f"{step}n (here {problem.dim})")
    dim = f"any (usually {entry.usual_dim})" if entry.usual_dim else dim
    return [name, dim, text, optimum, ", ".join(entry.tags)]


def _setting_rows(kind: Any, prefix: str = "") -> Iterator[list[str]]:
    for name, field in fields(kind).items():
        if field.metadata.get("is_derived"):
            continue
        default = "automatic" if field.default is None else str(field.default)
        yield [prefix + name, default, textwrap.fill(field.metadata.get("allowed", ""), 56)]
        for option, part in field.metadata.get("kinds", {}).items():
            if isinstance(part, type) and issubclass(part, Settings) and option not in ALGORITHMS:
                yield from _setting_rows(part, f"{name} ({option}) .")
