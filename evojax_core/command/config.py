"""Reading a TOML config into a call of `sweep` or `study`."""

import dataclasses
import itertools
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from evojax_core import problems
from evojax_core.analysis.study import budgets_at, checked_judging
from evojax_core.command import loading
from evojax_core.command.loading import ConfigError, listed, table, within
from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.box import Box
from evojax_core.core.problem import Problem
from evojax_core.core.settings import fields
from evojax_core.running.history import as_history
from evojax_core.running.stopping import Budget
from evojax_core.sweeps.design import as_design, random_design, sobol_design

MAX_BYTES = 2**20
_COMMON = ("task", "runs", "seed", "dtype", "gradient", "history", "budget", "problem", "figures")
_GRIDS = ("grid", "design")
_JUDGING = ("alpha", "indicator", "control")
_KEYS = {
    "sweep": (*_COMMON, *_GRIDS, "algorithm", "x0"),
    "fit": (*_COMMON, "algorithm", "x0"),
    "characterize": (*_COMMON, *_GRIDS, "algorithm", "problems", "tolerance"),
    "compare": (*_COMMON, *_GRIDS, "algorithms", "problems", "tolerance", *_JUDGING),
}
_DESIGNS: dict[str, Any] = {"sobol": sobol_design, "random": random_design}


@dataclasses.dataclass(frozen=True)
class Config:
    task: str
    algorithms: dict[str, Algorithm | None]
    cases: list[tuple[Problem, dict[str, Any]]]
    options: dict[str, Any]  # the driver's keywords
    judging: dict[str, Any]  # of a comparison; see `checked_judging`
    published: list[dict[str, float]]  # for each case, figures to print beside the measured ones
    figures: list[str]  # the formats in which plots are saved


def read_config(path: Path) -> Config:
    """Everything that can be checked without tracing the objective is checked here."""
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config.")
    with within(str(path)):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError("is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
        return _config(tomllib.loads(text), path.parent)


def _config(spec: dict[str, Any], folder: Path) -> Config:
    task = checks.one_of("task", spec.get("task", "sweep"), _KEYS)
    for key in spec:
        if key not in _KEYS[task] and (tasks := [t for t in _KEYS if key in _KEYS[t]]):
            meant = max(tasks, key=lambda other: len(spec.keys() & _KEYS[other]))
            raise ValueError(f'{key} does not apply to a {task}; it needs task = "{meant}".')
    if "device" in spec:
        raise ValueError("A config describes the experiment on any machine: give --device instead.")
    table(spec, _KEYS[task])
    passed_on = ("runs", "seed", "dtype", "gradient", "x0", "tolerance")
    options: dict[str, Any] = {"runs": 1} if task == "fit" else {}
    options |= {key: spec[key] for key in passed_on if key in spec}
    if options.get("tolerance") is False:
        options["tolerance"] = None
    options["history"] = True
    with within("history"):
        if "history" in spec:
            options["history"] = as_history(spec["history"])
        elif task in ("characterize", "fit"):
            del options["history"]
    algorithms = _algorithms(spec, folder)
    cases, published = _cases(spec, folder)
    with within("[budget]"):
        budgets = table(spec.get("budget", {}), fields(Budget))
        for dim in {problem.dim for problem, _ in cases}:
            Budget(**budgets if task in ("sweep", "fit") else budgets_at(dim, budgets))
    if task == "fit" and cases[0][0].squares is None:
        raise ValueError('a fit needs residuals = "file.py:name" in its [problem].')
    grid = _grid(spec, folder, checks.integer("runs", spec.get("runs", 25), 1))
    alpha, indicator, control = spec.get("alpha", 0.05), spec.get("indicator"), spec.get("control")
    judging = checked_judging(cases, list(algorithms), alpha, indicator, control)
    options |= budgets | {"grid": grid}
    figures = checked_figures(listed(spec.get("figures", "png")))
    return Config(task, algorithms, cases, options, judging, published, figures)


def checked_figures(formats: list[Any]) -> list[str]:
    names = dict.fromkeys(str(name).strip(" .").lower() for name in formats)
    return [checks.one_of("format of figures", name, ["png", "pdf", "svg"]) for name in names]


def _algorithms(spec: dict[str, Any], folder: Path) -> dict[str, Algorithm | None]:
    if spec.get("task") != "compare":
        with within("[algorithm]"):
            return {"": loading.algorithm_from(spec.get("algorithm", {"name": "default"}), folder)}
    algorithms = {}
    with within("[algorithms]"):
        labelled = table(spec.get("algorithms", {}))
        if len(labelled) < 2:
            raise ValueError("a comparison needs two or more [algorithms.LABEL] tables.")
    for label, given in labelled.items():
        with within(f"[algorithms.{label}]"):
            algorithms[label] = loading.algorithm_from(given, folder)
    return algorithms


def _cases(spec: dict[str, Any], folder: Path) -> tuple[list[Any], list[dict[str, float]]]:
    if ("problem" in spec) == ("problems" in spec) or spec.get("problems") == []:
        raise ValueError("needs one [problem] table or, in a study, a list of problems.")
    if "problem" in spec:
        with within("[problem]"):
            return [(loading.problem_from(spec["problem"], folder), {})], [{}]
    cases, published = [], []
    for number, given in enumerate(listed(spec["problems"]), 1):
        with within(f"problems, entry {number}"):
            given = table(given)
            with within("settings"):
                settings = loading.dotted(
                    loading.resolved(table(given.pop("settings", {})), folder)
                )
            with within("published"):
                figures = {
                    k: checks.real(k, v) for k, v in table(given.pop("published", {})).items()
                }
            if "class" in given:
                given = table(given, ("class", "dims", "instances"))
                found = problems.select(*listed(given.pop("class")), **given)
            else:
                found = [loading.problem_from(own, folder) for own in _spelled_out(given)]
        cases += [(problem, settings) for problem in found]
        published += [figures] * len(found)
    return cases, published


def _spelled_out(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """A built-in problem's entry may list several names, `dims` and `instances`."""
    if loading.is_own(entry):
        return [entry]
    if not isinstance(entry.get("instances", []), list):
        raise TypeError("instances must list their numbers, as in [1, 2, 3].")
    plurals = {"name": "name", "dims": "dim", "instances": "instance"}
    axes = {one: listed(entry.pop(many)) for many, one in plurals.items() if many in entry}
    if not all(axes.values()):
        raise ValueError("has an empty list.")
    return [entry | dict(zip(axes, values)) for values in itertools.product(*axes.values())]


def _grid(spec: dict[str, Any], folder: Path, runs: int) -> Any:
    if "design" in spec:
        with within("[design]"):
            if "grid" in spec:
                raise ValueError("cannot be combined with [grid].")
            design = table(spec["design"], ("kind", "n", "seed", "ranges"))
            kind = checks.one_of("kind", design.get("kind", "sobol"), _DESIGNS)
            ranges = loading.dotted(loading.resolved(table(design.get("ranges", {})), folder))
            for name, given in ranges.items():
                with within(name):
                    ranges[name] = Box(**given) if isinstance(given, dict) else given
            return as_design(
                _DESIGNS[kind](ranges, design.get("n", 64), design.get("seed", 0)), runs
            )
    with within("[grid]"):
        grid = loading.dotted(loading.resolved(table(spec.get("grid", {})), folder))
        for name, given in grid.items():
            if isinstance(given, dict):
                with within(name):
                    grid[name] = _steps(table(given, ("from", "to", "steps", "log")))
        return as_design(grid, runs)


def _steps(spec: dict[str, Any]) -> np.ndarray:
    is_log = checks.boolean("log", spec.get("log", False))
    least = 0 if is_log else -np.inf
    first, last = (checks.real(key, spec.get(key), least, open_low=True) for key in ("from", "to"))
    steps = checks.integer("steps", spec.get("steps"), 1, 10**6)
    values = np.geomspace(first, last, steps) if is_log else np.linspace(first, last, steps)
    # To 12 digits, so that a label reads 0.3 and not 0.30000000000000004.
    scale = 10.0 ** (11 - np.floor(np.log10(np.where(values == 0, 1, abs(values)))))
    return np.round(values * scale) / scale
