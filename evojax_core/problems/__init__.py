"""Built-in problems, by name or by class."""

import json
import re
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
from jax import Array
from threadpoolctl import threadpool_limits

from evojax_core.core import checks
from evojax_core.core.problem import Problem
from evojax_core.core.tree import matmul
from evojax_core.problems import (  # noqa: F401
    bbob,
    cec,
    cec2006,
    clusters,
    constrained,
    discrete,
    multimodal,
    tradeoffs,
    unimodal,
)
from evojax_core.problems.bbob_instances import MOST_INSTANCE
from evojax_core.problems.registry import ENTRIES

MAX_DIM, MAX_DENSE_DIM = 10**7, 5000
_MOST_DTLZ_OBJECTIVES = 15
_DIMS = (10, 30, 50)


def get(
    name: str,
    dim: int | None = None,
    *,
    shifted: bool = False,
    rotated: bool = False,
    seed: int = 0,
    objectives: int | None = None,
    instance: int | None = None,
) -> Problem:
    """A built-in problem, with its `optimum` and `solutions` where they are known.

    Args:
        name: One of `names()`, such as "rastrigin", "bbob_7" or "cec2022_3".
        dim: Its dimension. Scalable problems need one, except that ZDT and DTLZ have a usual one.
        shifted: Whether to move a test function's optimum to a random point of the box.
        rotated: Whether to turn a test function about its optimum.
        seed: It picks the shift and the rotation, and the data of the discrete problems.
        objectives: How many a DTLZ problem has, if not three.
        instance: Which of a BBOB function's official instances, from 1, which is the default.
    """
    entry = ENTRIES[checks.one_of("problem", name, _in_order(ENTRIES))]
    shifted, rotated = checks.boolean("shifted", shifted), checks.boolean("rotated", rotated)
    sizes = {}
    if objectives is not None:
        if "dtlz" not in entry.tags:
            raise ValueError(f"Only DTLZ problems take a number of objectives, not {name}.")
        sizes = {"objectives": checks.integer("objectives", objectives, 2, _MOST_DTLZ_OBJECTIVES)}
    if "bbob" in entry.tags:
        instance = 1 if instance is None else instance
        sizes = {"instance": checks.integer("instance", instance, 1, MOST_INSTANCE)}
    elif instance is not None:
        raise ValueError(f"Only BBOB functions have instances, not {name}.")
    if entry.suite_dims and seed:
        raise ValueError(f"{name} has official data, which no seed changes. BBOB has instance=.")
    if dim is None and entry.usual_dim is not None:
        dim = entry.usual_dim + sizes.get("objectives", 3) - 3
    if dim is None and entry.dim is None:
        raise ValueError(f"{name} is scalable: give its dim.")
    has_matrices = rotated or "discrete" in entry.tags or bool(entry.suite_dims)
    dense = has_matrices or name in ("perm", "lennard_jones")
    most = MAX_DENSE_DIM if dense else MAX_DIM
    dim = checks.integer("dim", entry.dim if dim is None else dim, entry.least_dim, most)
    if entry.dim not in (None, dim):
        raise ValueError(f"{name} has dim {entry.dim}, got {dim}.")
    if entry.only_dims and dim not in entry.only_dims:
        raise ValueError(f"{name} is defined for the dims {entry.only_dims}, got {dim}.")
    if dim % entry.dim_step:
        raise ValueError(f"{name} needs a dim that is a multiple of {entry.dim_step}, got {dim}.")
    seed = checks.integer("seed", seed)
    recipe = {"name": name, "dim": dim, "shifted": shifted, "rotated": rotated, "seed": seed}
    # On several threads, NumPy's linear algebra would give each machine its own last bits.
    with threadpool_limits(1) if has_matrices else nullcontext():
        problem = entry.build(dim, seed, **sizes).replace(
            name=name, tags=entry.tags, recipe=json.dumps(recipe | sizes)
        )
        return _transformed(problem, shifted, rotated, seed) if shifted or rotated else problem


def names(*tags: str) -> list[str]:
    """The problems that have all of `tags`, such as "multimodal", "separable" or "constrained"."""
    known = sorted({tag for entry in ENTRIES.values() for tag in entry.tags})
    wanted = {checks.one_of("class", tag, known) for tag in tags}
    return _in_order(name for name, entry in ENTRIES.items() if wanted <= set(entry.tags))


def _in_order(names: Iterable[str]) -> list[str]:
    """By the alphabet, but with a suite's functions by their numbers."""
    return sorted(names, key=lambda name: re.sub(r"^((bbob|cec\d+)_)(\d)$", r"\g<1>0\3", name))


def select(
    *tags: str, dims: Iterable[int] | None = None, instances: Iterable[int] | None = None
) -> list[Problem]:
    """The problems that have all of `tags`.

    Args:
        *tags: Classes, such as "multimodal", "bbob" or "cec2022". By default, the 36 test
            functions.
        dims: The dimensions of the scalable problems. By default they are 10, 30 and 50, or those
            of a suite's protocol. ZDT and DTLZ always come at their usual one. A cluster is left
            out at a dim that is no multiple of 3; if nothing else remains, that is an error.
        instances: Those of each BBOB function. By default it is the first alone.
    """
    if instances is not None and not np.iterable(instances):
        raise TypeError(f"instances lists their numbers, as in [1, 2, 3]; got {instances!r}.")
    if not (chosen := names(*tags or ["benchmark"])):
        raise ValueError(f"No problem is in all of {', '.join(tags)}. Select each class in turn.")
    dims, instances = _whole_numbers("dims", dims), _whole_numbers("instances", instances)
    wanted: list[tuple[str, int]] = []
    for name in chosen:
        entry = ENTRIES[name]
        fixed = entry.dim or entry.usual_dim
        wanted += [(name, dim) for dim in ([fixed] if fixed else dims or entry.suite_dims or _DIMS)]
    possible = [(name, dim) for name, dim in wanted if dim % ENTRIES[name].dim_step == 0]
    numbers: Any = instances or [None]
    return [get(*key, instance=i) for key in possible or wanted for i in numbers]


def _whole_numbers(name: str, given: Any) -> list[int] | None:
    if given is None:
        return None
    numbers = [checks.integer(name, n, 1) for n in (given if np.iterable(given) else [given])]
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError(f"{name} must be one or more different numbers, got {numbers}.")
    return numbers


def _transformed(problem: Problem, shifted: bool, rotated: bool, seed: int) -> Problem:
    if not {"scalable", "benchmark"} <= set(problem.tags):
        raise ValueError(f"Only scalable test functions shift and rotate, not {problem.name}.")
    rng, box, original = np.random.default_rng(seed), problem.space, problem.solutions[0]
    inner = box.lower + (box.upper - box.lower) * rng.uniform(0.1, 0.9, problem.dim)
    solution, tags = inner if shifted else original, problem.tags
    if rotated:
        q, r = np.linalg.qr(rng.normal(size=(problem.dim, problem.dim)))
        rotation = q * np.sign(np.diag(r))  # the signs make it uniform over all rotations
        if problem.name != "sphere" and problem.dim > 1:  # those look the same when turned
            tags = (tags[0], "non-separable", "scalable", "benchmark")

    def transformed(x: Array) -> Array:
        offset = x - solution
        return problem.fn(original + (matmul(offset, rotation) if rotated else offset))

    name = "_".join(["shifted"] * shifted + ["rotated"] * rotated + [problem.name, str(seed)])
    return problem.replace(fn=transformed, name=name, solutions=solution[None], tags=tags)
