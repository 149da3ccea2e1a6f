"""Problems and algorithms from plain data, as configs and stored results describe them."""

import contextlib
import functools
import importlib.util
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evojax_core import problems
from evojax_core.algorithms.registry import ALGORITHMS
from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.box import Box
from evojax_core.core.choice import Choice
from evojax_core.core.constraints import equality
from evojax_core.core.problem import Problem, host
from evojax_core.core.settings import build
from evojax_core.core.space import Space
from evojax_core.core.spaces import Bits, Permutation, as_space
from evojax_core.core.squares import Squares
from evojax_core.fitting.residuals import with_known_size

_BUILT_IN = (
    "name",
    "dim",
    "shifted",
    "rotated",
    "seed",
    "instance",
    "lower",
    "upper",
    "objectives",
    "reference",
)
_BOX = ("lower", "upper", "dim", "log", "integer", "shape")
_SPACES = ("bits", "permutation", "space")
_OWN = ("function", "args", "constraints", "equalities", "host", "vectorized", "folder")
_FIT = ("residuals", "weights", "loss", "f_scale", "absolute_sigma")
_DECLARED = ("name", "optimum", "maximize", "noisy", "has_aux", "objectives", "reference", "front")


class ConfigError(ValueError):
    """A config asks for something impossible."""


@contextlib.contextmanager
def within(key: str) -> Iterator[None]:
    """Prefix errors with the key that they are about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{key}: {error}") from error


def table(value: Any, keys: Iterable[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"must be a table, got {value!r}.")
    for key in value if keys is not None else ():
        checks.one_of("key", key, dict.fromkeys(keys or ()))
    return dict(value)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and ".py:" in value


def referenced(reference: Any, folder: Path) -> Any:
    """The object that "file.py:name" names. The file's path starts at `folder`."""
    if not is_reference(reference):
        raise ValueError(f'expected "file.py:function", got {reference!r}.')
    file, _, name = reference.strip().replace("\\", "/").rpartition(":")
    module = _module((folder / file).resolve())
    public = [name for name in vars(module) if not name.startswith("__")]
    return getattr(module, checks.one_of(f"name in {file}", name, public))


@functools.cache
def _module(path: Path) -> Any:
    if not path.is_file():
        raise ValueError(f"there is no file {path}.")
    # Named by its path, so that stored settings refer to its functions as a config would.
    spec = importlib.util.spec_from_file_location(str(path), path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the modules beside it
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise RuntimeError(f"{path} failed to load.") from error
    return module


def is_own(spec: dict[str, Any]) -> bool:
    """Whether a problem's table names the user's code, rather than a built-in problem."""
    return "function" in spec or "residuals" in spec


def problem_from(given: Any, folder: Path) -> Problem:
    if is_own(table(given)):
        keys = (*_OWN, "gradient", *_FIT, *_DECLARED, *_BOX, *_SPACES)
        problem = with_known_size(_own_problem(table(given, keys), folder))[0]
        given = {"folder": str(folder.resolve())} | given
    else:
        spec = table(given, (*_BUILT_IN, "function", "residuals"))
        if "name" not in spec:
            raise ValueError('needs the name of a built-in problem, or function = "file.py:name".')
        bounds = {key: spec.pop(key) for key in ("lower", "upper") if key in spec}
        reference = {"reference": spec.pop("reference")} if "reference" in spec else {}
        problem = problems.get(**spec).replace(**reference)
        if bounds:
            problem = _within_bounds(problem, problem.space.replace(**bounds))
    return problem.replace(recipe=json.dumps(given))


def _within_bounds(problem: Problem, box: Box) -> Problem:
    """A built-in problem on another box, where its optimum may no longer be the best value."""
    known = [] if problem.solutions is None else problem.solutions
    inside = [x for x in known if ((x >= box.lower) & (x <= box.upper)).all()]
    optimum = problem.optimum if inside else None
    return problem.replace(space=box, optimum=optimum, solutions=inside or None, front=None)


def _own_problem(spec: dict[str, Any], folder: Path) -> Problem:
    folder = Path(spec.get("folder", folder))
    key = "function" if "function" in spec else "residuals"
    with within(key):
        fn = referenced(spec[key], folder)
    declared = {key: spec[key] for key in _DECLARED if key in spec}
    if "front" in declared:
        declared["front"] = resolved(declared["front"], folder)
    if key == "residuals":
        given = {name: spec[name] for name in _FIT[1:] if name in spec}
        declared["squares"] = Squares(**resolved(given, folder))
    elif misplaced := [name for name in _FIT if name in spec]:
        raise ValueError(
            f'{misplaced[0]} is for a fit, which has residuals = "..." and no function.'
        )
    if isinstance(fn, Problem):
        table(spec, ("function", "folder", *_DECLARED))
        return fn.replace(**declared)
    vectorized = checks.boolean("vectorized", spec.get("vectorized", False))
    if checks.boolean("host", spec.get("host", False)) or vectorized:
        fn = host(fn, vectorized=vectorized, gradient=resolved(spec.get("gradient"), folder))
    elif "gradient" in spec:
        raise ValueError(
            "gradient here is that of a function with host = true. To switch derivatives on or "
            "off, put it above the first table."
        )
    with within("constraints"):
        constraints = [referenced(item, folder) for item in listed(spec.get("constraints", []))]
    with within("equalities"):
        constraints += [equality(referenced(i, folder)) for i in listed(spec.get("equalities", []))]
    args = tuple(listed(spec.get("args", [])))
    if key == "residuals":  # data, whether they are typed here or named in a file
        args = tuple(np.array(a) if isinstance(a, list) else resolved(a, folder) for a in args)
    return Problem(fn, _space(spec), args, constraints, **declared)


def _space(spec: dict[str, Any]) -> Space:
    box = {key: spec[key] for key in _BOX if key in spec}
    if bool(box) + sum(key in spec for key in _SPACES) != 1:
        raise ValueError("needs one space: lower and upper, or bits, permutation or space.")
    if "space" in spec:
        with within("space"):
            return as_space(_named(table(spec["space"])))
    if not box:
        kind = "bits" if "bits" in spec else "permutation"
        with within(kind):
            return Bits(spec[kind]) if kind == "bits" else Permutation(spec[kind])
    space = _box(box)
    if space.dim is None:
        raise ValueError("needs a dim, or lists for lower and upper.")
    return space


def _named(spec: dict[str, Any]) -> dict[str, Any]:
    parts = {}
    for name, given in spec.items():
        with within(name):
            parts[name] = _named_part(given)
    return parts


def _named_part(given: Any) -> Any:
    """TOML has no tuples, so here a pair of numbers is a range."""
    if isinstance(given, list) and not all(isinstance(item, str) for item in given):
        if len(given) != 2:
            raise ValueError(
                f"is no [low, high] pair. For a choice, write {{ options = {given} }}."
            )
        return Box(*given)
    if not isinstance(given, dict):
        return given
    if "options" in given:
        return Choice(table(given, ["options"])["options"])
    # A lone number is no space, so a table that has one was meant for a box.
    is_box = given.keys() & _BOX[:2] or any(isinstance(v, int | float) for v in given.values())
    return _box(table(given, _BOX)) if is_box else _named(given)


def _box(spec: dict[str, Any]) -> Box:
    if missing := [key for key in ("lower", "upper") if key not in spec]:
        raise ValueError(f"needs {' and '.join(missing)}.")
    return Box(**spec)


def resolved(value: Any, folder: Path) -> Any:
    """`value` with each "file.py:name" in it replaced by what it names."""
    if isinstance(value, dict):
        return {key: resolved(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved(item, folder) for item in value]
    return referenced(value, folder) if is_reference(value) else value


def dotted(settings: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `mutation.sigma = 1` as a table; this makes such tables dotted paths again."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and not value.keys() & {"name", "from", "to", "lower", "upper"}:
            flat |= {f"{key}.{inner}": item for inner, item in dotted(table(value)).items()}
        else:
            flat[key] = value
    return flat


def algorithm_from(given: Any, folder: Path) -> Algorithm | None:
    spec = dotted(resolved(table(given), folder))
    if spec == {"name": "default"}:
        return None
    paths = {key: spec.pop(key) for key in list(spec) if "." in key}
    algorithm = build("algorithm", spec, ALGORITHMS)
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"{given['name']} is not an Algorithm.")
    return algorithm.replace(**paths)
