"""Built-in problems, by name or by class."""

import json
from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np
from jax import Array
from threadpoolctl import threadpool_limits

from evojax_core.core import checks
from evojax_core.core.problem import Problem
from evojax_core.core.tree import matmul
from evojax_core.problems import (  # noqa: F401
    cec2006,
    clusters,
    constrained,
    discrete,
    multimodal,
    tradeoffs,
    unimodal,
)
from evojax_core.problems.registry import ENTRIES

MAX_DIM, MAX_DENSE_DIM = 10**7, 5000
_MOST_DTLZ_OBJECTIVES = 15


def get(
    name: str,
    dim: int | None = None,
    *,
    shifted: bool = False,
    rotated: bool = False,
    seed: int = 0,
    objectives: int | None = None,
) -> Problem:
    """A built-in problem. Scalable ones need a `dim`, except that ZDT and DTLZ have a usual one.

    `shifted` moves the optimum to a random point of the box, and `rotated` turns the function
    about it. `seed` picks these, and the data of the discrete problems. A DTLZ problem has
    three `objectives`, unless another number is given.
    """
    entry = ENTRIES[checks.one_of("problem", name, ENTRIES)]
    shifted, rotated = checks.boolean("shifted", shifted), checks.boolean("rotated", rotated)
    sizes = {}
    if objectives is not None:
        if "dtlz" not in entry.tags:
            raise ValueError(f"Only DTLZ problems take a number of objectives, not {name}.")
        sizes = {"objectives": checks.integer("objectives", objectives, 2, _MOST_DTLZ_OBJECTIVES)}
    if dim is None and entry.usual_dim is not None:
        dim = entry.usual_dim + sizes.get("objectives", 3) - 3
    if dim is None and entry.dim is None:
        raise ValueError(f"{name} is scalable: give its dim.")
    dense = rotated or "discrete" in entry.tags or name in ("perm", "lennard_jones")
    most = MAX_DENSE_DIM if dense else MAX_DIM
    dim = checks.integer("dim", entry.dim if dim is None else dim, entry.least_dim, most)
    if entry.dim not in (None, dim):
        raise ValueError(f"{name} has dim {entry.dim}, got {dim}.")
    if dim % entry.dim_step:
        raise ValueError(f"{name} needs a dim that is a multiple of {entry.dim_step}, got {dim}.")
    seed = checks.integer("seed", seed)
    recipe = {"name": name, "dim": dim, "shifted": shifted, "rotated": rotated, "seed": seed}
    # On several threads, NumPy's linear algebra would give each machine its own last bits.
    with threadpool_limits(1) if rotated or "discrete" in entry.tags else nullcontext():
        problem = entry.build(dim, seed, **sizes).replace(
            name=name, tags=entry.tags, recipe=json.dumps(recipe | sizes)
        )
        return _transformed(problem, shifted, rotated, seed) if shifted or rotated else problem


def names(*tags: str) -> list[str]:
    """The problems that have all of `tags`, such as "multimodal", "separable" or "constrained"."""
    known = sorted({tag for entry in ENTRIES.values() for tag in entry.tags})
    wanted = {checks.one_of("class", tag, known) for tag in tags}
    return sorted(name for name, entry in ENTRIES.items() if wanted <= set(entry.tags))


def select(*tags: str, dims: Iterable[int] = (10, 30, 50)) -> list[Problem]:
    """The problems with all of `tags` (by default the 36 test functions); scalable at `dims`.

    ZDT and DTLZ come at their usual dim. A cluster is left out at a dim that is no multiple of 3.
    If nothing else remains, that is an error.
    """
    dims = [checks.integer("dim", dim, 1) for dim in dims]
    wanted: list[tuple[str, int]] = []
    for name in names(*tags or ["benchmark"]):
        fixed = ENTRIES[name].dim or ENTRIES[name].usual_dim
        wanted += [(name, dim) for dim in (dims if fixed is None else [fixed])]
    possible = [(name, dim) for name, dim in wanted if dim % ENTRIES[name].dim_step == 0]
    return [get(name, dim) for name, dim in possible or wanted]


def _transformed(problem: Problem, shifted: bool, rotated: bool, seed: int) -> Problem:
    if not {"scalable", "benchmark"} <= set(problem.tags):
        raise ValueError(f"Only scalable test functions shift and rotate, not {problem.name}.")
    rng, box, original = np.random.default_rng(seed), problem.space, problem.solutions[0]
    inner = box.lower + (box.upper - box.lower) * rng.uniform(0.1, 0.9, problem.dim)
    solution, tags = inner if shifted else original, problem.tags
    if rotated:
        q, r = np.linalg.qr(rng.normal(size=(problem.dim, problem.dim)))
        rotation = q * np.sign(np.diag(r))  # the signs make it uniform over all rotations
        tags = (tags[0], "non-separable", "scalable", "benchmark")

    def transformed(x: Array) -> Array:
        offset = x - solution
        return problem.fn(original + (matmul(offset, rotation) if rotated else offset))

    name = "_".join(["shifted"] * shifted + ["rotated"] * rotated + [problem.name, str(seed)])
    return problem.replace(fn=transformed, name=name, solutions=solution[None], tags=tags)
